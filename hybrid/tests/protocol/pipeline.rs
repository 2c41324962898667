//! What a user of a pipeline sees. The simulator covers crashes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hybrid_source::{
    CheckpointStore, Error, ErrorKind, Pipeline, Rate, Recovery, Result, Sink, SinkContext, Source, SourceStreamBuilder,
};
use hybrid_source_testkit::doubles::{Fault, FaultyStore, LogSource, MemoryLog, Operation, Tier, VirtualRuntime};

use crate::job::{HOUR, Records, SECOND, heal, log, on_read};

type Hook = Arc<dyn Fn(&str) -> Result<()> + Send + Sync>;

/// Commits in memory, and cannot tell what became of an earlier run's commit.
#[derive(Clone)]
struct Table {
    name: &'static str,
    rows: Arc<Mutex<Vec<i64>>>,
    written: Vec<i64>,
    before: Hook,
}

impl Sink for Table {
    type Batch = Records;
    type State = ();

    fn identity(&self) -> String {
        self.name.into()
    }

    async fn open(&mut self, _: Option<&()>, _: &SinkContext<Records>) -> Result<()> {
        self.written.clear();
        (self.before)("open")
    }

    async fn recover(&mut self, (): &()) -> Result<Recovery> {
        Ok(Recovery::Unknown(Error::failed("the table forgot")))
    }

    async fn write(&mut self, batch: Records) -> Result<()> {
        self.written.extend(batch.iter().map(|record| record.offset));
        (self.before)("write")
    }

    async fn prepare(&mut self) -> Result<()> {
        (self.before)("prepare")
    }

    async fn commit(&mut self, (): &()) -> Result<()> {
        (self.before)(if self.written.is_empty() { "empty commit" } else { "commit" })?;
        self.rows.lock().unwrap().append(&mut self.written);
        Ok(())
    }
}

struct Rig {
    runtime: VirtualRuntime,
    objects: FaultyStore,
    log: MemoryLog,
    table: Table,
}

impl Rig {
    fn new(records: i64) -> Self {
        let table = Table { name: "table", rows: Arc::default(), written: Vec::new(), before: Arc::new(|_| Ok(())) };
        Self { runtime: VirtualRuntime::new(0), objects: FaultyStore::in_memory(), log: log(1, 0, records), table }
    }

    fn settings(&self) -> SourceStreamBuilder<LogSource> {
        let store = CheckpointStore::new(Arc::new(self.objects.clone()), "state");
        self.log
            .live()
            .bounded()
            .batch_size(2)
            .stream()
            .parallelism(4)
            .executor(self.runtime.executor())
            .checkpoints(store)
    }

    fn failing(&self, before: impl Fn(&str) -> Result<()> + Send + Sync + 'static) -> Pipeline<LogSource, Table> {
        self.settings().sink(Table { before: Arc::new(before), ..self.table.clone() })
    }

    fn run(&self, settings: SourceStreamBuilder<LogSource>) -> Result<()> {
        self.runtime.block_on(settings.sink(self.table.clone()).run())
    }

    #[track_caller]
    fn assert_holds(&self, offsets: impl IntoIterator<Item = i64>) {
        assert_eq!(*self.table.rows.lock().unwrap(), offsets.into_iter().collect::<Vec<_>>());
    }
}

fn at(step: &'static str, error: Error) -> impl Fn(&str) -> Result<()> {
    move |now| if now == step { Err(error.clone()) } else { Ok(()) }
}

#[test]
fn transforms_apply_in_turn_and_keep_the_order() {
    let rig = Rig::new(200);
    let keep =
        |divisor| move |batch: Records| Ok(batch.into_iter().filter(|record| record.offset % divisor == 0).collect());
    rig.runtime.block_on(rig.settings().sink(rig.table.clone()).transform(keep(2)).transform(keep(3)).run()).unwrap();
    rig.assert_holds((0..200).step_by(6));
}

#[test]
fn a_failed_transform_commits_nothing_of_its_checkpoint() {
    let rig = Rig::new(20);
    let choosy = |batch: Records| if batch[0].offset == 10 { Err(Error::data("not this one")) } else { Ok(batch) };
    let error = rig.runtime.block_on(rig.settings().sink(rig.table.clone()).transform(choosy).run()).unwrap_err();
    assert_eq!(error.message(), "not this one");
    rig.run(rig.settings()).unwrap();
    rig.assert_holds(0..20);
}

#[test]
fn what_came_before_an_error_in_the_input_is_committed() {
    let rig = Rig::new(20);
    on_read(&rig.log, Tier::Live, |_, offset| if offset < 10 { Ok(Duration::ZERO) } else { Err(Error::data("bad")) });
    assert_eq!(rig.run(rig.settings()).unwrap_err().kind(), ErrorKind::Data);
    rig.assert_holds(0..10);
    heal(&rig.log);
    (0..2).for_each(|_| rig.run(rig.settings()).unwrap());
    rig.assert_holds(0..20);
}

