//! Finds which offsets a file holds, where its name does not say.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use hybrid_source::{CheckpointStore, Error, Result, Versioned};
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::blocking::block_on;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::notes::Origin;
use hybrid_source_records::{RecordSchema, TopicPartition};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::{Archive, Layout};
use crate::file::NO_PARTITION;
use crate::format::{FileReader, Request, Role, Want};
use crate::index::{Share, Shares, seal, unseal};
use crate::store::Entry;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scans {
    /// Those that decide what a scan finds.
    settings: String,
    files: HashMap<Entry, Scan>,
    #[serde(skip)]
    has_news: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Scan {
    shares: Arc<[(TopicPartition, Share)]>,
    /// Some rows were skipped, which a later run must judge for itself.
    has_faults: bool,
}

impl Versioned for Scans {
    const KIND: &'static str = "archive-scans";
}

impl Scans {
    pub(super) fn of(&self, entry: &Entry) -> &[(TopicPartition, Share)] {
        self.files.get(entry).map_or(&[], |scan| &scan.shares)
    }

    /// Adds those of other files, under the same settings.
    pub(super) fn absorb(&mut self, more: Self) {
        (self.settings, self.has_news) = (more.settings, self.has_news || more.has_news);
        self.files.extend(more.files);
    }

    /// What an earlier run has kept. A cache that cannot be read only costs a scan.
    pub(super) fn load(archive: &Archive, cache: &CheckpointStore) -> Option<Self> {
        let bytes = block_on(cache.read_cache(&cache_name(archive))).ok()?.ok()??;
        let mut scans: Self = unseal(&bytes).ok()?;
        scans.files.retain(|_, scan| !scan.has_faults);
        Some(scans)
    }

    pub(super) fn save(&self, archive: &Archive, cache: &CheckpointStore) {
        let save = || Ok::<_, Error>(block_on(cache.write_cache(&cache_name(archive), seal(self)?))??);
        if self.has_news
            && let Err(error) = save()
        {
            tracing::warn!("{}; the next start scans the archive again", error.message());
        }
    }
}

fn cache_name(archive: &Archive) -> String {
    format!("scan-{:016x}", XxHash64::oneshot(0, archive.identity.as_bytes()))
}

/// Scans only the files that `earlier` does not have as they are now.
pub(super) fn scan_all(
    archive: &Archive,
    schema: &RecordSchema,
    files: Vec<(&Entry, Option<&TopicPartition>)>,
    earlier: Option<&Scans>,
) -> Result<Scans> {
    let settings = format!("{:?} {:?} {:?}", archive.read, schema.default_topic(), schema.timestamp_field());
    let earlier = earlier.filter(|earlier| earlier.settings == settings);
    let (mut scans, mut unscanned) = (HashMap::with_capacity(files.len()), Vec::new());
    for (entry, owner) in files {
        match earlier.and_then(|earlier| earlier.files.get(entry)) {
            Some(known) => _ = scans.insert(entry.clone(), known.clone()),
            None => unscanned.push((entry, owner)),
        }
    }
    tracing::debug!("scanning {} files for their offsets", unscanned.len());
    let (has_news, scans) = (!unscanned.is_empty(), Mutex::new(scans));
    let worker = || {
        let (mut assembler, mut topics, scans) = (Assembler::new(schema)?, Vec::new(), &scans);
        Ok(move |(entry, owner): (&Entry, _)| {
            let found = scan(archive, &mut assembler, entry, owner, &mut topics)?;
            scans.lock().unwrap_or_else(PoisonError::into_inner).insert(entry.clone(), found);
            Ok(())
        })
    };
    archive.store.in_parallel(unscanned.into_iter(), worker)?;
    Ok(Scans { settings, files: scans.into_inner().unwrap_or_else(PoisonError::into_inner), has_news })
}

fn scan(
    archive: &Archive,
    assembler: &mut Assembler,
    entry: &Entry,
    owner: Option<&TopicPartition>,
    topics: &mut Vec<Arc<str>>,
) -> Result<Scan> {
    let schema = assembler.schema().clone();
    let request = Request { want: Want::Positions, owner, ..Request::whole(&archive.read, &schema) };
    let mut file = FileReader::open(&archive.store, entry, &request)?;
    if file.has(Role::Offset) == Some(false) {
        let help = Layout::suggest(file.name())
            .unwrap_or("name their columns in the source's `columns`, or set `layout`".into());
        return Err(Error::config(format!("{} has no `partition` and `offset` columns", file.name())).with_help(help));
    }
    if !file.has_partitions() {
        return Err(Error::config(format!("{} has offsets, but no partition", file.name())).with_help(NO_PARTITION));
    }
    let mut shares = Shares::default();
    while let Some(chunk) = file.next(assembler)? {
        let records = &chunk.records;
        // No partition will read these rows, so this is the time to name them.
        let fault_of = |row: usize| {
            let known = chunk.faults.binary_search_by_key(&row, |fault| fault.row);
            known.map_or_else(|_| Fault::new(row, "it has no partition and offset"), |at| chunk.faults[at].clone())
        };
        let mut faults: Vec<_> = records.unplaced_rows().map(fault_of).collect();
        schema.notes().tally(Origin::Positions).judge(records.len(), &mut faults, schema.on_error());
        for fault in faults {
            fault.skip_or_fail(&schema, &file.place(&chunk, fault.row))?;
        }
        shares.add(records);
    }
    let mut shared = |topic: &str| {
        let known = topics.iter().find(|known| ***known == *topic).cloned();
        known.unwrap_or_else(|| topics.push_mut(topic.into()).clone())
    };
    let own = shares.by_partition.into_iter();
    let own = own.map(|(owner, share)| (TopicPartition::new(shared(owner.topic()), owner.partition()), share));
    Ok(Scan { shares: own.collect(), has_faults: shares.has_unplaced_rows })
}
