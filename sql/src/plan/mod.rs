//! From a query's text to steps that can run continuously, or else to a plan for DataFusion.

mod aggregate;
mod checked;
mod continuous;
mod logical;
mod provider;
mod shape;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use hybrid_source::{Error, Result, Source};
use logical::Logical;

use crate::Session;
use crate::error::NeedsBatch;
use crate::operators::{Clock, Operator};
use crate::rewrite::Mode;
use crate::settings::Settings;
use crate::syntax::Select;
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
    pub(crate) settings: Settings,
}

pub(crate) enum Work {
    /// A step comes after all that feed it, and the last gives the result.
    Continuous {
        steps: Vec<Step>,
        scans: Vec<(Scan, usize)>,
    },
    Batch(SessionContext, Box<LogicalPlan>),
}

pub(crate) struct Step {
    pub(crate) operator: Box<dyn Operator>,
    pub(crate) next: Option<usize>,
    pub(crate) clock: Option<Clock>,
    /// The scans whose rows reach it.
    pub(crate) scans: std::ops::Range<usize>,
    /// The layout of its state, if it has any.
    pub(crate) layout: Option<String>,
}

impl Plan {
    pub(crate) fn of(select: &Select, session: &Session) -> Result<Self> {
        let reason = match session.settings.is_batch {
            true => Error::config("'execution.runtime-mode' is 'batch'"),
            false => match Logical::of(select, session, Mode::Continuous)
                .and_then(|logical| continuous::plan(logical, session))
            {
                Err(reason) if reason.payload::<NeedsBatch>().is_some() => reason,
                planned => return planned,
            },
        };
        let Logical { plan, context, identity } = Logical::of(select, session, Mode::Batch)?;
        let scans = provider::scans_of(&plan)?;
        let sources = std::collections::BTreeSet::from_iter(
            scans.iter().map(|scan| format!("; over {}", scan.source().identity())),
        );
        if let Some(Scan { name: table, way_to_end, .. }) = scans.iter().find(|scan| !scan.is_bounded()) {
            return Err(Error::config(format!("the query cannot run continuously: {}", reason.message()))
                .with_help(format!("it runs in batch once its tables end; for `{table}`, {way_to_end}")));
        }
        Ok(Self {
            schema: plain_schema(plan.schema().as_arrow())?,
            explanation: format!("in batch: {}\n{}", reason.message(), plan.display_indent()),
            work: Work::Batch(context, Box::new(plan)),
            is_append_only: true,
            is_bounded: true,
            key: None,
            identity: format!("in batch {identity}{}", String::from_iter(sources)),
            settings: session.settings,
        })
    }

    /// Fails if a view could not be used in any query.
    pub(crate) fn check_view(select: &Select, session: &Session) -> Result<()> {
        Logical::of(select, session, Mode::Batch).map(drop)
    }
}

/// With the types that a table can have, and any column may be null.
fn plain_schema(schema: &Schema) -> Result<SchemaRef> {
    let mut names = std::collections::HashSet::new();
    let plain = |field: &Arc<Field>| match field.data_type() {
        _ if !names.insert(field.name().clone()) => {
            Err(Error::config(format!("the result has two columns named `{}`", field.name()))
                .with_help("rename one with AS"))
        }
        // As a number, a length of time would not show its unit.
        DataType::Utf8View | DataType::LargeUtf8 | DataType::Duration(_) => {
            Ok(Field::new(field.name(), DataType::Utf8, true))
        }
        DataType::BinaryView | DataType::LargeBinary => Ok(Field::new(field.name(), DataType::Binary, true)),
        kind => Ok(Field::new(field.name(), kind.clone(), true)),
    };
    Ok(Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Result<Vec<_>>>()?)))
}
