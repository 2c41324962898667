//! Moves consumer groups from the source to the copy. Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use hybrid_source::{Error, Result};
use hybrid_source_records::TopicPartition;
use hybrid_source_records::blocking::in_parallel;

use super::strangers::Gaps;
use super::translate::{Share, Shares, Span, position};
use super::{CopiedTopic, KafkaCopy};
use crate::cluster::{Cluster, Logs, Offsets, lock};
use crate::group::{Commit, Commits, Group};
use crate::ledger::run::Lane;
use crate::sink::Mark;
use crate::{KafkaSource, KafkaSplit};

/// Each group needs a client of its own.
const AT_ONCE: usize = 8;

/// Which groups to move.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GroupRequest {
    /// With none, it is all that have commits in the job's topics.
    pub groups: Vec<String>,
    /// Whether to commit. Otherwise nothing is changed.
    pub applies: bool,
    /// Whether a group may go to where it misses nothing that was copied, though that is not exactly where it was.
    pub allows_inexact: bool,
}

/// How far the job had read at the copy's last commit.
#[derive(Debug, Default)]
pub struct SourcePositions {
    /// The next offset of each partition.
    pub next: Offsets,
    /// Below these, history may have given records.
    pub history_ends: Offsets,
    /// Offsets before history's first records that are known to hold none.
    pub leading_holes: Logs,
    /// Kafka's own positions, if it was being read.
    pub splits: Vec<KafkaSplit>,
}

/// Where one group would go on in the target.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GroupPlan {
    /// Its name.
    pub group: String,
    /// One for each of its commits, and each partition of the target that the commit bears on.
    pub commits: Vec<CommitPlan>,
    /// Why it is not moved. None of its commits is then.
    pub refusal: Option<Error>,
    /// Whether it has been moved.
    pub is_applied: bool,
}

/// One commit, and what it becomes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CommitPlan {
    /// The source's partition.
    pub source: TopicPartition,
    /// The commit there.
    pub commit: i64,
    /// The target's partition.
    pub target: TopicPartition,
    /// Where the group would go on there, if that is known.
    pub offset: Option<i64>,
    /// Its commit there now, if it has one.
    pub current: Option<i64>,
    /// How it stands.
    pub status: CommitStatus,
    /// Why it is not exact.
    pub reason: Option<String>,
}

/// How a [`CommitPlan`] stands, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum CommitStatus {
    /// The group is there already.
    InPlace,
    /// It would read just what it has not read.
    Exact,
    /// Its commit in the target is past that, and stays.
    Further,
    /// It would miss nothing that was copied, but may repeat records or lack some that were not.
    Inexact,
    /// No offset is known to be safe.
    Unknown,
    /// It has read records that the job has yet to commit.
    NotCopied,
}

impl CommitStatus {
    /// As reports spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::InPlace => "in_place",
            Self::Exact => "exact",
            Self::Further => "further",
            Self::Inexact => "inexact",
            Self::Unknown => "unknown",
            Self::NotCopied => "not_copied",
        }
    }
}

/// What all groups are judged by.
struct Facts<'a> {
    copy: &'a KafkaCopy,
    source: &'a Cluster,
    positions: &'a SourcePositions,
    partitions: Vec<TopicPartition>,
    topics: HashMap<String, CopiedTopic>,
    /// By the target's partition, and then the source's.
    shares: BTreeMap<TopicPartition, BTreeMap<TopicPartition, Share>>,
    target_logs: Logs,
    /// In the target's partitions, the first record before the job's last that is none of its own.
    strangers: Offsets,
}

/// What stands against a commit, worst first.
#[derive(Default)]
struct Doubts(Option<(CommitStatus, String)>);

impl Doubts {
    fn add(&mut self, status: CommitStatus, reason: String) {
        if self.0.as_ref().is_none_or(|(known, _)| *known < status) {
            self.0 = Some((status, reason));
        }
    }
}

