//! A topic's archive, each offset once and in order.
//!
//! `catalog` sorts a listing by partition. Where rows have offsets, `merge` and `lane` put them in
//! order; where they do not, `counted` walks the names. Both bring every hole, through `checks`, before the judge.
//! `slices` divides an archive among machines, and `window` is what each of them reads.
//! `table` chooses a table's snapshot, and `skipping` those of its files that matter.

mod builder;
mod catalog;
mod checks;
mod contents;
mod counted;
mod enumerator;
mod handoff;
mod head;
mod heads;
mod indexed;
mod lane;
mod layout;
mod listed;
mod loader;
mod merge;
mod overview;
mod pieces;
mod position;
mod reader;
mod recall;
mod repeats;
mod scan;
mod skipping;
mod slices;
mod sorter;
mod split;
mod state;
mod table;
mod values;
mod window;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

pub use builder::ArchiveSourceBuilder;
use catalog::{Catalog, Segment};
pub use enumerator::ArchiveEnumerator;
use hybrid_source::{
    Address, Boundedness, Coverage, Error, ErrorKind, Result, Source, SourceContext, SourceReaderBase, StoredSource,
};
use hybrid_source_handoff::{Cut, Handoff, Handover, LiveLog};
use hybrid_source_records::blocking::unblock;
use hybrid_source_records::{RecordSchema, Records, TopicPartition, ValueOptions};
pub use layout::Layout;
use listed::Listed;
pub use overview::{Holding, Naming, Overview, OverviewRequest};
pub use position::{ArchiveStart, ArchiveStop};
pub use slices::Listing;
pub use split::ArchiveSplit;
use split::Until;
pub use state::ArchiveState;
pub use window::{Span, Window};

use crate::ReadOptions;
use crate::file::sample_files;
use crate::format::sample_columns;
use crate::store::Store;

/// Reads the files or the Delta or Iceberg table that an archiver wrote of some topics: each offset once, in order within its
/// partition, through holes, overlaps and half-written flushes. Where it cannot show that, it stops.
///
/// ```no_run
/// use hybrid_source_connectors::{ArchiveSource, Layout};
///
/// let history = ArchiveSource::builder("s3://lake/topics/orders", Layout::confluent()).build()?;
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
pub struct ArchiveSource(Arc<Archive>);

#[derive(Clone)]
struct Archive {
    identity: String,
    store: Arc<Store>,
    layout: Layout,
    read: ReadOptions,
    value: Option<ValueOptions>,
    topics: Vec<String>,
    start: Option<ArchiveStart>,
    stop: ArchiveStop,
    sparse: bool,
    unordered: bool,
    interleaved: Option<bool>,
    handoff: Handoff,
    live: Option<Arc<dyn LiveLog>>,
    listed: Arc<Mutex<Listed>>,
    /// Stands for the first listing, where this reads a slice beside others.
    window: Option<Arc<Catalog>>,
    /// Its count of references is the number of splits being read.
    loaders: Arc<()>,
}

impl ArchiveSource {
    /// `url` is a path, or an `s3://`, `gs://` or `az://` URL. It may hold the wildcards `*`, `**`, `?` and `{a,b}`.
    pub fn builder(url: impl Into<String>, layout: Layout) -> ArchiveSourceBuilder {
        ArchiveSourceBuilder::new(url.into(), layout)
    }

    pub(crate) fn followed_by(self, live: Arc<dyn LiveLog>, handoff: &Handoff) -> Self {
        let handoff = if self.0.handoff == Handoff::new() { handoff } else { &self.0.handoff }.clone();
        Self(Arc::new(Archive {
            live: Some(live),
            handoff,
            listed: Arc::default(),
            loaders: Arc::default(),
            ..(*self.0).clone()
        }))
    }

