//! Delta and Iceberg tables as lists of Parquet files. Every call blocks.
//!
//! A [`Table`] gives a [`Snapshot`], which has columns and [files](DataFile). Reading a file is the caller's work: it
//! drops the [deleted rows](Table::deleted_rows), and a [`Projection`] turns the file's columns into the table's.
//!
//! Jobs use this through `hybrid-source-connectors`.

// A build with one format or none leaves some of what they share unused.
#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(unused))]

mod catalog;
mod columns;
#[cfg(feature = "delta")]
mod delta;
mod file;
#[cfg(feature = "iceberg")]
mod iceberg;
mod projection;
mod row;
mod snapshot;
mod storage;
mod table;
mod writers;

pub use catalog::TableCatalog;
pub use columns::Column;
pub use file::{Bounds, DataFile, Located};
pub use projection::{Projection, uuids_as_text};
pub use roaring::RoaringTreemap;
pub use snapshot::{Choice, Pin, Snapshot, TableVersion};
pub use storage::Place;
pub use table::{Table, is_iceberg_metadata};
pub use writers::WriterColumns;