impl KafkaCopy {
    /// Plans where each group of `source` goes on in the copy, and puts it there if the request says so.
    pub fn move_groups(
        &self,
        source: &KafkaSource,
        positions: &SourcePositions,
        request: &GroupRequest,
    ) -> Result<Vec<GroupPlan>> {
        source.require_topics_of(&positions.splits)?;
        let (source, target) = (&*source.settings.cluster, &*self.settings.cluster);
        let described = source.describe()?;
        // A group that is seen to have no members has made its last commit.
        let (in_source, in_target) = (source.groups()?, target.groups()?);
        let names = BTreeSet::from_iter(if request.groups.is_empty() {
            in_source.keys().collect()
        } else {
            Vec::from_iter(&request.groups)
        });
        let mut groups = each_group(names.into_iter(), |name| {
            Group::new(name.clone(), &source.connection)?.commits(&described.partitions)
        })?;
        if request.groups.is_empty() {
            groups.retain(|_, commits| commits.values().any(|commit| !Mark::is_one(&commit.metadata)));
        }
        let facts = Facts::gather(self, source, positions, described.partitions, &groups)?;
        let plans = each_group(groups.keys().copied(), |name| {
            let (commits, group) = (&groups[name], Group::new(name.clone(), &target.connection)?);
            let mut plan = GroupPlan {
                group: name.clone(),
                commits: facts.plan(commits, &group)?,
                refusal: None,
                is_applied: false,
            };
            let has_members = |all: &BTreeMap<String, bool>| all.get(name) == Some(&true);
            plan.refusal = refusal(&plan, has_members(&in_source), has_members(&in_target), request.allows_inexact);
            if request.applies && plan.refusal.is_none() {
                plan.refusal = group.commit_with_metadata(&moves(&plan, commits)).err();
                plan.is_applied = plan.refusal.is_none();
            }
            Ok(plan)
        })?;
        Ok(plans.into_values().collect())
    }
}

fn each_group<'a, T: Send>(
    names: impl ExactSizeIterator<Item = &'a String> + Send,
    work: impl Fn(&String) -> Result<T> + Sync,
) -> Result<BTreeMap<&'a String, T>> {
    let done = Mutex::new(BTreeMap::new());
    in_parallel(AT_ONCE, names, || Ok(|name| work(name).map(|own| drop(lock(&done).insert(name, own)))))?;
    Ok(std::mem::take(&mut *lock(&done)))
}

fn moves(plan: &GroupPlan, commits: &Commits) -> Commits {
    let of = |own: &CommitPlan| {
        let offset = own.offset.filter(|offset| own.current.is_none_or(|current| current < *offset))?;
        Some((own.target.clone(), Commit { offset, metadata: commits[&own.source].metadata.clone() }))
    };
    plan.commits.iter().filter_map(of).collect()
}

fn refusal(plan: &GroupPlan, has_members: bool, has_members_in_target: bool, allows_inexact: bool) -> Option<Error> {
    let refuse = |reason: &str, help: &str| {
        Some(Error::handoff(format!("cannot move the group `{}`: {reason}", plan.group.escape_debug())).with_help(help))
    };
    let Some(worst) = plan.commits.iter().rev().max_by_key(|commit| commit.status) else {
        return refuse(
            "it has no commits in the job's topics",
            "check its name; a group that has never committed needs no move",
        );
    };
    let reason = worst.reason.as_deref().unwrap_or_default();
    match worst.status {
        _ if has_members => refuse("it has members in the source", "stop its consumers, and try again"),
        CommitStatus::InPlace => None,
        _ if has_members_in_target => refuse(
            "it has members in the target",
            "if it has moved already, name only the other groups; or else stop its consumers there",
        ),
        CommitStatus::NotCopied => refuse(
            reason,
            "run the job until it has caught up, and try again; a commit past the source's own end must be reset there",
        ),
        CommitStatus::Unknown => refuse(
            reason,
            "let its consumers read on in the source and try again, or set its offsets with Kafka's own tools",
        ),
        CommitStatus::Inexact if !allows_inexact => refuse(
            reason,
            "let its consumers read on in the source; or add `--inexact`, with which it misses nothing that was copied, \
             but may read records again",
        ),
        CommitStatus::Further if !allows_inexact => refuse(
            reason,
            "if it has moved already, name only the other groups; if it has skipped those records, delete the group in the target",
        ),
        _ => None,
    }
}

