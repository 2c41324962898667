//! Takes a run's batches to their topics, and records where they went. Every call blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use hybrid_source::{Coverage, Result, SinkContext, StateFile};
use hybrid_source_records::rewrite::{Purpose, Rewriter};
use hybrid_source_records::{Records, TopicPartition};

use super::heartbeat::Heartbeat;
use super::mark::Mark;
use super::markers::{Remains, Spans};
use super::state::KafkaSinkState;
use super::targets::{Route, Targets};
use super::transactions::Transactions;
use super::{NO_MARK, Settings};
use crate::ledger::Files;

pub(super) struct Writer {
    settings: Arc<Settings>,
    pub(super) transactions: Transactions,
    targets: Targets,
    rewriter: Rewriter,
    files: Files,
    /// Of the transaction that was prepared last.
    spans: Spans,
    /// The topics that the source had at the start. They are all made ready before the first commit.
    first_topics: Vec<String>,
    /// Whether the state's pending transaction was committed, as far as is known.
    pub(super) is_committed: bool,
    has_written: bool,
}

impl Writer {
    /// Fences earlier runs, and gives the mark that the group has after that.
    pub(super) fn open(
        settings: Arc<Settings>,
        mut state: KafkaSinkState,
        context: &SinkContext<Records>,
        heartbeat: Arc<Heartbeat>,
    ) -> Result<(Self, Option<Mark>)> {
        state.set_registry(settings.rewrite.registry.is_some())?;
        state.ledger.has_transform |= context.has_transform();
        for target in &mut state.targets {
            target.partitioning = settings.partitioning.unwrap_or(target.partitioning);
        }
        state.first_partitioning = state.first_partitioning.map(|kept| settings.partitioning.unwrap_or(kept));
        let (id, is_new) = (state.transactional_id.clone(), context.is_new());
        let mut targets = Targets::new(settings.clone(), context.schema(), state)?;
        let first_topics = targets.known_topics()?;
        // The producer's batches must suit them all.
        for topic in &first_topics {
            settings.describe_target(&settings.template.name_for(topic)?)?;
        }
        // The mark is on a topic, which must be there.
        if targets.state.targets.is_empty() {
            targets.route(&first_topics[0], 0)?;
        }
        let mark_topic = targets.state.targets[0].name.clone();
        let init =
            || Transactions::init(settings.clone(), &id, mark_topic.clone(), context.interval(), heartbeat.clone());
        let (mut transactions, files) = (init()?, Files::of(context.files()));
        let remains = Remains::of(&settings.cluster, &targets.state, &files)?;
        if remains.end(transactions.standing(&id)?)? {
            transactions = init()?;
        }
        let found = transactions.read_mark()?;
        remains.require_whole(found)?;
        targets.state.pending = found.map_or(NO_MARK, |mark| mark.token);
        let writer = Self {
            rewriter: Rewriter::new(&settings.rewrite, context.schema(), Purpose::Write),
            files,
            spans: Spans::default(),
            has_written: found.map_or(!is_new, |mark| mark.has_written),
            is_committed: true,
            settings,
            transactions,
            targets,
            first_topics,
        };
        Ok((writer, found))
    }

    fn route(&mut self, topic: &str, partitions: i32) -> Result<Route> {
        let route = self.targets.route(topic, partitions)?;
        let (target, _) = self.targets.get(route);
        self.transactions.learn_of(target)?;
        if !topic.is_empty() {
            self.rewriter.add_topic(topic, &target.name)?;
        }
        Ok(route)
    }

    /// The first thing in each transaction, since recovery must have had its say.
    fn settle(&mut self) -> Result<()> {
        if !self.transactions.is_open() {
            self.targets.state.settle(std::mem::replace(&mut self.is_committed, true));
            self.files.compact(&mut self.targets.state.ledger.committed)?;
            self.transactions.begin()?;
        }
        Ok(())
    }

    pub(super) fn write(&mut self, batch: Records) -> Result<()> {
        self.settle()?;
        for records in self.settings.by_topic(batch, self.targets.schema.default_topic())? {
            let topic = records.topic(0).to_owned();
            let highest = arrow::compute::max(records.partitions()).unwrap_or(-1);
            let route = self.route(&topic, highest.saturating_add(1))?;
            self.targets.note_records(route);
            self.has_written = true;
            let (target, partitioning) = self.targets.get(route);
            self.settings.check_timestamps(target, &records)?;
            let records = self.rewriter.rewrite(records, &topic, &target.name)?;
            self.transactions.send(records, route, target, partitioning)?;
        }
        Ok(())
    }

    pub(super) fn prepare(&mut self, coverage: &[Coverage]) -> Result<(KafkaSinkState, Vec<StateFile>)> {
        self.settle()?;
        // A topic or a partition is made before its first record comes.
        let mut counts =
            BTreeMap::from_iter(std::mem::take(&mut self.first_topics).into_iter().map(|topic| (topic, 0)));
        for own in coverage.iter().filter(|own| self.settings.creates_topics && !own.log.is_empty()) {
            let count = counts.entry(own.log.clone()).or_default();
            *count = own.partition.saturating_add(1).max(*count);
        }
        for (topic, count) in counts {
            self.route(&topic, count)?;
        }
        let token = fastrand::u128(1..NO_MARK);
        let runs = self.transactions.prepare(Mark { token, has_written: self.has_written })?;
        let state = &mut self.targets.state;
        state.ledger.pending = runs.into_iter().map(|file| self.files.add(file)).collect();
        for own in coverage.iter().filter(|own| !own.offsets.is_empty()) {
            let start = state.ledger.starts.entry(TopicPartition::new(&*own.log, own.partition)).or_insert(i64::MAX);
            *start = own.offsets.start.min(*start);
        }
        state.base = std::mem::replace(&mut state.pending, token);
        self.spans = Spans::of(state, &self.files)?;
        Ok((state.clone(), self.files.all()))
    }

    /// Returns once the transaction has all its [markers](super::markers).
    pub(super) fn commit(&mut self) -> Result<()> {
        self.transactions.commit()?;
        self.spans.await_markers(&self.settings.cluster)?;
        self.transactions.read_mark().map(drop)
    }
}
