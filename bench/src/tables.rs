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
        let by = |name, side, work, url: &String| input.read_by(name, side, work).with(|task| task.url = url.clone());
        let counting = |name, side, work, url| by(name, side, work, url).with(|task| task.only_counts = true);
        let contenders = [
            input.read_by("Ours, the files alone", Side::Ours, Work::ParquetArchive),
            by("Ours, Delta", Side::Ours, Work::ParquetArchive, &delta),
            by("Ours, Iceberg", Side::Ours, Work::ParquetArchive, &iceberg),
        ];
        let records = contenders[0].sums.records as f64;
        let [alone, own_delta, own_iceberg] = contest("Tables", self.rounds, contenders)?;
        self.ratio("A Delta table, whole process against its files alone", alone.seconds() / own_delta.seconds());
        self.ratio("An Iceberg table, the same", alone.seconds() / own_iceberg.seconds());

        let contenders = [
            counting("Ours, Delta as files", Side::Ours, Work::ParquetFiles, &delta),
            counting("Ours, Delta as an archive", Side::Ours, Work::ParquetArchive, &delta),
            counting("deltalake", Side::Deltalake, Work::ParquetFiles, &delta),
            counting("deltalake, by pyarrow", Side::DeltalakeByPyarrow, Work::ParquetFiles, &delta),
            counting("Ours, Iceberg as files", Side::Ours, Work::ParquetFiles, &iceberg),
            counting("Ours, Iceberg as an archive", Side::Ours, Work::ParquetArchive, &iceberg),
            counting("pyiceberg", Side::Pyiceberg, Work::ParquetFiles, &iceberg),
        ];
        let [delta_files, delta_archive, deltalake, by_pyarrow, iceberg_files, iceberg_archive, pyiceberg] =
            contest("Tables, counted", self.rounds, contenders)?;
        let (deltalake, pyiceberg) = (deltalake.steady_rate().max(by_pyarrow.steady_rate()), pyiceberg.steady_rate());
        for (what, ours, theirs) in [
            ("Delta as files, against the quicker of deltalake's scans", delta_files, deltalake),
            ("Delta as an archive, the same", delta_archive, deltalake),
            ("Iceberg as files, against pyiceberg's scan", iceberg_files, pyiceberg),
            ("Iceberg as an archive, the same", iceberg_archive, pyiceberg),
        ] {
            self.ratio(what, records / ours.seconds() / theirs);
        }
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
