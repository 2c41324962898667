//! A job whose last switch is the caller's own function.

use std::ops::RangeInclusive;

use hybrid_source::{Error, Join, Link, Result};
use hybrid_source_files::{ArchiveSource, FileSource, FileSplit, OffsetRange};
use hybrid_source_handoff::{Cut, Given, Handoff};
use hybrid_source_kafka::{KafkaSource, KafkaStart};

use crate::source::{Told, start_of};
use crate::{Job, chain};

/// A part of a file, or a partition of an archive.
pub struct FinishedSplit {
    /// For an archive, the file that gave the last record.
    pub path: Option<String>,
    /// How many were read.
    pub rows: u64,
    /// The oldest and newest timestamps of a file's rows.
    pub times: Option<RangeInclusive<i64>>,
    /// What it gave of each partition.
    pub offsets: Vec<OffsetRange>,
}

impl FinishedSplit {
    fn of_file(split: &FileSplit) -> Self {
        let (path, offsets) = (Some(split.path().into()), split.offsets().collect());
        Self { path, rows: split.rows(), times: split.times(), offsets }
    }

    fn of_cut(cut: Cut) -> Self {
        let Cut { partition, offset, given: Given { first, records, file, .. }, .. } = cut;
        let offsets = first.map(|first| OffsetRange::new(partition, first..=offset - 1, records));
        Self { path: file, rows: records, times: None, offsets: offsets.into_iter().collect() }
    }
}

impl Job {
    /// Kafka starts where `switch` says, and nothing is checked but that it still has those offsets.
    pub fn with_switch<F>(mut self, switch: impl Fn(Vec<FinishedSplit>) -> F + Send + Sync + 'static) -> Result<Self>
    where
        F: Future<Output = Result<KafkaStart>> + Send + 'static,
    {
        let unfit =
            || Error::config("a switch function needs a job that ends with files or an archive, and then Kafka");
        let Some((live, history)) = self.sources.split_last().filter(|(live, _)| live.get::<KafkaSource>().is_some())
        else {
            return Err(unfit());
        };
        if live.0.has_own_start() || self.handoff.at.is_some() {
            return Err(Error::config("the switch function says where Kafka starts, and so does the job")
                .with_help("remove the Kafka source's `start`, and handoff.at"));
        }
        let tell = move |splits: Result<Vec<FinishedSplit>>| {
            let start = splits.map(&switch);
            async { Ok(Told::Start(Box::new(start?.await?))) }
        };
        let history = chain::introduce(history.to_vec());
        let last = history.last().ok_or_else(unfit)?;
        let link = if let Some(files) = last.get::<FileSource>() {
            Link::new(files.clone(), start_of(files), move |ended| {
                let splits = ended.previous_state().with_earlier(ended.previous_splits());
                tell(splits.map(|splits| splits.iter().map(FinishedSplit::of_file).collect()))
            })
        } else {
            let archive = last.get::<ArchiveSource>().ok_or_else(unfit)?;
            let (is_sparse, handoff) = (archive.is_sparse(), self.handoff.clone());
            let split = move |cut: Cut| {
                if is_sparse {
                    require_known_end(&cut, &handoff)?;
                }
                Ok(FinishedSplit::of_cut(cut))
            };
            Link::new(archive.clone(), start_of(archive), move |ended| {
                tell(ended.previous_state().cuts(ended.previous_splits()).into_iter().map(&split).collect())
            })
        };
        let mut links = chain::links(&history);
        links[history.len() - 1].1 = link;
        links.push((Join::After, live.0.link(false)));
        self.source = chain::build(links)?;
        Ok(self)
    }
}

/// A count of rows among holes gives too low a last offset.
fn require_known_end(cut: &Cut, handoff: &Handoff) -> Result<()> {
    let Some(file) = cut.given.file.as_ref().filter(|_| cut.bounds.within.is_some()) else { return Ok(()) };
    let reason = format!("the archive ends with {file}, which may have holes, so no count shows its last offset");
    handoff.pass_overlap(&cut.partition, &reason, "leave out the switch function")
}