#[test]
fn an_unavailable_sink_is_retried_until_patience_ends_and_a_failed_one_is_not() {
    for (error, seconds) in [(Error::unavailable("down"), 300..310), (Error::failed("denied"), 0..1)] {
        let rig = Rig::new(4);
        let stopped = rig.runtime.within(HOUR, rig.failing(at("write", error.clone())).run()).unwrap().unwrap_err();
        assert_eq!(stopped.kind(), error.kind());
        assert!(seconds.contains(&rig.runtime.now().as_secs()), "{:?}", rig.runtime.now());
    }
}

#[test]
fn a_refused_save_commits_nothing_and_the_last_checkpoint_stands() {
    let rig = Rig::new(6);
    let objects = rig.objects.clone();
    let refuse = move |step: &str| {
        objects.intercept({
            let is_late = step == "prepare" || step == "write";
            move |operation, _| (is_late && operation == Operation::Put).then_some(Fault::Fail)
        });
        Ok(())
    };
    assert_eq!(rig.runtime.block_on(rig.failing(refuse).run()).unwrap_err().kind(), ErrorKind::Checkpoint);
    rig.assert_holds([]);
    rig.objects.intercept(|_, _| None);
    rig.run(rig.settings()).unwrap();
    rig.assert_holds(0..6);
}

#[test]
fn a_lost_reply_to_the_last_save_is_not_taken_for_another_run() {
    let rig = Rig::new(20);
    let objects = rig.objects.clone();
    on_read(&rig.log, Tier::Live, move |_, offset| {
        if offset < 10 {
            return Ok(Duration::ZERO);
        }
        objects.inject(Operation::Put, Fault::LoseReply);
        Err(Error::data("bad"))
    });
    assert_eq!(rig.run(rig.settings()).unwrap_err().kind(), ErrorKind::Data);
}

#[test]
fn a_commit_of_unknown_fate_stops_the_job_until_the_user_accepts_a_repeat() {
    let rig = Rig::new(6);
    rig.runtime.block_on(rig.failing(at("commit", Error::failed("crash"))).run()).unwrap_err();
    let error = rig.run(rig.settings()).unwrap_err();
    assert!(error.message() == "the table forgot" && error.help().unwrap().contains("--from-checkpoint 4"), "{error}");
    rig.run(rig.settings().from_checkpoint(4)).unwrap();
    rig.assert_holds(0..6);
}

#[test]
fn a_checkpoint_is_refused_when_the_sink_is_changed_removed_or_added() {
    let rig = Rig::new(2);
    rig.run(rig.settings()).unwrap();
    let changed = rig.runtime.block_on(rig.settings().sink(Table { name: "other", ..rig.table.clone() }).run());
    let removed = rig.runtime.block_on(rig.settings().start()).map(drop);
    let plain = Rig::new(2);
    drop(plain.runtime.block_on(plain.settings().start()).unwrap());
    for error in [changed, removed, plain.run(plain.settings())].map(Result::unwrap_err) {
        assert!(error.kind() == ErrorKind::Checkpoint && error.help().unwrap().contains("the sink"), "{error}");
    }
}

#[test]
fn a_stalled_run_that_wakes_after_pruning_is_fenced_and_commits_nothing() {
    let rig = Rig::new(6);
    let (objects, holds) = (rig.objects.clone(), Arc::new(Mutex::new(Vec::new())));
    let held = holds.clone();
    let stall = move |step: &str| {
        let mut held = held.lock().unwrap();
        if step == "write" && held.is_empty() {
            held.push(objects.hold(Operation::Put));
        }
        Ok(())
    };
    let first = rig.runtime.executor().spawn(rig.failing(stall).run());
    rig.runtime.advance(SECOND);
    assert!(holds.lock().unwrap()[0].is_reached());
    (0..3).for_each(|_| rig.run(rig.settings()).unwrap());
    holds.lock().unwrap().clear();
    assert_eq!(rig.runtime.block_on(first).unwrap_err().kind(), ErrorKind::Fenced);
    rig.assert_holds(0..6);
}

#[test]
fn a_rate_spreads_the_records_out() {
    let bytes = size_of::<hybrid_source_testkit::doubles::LogRecord>() * 10;
    for rate in ["10 records/s".to_owned(), format!("{bytes}B/s")] {
        let rig = Rig::new(600);
        rig.run(rig.settings().rate(rate.parse().unwrap())).unwrap();
        assert_eq!(rig.runtime.now().as_secs(), 60, "{rate}");
        rig.assert_holds(0..600);
    }
    assert_eq!("1.5 KiB/s".parse::<Rate>().unwrap(), Rate::bytes_per_second(1536).unwrap());
    assert!(["0MB/s", "20MB", "fast", "/s", "-1/s", "5 parsecs/s"].iter().all(|text| text.parse::<Rate>().is_err()));
}
