//! What a folder or a table holds, from its names and as few of its files as will do. Every call blocks.

mod holdings;
mod naming;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::Array;
pub use holdings::Holding;
use hybrid_source::{Error, Result, Source};
use hybrid_source_records::assemble::Assembler;
use hybrid_source_records::{RecordSchema, Records, TopicPartition};
pub use naming::Naming;

use super::catalog::Catalog;
use super::{Archive, ArchiveSource, Layout};
use crate::file::sample_files;
use crate::format::{FileReader, Request, Role, kind_of, locate, sample_columns};
use crate::index::Index;
use crate::store::Entry;

/// What the caller of [`ArchiveSource::overview`] knows and wants.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct OverviewRequest {
    /// The source's own layout is right, so the names need not say which it is.
    pub has_layout: bool,
    /// They are plain files, whatever their names and columns.
    pub is_plain: bool,
    /// The topics that the files are expected to hold. If they hold any, others are left out.
    pub topics: Vec<String>,
    /// How many stored bytes to read for offsets and times, at most.
    pub most_bytes: u64,
}

/// What [`ArchiveSource::overview`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Overview {
    /// How many data files there are.
    pub files: usize,
    /// Their stored size.
    pub bytes: u64,
    /// Such as `Delta table, version 3`.
    pub table: Option<String>,
    /// What the names say, or else the columns. `None` if the files are mixed or fit several layouts.
    pub naming: Option<Naming>,
    /// How many files have each format.
    pub formats: BTreeMap<String, usize>,
    /// As a job would begin with it.
    pub schema: RecordSchema,
    /// The first rows of an old file and of a new one.
    pub sample: Vec<Records>,
    /// Which of `offsets`, `timestamps`, `keys` and `headers` those rows have, or files beside them.
    pub keeps: Vec<&'static str>,
    /// Whether the files have a place for keys.
    pub may_have_keys: bool,
    /// What each partition has. It is empty for plain files.
    pub partitions: BTreeMap<TopicPartition, Holding>,
    /// The files whose offsets are not known, as they were over the request's limit.
    pub unread_files: usize,
    /// The files sink's index has every file.
    pub is_indexed: bool,
    /// That index also vouches for the offsets that they lack.
    pub proves_itself: bool,
    /// How many files it lists that are gone.
    pub missing_files: usize,
    /// The topics that were left out, as the request names others.
    pub other_topics: BTreeSet<String>,
    /// Why the rest could not be found out.
    pub error: Option<Error>,
}

impl ArchiveSource {
    /// Whether any of the first few names fits a known archiver's layout. A table's do not count. Blocks.
    pub fn has_archive_names(&self) -> Result<bool> {
        Ok(self.0.store.table()?.is_none() && naming::may_be_an_archive(&self.0)?)
    }

    /// Whether a files sink keeps its index in the folder. Blocks.
    pub fn has_index(&self) -> Result<bool> {
        Ok(self.0.store.table()?.is_none() && !self.0.store.list_index("")?.is_empty())
    }

    /// Lists the files once, and reads a few. Blocks.
    pub fn overview(&self, request: &OverviewRequest) -> Result<Overview> {
        let (mut overview, archive) = (Overview::default(), &*self.0);
        self.declare(&mut overview.schema)?;
        if let [topic] = &request.topics[..] {
            overview.schema.offer_topic(topic);
        }
        let located = |columns: &[_]| Ok(locate(columns, &archive.read, &overview.schema).unwrap_or_default());
        let (files, index, columns) = match archive.store.list_table(&archive.store.first_snapshot(), located)? {
            Some(table) => {
                let format = archive.store.required_table()?.format();
                let version = table.pin.version.map(|number| format!(", version {number}")).unwrap_or_default();
                overview.table = Some(format!("{format} table{version}"));
                (table.entries, Index::default(), Some(table.columns))
            }
            None => archive.list_with_index().map(|(files, index)| (files, index, None))?,
        };
        (overview.files, overview.bytes) = (files.len(), files.iter().map(|entry| entry.size).sum());
        overview.error = overview.look_at(archive, request, files, index).err();
        if let Some(columns) = columns.filter(|_| overview.schema.is_open() && overview.error.is_none()) {
            sample_columns(&columns, &archive.read, &mut overview.schema)?;
        }
        Ok(overview)
    }
}

impl Archive {
    fn with_layout(&self, layout: Layout) -> Self {
        let mut read = self.read.clone();
        (read.wrapping, read.format) = (layout.wrapping(), read.format.or(layout.format()));
        Self { layout, read, listed: Arc::default(), ..self.clone() }
    }

    fn open(&self, entry: &Entry, owner: Option<&TopicPartition>, schema: &RecordSchema) -> Result<FileReader> {
        FileReader::open(&self.store, entry, &Request { owner, ..Request::whole(&self.read, schema) })
    }
}

