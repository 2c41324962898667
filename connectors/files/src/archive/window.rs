//! The few files that one slice of an archive needs, so that its reader lists nothing.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use hybrid_source::{HybridSource, Result};
use hybrid_source_handoff::{Cut, Gap, Handover};
use hybrid_source_records::{Records, TopicPartition};
use hybrid_source_tables::{Column, DataFile, Pin};
use serde::{Deserialize, Serialize};

use super::catalog::{AssumedEnd, Catalog, FileId, Log, Segment, Sides};
use super::table::{TableFiles, TableState, Wanted};
use super::{Archive, ArchiveSource, ArchiveStart, ArchiveStop};
use crate::index::Checksums;
use crate::store::Entry;

/// Some offsets of one partition.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The partition.
    #[serde(flatten)]
    pub partition: TopicPartition,
    /// The first offset.
    pub from: i64,
    /// The offset after the last.
    pub to: i64,
    /// Set where history begins here: the offset by which its oldest file is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest_file: Option<i64>,
    /// The same for the newest file when the cut was made. A later one could change how that is judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub newest_file: Option<i64>,
}

/// The part of a listing that one slice is read from.
#[derive(Default, Serialize, Deserialize)]
pub struct Window {
    files: Vec<(Entry, Option<Sides>)>,
    checksums: Vec<(FileId, Checksums)>,
    logs: Vec<(TopicPartition, Log)>,
    has_offsets: bool,
    is_scanned: bool,
    empty_ends: Vec<(TopicPartition, Range<i64>)>,
    pub(super) assumed_ends: Vec<(TopicPartition, AssumedEnd)>,
    table: Option<TablePart>,
}

/// What a table says of a window's files, so that a slice need not load its snapshot.
#[derive(Serialize, Deserialize)]
struct TablePart {
    pin: Pin,
    columns: Arc<[Column]>,
    files: Vec<DataFile>,
}

impl Window {
    /// `logs` name the files of `catalog`.
    pub(super) fn of(catalog: &Catalog, mut logs: Vec<(TopicPartition, Log)>) -> Self {
        logs.retain(|(_, log)| !log.segments.is_empty());
        let (mut files, mut places) = (Vec::new(), HashMap::new());
        for Segment { file, .. } in logs.iter_mut().flat_map(|(_, log)| &mut log.segments) {
            *file = *places.entry(*file).or_insert_with(|| {
                files.push((catalog.files[*file as usize].clone(), catalog.sides.get(file).cloned()));
                files.len() as FileId - 1
            });
        }
        let empty_end = |(partition, _): &(TopicPartition, Log)| {
            Some((partition.clone(), catalog.empty_ends.get(partition)?.clone()))
        };
        let in_table = files.iter().filter_map(|(entry, _)| entry.table.as_deref());
        let table = catalog.table.as_ref().map(|table| TablePart {
            pin: table.state.pin.clone(),
            columns: table.columns.clone(),
            files: in_table.map(|own| own.file.clone()).collect(),
        });
        Self {
            table,
            files,
            checksums: places
                .iter()
                .filter_map(|(file, place)| Some((*place, *catalog.checksums.get(file)?)))
                .collect(),
            empty_ends: logs.iter().filter_map(empty_end).collect(),
            logs,
            has_offsets: catalog.has_offsets,
            is_scanned: catalog.scans.is_some(),
            assumed_ends: Vec::new(),
        }
    }

    fn into_catalog(self, spans: &[Span]) -> Catalog {
        let (mut files, sides): (Vec<_>, Vec<_>) = self.files.into_iter().unzip();
        let mut table = None;
        if let Some(TablePart { pin, columns, files: own }) = self.table {
            files = own.into_iter().map(|file| Entry::in_table(&columns, file)).collect();
            let wanted = Wanted::only(spans.iter().map(|span| (span.partition.clone(), span.from)).collect());
            table = Some(TableFiles::new(TableState { pin, wanted }, columns));
        }
        Catalog {
            files,
            table,
            sides: (0..).zip(sides).filter_map(|(file, sides)| Some((file, sides?))).collect(),
            checksums: self.checksums.into_iter().collect(),
            logs: self.logs.into_iter().collect(),
            has_offsets: self.has_offsets,
            scans: self.is_scanned.then(Default::default),
            assumed_ends: self.assumed_ends.into_iter().collect(),
            empty_ends: self.empty_ends.into_iter().collect(),
            // The planner has judged where each partition begins, and which topic it came from.
            ..Catalog::default()
        }
    }
}

impl ArchiveSource {
    /// Reads only `spans`, and from the files of `window` unless Kafka hands back.
    pub fn sliced(&self, spans: &[Span], window: Window, topic_ids: BTreeMap<String, u128>) -> Self {
        let catalog = window.into_catalog(spans);
        // History may begin anywhere in its oldest file, but only while that is there.
        let is_started = |span: &&Span| {
            let oldest = catalog.logs.get(&span.partition).map(|log| log.segments[0].key());
            span.oldest_file.zip(oldest).is_none_or(|(planned, now)| now > planned)
        };
        let cuts = spans.iter().filter(is_started).map(|span| Cut::new(span.partition.clone(), span.from)).collect();
        Self(Arc::new(Archive {
            start: Some(ArchiveStart::after(Handover { cuts, topic_ids, ..Handover::default() })),
            stop: ArchiveStop::offsets(spans.iter().map(|span| (span.partition.clone(), span.to))),
            window: Some(Arc::new(catalog)),
            listed: Arc::default(),
            loaders: Arc::default(),
            ..(*self.0).clone()
        }))
    }

    /// A chain that shows `ended` where each partition has got to.
    pub(crate) fn ending_with(
        self,
        ended: impl Fn(Vec<Cut>) -> Result<()> + Send + Sync + 'static,
    ) -> HybridSource<Records> {
        // Only a source that is followed keeps its finished splits.
        let nothing = self.sliced(&[], Window::default(), BTreeMap::new());
        let chain = HybridSource::builder(self).then(nothing, move |switch| {
            let cuts = switch.previous_state().cuts(switch.previous_splits());
            std::future::ready(ended(cuts).map(|()| ArchiveStart::earliest()))
        });
        chain.build()
    }

    /// With no Kafka to give the rest, a slice must reach its end by itself.
    pub fn alone(self) -> HybridSource<Records> {
        let archive = self.0.clone();
        self.ending_with(move |cuts| {
            let short = |cut: &Cut| {
                let missing = cut.offset..archive.until(cut).offset;
                let reason = "their files were deleted after the job began, and no Kafka source follows to fill in";
                (!missing.is_empty()).then(|| Gap::new(&cut.partition, missing, reason.into(), Gap::RESTORE))
            };
            archive.handoff.pass(cuts.iter().filter_map(short).collect())
        })
    }
}
