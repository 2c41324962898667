//! Plans a sliced job step by step. It remembers nothing that matters: the position has it all.
//!
//! A slice's reader gives each record of its offsets or fails, whichever source holds them by then.
//! So the plan only has to cover each offset once, and to divide an archive where files begin.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_files::{Listing, Span, Window};
use hybrid_source_handoff::{Cut, FirstPosition, Gap, Handover, SlicedSource, View, check_switch};
use hybrid_source_kafka::KafkaSource;
use hybrid_source_records::TopicPartition;

use super::job::{SlicedJob, Task};
use super::position::{Place, Position, Slice, refusal};

type Offsets = BTreeMap<TopicPartition, i64>;

/// Every call blocks.
pub struct Planner<Live = KafkaSource> {
    job: SlicedJob<Live>,
    slice_bytes: u64,
    slice_offsets: u64,
    listing: Option<Listing>,
    /// Kafka is read no further, where that has been asked for.
    horizon: Option<Offsets>,
    has_started: bool,
}

impl<Live: SlicedSource> Planner<Live> {
    /// A slice has up to `slice_bytes` of whole files, or `slice_offsets` of Kafka.
    pub fn new(job: SlicedJob<Live>, slice_bytes: u64, slice_offsets: u64) -> Self {
        Self { job, slice_bytes, slice_offsets: slice_offsets.max(1), listing: None, horizon: None, has_started: false }
    }

    /// Later steps go no further than what Kafka has committed now.
    pub fn stop_at_present(&mut self) -> Result<()> {
        self.horizon = Some(self.view()?.stable_ends);
        Ok(())
    }

    /// The position after about `limit` more offsets. `None` if there is nothing new.
    pub fn step(&mut self, from: &Position, limit: Option<u64>) -> Result<Option<Position>> {
        self.patiently(|planner| planner.try_step(from, limit))
    }

