use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hybrid_source::{Error, ErrorKind, HybridSource, Result, SourceSwitchContext, Timed, Watermarks};

use super::{Chaos, World};
use crate::doubles::{LogRecord, LogSource, MemoryLog, Positions};

const MOST_PARTITIONS: usize = 7;
const LAST_OFFSET: i64 = 60;

/// A chain of one to four sources over one [`MemoryLog`], which is written, archived and expired meanwhile.
///
/// Each source begins where the finished splits of the one before it say. Some chains hand back, some
/// meet a true gap, and some are themselves a part of another chain.
pub struct ChainWorld {
    chaos: Chaos,
    log: MemoryLog,
    sources: Vec<Link>,
    grows: bool,
    retention: Retention,
    nesting: Nesting,
    has_watermarks: bool,
    /// A partition that is added later may be late, and so may any where splits can be idle.
    punctual_partitions: usize,
}

struct Link {
    source: LogSource,
    hands_back: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Retention {
    KeepsAll,
    BehindTheArchive,
    Reckless,
}

#[derive(Debug, Clone, Copy)]
enum Nesting {
    None,
    AfterAnother,
    BeforeAnother,
}

impl World for ChainWorld {
    type Source = HybridSource<Vec<LogRecord>>;

    fn create(chaos: &Chaos) -> Self {
        let log = MemoryLog::new(chaos.pick(0..MOST_PARTITIONS as u64) as usize);
        let dice = chaos.clone();
        log.intercept(move |request| dice.request(format_args!("{request:?}")));

        let (length, grows) = ([1, 2, 2, 2, 3, 3, 4][chaos.pick(0..7) as usize], chaos.one_in(2));
        let retention = match chaos.pick(0..8) {
            _ if length == 1 => Retention::KeepsAll,
            0..3 => Retention::KeepsAll,
            3..7 => Retention::BehindTheArchive,
            _ => Retention::Reckless,
        };
        let nesting = match chaos.pick(0..8) {
            0 => Nesting::AfterAnother,
            1 if !grows => Nesting::BeforeAnother,
            _ => Nesting::None,
        };
        let link = |index: usize| {
            let (last, expires) = (index + 1 == length, retention != Retention::KeepsAll);
            let live = last || (!(index == 0 && expires) && chaos.one_in(3));
            let source = if live { log.live() } else { log.archive() }.batch_size(chaos.pick(1..6) as usize);
            let source = match chaos.pick(0..6) {
                _ if last && grows => source,
                0 => source.bounded().blocking(),
                1 => source.queued().blocking(),
                2 | 3 => source.bounded(),
                _ => source.queued(),
            };
            Link { source, hands_back: live && (expires || chaos.one_in(4)) }
        };
        let sources = (0..length).map(link).collect();

        let (has_watermarks, punctual_partitions) =
            (chaos.one_in(2), if chaos.one_in(3) { 0 } else { log.partitions() });
        let world =
            Self { chaos: chaos.clone(), log, sources, grows, retention, nesting, has_watermarks, punctual_partitions };
        for partition in 0..world.log.partitions() {
            (0..chaos.pick(0..5)).for_each(|_| world.write(partition));
            world.log.archive_before(partition, world.offset_up_to(world.log.bounds(partition).end));
        }
        let shape = format!("{length} sources, {} partitions, {retention:?}, {nesting:?}", world.log.partitions());
        chaos.note(if grows { "unbounded world" } else { "bounded world" }, shape);
        world
    }

    fn source(&self) -> Self::Source {
        let mut chain = HybridSource::builder(self.sources[0].source.clone());
        for link in &self.sources[1..] {
            let longer = chain.then(link.source.clone(), self.switch_function(false));
            chain = if link.hands_back { longer.or_back(self.switch_function(true)) } else { longer.without_back() };
        }
        let empty = MemoryLog::named("empty", 2).archive();
        match self.nesting {
            Nesting::None => chain.build(),
            Nesting::AfterAnother => HybridSource::builder(empty).followed_by(chain.build()).build(),
            Nesting::BeforeAnother => HybridSource::builder(chain.build()).followed_by(empty).build(),
        }
    }

