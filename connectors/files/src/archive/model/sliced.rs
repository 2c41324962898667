//! The same worlds, read in slices that are each judged by themselves.

use std::collections::BTreeMap;

use hybrid_source::{Result, Source};
use hybrid_source_handoff::{Cut, Handoff, Handover, check_switch};
use hybrid_source_records::RecordSchema;
use tokio::task::block_in_place;

use super::{Job, judge_cases, started};
use crate::ArchiveStart;
use crate::archive::{Span, Window};

impl Job {
    async fn run_sliced(&mut self) -> Result<()> {
        let (archive, mut schema) = (self.archive(), RecordSchema::default());
        archive.declare(&mut schema)?;
        self.rounds = 1;
        let mut listing = block_in_place(|| archive.listing(&schema))?;
        let mut history = listing.history();
        let cuts = block_in_place(|| listing.cuts(&history))?;
        for (span, cut) in history.iter_mut().zip(&cuts) {
            let earlier = match span.from < cut.offset {
                true => block_in_place(|| listing.earlier_start(span))?,
                false => None,
            };
            if let Some(start) = earlier {
                (span.from, span.oldest_file) = (start, None);
            }
            span.to = cut.offset;
        }
        let handover = Handover { cuts, sparse: self.world.is_transactional, ..Handover::default() };
        let cuts = check_switch(&handover, &self.logs(), &(self.world.topic.clone() as _), &Handoff::new(), &schema)?;
        self.has_warned |= cuts.iter().any(Cut::has_accepted_risk);
        history.retain(|span| span.from < span.to);

        let mut changes = self.world.random.usize(0..3);
        while !history.is_empty() {
            let (bytes, offsets) = (self.world.random.u64(..200), self.world.random.u64(1..20));
            let slices = listing.slices(&history, bytes, offsets);
            assert!(!slices.is_empty(), "a step brought no progress");
            // A restart plans the same slices from a later listing.
            if changes > 0 && self.world.random.u8(..3) == 0 {
                changes -= 1;
                self.pass_time_between_slices().await;
                listing = block_in_place(|| archive.listing(&schema))?;
            }
            for slice in slices {
                self.read_slice(&slice, block_in_place(|| listing.window(&slice))?).await?;
                for done in &slice {
                    let span = history.iter_mut().find(|span| span.partition == done.partition).unwrap();
                    assert_eq!(span.from, done.from, "slices must follow each other");
                    (span.from, span.oldest_file) = (done.to, None);
                }
            }
            history.retain(|span| span.from < span.to);
        }
        if changes > 0 {
            self.pass_time_between_slices().await;
        }
        for (cut, log) in cuts.into_iter().zip(self.logs().into_values()) {
            let Cut { partition, offset: from, .. } = cut;
            let live = Span { partition, from, to: log.end, oldest_file: None, newest_file: None };
            self.read_slice(&[live], Window::default()).await?;
        }
        Ok(())
    }

    async fn pass_time_between_slices(&mut self) {
        self.rounds += 1;
        self.world.pass_time().await;
    }

    /// The archive and then Kafka, with handing back.
    async fn read_slice(&mut self, spans: &[Span], window: Window) -> Result<()> {
        let archive = self.archive().sliced(spans, window, BTreeMap::new());
        let stops: BTreeMap<_, _> = spans.iter().map(|span| (span.partition.clone(), span.to)).collect();
        let (mut start, mut logs) = (archive.0.start.clone().unwrap(), self.logs());
        logs.retain(|partition, _| stops.contains_key(partition));
        for _ in 0..20 {
            let (mut handover, schema) = self.read_archive(|| started(&archive, &start)).await?;
            (handover.sparse, handover.can_go_back, handover.stops) =
                (self.world.is_transactional, true, stops.clone());
            let mut cuts = check_switch(&handover, &logs, &(self.world.topic.clone() as _), &Handoff::new(), &schema)?;
            self.has_warned |= cuts.iter().any(Cut::has_accepted_risk);
            cuts.iter_mut().for_each(|cut| (cut.stop, cut.returned_from) = (Some(stops[&cut.partition]), None));
            if cuts.iter().any(|cut| cut.offset < logs[&cut.partition].start.min(stops[&cut.partition])) {
                start = ArchiveStart::returning(Handover { cuts, ..Handover::default() });
                continue;
            }
            for cut in cuts {
                let (number, topic) = (cut.partition.partition() as usize, self.world.topic.lock());
                self.delivered[number].extend(topic[number].retained(cut.offset).filter(|&own| Some(own) < cut.stop));
            }
            return Ok(());
        }
        panic!("handing back does not end");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slices_of_every_modelled_archive_give_each_record_once_or_a_refusal() {
    judge_cases(Job::run_sliced).await;
}