impl<'a> Facts<'a> {
    fn gather(
        copy: &'a KafkaCopy,
        source: &'a Cluster,
        positions: &'a SourcePositions,
        partitions: Vec<TopicPartition>,
        groups: &BTreeMap<&String, Commits>,
    ) -> Result<Self> {
        let mut asked = HashMap::<Lane, BTreeSet<i64>>::new();
        for (partition, commit) in groups.values().flatten() {
            if let Some(topic) = copy.state.ledger.sources.iter().position(|own| own == partition.topic()) {
                asked
                    .entry(Lane { topic: topic as u32, partition: partition.partition() })
                    .or_default()
                    .insert(commit.offset);
            }
        }
        let mut found = Shares::new(asked.into_iter().map(|(lane, commits)| (lane, Vec::from_iter(commits))).collect());
        let mut gaps = Gaps::default();
        copy.each_run(|run| {
            gaps.add(run, copy.is_partial());
            found.add(run);
            Ok(())
        })?;
        let mut shares = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((target, source), share) in found.found {
            shares.entry(copy.target_partition(target)?).or_default().insert(copy.source_partition(source)?, share);
        }
        let topics = copy.topics()?;
        if let Some(CopiedTopic { name, .. }) = topics.iter().find(|topic| !topic.is_same) {
            return Err(Error::handoff(format!(
                "the topic `{name}` is not the one that the job wrote to, which was deleted"
            ))
            .with_help("check the sink's `brokers`; or start over, with a new checkpoint and empty topics"));
        }
        let target_logs =
            copy.settings.cluster.logs(&Vec::from_iter(topics.iter().flat_map(CopiedTopic::all_partitions)))?;
        let topics = topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect();
        let strangers = gaps.first_strangers(copy, &target_logs)?;
        Ok(Self { copy, source, positions, partitions, topics, shares, target_logs, strangers })
    }

    fn plan(&self, commits: &Commits, group: &Group) -> Result<Vec<CommitPlan>> {
        let mut feeders = BTreeMap::<TopicPartition, Vec<&TopicPartition>>::new();
        for source in commits.keys() {
            for target in self.targets_of(source)? {
                feeders.entry(target).or_default().push(source);
            }
        }
        let current =
            group.commits(&Vec::from_iter(feeders.keys().filter(|own| self.target_logs.contains_key(own)).cloned()))?;
        let mut plans = Vec::new();
        for (target, sources) in feeders {
            let (offset, has_unread, mut doubts) = self.translate(&target, &sources, commits)?;
            let current = current.get(&target).map(|commit| commit.offset);
            if let Some((current, offset)) =
                current.zip(offset).filter(|(current, offset)| current > offset && has_unread)
            {
                let reason = format!(
                    "in the target, its commit in {target} is {current}, and its first unread record is at {offset}"
                );
                doubts.add(CommitStatus::Further, reason);
            }
            let good = if current >= offset { CommitStatus::InPlace } else { CommitStatus::Exact };
            let (status, reason) = doubts.0.map_or((good, None), |(status, reason)| (status, Some(reason)));
            plans.extend(sources.into_iter().map(|source| CommitPlan {
                source: source.clone(),
                commit: commits[source].offset,
                target: target.clone(),
                offset: offset.filter(|_| status < CommitStatus::Unknown),
                current,
                status,
                reason: reason.clone(),
            }));
        }
        Ok(plans)
    }

    /// The target's partitions that have records of `source`, or may get some.
    fn targets_of(&self, source: &TopicPartition) -> Result<BTreeSet<TopicPartition>> {
        let name = self.copy.target_of(source.topic())?;
        let mut targets = match self.topics.get(&name).filter(|topic| !topic.keeps_partitions) {
            Some(topic) => topic.all_partitions().collect(),
            None => BTreeSet::from([TopicPartition::new(&*name, source.partition())]),
        };
        let has_some = |shares: &BTreeMap<TopicPartition, Share>| {
            shares.contains_key(source) || shares.keys().any(|own| own.partition() < 0 && may_be_from(own, source))
        };
        targets.extend(self.shares.iter().filter(|(_, shares)| has_some(shares)).map(|(target, _)| target.clone()));
        Ok(targets)
    }

