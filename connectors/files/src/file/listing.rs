//! The files of a source: those of its folder, or of one snapshot of its table.

use hybrid_source::{Error, Result};
use hybrid_source_tables::{Choice, Located, Pin};

use super::Files;
use crate::store::{Entry, Gone, TableListing};

pub(super) struct Listing {
    pub(super) entries: Vec<Entry>,
    /// The snapshot, if they are a table's.
    pub(super) pin: Option<Pin>,
}

impl Files {
    /// Blocks.
    pub(super) fn list(&self) -> Result<Listing> {
        let Some(TableListing { entries, pin, .. }) = self.list_table(&self.store.first_snapshot())? else {
            return Ok(Listing { entries: self.store.list()?, pin: None });
        };
        self.store.keep_table_files(entries.clone());
        Ok(Listing { entries, pin: Some(pin) })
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
            Ok(Located::default())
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