    /// Adds to `handover` what the archive knows beside its cuts.
    pub fn vouch_for(&self, mut handover: Handover) -> Handover {
        (handover.sparse, handover.recall) = (self.0.sparse, self.recall());
        if let Some(catalog) = &self.0.listed().current {
            (handover.empty_ends, handover.origins) = (catalog.empty_ends.clone(), catalog.origins.clone());
            // Where it has older rows than it gave, a start has left them out.
            let has_none_older = |(partition, first): &(TopicPartition, i64)| {
                catalog.logs.get(partition).and_then(|log| log.segments.first()).is_some_and(|own| own.key() >= *first)
            };
            if self.0.start.is_none() {
                handover.beginnings = handover.first_offsets().filter(has_none_older).collect();
            }
            // A partition that the archiver found empty begins where that began.
            let begun: BTreeSet<_> = handover.cuts.iter().map(|cut| &cut.partition).collect();
            for (partition, empty) in &mut handover.empty_ends {
                if !catalog.logs.contains_key(partition) && !begun.contains(partition) {
                    empty.start = 0;
                }
            }
        }
        handover
    }

    /// Whether it was told that the topic has holes.
    pub fn is_sparse(&self) -> bool {
        self.0.sparse
    }

    /// Whether its files may be Aiven's CSV, where an empty value and a tombstone look the same.
    pub fn may_be_aiven_csv(&self, has_offsets: bool) -> bool {
        self.0.read.wrapping == crate::format::Wrapping::Aiven && (self.0.read.header.is_some() || !has_offsets)
    }
}

impl Archive {
    fn live_for(&self, partition: &TopicPartition) -> Option<&(dyn LiveLog + 'static)> {
        self.live.as_deref().filter(|live| live.reads(partition.topic()))
    }

    /// A file from long before the start may outlast all newer ones. Where Kafka follows, it gives that rest
    /// or shows the gap. A slice's planner checks the end by itself.
    fn must_look_before_its_start(&self, partition: &TopicPartition, segments: &[Segment]) -> bool {
        let starts_at_offsets = matches!(self.start, Some(ArchiveStart(position::Start::After(_))));
        let stop = self.stop.offsets.get(partition).copied().unwrap_or(i64::MAX);
        let reads_to_the_end = segments.last().is_some_and(|newest| newest.key() < stop);
        starts_at_offsets && reads_to_the_end && self.live.is_none() && self.window.is_none()
    }

    fn selects(&self, topic: &str) -> bool {
        match &self.live {
            // The switch refuses rows that name no topic.
            _ if topic.is_empty() => true,
            _ if !self.topics.is_empty() => self.topics.iter().any(|wanted| wanted == topic),
            live => live.as_ref().is_none_or(|live| live.reads(topic)),
        }
    }

    /// Where the live source reads only some partitions of a topic, so does its history.
    fn leaves_out(&self, partition: &TopicPartition) -> bool {
        self.live_for(partition).and_then(LiveLog::only).is_some_and(|only| !only.contains(partition))
    }

    /// The archive's own stop is where Kafka first takes over, so it does not bind a return.
    fn until(&self, cut: &Cut) -> Until {
        match cut.bounds.returned_from {
            Some(_) => Until { offset: cut.bounds.stop.unwrap_or(i64::MAX), time: cut.bounds.stop_time },
            None => Until {
                offset: self.stop.offsets.get(&cut.partition).copied().unwrap_or(i64::MAX),
                time: self.stop.time,
            },
        }
    }
}

impl Source for ArchiveSource {
    type Batch = Records;
    type Split = ArchiveSplit;
    type Start = ArchiveStart;
    type Enumerator = ArchiveEnumerator;
    type Reader = SourceReaderBase<ArchiveSplit, Records>;

    fn identity(&self) -> String {
        self.0.read.qualify(&self.0.identity)
    }

    fn boundedness(&self) -> Boundedness {
        Boundedness::Bounded
    }

    fn origin(&self) -> String {
        format!("{} in {}", self.identity(), self.0.store.origin())
    }

    fn avoid(&self, output: &Address, job: u128) -> Result<()> {
        self.0.store.avoid(output, job)
    }