    /// As in a run, a failure at the start is reported at once, and later ones are retried for `retry_for`.
    fn patiently<T>(&mut self, attempt: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(error)
                    if self.has_started
                        && error.kind() == ErrorKind::Unavailable
                        && started.elapsed() < self.job.retry_for =>
                {
                    tracing::warn!("{}; trying again", error.message());
                    std::thread::sleep(Duration::from_secs(1));
                }
                outcome => return outcome.inspect(|_| self.has_started = true),
            }
        }
    }

    fn try_step(&mut self, from: &Position, limit: Option<u64>) -> Result<Option<Position>> {
        let mut position = if from.step == 0 { self.begin()? } else { from.clone() };
        let view = self.checked_view(&position)?;
        self.follow_kafka(&mut position, &view)?;
        let ends = self.horizon.clone().unwrap_or(view.stable_ends.clone());
        let mut to = self.plan(&mut position, &view, &ends, limit.unwrap_or(u64::MAX).max(1))?;
        self.move_landmarks(&mut to, &view)?;
        if to.slices.is_empty() && position == *from {
            return Ok(None);
        }
        (to.step, to.fields) = (from.step + 1, self.job.schema.fields().into_iter().collect());
        Ok(Some(to))
    }

    /// The tasks of the whole job: to its stop, or else to what Kafka has committed now.
    pub fn whole(&mut self) -> Result<Vec<String>> {
        let mut position = self.begin()?;
        let view = self.checked_view(&position)?;
        let mut ends = view.stable_ends.clone();
        for place in position.partitions.iter().filter(|_| position.stop_rule.is_some()) {
            let Some(log) = view.logs.get(&place.partition) else { continue };
            let unreached = || {
                Error::config(format!("{} has not reached its stop: its log ends before {}", place.partition, log.end))
                    .with_help("wait for it, move the stop, or use `readStream`")
            };
            ends.insert(place.partition.clone(), place.stop.filter(|&stop| stop <= log.end).ok_or_else(unreached)?);
        }
        let mut to = self.plan(&mut position, &view, &ends, u64::MAX)?;
        self.move_landmarks(&mut to, &view)?;
        self.tasks(&Position::default(), &Position { step: 1, ..to })
    }

    /// What leads from one position to the next, for [`SlicedJob::stream`].
    pub fn tasks(&mut self, from: &Position, to: &Position) -> Result<Vec<String>> {
        self.patiently(|planner| planner.try_tasks(from, to))
    }

    fn try_tasks(&mut self, from: &Position, to: &Position) -> Result<Vec<String>> {
        match to.step.checked_sub(from.step) {
            Some(0) => return Ok(Vec::new()),
            Some(1) => drop(self.checked_view(to)?),
            _ => return Err(refusal(format!("the checkpoint goes from step {} to step {}", from.step, to.step))),
        }
        let topic_ids = to.topic_ids()?;
        let cuts = to.partitions.iter().map(|place| (&place.partition, place.cut)).collect();
        let task = |slice: &Slice| {
            let window = match slice {
                Slice::Archive(spans) => self.listing()?.window_below(spans, &cuts)?,
                Slice::Kafka(_) => Window::default(),
            };
            let own = |span: &Span| topic_ids.get_key_value(span.partition.topic());
            let topic_ids = slice.spans().iter().filter_map(own).map(|(topic, id)| (topic.clone(), *id)).collect();
            let is_own =
                |partition: &TopicPartition| matches!(slice, Slice::Kafka(span) if span.partition == *partition);
            let landmarks = to.landmarks(is_own).into_iter().collect();
            serde_json::to_string(&Task { job: to.job.clone(), topic_ids, landmarks, slice: slice.clone(), window })
                .map_err(Error::failed)
        };
        to.slices.iter().map(task).collect()
    }

    /// All before `position` is safely out, so the job's consumer group may move, once history is over.
    pub fn commit(&self, position: &Position) -> Result<()> {
        let is_live = position.partitions.iter().all(|place| place.next >= place.cut);
        let Some(live) = self.job.live.as_ref().filter(|_| is_live) else { return Ok(()) };
        let places = position.partitions.iter().filter(|place| reads(live, place));
        live.commit_positions(&places.map(|place| (place.partition.clone(), place.next)).collect())
    }

    fn listing(&mut self) -> Result<&Listing> {
        let listing = match (self.listing.take(), &self.job.archive) {
            (Some(listing), _) => listing,
            (None, Some(archive)) => archive.listing(&self.job.schema)?,
            (None, None) => return Err(refusal("the checkpoint has offsets of an archive, and the job has none")),
        };
        Ok(self.listing.insert(listing))
    }

    fn view(&self) -> Result<View> {
        self.job.live.as_ref().map_or_else(|| Ok(View::default()), Live::view)
    }

    fn checked_view(&self, position: &Position) -> Result<View> {
        position.check(&self.job.identity, &self.job.schema)?;
        let (view, ids) = (self.view()?, position.topic_ids()?);
        let Some(live) = &self.job.live else { return Ok(view) };
        for place in position.partitions.iter().filter(|place| reads(live, place)) {
            let id = ids.get(place.partition.topic()).copied().unwrap_or(0);
            live.check_position(&view, &place.partition, id, place.live_from())?;
        }
        Ok(view)
    }

    /// The new ones are taken first, so that the old ones vouch for the log that they come from.
    fn move_landmarks(&self, to: &mut Position, view: &View) -> Result<()> {
        let Some(live) = &self.job.live else { return Ok(()) };
        let mut ends = Offsets::new();
        for slice in &to.slices {
            if let Slice::Kafka(span) = slice {
                ends.insert(span.partition.clone(), span.to);
            }
        }
        let mut new = live.landmarks_before(&ends, view)?;
        live.check_landmarks(&to.landmarks(|partition| !self.has_started || ends.contains_key(partition)))?;
        for place in &mut to.partitions {
            place.landmark = new.remove(&place.partition).or(place.landmark);
        }
        Ok(())
    }

    /// Retention may have passed the archive's end while that was listed, so a gap gets a second look.
    fn begin(&mut self) -> Result<Position> {
        match self.first_position() {
            Err(error) if error.payload::<Vec<Gap>>().is_some() && self.listing.take().is_some() => {
                self.first_position()
            }
            outcome => outcome,
        }
    }

    fn first_position(&mut self) -> Result<Position> {
        let (mut places, mut history) = (BTreeMap::new(), None);
        if let Some(archive) = self.job.archive.clone() {
            let listing = self.listing()?;
            let spans = listing.history();
            let cuts = listing.cuts(&spans)?;
            for (span, cut) in spans.into_iter().zip(&cuts) {
                // Kafka may take over before the first file.
                let earlier = if span.from < cut.offset { listing.earlier_start(&span)? } else { Some(cut.offset) };
                let Span { partition, from, oldest_file, newest_file, .. } = span;
                let (next, oldest_file) = earlier.map_or((from, oldest_file), |start| (start, None));
                let place =
                    Place { partition, next, cut: cut.offset, stop: None, oldest_file, newest_file, landmark: None };
                places.insert(cut.partition.clone(), place);
            }
            history = Some(archive.vouch_for(Handover { cuts, ..Handover::default() }));
        }
        let schema = &self.job.schema;
        let mut position =
            Position { job: self.job.identity.clone(), format: schema.format().to_string(), ..Position::default() };
        if let Some(live) = &self.job.live {
            let (positions, topic_ids) = live.first_positions(history, schema)?;
            for FirstPosition { partition, offset, stop, landmark } in positions {
                let place = places.entry(partition.clone()).or_insert_with(|| Place::at(partition, offset));
                (place.cut, place.stop, place.landmark) = (offset, stop, landmark);
            }
            position.add_topic_ids(&topic_ids);
            position.stop_rule = live.stop_rule();
        }
        Ok(Position { partitions: places.into_values().collect(), ..position })
    }

    /// Takes in new partitions, a changed stop, and a stop time that has come.
    fn follow_kafka(&self, position: &mut Position, view: &View) -> Result<()> {
        let Some(live) = &self.job.live else { return Ok(()) };
        let (rule, places) = (live.stop_rule(), &mut position.partitions);
        let is_changed = rule != position.stop_rule;
        if rule.is_none() || is_changed {
            let known: BTreeSet<_> = places.iter().map(|place| place.partition.clone()).collect();
            // From 0, so that it is a gap if its first records have expired unseen.
            let new = view.logs.keys().filter(|partition| !known.contains(partition));
            places.extend(new.map(|partition| Place::at(partition.clone(), 0)));
        }
        if is_changed {
            places.iter_mut().for_each(|place| place.stop = None);
        }
        if rule.is_some() && places.iter().any(|place| place.stop.is_none() && reads(live, place)) {
            let stops = live.stops(view)?;
            places.iter_mut().for_each(|place| place.stop = place.stop.or(stops.get(&place.partition).copied()));
        }
        position.stop_rule = rule;
        position.add_topic_ids(&view.topic_ids);
        Ok(())
    }

    /// All history comes before any of Kafka, as in a run. `from` gets any cuts that have to move.
    fn plan(&mut self, from: &mut Position, view: &View, ends: &Offsets, limit: u64) -> Result<Position> {
        let mut to = self.plan_history(from, limit)?;
        let has_expired = |place: &&Place| {
            let start = view.logs.get(&place.partition).map_or(0, |log| log.start);
            (place.cut..start.min(place.stop.unwrap_or(i64::MAX))).contains(&place.next)
        };
        let expired: BTreeSet<_> = to.partitions.iter().filter(has_expired).map(|place| &place.partition).collect();
        if !expired.is_empty() && self.job.archive.is_some() {
            self.hand_back(from.partitions.iter_mut().filter(|place| expired.contains(&place.partition)).collect())?;
            to = self.plan_history(from, limit)?;
        }
        if to.partitions.iter().all(|place| place.next >= place.cut) {
            let planned = to.slices.iter().flat_map(Slice::spans).map(|span| span.to.abs_diff(span.from));
            let slices = self.live_slices(&to.partitions, view, ends, planned.fold(limit, u64::saturating_sub));
            to.pass(slices);
        }
        Ok(to)
    }

    fn plan_history(&mut self, from: &Position, limit: u64) -> Result<Position> {
        let behind = from.partitions.iter().filter(|place| place.next < place.cut);
        let spans: Vec<_> = behind.map(|place| place.span_to(place.cut)).collect();
        let (mut to, bytes) = (Position { slices: Vec::new(), ..from.clone() }, self.slice_bytes);
        if !spans.is_empty() {
            to.pass(self.listing()?.slices(&spans, bytes, limit).into_iter().map(Slice::Archive).collect());
        }
        Ok(to)
    }

    /// Kafka has expired what these need next, so their cuts move up to the archive's new end.
    fn hand_back(&mut self, mut places: Vec<&mut Place>) -> Result<()> {
        places.sort_by(|a, b| a.partition.cmp(&b.partition));
        self.listing = self.job.archive.as_ref().map(|archive| archive.newest_listing(&self.job.schema)).transpose()?;
        let listing = self.listing()?;
        places.iter_mut().for_each(|place| place.newest_file = listing.newest_file(&place.partition));
        let spans: Vec<_> = places.iter().map(|place| place.span_to(place.stop.unwrap_or(i64::MAX))).collect();
        let at_least = |(cut, place): (Cut, &&mut Place)| match cut.offset < place.next {
            true => Cut::new(cut.partition, place.next),
            false => cut,
        };
        let cuts = listing.cuts(&spans)?.into_iter().zip(&places).map(at_least).collect();
        let stops = spans.into_iter().map(|span| (span.partition, span.to)).collect();
        let (Some(archive), Some(live)) = (&self.job.archive, &self.job.live) else { return Ok(()) };
        let handover = archive.vouch_for(Handover { cuts, stops, ..Handover::default() });
        let mut logs = live.view()?.logs;
        logs.retain(|partition, _| handover.stops.contains_key(partition));
        let cuts = check_switch(&handover, &logs, &live.log(), live.handoff(), &self.job.schema)?;
        places.into_iter().zip(cuts).for_each(|(place, cut)| place.cut = cut.offset);
        Ok(())
    }

    /// Each partition gets its share of `limit`.
    fn live_slices(&self, places: &[Place], view: &View, ends: &Offsets, limit: u64) -> Vec<Slice> {
        let backlog = |place: &Place| {
            let end = ends.get(&place.partition).map_or(0, |&end| end.min(place.stop.unwrap_or(end)));
            u64::try_from(end - place.next).unwrap_or(0)
        };
        let (mut left, mut limit) = (places.iter().map(|place| u128::from(backlog(place))).sum::<u128>(), limit);
        let mut slices = Vec::new();
        for place in places.iter().filter(|place| backlog(place) > 0) {
            let (own, start) = (backlog(place), view.logs.get(&place.partition).map_or(0, |log| log.start));
            let share = ((u128::from(own) * u128::from(limit)).div_ceil(left) as u64).min(own);
            (left, limit) = (left - u128::from(own), limit - share);
            // What has expired stays in one slice, so that a gap is named whole.
            let expired = u64::try_from(start - place.next).unwrap_or(0).min(own);
            let (mut from, end) = (place.next, place.next + share.max(expired) as i64);
            while from < end {
                let to = from.saturating_add_unsigned(self.slice_offsets).max(start).min(end);
                slices.push(Slice::Kafka(Span { from, oldest_file: None, newest_file: None, ..place.span_to(to) }));
                from = to;
            }
        }
        slices
    }
}

fn reads(live: &impl SlicedSource, place: &Place) -> bool {
    live.log().reads(place.partition.topic())
}
