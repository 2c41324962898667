//! Our side of a contest of SQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimestampMillisecondType};
use futures::TryStreamExt;
use hybrid_source::Event;
use hybrid_source_sql::{Changes, Progress, Query, Session};

use crate::task::{Tally, Task, Work};

pub(crate) async fn run(task: &Task, tally: &Arc<Tally>) -> Result<()> {
    let (folder, quoted) = (&task.output, |text: &str| text.replace('\'', "''"));
    let script = format!(
        "SET 'execution.checkpointing.interval' = '{}'; SET 'execution.runtime-mode' = 'streaming';
         CREATE TABLE events ({}) WITH ('type' = 'files', 'url' = '{}', 'time_ordered' = 'true');
         CREATE TABLE result (cookie STRING, cnt BIGINT) WITH ('type' = 'files', 'url' = 'out', 'changelog' = 'upsert');
         {} {}",
        if task.work == Work::Sql { "10s" } else { "1s" },
        task.columns,
        quoted(&task.url),
        if task.work == Work::SqlInsertPause { "INSERT INTO result" } else { "" },
        task.query,
    );
    let query = Session::new().base(folder).query(&script)?.checkpoints(folder.join("state").as_path());
    let (progress, counted, is_over) = (query.progress(), tally.clone(), Arc::new(AtomicBool::new(false)));
    let (expected, ended) = (task.records as u64, is_over.clone());
    let watcher = std::thread::spawn(move || watch(&progress, expected, &counted, &ended));
    let outcome =
        if query.is_insert() { query.insert().await.map_err(Into::into) } else { select(&query, tally).await };
    is_over.store(true, Ordering::Relaxed);
    watcher.join().expect("the watcher panicked");
    ensure!(query.progress().late_rows() == 0, "{} rows were late", query.progress().late_rows());
    outcome
}

/// Counts the records as they go in, and notes the longest time in which none did.
fn watch(progress: &Progress, expected: u64, tally: &Tally, is_over: &AtomicBool) {
    let (mut seen, mut since, mut longest) = (0, Instant::now(), Duration::ZERO);
    while !is_over.load(Ordering::Relaxed) || progress.records() > seen {
        std::thread::sleep(Duration::from_millis(4));
        let records = progress.records();
        if records > seen {
            tally.add((records - seen) as usize, 0);
            longest = if seen >= expected / 4 { longest.max(since.elapsed()) } else { longest };
            (seen, since) = (records, Instant::now());
        }
    }
    tally.note(|report| report.noted_seconds = Some(longest.as_secs_f64()));
}

async fn select(query: &Query, tally: &Tally) -> Result<()> {
    let (mut stream, mut sum) = (query.stream().start().await?, 0_i64);
    while let Some(event) = stream.try_next().await? {
        match event {
            Event::Batch(changes) => sum = sum.wrapping_add(checksum(&changes)?),
            // The save goes on in the background, as Flink's does.
            Event::CheckpointDue => drop(stream.checkpoint()),
            _ => {}
        }
    }
    stream.checkpoint().await?;
    tally.note(|report| (report.checksum, report.checkpoint_bytes) = (sum, query.progress().state_bytes()));
    Ok(())
}

/// How much of the state of so many keys a checkpoint writes, after one key in a hundred has changed.
pub(super) async fn share_written(keys: i64) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let (inbox, state) = (folder.path().join("inbox"), folder.path().join("state"));
    std::fs::create_dir(&inbox)?;
    let script = "SET 'execution.checkpointing.interval' = '1h';
        CREATE TABLE t (k BIGINT, v BIGINT) WITH ('type' = 'files', 'url' = 'inbox', 'watch' = '100ms');
        SELECT k, COUNT(*), SUM(v) FROM t GROUP BY k";
    let query = Session::new().base(folder.path()).query(script)?.checkpoints(state.as_path());
    let (mut stream, mut sizes, mut known) =
        (query.stream().start().await?, Vec::new(), std::collections::HashSet::new());
    for step in [1, 100] {
        let lines = String::from_iter((0..keys).step_by(step).map(|key| format!("{{\"k\":{key},\"v\":{key}}}\n")));
        let expected = query.progress().records() + (keys as u64).div_ceil(step as u64);
        std::fs::write(folder.path().join("next"), lines)?;
        std::fs::rename(folder.path().join("next"), inbox.join(format!("{step:03}.jsonl")))?;
        while query.progress().records() < expected {
            stream.try_next().await?;
        }
        stream.checkpoint().await?;
        let files = std::fs::read_dir(&state)?.flatten().filter(|file| known.insert(file.file_name()));
        sizes.push(files.map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?);
    }
    Ok(sizes[1] as f64 / sizes[0] as f64)
}

/// Over all changes it is that of the last result, however they were grouped.
fn checksum(changes: &Changes) -> Result<i64> {
    let mut rows = vec![1_i64; changes.rows().num_rows()];
    changes.rows().columns().iter().try_for_each(|column| mix(&mut rows, column))?;
    let signed = rows
        .into_iter()
        .zip(changes.ops().into_owned())
        .map(|(row, op)| if op.adds() { row } else { row.wrapping_neg() });
    Ok(signed.fold(0, i64::wrapping_add))
}

fn mix(rows: &mut [i64], column: &ArrayRef) -> Result<()> {
    fn each(rows: &mut [i64], values: impl Iterator<Item = i64>) {
        rows.iter_mut().zip(values).for_each(|(row, value)| *row = row.wrapping_mul(31) ^ value);
    }
    match column.data_type() {
        DataType::Int64 => each(rows, column.as_primitive::<Int64Type>().values().iter().copied()),
        DataType::Timestamp(..) => {
            each(rows, column.as_primitive::<TimestampMillisecondType>().values().iter().copied())
        }
        DataType::Decimal128(_, 3) => {
            each(rows, column.as_primitive::<Decimal128Type>().values().iter().map(|x| *x as i64))
        }
        DataType::Utf8 => {
            let ends = |text: &str| text.len() as i64 * i64::from(text.as_bytes()[text.len() - 1]);
            each(rows, column.as_string::<i32>().iter().flatten().map(ends));
        }
        other => bail!("there is no checksum of {other}"),
    }
    Ok(())
}
