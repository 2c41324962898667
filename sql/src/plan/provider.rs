//! A table as DataFusion sees it, and its rows when a query runs in batch.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result as Fused;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use hybrid_source::{Event, Result};

use crate::Table;
use crate::error::{bug, in_plan, wrapped};
use crate::operators::{Counted, Latest, Operator, Sharded};
use crate::run::last_rows;
use crate::table::{EventTime, Meaning, Scan, schema_of};

#[derive(Clone)]
pub(super) struct Provider {
    pub(super) name: String,
    pub(super) table: Table,
    /// It is planned over this provider, and so is set later.
    pub(super) time: Arc<OnceLock<EventTime>>,
    pub(super) settings: crate::settings::Settings,
}

impl Provider {
    pub(super) fn of(scan: &TableScan) -> Result<Self> {
        let provider = source_as_provider(&scan.source).map_err(in_plan)?;
        provider.downcast_ref::<Self>().cloned().ok_or_else(|| bug(format!("`{}` is no table", scan.table_name)))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.time, &other.time)
    }

    pub(super) fn meaning(&self) -> Result<Meaning> {
        self.table.meaning().map_err(|error| error.context(format!("table `{}`", self.name)))
    }

    pub(super) fn open(&self, used: &[usize], has_watermarks: bool) -> Result<Scan> {
        Scan::new(&self.name, &self.table, used, self.time.get(), has_watermarks)
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.table.stored_columns().len()).collect()
    }

    /// The columns that must be read for `wanted`, which come first, and where the key is among them.
    pub(super) fn with_key(&self, wanted: &[usize]) -> Result<(Vec<usize>, Option<Vec<usize>>)> {
        let (stored, mut places) = (self.table.stored_columns(), wanted.to_vec());
        let mut include = |place: usize| {
            places.iter().position(|own| *own == place).unwrap_or_else(|| {
                places.push(place);
                places.len() - 1
            })
        };
        let place_of = |name: &String| stored.iter().position(|column| column.name == *name);
        let key =
            self.table.definition.key.as_ref().map(|key| key.iter().filter_map(place_of).map(&mut include).collect());
        Ok((places, key))
    }

    pub(super) fn latest(&self, key: Vec<usize>, schema: SchemaRef) -> Result<Latest> {
        Ok(Latest { key, schema, is_unordered: self.table.has_files()? })
    }

    fn rows(&self, wanted: &[usize]) -> Result<Rows> {
        let ((places, key), stored) = (self.with_key(wanted)?, self.table.stored_columns());
        let schema =
            |places: &[usize]| schema_of(&places.iter().map(|&place| stored[place].clone()).collect::<Vec<_>>(), false);
        let mut steps: Vec<Box<dyn Operator>> = Vec::new();
        if let Some(key) = key {
            steps.push(Box::new(Sharded::new(self.latest(key, schema(&places))?)));
        }
        if self.meaning()? != Meaning::Appends {
            steps.push(Box::new(Sharded::new(Counted { schema: schema(wanted), holds_back: true })));
        }
        Ok(Rows {
            scan: Arc::new(self.open(&places, false)?),
            schema: schema(wanted),
            steps: steps.into(),
            settings: self.settings.clone(),
        })
    }
}

pub(super) fn scans_of(plan: &LogicalPlan) -> Result<Vec<Scan>> {
    let mut scans = Vec::new();
    let visited = plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            scans.push(
                Provider::of(scan)
                    .and_then(|provider| provider.open(&provider.all_columns(), false))
                    .map_err(wrapped)?,
            );
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map(|_| scans).map_err(in_plan)
}

#[async_trait::async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        schema_of(&self.table.stored_columns(), false)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        used: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Fused<Arc<dyn ExecutionPlan>> {
        let rows = self.rows(used.unwrap_or(&self.all_columns())).map_err(wrapped)?;
        Ok(Arc::new(StreamingTableExec::try_new(rows.schema.clone(), vec![Arc::new(rows)], None, [], false, limit)?))
    }
}

struct Rows {
    scan: Arc<Scan>,
    schema: SchemaRef,
    /// For a table whose rows change, they give those that it has at its end.
    steps: Arc<[Box<dyn Operator>]>,
    settings: crate::settings::Settings,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = self.scan.clone();
        let changes = self.scan.stream().start().try_flatten_stream().try_filter_map(move |event| {
            std::future::ready(if let Event::Batch(records) = event {
                scan.changes(&records).map(Some)
            } else {
                Ok(None)
            })
        });
        let rows = last_rows(changes.boxed(), &self.steps, &self.settings).map_ok(|changes| changes.rows);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.map_err(wrapped).boxed()))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.scan.name)
    }
}
