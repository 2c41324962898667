//! DataFusion's logical plan of a query, with its views and computed columns in place.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Query, visit_relations};
use hybrid_source::{Error, Result};

use super::provider::Provider;
use super::shape::{arrow_schema, bare};
use super::typing::typed;
use super::{Texts, pushdown};
use crate::error::{bug, in_plan};
use crate::rewrite::template::{self, quoted};
use crate::rewrite::{Mode, rewrite};
use crate::session::Relation;
use crate::syntax::{Hinted, Origin, Select};
use crate::table::{DELETED_AT, EventTime};
use crate::{Session, Table};

/// A view that uses another twice doubles the plan.
const MOST_USES: usize = 256;

pub(super) struct Logical {
    pub(super) plan: LogicalPlan,
    pub(super) context: SessionContext,
    pub(super) identity: String,
    pub(super) texts: Texts,
}

struct Planner<'a> {
    session: &'a Session,
    mode: Mode,
    context: SessionContext,
    /// What each relation is, and how many uses of relations it stands for.
    known: BTreeMap<String, (String, usize)>,
    views: Vec<(String, String)>,
    hinted: Vec<Hinted>,
}

impl Logical {
    pub(super) fn of(select: &Select, session: &Session, mode: Mode) -> Result<Self> {
        let context = context(session, mode)?;
        let mut planner = Planner {
            session,
            mode,
            context,
            known: BTreeMap::new(),
            views: Vec::new(),
            hinted: select.hinted.clone(),
        };
        let plan = planner.plan(select.query.clone())?.0;
        let plan = planner.finished(plan, mode)?;
        let relations = planner.known.iter().map(|(name, (text, _))| format!("; {name} is ({text})"));
        let (identity, texts) = (
            select.text.clone() + &String::from_iter(relations),
            Texts { query: select.source.clone(), views: planner.views },
        );
        Ok(Self { plan, identity, texts, context: planner.context })
    }
}

fn context(session: &Session, mode: Mode) -> Result<SessionContext> {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.default_null_ordering = "nulls_min".into();
    options.sql_parser.collect_spans = true;
    options.execution.enable_ansi_mode = true;
    options.execution.enable_recursive_ctes = false;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(session.settings.batch_limit(), 1.0).build_arc();
    let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.map_err(in_plan)?);
    // This rule fails on some aggregates of aggregates, and our tables have no statistics for it.
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| rule.name() != "aggregate_statistics");
    let context =
        SessionContext::new_with_state(state.with_default_features().with_physical_optimizer_rules(rules).build());
    session.functions.register(&context, mode);
    Ok(context)
}

