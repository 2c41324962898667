//! Finds which offsets a file holds, where its name does not say.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::Array;
use hybrid_source::{Error, Result};
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::fault::Fault;
use hybrid_source_records::notes::Origin;
use hybrid_source_records::{RecordSchema, TopicPartition};

use super::catalog::Segment;
use super::{Archive, Layout};
use crate::file::NO_PARTITION;
use crate::format::{FileReader, Request, Role, Want};
use crate::store::Entry;

type Shares = Box<[(TopicPartition, Segment)]>;

#[derive(Default)]
pub(super) struct Scans(HashMap<Entry, Shares>);

impl Segment {
    fn extend(&mut self, offsets: &[i64], times: Option<&[i64]>) {
        let (Some(first), Some(last)) = (offsets.first().copied(), offsets.last().copied()) else { return };
        let is_sorted = offsets.is_sorted();
        self.ascending &= is_sorted && Some(first) >= self.last;
        let extremes =
            || offsets.iter().fold((first, last), |(low, high), &offset| (low.min(offset), high.max(offset)));
        let (low, high) = if is_sorted { (first, last) } else { extremes() };
        (self.first, self.last) = (Some(self.first.map_or(low, |known| known.min(low))), self.last.max(Some(high)));
        self.newest_time =
            self.newest_time.zip(times).map(|(newest, times)| times.iter().copied().fold(newest, i64::max));
    }
}

impl Scans {
    pub(super) fn of(&self, entry: &Entry) -> &[(TopicPartition, Segment)] {
        self.0.get(entry).map_or(&[], |shares| shares)
    }
}

pub(super) fn scan_all(
    archive: &Archive,
    schema: &RecordSchema,
    mut files: Vec<(&Entry, Option<&TopicPartition>)>,
    earlier: Option<Scans>,
) -> Result<Scans> {
    let (mut earlier, mut scans) = (earlier.unwrap_or_default().0, HashMap::with_capacity(files.len()));
    files.retain(|(entry, _)| earlier.remove(entry).map(|shares| scans.insert((*entry).clone(), shares)).is_none());
    drop(earlier);
    let scans = Mutex::new(scans);
    let worker = || {
        let (mut assembler, mut topics, scans) = (Assembler::new(schema)?, Vec::new(), &scans);
        Ok(move |(entry, owner): (&Entry, _)| {
            let shares = scan(archive, &mut assembler, entry, owner, &mut topics)?;
            scans.lock().unwrap_or_else(PoisonError::into_inner).insert(entry.clone(), shares);
            Ok(())
        })
    };
    archive.store.in_parallel(files.into_iter(), worker)?;
    Ok(Scans(scans.into_inner().unwrap_or_else(PoisonError::into_inner)))
}

fn scan(
    archive: &Archive,
    assembler: &mut Assembler,
    entry: &Entry,
    owner: Option<&TopicPartition>,
    topics: &mut Vec<Arc<str>>,
) -> Result<Shares> {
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
    let mut shares: BTreeMap<TopicPartition, Segment> = BTreeMap::new();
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
        // The time of a `timestamp_field` is in the value, which is not read here.
        let has_times = records.timestamps().null_count() == 0 && schema.timestamp_field().is_none();
        let (offsets, times) = (records.offsets().values(), records.timestamps().values());
        for (partition, rows) in records.by_partition() {
            let fresh = Segment { file: 0, first: None, last: None, newest_time: Some(i64::MIN), ascending: true };
            let segment = shares.entry(partition).or_insert(fresh);
            let own = |all: &[i64]| rows.iter().flatten().map(|&row| all[row as usize]).collect::<Vec<_>>();
            match rows {
                Some(_) => segment.extend(&own(offsets), has_times.then(|| own(times)).as_deref()),
                None => segment.extend(offsets, has_times.then_some(times)),
            }
        }
    }
    let mut shared = |topic: &str| {
        let known = topics.iter().find(|known| ***known == *topic).cloned();
        known.unwrap_or_else(|| topics.push_mut(topic.into()).clone())
    };
    Ok(shares
        .into_iter()
        .map(|(owner, segment)| (TopicPartition::new(shared(owner.topic()), owner.partition()), segment))
        .collect())
}