    fn records(&self, batch: &Vec<LogRecord>) -> Vec<(usize, i64)> {
        batch.iter().map(|record| (record.partition, record.offset)).collect()
    }

    fn splits(&self) -> usize {
        self.log.partitions()
    }

    fn expected(&self, split: usize) -> Vec<i64> {
        self.log.offsets(split)
    }

    fn watermarks(&self) -> Option<Watermarks<Vec<LogRecord>>> {
        let (chaos, idles) = (&self.chaos, self.punctual_partitions == 0);
        let mut watermarks = Watermarks::bounded_delay(Duration::ZERO);
        if idles {
            watermarks = watermarks.idle_after(Duration::from_millis(chaos.pick(100..400)));
        }
        // Alignment rightly waits for a silent partition for ever.
        if (idles || !self.grows) && !chaos.one_in(3) {
            watermarks = watermarks.max_drift(Duration::from_secs(chaos.pick(0..8)));
        }
        (self.has_watermarks && !chaos.one_in(10)).then_some(watermarks)
    }

    fn punctual_time(&self, partition: usize, offset: i64) -> Option<i64> {
        (partition < self.punctual_partitions).then(|| LogRecord { partition, offset }.event_time())
    }

    fn disturb(&self) {
        let (log, chaos) = (&self.log, &self.chaos);
        if self.grows && log.partitions() < MOST_PARTITIONS && chaos.one_in(12) {
            chaos.note("partition added", log.add_partition());
        }
        if log.partitions() == 0 {
            return;
        }
        let partition = chaos.pick(0..log.partitions() as u64) as usize;
        let end = log.bounds(partition).end;
        if self.grows && end < LAST_OFFSET && chaos.one_in(2) {
            return self.write(partition);
        }
        log.archive_before(partition, self.offset_up_to(end));
        let limit = match self.retention {
            Retention::KeepsAll => return,
            Retention::Reckless if chaos.one_in(4) => end,
            Retention::Reckless | Retention::BehindTheArchive => log.archive_end(partition),
        };
        let start = self.offset_up_to(limit);
        if start > log.bounds(partition).start {
            log.expire_before(partition, start);
            chaos.note("expired", format_args!("partition {partition}, before {start}"));
        }
    }

    fn justifies(&self, error: &Error) -> bool {
        let has_gap = |partition| self.log.archive_end(partition) < self.log.bounds(partition).start;
        error.kind() == ErrorKind::Handoff && !error.is_position_lost() && (0..self.log.partitions()).any(has_gap)
    }
}

impl ChainWorld {
    fn write(&self, partition: usize) {
        match self.chaos.one_in(4) {
            true => self.log.skip(partition, self.chaos.pick(1..4) as i64),
            false => _ = self.log.append(partition, self.chaos.pick(1..8) as i64),
        }
    }

    /// Often the limit itself, where the edge cases are.
    fn offset_up_to(&self, limit: i64) -> i64 {
        if self.chaos.one_in(3) { limit } else { self.chaos.pick(0..limit as u64 + 1) as i64 }
    }

    /// Slow and unreliable, so that checkpoints and crashes fall inside it.
    fn switch_function(
        &self,
        back: bool,
    ) -> impl Fn(SourceSwitchContext<LogSource>) -> BoxFuture<'static, Result<Positions>> + use<> {
        let (chaos, log) = (self.chaos.clone(), self.log.clone());
        move |switch| {
            let (chaos, log) = (chaos.clone(), log.clone());
            async move {
                let positions = LogSource::positions(&switch)?;
                chaos.note("switch function", format_args!("{positions:?}"));
                chaos.executor().sleep(chaos.request("the switch function")?).await;
                let in_gap = |&(&partition, next): &(&usize, &i64)| {
                    (log.archive_end(partition)..log.bounds(partition).start).contains(next)
                };
                match positions.iter().find(in_gap).filter(|_| back) {
                    Some((partition, next)) => Err(Error::handoff(format!("offset {next} of {partition} is gone"))),
                    None => Ok(positions),
                }
            }
            .boxed()
        }
    }
}