impl Overview {
    fn look_at(&mut self, given: &Archive, request: &OverviewRequest, files: Vec<Entry>, index: Index) -> Result<()> {
        let mut naming = Naming::default();
        if request.has_layout {
            naming.layout = Some(given.layout.clone());
        } else if self.table.is_none() && !request.is_plain {
            naming = naming::of(given, &files, &request.topics)?;
        }
        let archive = &given.with_layout(naming.layout.clone().unwrap_or_else(Layout::columns));
        let naming = self.naming.insert(naming).clone();
        let mut catalog = Catalog::of_files(archive, &self.schema, files, index)?;
        self.other_topics = leave_out_others(&mut catalog.logs, &request.topics);
        let mut ordered = catalog.oldest_to_newest(&archive.layout);
        ordered.retain(|entry| entry.size > 0);
        self.count_formats(archive, &ordered)?;
        let of_rows = self.take_sample(archive, &catalog, &ordered)?.filter(|_| !request.is_plain);
        if archive.layout.names_offsets() {
            self.partitions = holdings::by_names(archive, &catalog, &self.schema, request.most_bytes)?;
        } else if let Some(layout) = naming.layout.or(of_rows) {
            self.naming = Some(Naming { layout: Some(layout), also_fits: None });
            self.add_holdings_by_rows(archive, &catalog, request.most_bytes)?;
            self.other_topics.extend(leave_out_others(&mut self.partitions, &request.topics));
        }
        Ok(())
    }

    /// One file stands for all that end as it does.
    fn count_formats(&mut self, archive: &Archive, files: &[&Entry]) -> Result<()> {
        let (mut account, mut refusal) = (Vec::new(), None);
        for (ending, group) in naming::by_ending(files.iter().copied()) {
            let format =
                kind_of(&archive.store, group[0], &archive.read).map(|kind| crate::FileFormat(kind).to_string());
            let reading = format.as_ref().map_or("in no known format".into(), |format| format!("read as {format}"));
            account.push(format!("{}: {reading}", naming::describe(archive, &ending, &group)));
            match format {
                Ok(format) => *self.formats.entry(format).or_default() += group.len(),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let Some(refusal) = refusal else { return Ok(()) };
        let message = format!("{}. {} has:{}", refusal.message(), archive.store.name(""), naming::listed(account));
        Err(Error::new(refusal.kind(), message).with_help(refusal.help().unwrap_or("check the url")))
    }

    /// Gives the layout of rows that have their offsets.
    fn take_sample(&mut self, archive: &Archive, catalog: &Catalog, ordered: &[&Entry]) -> Result<Option<Layout>> {
        let owner = catalog.logs.keys().next();
        if self.schema.is_open() {
            sample_files(&archive.store, ordered, &archive.read, &mut self.schema, owner)?;
        }
        let (mut ends, mut schema) = (ordered.iter(), self.schema.clone());
        if schema.is_open() {
            schema.adopt(None)?;
        }
        let mut layout = None;
        for entry in [ends.next(), ends.next_back()].into_iter().flatten() {
            let mut file = archive.open(entry, owner, &schema)?;
            // A SequenceFile has keys only under one of Secor's settings.
            self.may_have_keys |= file.has(Role::Key) == Some(true) && !self.formats.contains_key("sequence");
            if file.has(Role::Offset) == Some(true) && file.has_partitions() {
                layout = Some(file.layout_of_rows());
            }
            self.sample.extend(file.next(&mut Assembler::new(&schema)?)?.map(|chunk| chunk.records));
        }
        let has_key_files = catalog.sides.values().any(|sides| sides.keys.is_some());
        let has_header_files = catalog.sides.values().any(|sides| sides.headers.is_some());
        let shows = |column: fn(&Records) -> &dyn Array| {
            self.sample.iter().any(|records| column(records).null_count() < column(records).len())
        };
        let parts = [
            ("offsets", shows(|records| records.offsets())),
            ("timestamps", shows(|records| records.timestamps())),
            ("keys", has_key_files || shows(|records| records.keys())),
            ("headers", has_header_files || shows(|records| records.headers().values())),
        ];
        self.keeps = parts.into_iter().filter(|(_, is_kept)| *is_kept).map(|(name, _)| name).collect();
        self.may_have_keys |= has_key_files || self.keeps.contains(&"keys");
        Ok(layout)
    }
}

/// Gives the topics that it has removed.
fn leave_out_others<T>(partitions: &mut BTreeMap<TopicPartition, T>, topics: &[String]) -> BTreeSet<String> {
    let is_wanted = |partition: &TopicPartition| topics.iter().any(|topic| topic == partition.topic());
    if !partitions.keys().any(is_wanted) {
        return BTreeSet::new();
    }
    partitions.extract_if(.., |partition, _| !is_wanted(partition)).map(|(other, _)| other.topic().into()).collect()
}
