//! The topics that a run writes to. It finds each, or creates it, and keeps up with the source. Every call blocks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};
use hybrid_source_handoff::{Isolation, LiveLog, Next};
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::state::{KafkaSinkState, TargetState, Written};
use super::target::Target;
use super::{Partitioning, Settings};
use crate::admin::{Admin, DEFAULT};

/// Settings that begin so are about one cluster's brokers, or would delete or refuse history.
const NOT_COPIED: [&str; 14] = [
    "confluent.",
    "follower.replication.",
    "leader.replication.",
    "local.retention.",
    "message.downconversion.",
    "message.format.",
    "message.timestamp.before.",
    "message.timestamp.difference.",
    "min.insync.",
    "redpanda.",
    "remote.",
    "retention.",
    "unclean.",
    "write.caching",
];
/// A cluster takes a moment to show what its controller has made.
const SHOWS_WITHIN: Duration = Duration::from_secs(20);

/// Where the records of one of the source's topics go.
#[derive(Debug, Clone, Copy)]
pub(super) struct Route {
    /// Places in the state's lists.
    pub(super) source: u32,
    pub(super) target: u32,
}

pub(super) struct Targets {
    settings: Arc<Settings>,
    pub(super) schema: RecordSchema,
    pub(super) state: KafkaSinkState,
    /// By their places in the state.
    described: HashMap<u32, Target>,
    routes: HashMap<String, Route>,
    /// The partitions of each of the source's topics, as of the last look.
    counts: BTreeMap<String, i32>,
    admin: Option<Admin>,
}

impl Targets {
    fn without_counts(settings: Arc<Settings>, schema: &RecordSchema, state: KafkaSinkState) -> Self {
        let (described, routes, counts) = Default::default();
        Self { settings, schema: schema.clone(), state, described, routes, counts, admin: None }
    }

    pub(super) fn new(settings: Arc<Settings>, schema: &RecordSchema, state: KafkaSinkState) -> Result<Self> {
        let mut this = Self::without_counts(settings, schema, state);
        // One topic whose rule is settled needs no look, which for an archive is a listing.
        let is_settled = !this.state.targets.is_empty() || this.state.first_partitioning.is_some();
        if this.settings.mirrors() || !(is_settled || this.settings.partitioning.is_some()) {
            this.counts = source_counts(schema)?;
        }
        Ok(this)
    }

    /// The source's topics, or else one that stands for all.
    pub(super) fn known_topics(&self) -> Result<Vec<String>> {
        let earlier = self.state.targets.first().map(|first| first.source.clone());
        let topics = match self.schema.default_topic() {
            _ if !self.counts.is_empty() => Vec::from_iter(self.counts.keys().cloned()),
            _ if earlier.is_some() => Vec::from_iter(earlier),
            Some(topic) => vec![topic.into()],
            None if self.settings.template.constant().is_some() => vec![String::new()],
            None => {
                return Err(Error::config(
                    "the sink's `topic` has {topic}, and the job knows of no topic at its start",
                )
                .with_help("check the source's `pattern`; read files that have topics with type = \"archive\""));
            }
        };
        Ok(topics)
    }

    /// Makes the checks with which a run begins, and changes nothing in the cluster.
    pub(super) fn check(settings: Arc<Settings>, schema: &RecordSchema, is_new: bool) -> Result<()> {
        let mut this = Self::without_counts(settings, schema, KafkaSinkState::new(String::new()));
        if this.settings.mirrors() {
            this.counts = source_counts(schema)?;
        }
        // Which topics a job has that knows of none now, only its checkpoint says.
        if this.counts.is_empty() && !is_new && this.settings.template.constant().is_none() {
            return Ok(());
        }
        this.check_each(is_new)
    }

    fn check_each(&self, is_new: bool) -> Result<()> {
        let mut sources: HashMap<String, String> = HashMap::new();
        for topic in self.known_topics()? {
            let name = self.settings.template.name_for(&topic)?;
            if let Some(other) = sources.insert(name.clone(), topic.clone()) {
                self.refuse_if_shared(&name, &other, &topic)?;
                continue;
            }
            match self.settings.describe_target(&name)? {
                Some(target) if is_new && self.settings.mirrors() => self.require_empty(&target)?,
                None if !self.settings.creates_topics => return Err(self.missing(&name)),
                _ => {}
            }
            self.avoid(&name)?;
        }
        Ok(())
    }

    pub(super) fn get(&self, route: Route) -> (&Target, Partitioning) {
        (&self.described[&route.target], self.state.targets[route.target as usize].partitioning)
    }

    pub(super) fn note_records(&mut self, route: Route) {
        let written = &mut self.state.targets[route.target as usize].written;
        if *written == Written::Never {
            *written = Written::Pending;
        }
    }

