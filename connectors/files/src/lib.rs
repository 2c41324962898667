//! Files and archives as sources for [`hybrid_source`], and the files sink.
//!
//! Jobs use these through `hybrid-source-connectors`.

mod archive;
mod file;
mod format;
mod index;
mod sink;
mod store;
mod turns;

pub use archive::{
    ArchiveEnumerator, ArchiveSource, ArchiveSourceBuilder, ArchiveSplit, ArchiveStart, ArchiveState, ArchiveStop,
    Holding, Layout, Listing, Naming, Overview, OverviewRequest, Span, Window,
};
pub use file::{FileEnumerator, FileSource, FileSourceBuilder, FileSplit, FileStart, FileState, OffsetRange};
pub use format::{CustomFormat, FileFormat, ReadOptions};
use hybrid_source_records::blocking::cores;
pub use hybrid_source_tables::{TableCatalog, TableVersion};
pub use sink::{DamagedFile, FileSink, FileSinkBuilder, FileSinkState, TimeFolders};
pub use store::open_cloud;
