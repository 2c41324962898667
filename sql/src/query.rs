//! A planned query, and the ways to run it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use hybrid_source::{Batch, BoxSink, CheckpointStore, Error, Result, Source, SourceStreamBuilder};
use hybrid_source_connectors::Records;
use hybrid_source_connectors::job::run::{self, Runner};

use crate::columns::json_objects;
use crate::insert::Insert;
use crate::plan::Plan;
use crate::run::Output;
use crate::{Changelog, Changes, Progress, QuerySource};

/// A `SELECT` or an `INSERT INTO`, ready to run.
///
/// ```
/// use hybrid_source_sql::{Changelog, Session};
///
/// let query = Session::new().query(
///     "CREATE TABLE t (id INT) WITH ('type' = 'kafka', 'brokers' = '127.0.0.1:9092', 'topics' = 't');
///      SELECT id, COUNT(*) AS n FROM t GROUP BY id",
/// )?;
/// assert!(query.allows(Changelog::Upsert) && !query.allows(Changelog::Append));
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a query does nothing until it is run"]
pub struct Query {
    plan: Arc<Plan>,
    insert: Option<Arc<Insert>>,
    changelog: Option<Changelog>,
    store: Option<CheckpointStore>,
    from_number: Option<u64>,
    progress: Progress,
}

impl Query {
    pub(crate) fn new(plan: Plan, insert: Option<Insert>) -> Result<Self> {
        json_objects(&RecordBatch::new_empty(plan.schema.clone())).map_err(|error| Error::config(error.message()))?;
        let insert = insert.map(Arc::new);
        Ok(Self {
            plan: Arc::new(plan),
            insert,
            changelog: None,
            store: None,
            from_number: None,
            progress: Progress::default(),
        })
    }

    /// The columns of its result.
    pub fn schema(&self) -> &SchemaRef {
        &self.plan.schema
    }

    /// Columns in which no two rows of the result are alike, if there are any. It is empty if there is only one row.
    pub fn key(&self) -> Option<Vec<usize>> {
        self.plan.key.as_ref().map(|key| key.iter().map(|part| part[0]).collect())
    }

    /// Whether its result can be spelled that way.
    pub fn allows(&self, changelog: Changelog) -> bool {
        match changelog {
            Changelog::Append => self.plan.is_append_only,
            Changelog::Retract => true,
            Changelog::Upsert => self.plan.key.is_some(),
        }
    }

    /// Whether all its tables end.
    pub fn is_bounded(&self) -> bool {
        self.plan.is_bounded
    }

    /// Whether a table may tell others how far it has been read, as Kafka's `commit_group` does.
    pub fn may_commit(&self) -> bool {
        self.plan.graph().inputs.iter().any(|input| input.scan.may_commit)
    }

    /// Whether it is an `INSERT INTO`.
    pub fn is_insert(&self) -> bool {
        self.insert.is_some()
    }

    /// How it runs, for people to read.
    pub fn explain(&self) -> String {
        let allowed: Vec<_> = Changelog::ALL.iter().filter(|own| self.allows(**own)).map(ToString::to_string).collect();
        let names = |key: Vec<usize>| {
            key.into_iter().map(|column| self.schema().field(column).name().as_str()).collect::<Vec<_>>()
        };
        let key = self.key().map_or("none".into(), |key| format!("[{}]", names(key).join(", ")));
        format!("changelog: {}\nkey: {key}\nruns {}", allowed.join(", "), self.plan.explanation)
    }

    /// Counts that rise while it runs.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Chooses the encoding. A `SELECT` otherwise gives appends if it can, and else retractions.
    pub fn changelog(self, changelog: Changelog) -> Result<Self> {
        match &self.insert {
            Some(insert) => insert.encoder(&self.plan, Some(changelog)).map(drop)?,
            None => self.allows(changelog).then_some(()).ok_or_else(|| not_allowed(changelog))?,
        }
        Ok(Self { changelog: Some(changelog), ..self })
    }

    /// Resumes from the newest checkpoint in `store`, if it has one, and saves new ones there.
    pub fn checkpoints(self, store: impl Into<CheckpointStore>) -> Self {
        Self { store: Some(store.into()), ..self }
    }

