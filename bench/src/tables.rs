//! The contests of Delta and Iceberg tables.

use std::path::Path;

use anyhow::Result;

use crate::contest::contest;
use crate::data::Kind;
use crate::orders::PARTITIONS;
use crate::peers::{command, output_of};
use crate::suite::{Input, PARQUET_ROWS, Suite};
use crate::task::{Side, Task, Work};

/// Has a peer make a table of links to the input's files, and gives its url.
fn table_of(input: &Input, side: Side, folder: &Path) -> Result<String> {
    let task = Task { output: folder.into(), ..input.read_by("", side, Work::Convert).task };
    Ok(String::from_utf8(output_of(&mut command(&task)?)?)?.trim().to_owned())
}

impl Suite {
    pub(crate) fn tables(&mut self) -> Result<()> {
        let (input, folder) = (self.files(32.0, PARTITIONS, PARQUET_ROWS / 5, Kind::Parquet)?, tempfile::tempdir()?);
        let delta = table_of(&input, Side::Deltalake, folder.path())?;
        let iceberg = table_of(&input, Side::Pyiceberg, folder.path())?;
        let by = |name, side, url: &String| {
            let contender = input.read_by(name, side, Work::ParquetArchive);
            contender.with(|task| (task.url, task.only_counts) = (url.clone(), side != Side::Ours))
        };
        let contenders = [
            input.read_by("Ours, the files alone", Side::Ours, Work::ParquetArchive),
            by("Ours, Delta", Side::Ours, &delta),
            by("Ours, Iceberg", Side::Ours, &iceberg),
            by("deltalake", Side::Deltalake, &delta),
            by("deltalake, by pyarrow", Side::DeltalakeByPyarrow, &delta),
            by("pyiceberg", Side::Pyiceberg, &iceberg),
        ];
        let records = contenders[0].sums.records as f64;
        let [alone, delta, iceberg, deltalake, by_pyarrow, pyiceberg] = contest("Tables", self.rounds, contenders)?;
        let deltalake = deltalake.steady_rate().max(by_pyarrow.steady_rate());
        self.ratio("A Delta table, whole process against its files alone", alone.seconds() / delta.seconds());
        self.ratio("The same against the quicker of deltalake's scans", records / delta.seconds() / deltalake);
        self.ratio("An Iceberg table, whole process against its files alone", alone.seconds() / iceberg.seconds());
        self.ratio("The same against pyiceberg's scan", records / iceberg.seconds() / pyiceberg.steady_rate());
        drop((input, folder));
        self.large_tables()
    }

    fn large_tables(&mut self) -> Result<()> {
        let (input, folder) = (self.files(2.0, PARTITIONS, 20, Kind::Parquet)?, tempfile::tempdir()?);
        let by = |name, side| {
            let url = table_of(&input, side, folder.path())?;
            anyhow::Ok(input.read_by(name, Side::Ours, Work::ParquetArchive).with(|task| task.url = url))
        };
        let alone = input.read_by("The files alone", Side::Ours, Work::ParquetArchive);
        let contenders = [alone, by("Delta", Side::Deltalake)?, by("Iceberg", Side::Pyiceberg)?];
        let [alone, delta, iceberg] = contest("Tables of 100,000 files", self.rounds, contenders)?;
        for (what, table) in [("A Delta table of 100,000 files", delta), ("An Iceberg table of as many", iceberg)] {
            let ratio = alone.seconds() / table.seconds();
            self.results.push((what, format!("{ratio:.2}× its files alone, in {:.0} MB", table.megabytes())));
        }
        Ok(())
    }
}
