//! A sink that stages each checkpoint's rows in a table of its own, and moves them in one transaction.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hybrid_source::{Error, Executor, Result, Sink, SinkContext, Versioned};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::arrow::array::Array;
use hybrid_source_connectors::job::{JobSink, Keys, MakeSink, Section};
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use serde::{Deserialize, Serialize};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS records (partition INTEGER, offset INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS staged (claim INTEGER, number INTEGER, partition INTEGER, offset INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS shown AS SELECT 0 AS commits, NULL AS job";

/// The keys of a `[sink]` of this type.
pub const SINK_KEYS: Keys = Keys { all: &["path"], lists: &[] };

/// Makes the sink of a job file, or of a table in SQL.
pub fn sink_from_job(section: &mut Section, base: &Path) -> Result<MakeSink> {
    let path = section.required_string("path")?;
    Ok(JobSink::each_run(SqliteSink { name: path.clone(), ..SqliteSink::new(base.join(path)) }))
}

/// Adds each record once to the table `records`.
#[derive(Clone)]
pub struct SqliteSink {
    path: PathBuf,
    /// As the user wrote it, so that the job may be run from any folder.
    name: String,
    executor: Option<Executor>,
    job: String,
    claim: i64,
    prepared: Prepared,
    has_rows: bool,
}

/// The last commit that had rows. They are staged under its run's claim, which no other run has.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Prepared {
    claim: i64,
    number: i64,
}

impl Versioned for Prepared {
    const KIND: &'static str = "sqlite-sink";
}

impl SqliteSink {
    /// The database is made if it is not there.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let name = path.display().to_string();
        Self {
            path,
            name,
            executor: None,
            job: String::new(),
            claim: 0,
            prepared: Prepared::default(),
            has_rows: false,
        }
    }

    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, identity) = (self.path.clone(), self.identity());
        let attempt = move || {
            let mut connection = Connection::open(path)?;
            connection.busy_timeout(Duration::from_secs(5))?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(TABLES)?;
            let outcome = work(&transaction)?;
            transaction.commit().map(|()| outcome)
        };
        let explain = move |error: rusqlite::Error| {
            let message = format!("cannot write to {identity}: {error}");
            let is_busy = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
            if is_busy { Error::unavailable(message) } else { Error::failed(message) }
        };
        let executor = self.executor.as_ref().ok_or_else(|| Error::failed("the sink was used before its check"))?;
        executor.spawn_blocking(move || attempt().map_err(explain)).await
    }

    /// The same, if the database is this job's, and has all that was saved up to `saved`.
    async fn transact_after(
        &self,
        saved: Prepared,
        work: impl FnOnce(&Transaction) -> rusqlite::Result<usize> + Send + 'static,
    ) -> Result<()> {
        let job = self.job.clone();
        let checked = move |database: &Transaction| {
            let owner: Option<String> = database.query_row("SELECT job FROM shown", [], |row| row.get(0))?;
            if owner.as_ref().is_some_and(|owner| *owner != job) {
                return Ok(Some(("belongs to another job", "give this job a database of its own")));
            }
            let mut staged = database.prepare("SELECT 1 FROM staged WHERE claim = ? AND number = ?")?;
            let held = commits(database)? + i64::from(staged.exists((saved.claim, saved.number))?);
            if held < saved.number || (owner.is_none() && saved.number > 0) {
                let help = "put the newest database back, or begin a new job with a new one";
                return Ok(Some(("lacks records that the checkpoint has saved", help)));
            }
            work(database).map(|_| None)
        };
        match self.transact(checked).await? {
            Some((fault, help)) => Err(Error::failed(format!("{} {fault}", self.name)).with_help(help)),
            None => Ok(()),
        }
    }
}

fn commits(database: &Transaction) -> rusqlite::Result<i64> {
    database.query_row("SELECT commits FROM shown", [], |row| row.get(0))
}

impl Sink for SqliteSink {
    type Batch = Records;
    type State = Prepared;

    fn identity(&self) -> String {
        format!("sqlite {}", self.name)
    }

    async fn check(&mut self, context: &SinkContext<Records>) -> Result<()> {
        self.executor = Some(context.executor().clone());
        Ok(())
    }

    async fn is_ahead(&mut self, last: Option<&Prepared>, _: &SinkContext<Records>) -> Result<Option<String>> {
        let shown = if self.path.exists() { self.transact(commits).await? } else { 0 };
        let known = last.map_or(0, |last| last.number);
        Ok((shown > known).then(|| format!("{} has {shown} commits, and the checkpoint {known}", self.name)))
    }

    async fn open(&mut self, last: Option<&Prepared>, context: &SinkContext<Records>) -> Result<()> {
        (self.claim, self.has_rows) = (context.claim().cast_signed(), false);
        (self.job, self.prepared) = (context.job().to_string(), last.copied().unwrap_or_default());
        // A run with a higher claim may be at work, so its rows stay.
        let unsaved = "DELETE FROM staged WHERE claim <= ?1 AND NOT (claim = ?2 AND number = ?3)";
        let (claim, last) = (self.claim, self.prepared);
        self.transact_after(last, move |database| database.execute(unsaved, (claim, last.claim, last.number))).await
    }

    async fn write(&mut self, batch: Records) -> Result<()> {
        let (claim, number) = (self.claim, self.prepared.number + 1);
        self.has_rows = true;
        self.transact(move |database| {
            let (mut insert, values) =
                (database.prepare("INSERT INTO staged VALUES (?, ?, ?, ?, ?)")?, batch.value_bytes());
            for (row, partition) in batch.partitions().iter().enumerate() {
                let value = values.is_valid(row).then(|| values.value(row));
                insert.execute((claim, number, partition, batch.offset(row), value))?;
            }
            Ok(())
        })
        .await
    }

    async fn prepare(&mut self) -> Result<Prepared> {
        if std::mem::take(&mut self.has_rows) {
            self.prepared = Prepared { claim: self.claim, number: self.prepared.number + 1 };
        }
        Ok(self.prepared)
    }

    /// A repeat finds nothing staged, and so adds nothing. The job's first commit, which is empty, takes the database.
    async fn commit(&mut self, &prepared: &Prepared) -> Result<()> {
        let show = "INSERT INTO records SELECT partition, offset, value FROM staged WHERE claim = ? AND number = ? ORDER BY rowid";
        let (job, Prepared { claim, number }) = (self.job.clone(), prepared);
        self.transact_after(prepared, move |database| {
            if database.execute(show, (claim, number))? > 0 {
                database.execute("DELETE FROM staged WHERE claim = ? AND number = ?", (claim, number))?;
                database.execute("UPDATE shown SET commits = ?", [number])?;
            }
            database.execute("UPDATE shown SET job = ?", [job])
        })
        .await
    }
}