    /// Resumes from this checkpoint of the store instead of the newest. Changes after it come again.
    pub fn from_checkpoint(self, number: u64) -> Self {
        Self { from_number: Some(number), ..self }
    }

    /// Its result as a stream, whose checkpoints hold the query's state. This writes to no table.
    pub fn stream(&self) -> SourceStreamBuilder<QuerySource> {
        self.builder(Arc::new(Selected(self.key().filter(|_| self.changelog == Some(Changelog::Upsert)))))
    }

    /// Runs an `INSERT INTO` to its end. Dropping the future is as safe as a crash.
    pub async fn insert(&self) -> Result<()> {
        self.insert_until(std::future::pending::<()>()).await.map(drop)
    }

    /// Runs an `INSERT INTO` until it ends or `stop` completes, and commits what it has by then. The
    /// result is the output of `stop`, if that came first.
    pub async fn insert_until<T: Send>(&self, stop: impl Future<Output = T> + Send) -> Result<Option<T>> {
        let (runner, sink) = self.insert_runner()?;
        runner.write(sink, stop).await
    }

    /// Tries the sink of an `INSERT INTO`, and starts its tables from the newest checkpoint. It writes nothing, and
    /// fences no run.
    pub async fn check(&self) -> Result<()> {
        let insert = self.insert.as_ref().ok_or_else(|| Error::config("the query is a SELECT, and has no sink"))?;
        let encoder = Arc::new(insert.encoder(&self.plan, self.changelog)?);
        self.builder(encoder.clone()).sink(insert.sink()?.boxed()).check().await?;
        let mut builder = Self { store: None, ..self.clone() }.builder(encoder);
        if let Some(store) = &self.store {
            builder = builder.restore(store.latest().await?.unwrap_or_default().1);
        }
        builder.start().await.map(drop)
    }

    /// One run of a `SELECT`, with a status.
    pub fn runner(&self) -> Runner<QuerySource> {
        self.with_status(self.stream())
    }

    /// One run of an `INSERT INTO`, with a status, and the sink to write to.
    pub fn insert_runner(&self) -> Result<(Runner<QuerySource<Records>>, BoxSink<Records>)> {
        let insert =
            self.insert.as_ref().ok_or_else(|| Error::config("the query is a SELECT; read it with `stream`"))?;
        let builder = self.builder(Arc::new(insert.encoder(&self.plan, self.changelog)?));
        Ok((self.with_status(builder), insert.sink()?.boxed()))
    }

    fn builder<B: Batch>(&self, output: Arc<dyn Output<B>>) -> SourceStreamBuilder<QuerySource<B>> {
        let mut builder = QuerySource { plan: self.plan.clone(), output, progress: self.progress.clone() }.stream();
        if let Some(interval) = self.plan.session.settings.interval {
            builder = builder.checkpoint_interval(interval);
        }
        if let Some(number) = self.from_number {
            builder = builder.from_checkpoint(number);
        }
        if let Some(store) = &self.store {
            builder = builder.checkpoints(store.clone());
        }
        builder
    }

    fn with_status<S: Source>(&self, builder: SourceStreamBuilder<S>) -> Runner<S> {
        let runner = Runner::new(builder, vec!["the query's tables".into()], run::span("sql"));
        let progress = self.progress();
        if self.plan.graph().inputs.is_empty() { runner } else { runner.with_intake(move || progress.intake()) }
    }
}

pub(crate) fn not_allowed(changelog: Changelog) -> Error {
    match changelog {
        Changelog::Append => Error::config("the query's rows change, so it cannot give only appends")
            .with_help("use retract or upsert, or group by a window over a column with a WATERMARK"),
        _ => Error::config("the query has no key, so it cannot give upserts")
            .with_help("use retract, or select every column of the GROUP BY or the PRIMARY KEY as it is"),
    }
}

/// With a key, it gives upserts.
struct Selected(Option<Vec<usize>>);

impl Output<Changes> for Selected {
    fn identity(&self) -> String {
        String::new()
    }

    fn gives_upserts(&self) -> bool {
        self.0.is_some()
    }

    fn encode(&self, changes: Changes) -> Result<Changes> {
        if self.0.is_some() { changes.into_upserts(&[]) } else { Ok(changes) }
    }
}
