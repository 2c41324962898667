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
    Layout, Listing, Span, Window,
};
pub use file::{FileEnumerator, FileSource, FileSourceBuilder, FileSplit, FileStart, FileState, OffsetRange};
pub use format::{CustomFormat, FileFormat, ReadOptions};
pub use sink::{FileSink, FileSinkBuilder, FileSinkState, TimeFolders};
pub use store::open_cloud;

fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
