//! The files of a source: those of its folder, or of one snapshot of its table.

use std::cell::Cell;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_tables::{Choice, Column, Located, Pin};

use super::{FileSource, Files};
use crate::format::locate;
use crate::store::{Entry, Found, Gone, TableListing};
use hybrid_source_records::RecordSchema;

pub(super) struct Listing {
    pub(super) entries: Vec<Entry>,
    /// The snapshot and its columns, if they are a table's.
    pub(super) table: Option<(Pin, Arc<[Column]>)>,
    /// The paths of files that the folder's own log has, and that were not found.
    pub(super) lost: Vec<String>,
}

impl FileSource {
    /// Whether it names a Delta or Iceberg table whose rows have offsets. Any error is left for a run. Blocks.
    pub fn is_a_table_with_offsets(&self) -> bool {
        let (Files { store, read, .. }, has_offsets) = (&*self.files, Cell::new(false));
        let look = |columns: &[Column]| {
            has_offsets.set(locate(columns, read, &RecordSchema::default()).is_ok());
            Err(Error::failed("its files are not needed"))
        };
        if let Ok(Some(table)) = store.table() {
            drop(table.snapshot(&store.first_snapshot(), true, look));
        }
        has_offsets.get()
    }
}

impl Files {
    /// Blocks.
    pub(super) fn list(&self) -> Result<Listing> {
        let Some(TableListing { entries, pin, columns, .. }) = self.list_table(&self.store.first_snapshot())? else {
            let Found { entries, lost, .. } = self.store.find()?;
            return Ok(Listing { entries, table: None, lost });
        };
        self.store.keep_table_files(entries.clone());
        Ok(Listing { entries, table: Some((pin, columns)), lost: Vec::new() })
    }

    fn list_table(&self, choice: &Choice) -> Result<Option<TableListing>> {
        self.store.list_table(choice, |_| {
            if self.watch.is_some() {
                return Err(Error::config("it cannot be watched, as a compaction's new files would repeat rows")
                    .with_help("remove `watch`, and follow it with a Kafka source"));
            }
            if self.time_ordered {
                return Err(Error::config("its files' names are in no order, so `time_ordered` does not apply")
                    .with_help("remove it: the files' statistics give their times"));
            }
            self.read.check_for_a_table().map(|()| Located::default())
        })
    }

    /// Finds again what the table says of a checkpoint's files. If their snapshot has expired, the newest one
    /// serves for those that it has with the same rows. Blocks.
    pub(super) fn return_to(&self, pin: Pin) -> Result<()> {
        let listing = match self.list_table(&Choice::Pinned(pin.clone())) {
            Err(error) if error.payload::<Gone>().is_some() => self.list_table(&Choice::After(pin))?,
            listing => listing?,
        };
        self.store.keep_table_files(listing.map(|listing| listing.entries).unwrap_or_default());
        Ok(())
    }
}