    /// With whether there is an unread record at that offset.
    fn translate(
        &self,
        target: &TopicPartition,
        sources: &[&TopicPartition],
        commits: &Commits,
    ) -> Result<(Option<i64>, bool, Doubts)> {
        let (mut read, mut unread, mut doubts) = (Span::default(), Span::default(), Doubts::default());
        for source in sources {
            self.check_range(source, commits[source].offset, &mut doubts);
        }
        for (source, share) in self.shares.get(target).into_iter().flatten() {
            match commits.get(source) {
                Some(commit) => {
                    let (own_read, own_unread) = share.divided_at(commit.offset);
                    read.add(own_read);
                    unread.add(own_unread);
                }
                None if source.partition() < 0 => {}
                None => {
                    unread.add(share.all);
                    doubts.add(
                        CommitStatus::Inexact,
                        format!("it has no commit in {source}, whose records are in {target} too"),
                    );
                }
            }
            if share.without_offsets.0.is_some() {
                let doubt = self.doubt_of_history(source, commits)?;
                if doubt.is_some() { &mut unread } else { &mut read }.add(share.without_offsets);
                doubt.into_iter().for_each(|reason| doubts.add(CommitStatus::Inexact, reason));
            }
        }
        if let Some(&offset) = self.strangers.get(target) {
            unread.add(Span(Some((offset, offset + 1))));
            let reason =
                format!("{target} has records that the job's checkpoint knows nothing of, as at offset {offset}");
            doubts.add(CommitStatus::Inexact, reason);
        }
        let (offset, is_exact) = position(read, unread);
        if !is_exact {
            doubts.add(
                CommitStatus::Inexact,
                format!("{target} has records that it has read among those that it has not"),
            );
        }
        if self.copy.has_transform() {
            doubts.add(
                CommitStatus::Inexact,
                "the job has a transform, which may change a record's partition and offset".into(),
            );
        }
        let Some(log) = self.target_logs.get(target) else {
            doubts.add(CommitStatus::NotCopied, format!("the target has no partition {target} yet"));
            return Ok((None, false, doubts));
        };
        let (offset, has_unread) = (offset.unwrap_or(log.start), unread.0.is_some());
        if offset > log.end {
            doubts.add(CommitStatus::Unknown, format!("{target} ends at {}, before what the job has written", log.end));
        } else if offset < log.start && has_unread {
            doubts.add(CommitStatus::Inexact, format!("{target} has deleted unread records, from offset {offset} on"));
        }
        Ok((Some(offset.max(log.start)), has_unread, doubts))
    }

    /// The commit must lie within what was copied.
    fn check_range(&self, source: &TopicPartition, commit: i64, doubts: &mut Doubts) {
        let (ledger, next) = (&self.copy.state.ledger, self.positions.next.get(source).copied());
        if next.is_none_or(|next| commit > next) {
            let reached = next.map_or("has yet to reach it".into(), |next| format!("has copied it only up to {next}"));
            return doubts
                .add(CommitStatus::NotCopied, format!("its commit in {source} is {commit}, and the job {reached}"));
        }
        let shares = || self.shares.values().filter_map(|shares| shares.get(source));
        let first = shares().filter_map(|share| share.first).min();
        if ledger.is_partial {
            if first.is_none_or(|first| commit < first) {
                let reason =
                    format!("its commit in {source} is {commit}, from before the job recorded the target's offsets");
                doubts.add(CommitStatus::Unknown, reason);
            }
            return;
        }
        let start = [ledger.starts.get(source).copied(), first, next].into_iter().flatten().min().unwrap_or(0);
        let hole = self.positions.leading_holes.get(source).filter(|hole| hole.end >= start);
        if commit < hole.map_or(start, |hole| hole.start.min(start))
            && shares().all(|share| share.without_offsets.0.is_none())
        {
            doubts.add(
                CommitStatus::Inexact,
                format!("its commit in {source} is {commit}, and the copy begins at {start}"),
            );
        }
    }

    /// Why the group may not have read all the records of `source` that came with no offsets.
    fn doubt_of_history(&self, source: &TopicPartition, commits: &Commits) -> Result<Option<String>> {
        let is_its = |own: &&TopicPartition| *own == source || (source.partition() < 0 && may_be_from(source, own));
        for partition in self.partitions.iter().filter(is_its) {
            let end = self.positions.history_ends.get(partition).copied().unwrap_or(0);
            let Some(commit) = commits.get(partition).map(|commit| commit.offset) else {
                return Ok(Some(format!("it has no commit in {partition}, and history has no offsets")));
            };
            if commit < end {
                return Ok(Some(format!(
                    "its commit in {partition} is {commit}, and history has no offsets, up to {end}"
                )));
            }
            // After a handoff by time, an older record came from history wherever it lies in the log.
            let split = self.positions.splits.iter().find(|split| split.partition == *partition);
            if let Some((next, time)) = split.and_then(|split| Some((split.next, split.not_before?)))
                && self.source.may_have_older(partition, commit..next, time)?
            {
                return Ok(Some(format!(
                    "{partition} has records after its commit of {commit} that history gave, with no offsets"
                )));
            }
        }
        Ok(None)
    }
}

/// `unplaced` stands for records with no partition, and perhaps no topic.
fn may_be_from(unplaced: &TopicPartition, partition: &TopicPartition) -> bool {
    unplaced.topic().is_empty() || unplaced.topic() == partition.topic()
}