    /// Makes the topic's target ready for its partitions below `partitions`.
    pub(super) fn route(&mut self, topic: &str, partitions: i32) -> Result<Route> {
        let (route, is_new) = match self.routes.get(topic) {
            Some(route) => (*route, false),
            None => (self.add_route(topic, partitions)?, true),
        };
        let (target, partitioning) = self.get(route);
        let wanted = partitions.max(if is_new { self.counts.get(topic).copied().unwrap_or(0) } else { 0 });
        if partitioning == Partitioning::Key || wanted <= target.partitions {
            return Ok(route);
        }
        // Without `create_topics`, the user may have added them.
        let name = target.name.clone();
        if self.settings.creates_topics {
            self.admin()?.grow(&name, wanted)?;
            tracing::info!("`{name}` now has {wanted} partitions, as its source does");
        }
        let grown = self.await_target(&name, if self.settings.creates_topics { wanted } else { 0 })?;
        self.described.insert(route.target, grown);
        Ok(route)
    }

    fn add_route(&mut self, topic: &str, partitions: i32) -> Result<Route> {
        let name = self.settings.template.name_for(topic)?;
        let known = self.state.targets.iter().position(|target| target.name == name);
        if let Some(place) = known {
            self.refuse_if_shared(&name, &self.state.targets[place].source, topic)?;
        }
        let target = known.unwrap_or(self.state.targets.len()) as u32;
        if !self.described.contains_key(&target) {
            self.avoid(&name)?;
            if self.settings.mirrors() && !self.counts.contains_key(topic) {
                self.look_for(topic)?;
            }
            let described = self.adopt(&name, topic, partitions, known)?;
            self.described.insert(target, described);
        }
        let sources = &mut self.state.ledger.sources;
        let source = sources.iter().position(|own| own == topic).unwrap_or(sources.len());
        if source == sources.len() {
            sources.push(topic.into());
        }
        Ok(*self.routes.entry(topic.into()).or_insert(Route { source: source as u32, target }))
    }

    /// A topic may be new, or only history may have it.
    fn look_for(&mut self, topic: &str) -> Result<()> {
        for source in self.schema.source_topics().iter().rev() {
            if let Some(count) = source.partition_counts(&self.schema)?.remove(topic) {
                self.counts.insert(topic.into(), count);
                break;
            }
        }
        Ok(())
    }

    /// `known` is its place in the state, if it has one.
    fn adopt(&mut self, name: &str, topic: &str, partitions: i32, known: Option<usize>) -> Result<Target> {
        let mut found = self.settings.describe_target(name)?;
        if found.is_none() && known.is_some() && self.settings.cluster.topic_for_sure(name)?.is_some() {
            found = self.settings.describe_target(name)?;
        }
        if let Some(own) = known.map(|place| &self.state.targets[place]) {
            if let Some(same) = found.take_if(|found| found.id == own.id) {
                return Ok(same);
            }
            if own.written != Written::Never && self.settings.mirrors() {
                return Err(Error::handoff(format!(
                    "the topic `{name}` was deleted, with what the job had copied to it"
                ))
                .with_help("check the sink's `brokers`; or start over, with a new checkpoint and empty topics"));
            }
        }
        let target = match found {
            Some(found) if self.settings.mirrors() && self.state.first_partitioning.is_none() => {
                self.require_empty(&found).map(|()| found)?
            }
            Some(found) => found,
            None if self.settings.creates_topics => self.create(name, topic, partitions)?,
            None => return Err(self.missing(name)),
        };
        let kept = known.map(|place| self.state.targets[place].partitioning).filter(|_| !self.settings.mirrors());
        let partitioning = kept.or(self.state.first_partitioning.take()).unwrap_or_else(|| self.choose(&target));
        let own = TargetState {
            name: name.into(),
            source: topic.into(),
            id: target.id,
            partitioning,
            written: Written::Never,
        };
        match known {
            None => self.state.targets.push(own),
            // The runs tell of a topic that is gone.
            Some(place) if std::mem::replace(&mut self.state.targets[place], own).written != Written::Never => {
                let ledger = &mut self.state.ledger;
                (ledger.committed, ledger.pending, ledger.is_partial) = (Vec::new(), Vec::new(), true);
            }
            Some(_) => {}
        }
        Ok(target)
    }