impl Planner<'_> {
    fn finished(&self, plan: LogicalPlan, mode: Mode) -> Result<LogicalPlan> {
        let state = self.context.state();
        let plan = typed(plan)
            .and_then(|plan| state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {}))
            .map_err(in_plan)?;
        if mode == Mode::Batch {
            return self.for_batch(plan);
        }
        // Other rules would change which state is kept, and may differ in a later DataFusion.
        let rules = Optimizer::with_rules(vec![
            Arc::new(ReplaceDistinctWithAggregate::new()),
            Arc::new(OptimizeProjections::new()),
        ]);
        pushdown::into_joins(plan).and_then(|plan| rules.optimize(plan, &state, |_, _| {})).map_err(in_plan)
    }

    fn for_batch(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut depends_on_order = false;
        let is_ordered = |part: &Expr| {
            Ok(
                matches!(part, Expr::AggregateFunction(call) if ["first_value", "last_value"].contains(&call.func.name())),
            )
        };
        let visited = plan.apply_with_subqueries(|step| {
            step.apply_expressions(|expr| {
                depends_on_order |= expr.exists(is_ordered)?;
                Ok(TreeNodeRecursion::Continue)
            })
        });
        visited.map_err(in_plan)?;
        // Several threads would take the rows in any order.
        if depends_on_order {
            self.context.state_ref().write().config_mut().options_mut().execution.target_partitions = 1;
        }
        Ok(plan)
    }

    /// Gives the plan, and how many uses of relations it has.
    fn plan(&mut self, mut query: Box<Query>) -> Result<(LogicalPlan, usize)> {
        rewrite(&mut query, self.mode, &self.session.functions)?;
        let mut mentioned = Vec::new();
        let _ = visit_relations(&query, |name| {
            mentioned.extend(name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.clone()));
            ControlFlow::<()>::Continue(())
        });
        let statement = Statement::Statement(Box::new(ast::Statement::Query(query)));
        for reference in self.context.state().resolve_table_references(&statement).map_err(in_plan)? {
            if !self.context.table_exist(reference.clone()).unwrap_or(false) {
                self.register(&reference.to_string())?;
            }
        }
        let uses = mentioned.iter().map(|name| 1 + self.known.get(name).map_or(0, |(_, uses)| *uses)).sum();
        if uses > MOST_USES {
            return Err(Error::config(format!(
                "the query uses tables and views more than the limit of {MOST_USES} times"
            )));
        }
        // Every table is in memory by now, so nothing waits.
        let planned = futures::FutureExt::now_or_never(self.context.state().statement_to_plan(statement));
        Ok((planned.ok_or_else(|| bug("planning had to wait"))?.map_err(in_plan)?, uses))
    }

    fn register(&mut self, name: &str) -> Result<()> {
        let hinted = self.hinted.iter().find(|own| own.name == name).cloned();
        let (own_name, options) = hinted.map_or((name.into(), Vec::new()), |own| (own.table, own.options));
        let (text, (plan, uses)) = match self.session.relation(&own_name)? {
            Relation::View(_) if own_name != name => {
                return Err(Error::config(format!("`{own_name}` is a view, and has no options for a hint to change")));
            }
            Relation::View(select) => {
                self.hinted.extend(select.hinted);
                self.views.push((own_name.clone(), select.source));
                (select.text, self.plan(select.query)?)
            }
            Relation::Table(table) => {
                let identity = table.identity();
                let table =
                    table.with_options(&options).map(|table| table.idle_after(self.session.settings.idle_timeout));
                let plan = table.and_then(|table| self.with_computed_columns(name, &own_name, table));
                (identity, (plan.map_err(|error| error.context(format!("table `{own_name}`")))?, 0))
            }
        };
        self.known.insert(own_name, (text, uses));
        self.provide(name, ViewTable::new(plan, None))
    }

    /// `name` stands for this use of the table, which may have a hint.
    fn with_computed_columns(&mut self, name: &str, own_name: &str, table: Table) -> Result<LogicalPlan> {
        let (stored, mut parts, mut items) = (format!("{name}$stored"), Vec::new(), Vec::new());
        let provider = Provider {
            name: own_name.into(),
            table: table.clone(),
            time: Arc::default(),
            settings: self.session.settings.clone(),
        };
        self.provide(&stored, provider.clone())?;
        let from = format!("FROM {} AS {}", quoted(&stored), quoted(own_name));
        for column in &table.definition.columns {
            let mut own = match &column.origin {
                Origin::Computed { expr, .. } => {
                    parts.push((**expr).clone());
                    format!("${}", parts.len() - 1)
                }
                _ => quoted(&column.name),
            };
            if table.definition.watermark.as_ref().is_some_and(|watermark| watermark.column == column.name) {
                let time = self
                    .plan(template::query(&format!("SELECT `$event_time`({own}) AS `$time` {from}"), &parts, None)?)?
                    .0;
                let _ = provider.time.set(self.event_time(time, &table)?);
                if table.stored_columns().iter().any(|column| column.name == DELETED_AT) {
                    own = format!("COALESCE({}, {own})", quoted(DELETED_AT));
                }
                own = format!("`$event_time`({own})");
            }
            items.push(format!("{own} AS {}", quoted(&column.name)));
        }
        Ok(self.plan(template::query(&format!("SELECT {} {from}", items.join(", ")), &parts, None)?)?.0)
    }

    /// `plan` selects only the time.
    fn event_time(&self, plan: LogicalPlan, table: &Table) -> Result<EventTime> {
        let LogicalPlan::Projection(Projection { expr, input, .. }) = self.finished(plan, Mode::Continuous)? else {
            return Err(bug("the time of a table is no expression"));
        };
        let stored = table.stored_columns();
        let column = |field: &Arc<Field>| stored.iter().find(|column| column.name == *field.name()).cloned();
        Ok(EventTime {
            expression: self
                .context
                .state()
                .create_physical_expr(bare(&expr[0]).clone(), input.schema())
                .map_err(in_plan)?,
            columns: input.schema().fields().iter().filter_map(column).collect(),
            schema: arrow_schema(input.schema()),
        })
    }

    fn provide(&self, name: &str, table: impl TableProvider) -> Result<()> {
        self.context.register_table(TableReference::bare(name), Arc::new(table)).map(drop).map_err(in_plan)
    }
}