    fn declare(&self, schema: &mut RecordSchema) -> Result<()> {
        if self.0.handoff.at.is_some() {
            return Err(Error::config("an archive hands off by offsets, so handoff.at does not apply")
                .with_help("remove it, or use type = \"files\""));
        }
        let archive = self.0.clone();
        schema.offer_topics(move |schema: &RecordSchema| {
            Ok(hybrid_source_records::count_partitions(archive.relist(schema)?.logs.keys()))
        });
        schema.declare_files(self.0.read.encodes, self.0.value.as_ref())
    }

    async fn prepare(&self, schema: &mut RecordSchema) -> Result<()> {
        if schema.is_open() {
            let (archive, mut sampled) = (self.0.clone(), schema.clone());
            *schema = unblock(move || {
                let catalog = Catalog::list(&archive, &sampled, &archive.scope_from(None))?;
                let owner = catalog.logs.keys().next();
                sample_files(
                    &archive.store,
                    &catalog.oldest_to_newest(&archive.layout),
                    &archive.read,
                    &mut sampled,
                    owner,
                )
                .map_err(|error| archive.with_help_for_a_table(error))?;
                if let Some(table) = catalog.table.as_ref().filter(|_| sampled.is_open()) {
                    sample_columns(&table.columns, &archive.read, &mut sampled)?;
                }
                archive.listed().sampled = Some(catalog);
                Ok(sampled)
            })
            .await?;
        }
        Ok(())
    }

    async fn create_enumerator(
        &self,
        start: Option<ArchiveStart>,
        context: &SourceContext<Records>,
    ) -> Result<ArchiveEnumerator> {
        let (archive, run) = (self.0.clone(), context.clone());
        let plan = move || {
            let scope = archive.scope_from(start.as_ref().map(|told| &told.0));
            let start = start.or_else(|| archive.start.clone()).unwrap_or_default().0;
            if matches!(start, position::Start::Returning(_)) {
                archive.listed().sampled = None;
            } else if let Some(window) = &archive.window {
                archive.listed().set(window.clone());
                return ArchiveEnumerator::plan(&archive, window, start, &run);
            }
            let catalog = archive.list_with(run.schema(), &scope, run.cache(), false)?;
            if catalog.logs.is_empty() && (catalog.table.is_none() || catalog.files.is_empty()) {
                tracing::warn!("there are no files to read in {}", archive.store.name(""));
            }
            ArchiveEnumerator::plan(&archive, &catalog, start, &run)
        };
        context.executor().spawn_blocking(plan).await
    }

    async fn restore_enumerator(
        &self,
        state: ArchiveState,
        context: &SourceContext<Records>,
    ) -> Result<ArchiveEnumerator> {
        if state.is_returning() && self.0.live.is_none() {
            let message = "the checkpoint has positions in Kafka, which a `start` on that source would throw away";
            return Err(
                Error::new(ErrorKind::Checkpoint, message).with_help("remove it, or start with a new checkpoint")
            );
        }
        let (archive, run) = (self.0.clone(), context.clone());
        let (was_indexed, table) = (state.is_indexed, state.table.clone());
        context.executor().spawn_blocking(move || archive.list_again(was_indexed, table, &run)).await?;
        ArchiveEnumerator::restore(&self.0, state, context)
    }

    fn coverage(&self, positions: &StoredSource) -> Result<Vec<Coverage>> {
        let mut unbroken = positions.enumerator().decode::<ArchiveState>()?.finished;
        for split in positions.splits() {
            unbroken.extend(split.decode::<ArchiveSplit>()?.unbroken_offsets());
        }
        let coverage = |(partition, offsets): (TopicPartition, _)| {
            Coverage::new(partition.topic(), partition.partition(), offsets)
        };
        Ok(unbroken.into_iter().map(coverage).collect())
    }

    fn create_reader(&self, context: &SourceContext<Records>) -> Result<Self::Reader> {
        Ok(SourceReaderBase::blocking(reader::ArchiveSplitReader::new(self.0.clone(), context)))
    }
}
