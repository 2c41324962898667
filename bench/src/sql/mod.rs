//! The contests of SQL. Both sides run the same text over the same files.

mod bids;
#[path = "../../../sql/tests/sql/nexmark/events.rs"]
mod events;
pub(crate) mod ours;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::contest::{Contender, contest};
use crate::orders::Sums;
use crate::suite::Suite;
use crate::task::{Side, Task, Work};
use crate::threads::{in_parallel, threads};

/// Its windows follow the clock, and Flink does not give the last ones.
const UNREPEATABLE: &str = "q12";
/// Flink's file connector cannot be looked up in.
const NOT_FOR_FLINK: &str = "q13";
/// It gives about a hundred rows for each bid.
const SQUARE: &str = "q23";
const STATEFUL: [&str; 8] = ["q4", "q5", "q9", "q16", "q17", "q18", "q19", "q20"];

/// A file for each thread, each in time order. With more, Flink would read some later, and drop their rows as late.
fn write(records: i64, line: fn(i64) -> String) -> Result<TempDir> {
    let folder = TempDir::with_prefix("events")?;
    let file = |first: i64| {
        let mut out = BufWriter::new(File::create(folder.path().join(format!("part-{first:03}.json")))?);
        (first..records).step_by(threads()).try_for_each(|id| writeln!(out, "{}", line(id)))?;
        Ok(out.flush().map(|()| 0)?)
    };
    in_parallel(threads() as i64, file).map(|_: i64| folder)
}

/// `script` has views, and then the query.
fn over(
    folder: &Path,
    records: i64,
    columns: &str,
    script: &str,
) -> impl Fn(&'static str, Side, Work) -> Contender + use<> {
    let (url, columns, query) = (folder.to_string_lossy().into(), columns.into(), script.into());
    let task = Task { url, records, columns, query, ..Task::default() };
    move |name, side, work| Contender {
        name,
        task: Task { side, work, ..task.clone() },
        sums: Sums { records, ..Sums::default() },
    }
}

impl Suite {
    pub(crate) fn sql(&mut self) -> Result<()> {
        let (records, few) = (self.count(4.0, 1), self.count(0.5, 1));
        let (all, some) = (write(records, events::event)?, write(few, events::event)?);
        let chosen = std::env::var("HYBRID_BENCH_QUERIES").ok();
        let is_chosen = |name: &str| chosen.as_ref().is_none_or(|names| names.split(',').any(|own| own == name));
        for (name, query, _) in
            events::queries().into_iter().filter(|(name, ..)| *name != NOT_FOR_FLINK && is_chosen(name))
        {
            let (folder, records) = if name == SQUARE { (&some, few) } else { (&all, records) };
            let by = over(folder.path(), records, events::COLUMNS, &format!("{}; {query}", events::views().join("; ")));
            let [ours, flink] =
                contest(name, self.rounds, [by("Ours", Side::Ours, Work::Sql), by("Flink", Side::Flink, Work::Sql)])?;
            let checksums = [ours.checksums(), flink.checksums()].concat();
            ensure!(
                name == UNREPEATABLE || checksums.iter().all(|sum| *sum == checksums[0]),
                "{name} gave {checksums:?}"
            );
            self.ratio(name, ours.rate_against(&flink));
            if STATEFUL.contains(&name) {
                let alone = by("One core", Side::Ours, Work::Sql).with(|task| task.is_on_one_core = true);
                let [all, one] = contest(name, self.rounds, [by("All cores", Side::Ours, Work::Sql), alone])?;
                self.ratio("The same, against one core", all.rate_against(&one));
            }
        }
        Ok(())
    }

    pub(crate) fn sql_state(&mut self) -> Result<()> {
        let records = self.count(10.0, 1);
        let folder = write(records, bids::bid)?;
        let by = |query| over(folder.path(), records, bids::COLUMNS, query);
        let counts = by("SELECT cookie, COUNT(*) AS cnt FROM events GROUP BY cookie HAVING COUNT(*) > 1000");
        let contenders =
            [counts("As a stream", Side::Ours, Work::SqlPause), counts("Into files", Side::Ours, Work::SqlInsertPause)];
        let [stream, insert] = contest("GROUP BY on 1,000,000 keys", self.rounds, contenders)?;
        self.millis("Longest pause at a million keys, as a stream", stream.noted_millis());
        self.millis("The same with INSERT INTO", insert.noted_millis());

        // Each key's row has 400 bytes, and is looked up once.
        let wide = by(
            "SET 'table.exec.state.memory' = '256MB'; SELECT extra, MAX(REPEAT(url, 9)) AS urls FROM events GROUP BY extra",
        );
        let [large] = contest("A row for each record", self.rounds, [wide("Ours", Side::Ours, Work::Sql)])?;
        self.ratio("A large state against the peak memory", large.checkpoint_kilobytes() / 1000.0 / large.megabytes());
        let share = tokio::runtime::Runtime::new()?.block_on(ours::share_written(records))?;
        self.ratio("Percent of the state written after 1% of its keys changed", 100.0 * share);
        Ok(())
    }
}
