//! Brings what plain files lack before the judge. They have been delivered by then, so the cut cannot move.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::Result;
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::from_files::{FileWithHoles, Findings};
use crate::judge::{Finding, Terms, USE_ARCHIVE};
use crate::{AbortedSearch, Cut, FileHoles, Gap, Handoff, Handover, Inquiry, LiveLog, Next};

pub(crate) struct FilesCheck<'a> {
    handover: &'a Handover,
    policy: &'a Handoff,
    schema: &'a RecordSchema,
    /// The topics of which some partition begins at 0.
    begun_at_zero: BTreeSet<&'a str>,
    /// The holes of the files that have been read again, until each partition has taken its own.
    holes: BTreeMap<String, Option<FileHoles>>,
}

/// Judges the plain files that lead to an archive. `live` is the log that follows that, if one does.
pub fn check_files(
    handover: &mut Handover,
    live: Option<&Arc<dyn LiveLog>>,
    policy: &Handoff,
    schema: &RecordSchema,
) -> Result<()> {
    let (mut check, mut gaps, mut cuts) = (FilesCheck::new(handover, policy, schema), Vec::new(), Vec::new());
    for mut cut in handover.cuts.iter().cloned() {
        if handover.findings.contains_key(&cut.partition) {
            let live = live.filter(|live| live.reads(cut.partition.topic()));
            let log = live.map(|live| live.bounds(&cut.partition)).transpose()?.flatten();
            let mut inquiry = check.inquiry(&cut, live.cloned().zip(log))?;
            check.judge(&mut cut, &mut inquiry, &mut gaps)?;
        }
        cuts.push(cut);
    }
    (handover.cuts, handover.findings, handover.recall) = (cuts, BTreeMap::new(), None);
    Gap::refuse(gaps)
}

impl<'a> FilesCheck<'a> {
    pub(crate) fn new(handover: &'a Handover, policy: &'a Handoff, schema: &'a RecordSchema) -> Self {
        let begun_at_zero =
            handover.cuts.iter().filter(|cut| cut.given.first == Some(0)).map(|cut| cut.partition.topic());
        Self { handover, policy, schema, begun_at_zero: begun_at_zero.collect(), holes: BTreeMap::new() }
    }

    pub(crate) fn inquiry(&self, cut: &Cut, live: Option<(Arc<dyn LiveLog>, Range<i64>)>) -> Result<Inquiry> {
        let terms = Terms { policy: self.policy.clone(), is_sparse: self.handover.sparse, ..Terms::default() };
        Inquiry::new(cut.partition.clone(), terms, live, self.schema)
    }

    pub(crate) fn judge(&mut self, cut: &mut Cut, inquiry: &mut Inquiry, gaps: &mut Vec<Gap>) -> Result<()> {
        let Some(Findings { between, files_with_holes, overlaps }) = self.handover.findings.get(&cut.partition) else {
            return Ok(());
        };
        for overlap in overlaps {
            self.policy.pass_overlap(&cut.partition, overlap, USE_ARCHIVE)?;
        }
        let first = cut.given.first.unwrap_or(0);
        let others_begin_at_zero = self.begun_at_zero.contains(cut.partition.topic());
        let beginning = Finding::Beginning { first, others_begin_at_zero };
        inquiry.decide_among(&beginning, &|| "before the first file".into(), gaps)?;

        let (mut holes, mut unlocated) = (Vec::new(), Vec::new());
        for (hole, place) in between {
            holes.push((hole.clone(), place.clone()));
        }
        for file in files_with_holes {
            let place = format!("inside {}", file.path);
            let log_start = inquiry.judge().log().map_or(i64::MAX, |log| log.offsets.start);
            match self.holes_in(file, &cut.partition, log_start)? {
                Some(own) => holes.extend(own.into_iter().map(|hole| (hole, place.clone()))),
                None => {
                    unlocated.push(file.offsets.clone());
                    let rows = file.offsets.end.abs_diff(file.offsets.start) - file.missing;
                    let short = Finding::ShortFile { offsets: file.offsets.clone(), rows, is_unbroken: true };
                    inquiry.decide_among(&short, &|| file.path.clone(), gaps)?;
                    if self.handover.sparse && log_start < file.widest.end {
                        holes.push((file.widest.clone(), place));
                    }
                }
            }
        }
        holes.sort_by_key(|(hole, _)| hole.start);
        for (hole, place) in &holes {
            inquiry.decide_among(&Finding::Hole(hole.clone()), &|| place.clone(), gaps)?;
        }

        // Without a hole there was no transaction, which leaves a marker. The switch looks at history's end.
        if !holes.is_empty() {
            let lacking = || holes.iter().map(|(hole, _)| hole).chain(&unlocated);
            let holder = |record: &Next| Ok((!lacking().any(|hole| hole.contains(&record.offset()))).then_some(()));
            if let AbortedSearch::Held(offset, ()) = inquiry.find_aborted(first..cut.offset, holder)? {
                inquiry.decide(&Finding::Aborted { offset, position: cut.offset }, &|| "a file".into())?;
            }
        }
        inquiry.judge().report();
        cut.proof.accepted_risk |= !overlaps.is_empty() || inquiry.judge().has_accepted_risk();
        Ok(())
    }

    /// A checkpoint keeps only a file's widest hole. `None` if the others cannot be found, or need not be.
    fn holes_in(
        &mut self,
        file: &FileWithHoles,
        partition: &TopicPartition,
        log_start: i64,
    ) -> Result<Option<Vec<Range<i64>>>> {
        if file.widest.end.abs_diff(file.widest.start) == file.missing {
            return Ok(Some(vec![file.widest.clone()]));
        }
        let is_excused = self.handover.sparse && file.offsets.end <= log_start;
        let Some(recall) = self.handover.recall.as_ref().filter(|_| !is_excused) else { return Ok(None) };
        if !self.holes.contains_key(&file.path) {
            self.holes.insert(file.path.clone(), recall.holes_of(&file.path, self.schema)?);
        }
        Ok(self.holes.get_mut(&file.path).and_then(|holes| holes.as_mut()?.remove(partition)))
    }
}
