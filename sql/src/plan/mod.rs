//! From a query's text to steps that can run continuously, or else to a plan for DataFusion.

mod aggregate;
mod continuous;
mod join;
mod lineage;
mod logical;
mod meaning;
mod provider;
mod pushdown;
mod rank;
mod scans;
mod shape;
mod shown;
mod typing;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use hybrid_source::{Error, Result, Source};
use hybrid_source_connectors::ValueOptions;
use logical::Logical;
use serde::{Deserialize, Serialize};

use crate::Session;
use crate::error::NeedsBatch;
use crate::operators::aggregation::Aggregation;
use crate::operators::{Clock, Operator, Side};
use crate::rewrite::{Mode, unique_name};
use crate::settings::RuntimeMode;
use crate::syntax::{self, Select};
use crate::table::Scan;

pub(crate) struct Plan {
    pub(crate) work: Work,
    pub(crate) schema: SchemaRef,
    pub(crate) is_append_only: bool,
    pub(crate) is_bounded: bool,
    /// The parts of a unique key. Any one of a part's columns will do.
    pub(crate) key: Option<Vec<Vec<usize>>>,
    /// The text of all that the state depends on.
    pub(crate) identity: String,
    pub(crate) explanation: String,
    pub(crate) session: Session,
}

pub(crate) enum Work {
    Continuous(Graph),
    Batch(SessionContext, Box<LogicalPlan>),
}

#[derive(Default)]
pub(crate) struct Graph {
    /// A step comes after all that feed it, and the last gives the result.
    pub(crate) steps: Vec<Step>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) has_join: bool,
    prefers_batch: bool,
    /// That of the result.
    pub(crate) meaning: u64,
    pub(crate) texts: Texts,
}

/// Enough to plan a query again, over the same tables. It has none of their options, and so no secret.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Texts {
    pub(crate) query: String,
    views: Vec<(String, String)>,
}

/// One reading of a table.
pub(crate) struct Input {
    pub(crate) scan: Scan,
    /// The mentions of the table that it serves, by their order in the query, and the first step of each.
    pub(crate) uses: Vec<usize>,
    pub(crate) steps: Vec<usize>,
    /// Uses that must end before it is read.
    pub(crate) waits_for: Vec<Range<usize>>,
}

pub(crate) struct Step {
    pub(crate) operator: Box<dyn Operator>,
    pub(crate) next: Option<(usize, Side)>,
    pub(crate) clock: Option<Clock>,
    /// The uses of tables whose rows reach it.
    pub(crate) uses: Range<usize>,
    pub(crate) keeps: Option<Keeps>,
}

/// The state of a step.
pub(crate) struct Keeps {
    /// As `EXPLAIN` shows the step.
    pub(crate) line: String,
    /// What its bytes depend on.
    pub(crate) layout: String,
    pub(crate) meaning: u64,
    pub(crate) grouping: Option<Grouping>,
}

pub(crate) struct Grouping {
    pub(crate) aggregation: Arc<Aggregation>,
    pub(crate) is_updating: bool,
    /// How far a row may be behind the clock, and how long after its end a session closes.
    pub(crate) sessions: Option<(i64, i64)>,
}

impl Keeps {
    pub(crate) fn is_updating_groups(&self) -> bool {
        self.grouping.as_ref().is_some_and(|grouping| grouping.is_updating)
    }
}

impl Graph {
    pub(crate) fn last_state(&self) -> Option<usize> {
        self.steps.iter().rposition(|step| step.keeps.is_some())
    }
}

impl Plan {
    pub(crate) fn of(select: &Select, session: &Session) -> Result<Self> {
        let mode = session.settings.mode;
        let reason = match mode {
            RuntimeMode::Batch => Error::config("'execution.runtime-mode' is 'batch'"),
            _ => match Self::continuous(select, session) {
                Ok(plan) if mode == RuntimeMode::Automatic && plan.is_bounded && plan.graph().prefers_batch => {
                    Error::config("its tables end, and 'execution.runtime-mode' is not 'streaming'")
                }
                Err(reason) if reason.payload::<NeedsBatch>().is_some() => reason,
                planned => return planned,
            },
        };
        let Logical { plan, context, identity, .. } = Logical::of(select, session, Mode::Batch)?;
        let scans = provider::scans_of(&plan)?;
        let sources = std::collections::BTreeSet::from_iter(
            scans.iter().map(|scan| format!("; over {}", scan.source().identity())),
        );
        if let Some(Scan { name: table, way_to_end, .. }) = scans.iter().find(|scan| !scan.is_bounded()) {
            return Err(Error::config(format!("the query cannot run continuously: {}", reason.message()))
                .with_help(format!("it runs in batch once its tables end; for `{table}`, {way_to_end}")));
        }
        Ok(Self {
            schema: plain_schema(plan.schema().as_arrow()),
            explanation: format!("in batch: {}\n{}", reason.message(), plan.display_indent()),
            work: Work::Batch(context, Box::new(plan)),
            is_append_only: true,
            is_bounded: true,
            key: None,
            identity: format!("in batch {identity}{}", String::from_iter(sources)),
            session: session.clone(),
        })
    }

    fn continuous(select: &Select, session: &Session) -> Result<Self> {
        continuous::plan(Logical::of(select, session, Mode::Continuous)?, session)
    }

    /// The plan of an earlier run's query.
    pub(crate) fn again(texts: &Texts, session: &Session) -> Result<Self> {
        Self::continuous(&syntax::query(&texts.query)?, &session.with_views(&texts.views)?)
    }

    /// It has no steps if the query runs in batch.
    pub(crate) fn graph(&self) -> &Graph {
        static NONE: std::sync::LazyLock<Graph> = std::sync::LazyLock::new(Graph::default);
        if let Work::Continuous(graph) = &self.work { graph } else { &NONE }
    }

    /// Fails if a view could not be used in any query.
    pub(crate) fn check_view(select: &Select, session: &Session) -> Result<()> {
        Logical::of(select, session, Mode::Batch).map(drop)
    }
}

/// With the types that a table can have, and any column may be null. As in Flink, a second `id` is `id0`.
fn plain_schema(schema: &Schema) -> SchemaRef {
    let mut names = std::collections::HashSet::new();
    let plain = |field: &Arc<Field>| {
        let kind = match field.data_type() {
            // As a number, a length of time would not show its unit.
            DataType::Utf8View | DataType::LargeUtf8 | DataType::Duration(_) => DataType::Utf8,
            DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
            DataType::UInt64 => DataType::Int64,
            kind => kind.clone(),
        };
        Field::new(unique_name(field.name(), &mut names), kind, true)
    };
    Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>()))
}

/// A type, as a layout spells it.
pub(crate) fn type_label(kind: &DataType) -> String {
    format!("{}/{}", ValueOptions::type_name(kind), kind.primitive_width().unwrap_or(0))
}

fn layout_of(schema: &Schema) -> String {
    schema.fields().iter().map(|field| type_label(field.data_type())).collect::<Vec<_>>().join(",")
}