    fn choose(&self, target: &Target) -> Partitioning {
        if let Some(given) = self.settings.partitioning {
            return given;
        }
        let is_its_source = |topic: &str| self.settings.template.name_for(topic).is_ok_and(|name| name == target.name);
        let fits =
            |count: i32| count == target.partitions || (count > target.partitions && self.settings.creates_topics);
        let Some((_, other)) = self.counts.iter().find(|(topic, count)| is_its_source(topic) && !fits(**count)) else {
            return Partitioning::Keep;
        };
        let Target { name, partitions, .. } = target;
        tracing::info!(
            "the source has {other} partitions and `{name}` has {partitions}, so records are placed by their keys"
        );
        Partitioning::Key
    }

    fn create(&mut self, name: &str, topic: &str, partitions: i32) -> Result<Target> {
        let mut offered = self.schema.source_topics().iter().rev().map(|source| source.settings(topic));
        let mut settings = offered.find_map(Result::transpose).transpose()?.unwrap_or_default();
        settings.retain(|setting, _| !NOT_COPIED.iter().any(|start| setting.starts_with(start)));
        let retention = self.settings.retention.and_then(|retention| i64::try_from(retention.as_millis()).ok());
        settings.insert("retention.ms".into(), retention.unwrap_or(-1).to_string());
        settings.insert("retention.bytes".into(), "-1".into());
        if self.settings.keeps_timestamps {
            let own = settings.insert("message.timestamp.type".into(), "CreateTime".into());
            if own.is_some_and(|own| own == "LogAppendTime") {
                tracing::warn!(
                    "`{name}` keeps its records' times, so set its message.timestamp.type to LogAppendTime after the move"
                );
            }
        }
        settings.extend(self.settings.topic_settings.clone());
        settings.retain(|_, value| !value.is_empty());
        let count = self.counts.get(topic).copied().unwrap_or(0).max(partitions);
        self.admin()?.create(name, if count > 0 { count } else { DEFAULT }, &settings)?;
        let target = self.await_target(name, 1)?;
        tracing::info!("created `{name}` (partitions: {})", target.partitions);
        // Another may have made it meanwhile.
        self.require_empty(&target).map(|()| target)
    }

    fn await_target(&self, name: &str, partitions: i32) -> Result<Target> {
        let began = Instant::now();
        loop {
            match self.settings.describe_target(name)? {
                Some(target) if target.partitions >= partitions => return Ok(target),
                _ if began.elapsed() < SHOWS_WITHIN => std::thread::sleep(Duration::from_millis(50)),
                _ => return Err(Error::unavailable(format!("Kafka does not show the new partitions of `{name}`"))),
            }
        }
    }

    fn admin(&mut self) -> Result<&Admin> {
        let admin = self.admin.take().map_or_else(|| Admin::new(&self.settings.cluster.connection), Ok)?;
        Ok(self.admin.insert(admin))
    }

    /// What a crash has aborted does not count.
    fn require_empty(&self, target: &Target) -> Result<()> {
        let (cluster, name) = (&self.settings.cluster, &target.name);
        let partitions = Vec::from_iter((0..target.partitions).map(|number| TopicPartition::new(&**name, number)));
        for (partition, log) in cluster.logs(&partitions)?.into_iter().filter(|(_, log)| !log.is_empty()) {
            if let Next::Record(offset, _) =
                cluster.next(&partition, log.start, Isolation::Committed, &RecordSchema::default())?
            {
                return Err(Error::handoff(format!(
                    "the topic `{name}` has records already, so it would not be a copy\n{partition} has one at offset {offset}"
                ))
                .with_help("if the job has lost its checkpoints, put them back; or delete that topic, or give the sink another `topic`"));
            }
        }
        Ok(())
    }

    /// A topic that the user has made and named may take several. One that copies its source can have only one.
    fn refuse_if_shared(&self, name: &str, first: &str, second: &str) -> Result<()> {
        if first == second || first.is_empty() || !self.settings.creates_topics {
            return Ok(());
        }
        Err(Error::config(format!("the sink would send both `{first}` and `{second}` to `{name}`")).with_help(
            "put {topic} in the sink's `topic`; to merge topics, create the one yourself and remove `create_topics`",
        ))
    }

    fn avoid(&self, name: &str) -> Result<()> {
        // The cluster's id is known once it has answered.
        if self.settings.cluster.id().is_none() {
            self.settings.cluster.topic(name)?;
        }
        let address = self.settings.cluster.address(name);
        self.schema.source_topics().iter().try_for_each(|source| source.avoid(&address))
    }

    fn missing(&self, name: &str) -> Error {
        let error = self.settings.cluster.no_such_topic(name);
        error
            .with_help("create the topic, or set the sink's create_topics = true, or correct its `topic` and `brokers`")
    }
}

/// The chain's last source knows best.
fn source_counts(schema: &RecordSchema) -> Result<BTreeMap<String, i32>> {
    schema.source_topics().last().map_or(Ok(BTreeMap::new()), |source| source.partition_counts(schema))
}
