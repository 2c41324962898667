//! A job whose last switch is the caller's own function.

use std::ops::RangeInclusive;

use hybrid_source::{Error, Result};
use hybrid_source_files::{FileSplit, OffsetRange};
use hybrid_source_handoff::{Cut, Handoff, LiveSource};
use hybrid_source_kafka::KafkaStart;

use crate::Job;
use crate::chain::{Chain, link};
use crate::sources::AnySource;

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
        let Cut { partition, offset, first, records, file, .. } = cut;
        let offsets = first.map(|first| OffsetRange::new(partition, first..=offset - 1, records));
        Self { path: file, rows: records, times: None, offsets: offsets.into_iter().collect() }
    }
}

/// Kafka starts where `switch` says, and nothing is checked but that it still has those offsets.
pub fn with_switch<F>(job: Job, switch: impl Fn(Vec<FinishedSplit>) -> F + Send + Sync + 'static) -> Result<Job>
where
    F: Future<Output = Result<KafkaStart>> + Send + 'static,
{
    let unfit = || Error::config("a switch function needs a job that ends with files or an archive, and then Kafka");
    let [history @ .., _, AnySource::Kafka(live)] = &job.sources[..] else { return Err(unfit()) };
    if live.has_own_start() || job.handoff.at.is_some() {
        return Err(Error::config("the switch function says where Kafka starts, and so does the job")
            .with_help("remove the Kafka source's `start`, and handoff.at"));
    }
    let source = match link(job.sources[..=history.len()].to_vec(), &job.handoff)? {
        Chain::Files(chain, _) => chain
            .then(live.clone(), move |ended| {
                let splits = ended.previous_state().with_earlier(ended.previous_splits());
                let start = splits.map(|splits| switch(splits.iter().map(FinishedSplit::of_file).collect()));
                async { start?.await }
            })
            .build(),
        Chain::Archive(chain, archive) => {
            let handoff = job.handoff.clone();
            let start = move |cuts: Vec<Cut>| {
                cuts.iter().filter(|_| archive.is_sparse()).try_for_each(|cut| require_known_end(cut, &handoff))?;
                Ok::<_, Error>(switch(cuts.into_iter().map(FinishedSplit::of_cut).collect()))
            };
            let chain = chain.then(live.clone(), move |ended| {
                let start = start(ended.previous_state().cuts(ended.previous_splits()));
                async { start?.await }
            });
            chain.build()
        }
        Chain::Kafka(_) => return Err(unfit()),
    };
    Ok(Job { source, ..job })
}

/// A count of rows among holes gives too low a last offset.
fn require_known_end(cut: &Cut, handoff: &Handoff) -> Result<()> {
    let Some(file) = cut.file.as_ref().filter(|_| cut.within.is_some()) else { return Ok(()) };
    let reason = format!("the archive ends with {file}, which may have holes, so no count shows its last offset");
    handoff.pass_overlap(&cut.partition, &reason, "leave out the switch function")
}
