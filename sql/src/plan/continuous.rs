//! A logical plan as our operators, or else the reason why it cannot run continuously.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Location, NullHandling};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as logical, Expr, FetchType, Limit, LogicalPlan, SkipType, Union, Unnest};
use datafusion::physical_expr::PhysicalExprRef;
use hybrid_source::Result;

use super::logical::Logical;
use super::meaning::{self, Meaning};
use super::rank::{self, Wanted};
use super::scans::Use;
use super::shape::{Shape, Timing, arrow_schema};
use super::shown::listed;
use super::{Graph, Keeps, Plan, Step, Work, plain_schema};
use crate::Session;
use crate::error::{in_plan, needs_batch};
use crate::operators::stateless::{self, Filter, Guard, Mapping, Pick, Project, Withdraw};
use crate::operators::{Clock, Consolidate, Operator, Side};
use crate::state::Store;

pub(super) struct Planner<'a> {
    pub(super) session: &'a Session,
    pub(super) state: SessionState,
    pub(super) steps: Vec<Step>,
    pub(super) uses: Vec<Use>,
    pub(super) windows: usize,
    pub(super) has_join: bool,
    /// It has a step whose early results are of no use when its tables end.
    pub(super) prefers_batch: bool,
    pub(super) must_stream: bool,
    /// The steps that are being planned feed a temporal join, which takes every version of a row.
    pub(super) wants_versions: bool,
    /// For the `ROW_NUMBER()` that is planned next.
    pub(super) wanted: Option<Wanted>,
    /// Where the text has the step that was refused.
    refused_at: Option<Location>,
}

pub(super) fn plan(Logical { plan, context, identity, texts }: Logical, session: &Session) -> Result<Plan> {
    let (steps, uses, windows, has_join, prefers_batch, must_stream, wants_versions, wanted, refused_at) =
        Default::default();
    let state = context.state();
    let mut planner = Planner {
        session,
        state,
        steps,
        uses,
        windows,
        has_join,
        prefers_batch,
        must_stream,
        wants_versions,
        wanted,
        refused_at,
    };
    let mut shape = planner.rows_of(&plan).map_err(|error| match planner.refused_at {
        Some(Location { line, column }) => error.context(format!("near line {line}, column {column}")),
        None => error,
    })?;
    shape.check_has_no_session()?;
    let schema = plain_schema(shape.columns.as_arrow());
    shape = planner.then(shape, Pick::all(schema.clone()), None);
    if let Some(key) = shape.key.clone().filter(|_| shape.changes && shape.is_unordered) {
        shape = planner.then(shape, Consolidate::new(Some(key.iter().map(|part| part[0]).collect())), None);
    }
    let inputs = planner.inputs()?;
    let prefers_batch = planner.prefers_batch && !planner.must_stream;
    Ok(Plan {
        schema,
        is_append_only: !shape.changes,
        is_bounded: inputs.iter().all(|input| input.scan.is_bounded()),
        identity,
        explanation: format!("continuously\n{}", shape.lines.join("\n")),
        session: session.clone(),
        work: Work::Continuous(Graph {
            steps: planner.steps,
            inputs,
            has_join: planner.has_join,
            prefers_batch,
            meaning: shape.whole_meaning(),
            texts,
        }),
        key: shape.key,
    })
}

impl Planner<'_> {
    /// Adds a step after `input`, whose shape it keeps until the caller changes it.
    pub(super) fn then(&mut self, input: Shape, operator: impl Operator + 'static, line: Option<String>) -> Shape {
        self.steps[input.step].next = Some((self.steps.len(), Side::Left));
        self.add(input, Box::new(operator), line)
    }

    pub(super) fn add(&mut self, mut shape: Shape, operator: Box<dyn Operator>, line: Option<String>) -> Shape {
        if let Some(line) = line {
            shape.lines = [line].into_iter().chain(shape.lines.iter().map(|line| format!("  {line}"))).collect();
        }
        self.steps.push(Step { operator, next: None, clock: None, uses: shape.scans.clone(), keeps: None });
        Shape { step: self.steps.len() - 1, ..shape }
    }

    pub(super) fn keep_state(
        &mut self,
        shape: &Shape,
        layout: String,
        meaning: Meaning,
        clock: Option<Clock>,
    ) -> &mut Keeps {
        let step = &mut self.steps[shape.step];
        step.clock = clock;
        step.keeps.insert(Keeps { line: shape.lines[0].clone(), layout, meaning, grouping: None })
    }

    /// Where the tables allow it, rows on which these expressions fail are left out.
    pub(super) fn guarded(&mut self, input: Shape, expressions: impl IntoIterator<Item = PhysicalExprRef>) -> Shape {
        let can_fail: Vec<_> = expressions.into_iter().filter(|own| !own.children().is_empty()).collect();
        // A version that is left out would let the one before it stand.
        if input.skips_bad_rows && !can_fail.is_empty() && !self.wants_versions {
            self.then(input, Guard::new(can_fail), None)
        } else {
            input
        }
    }

    pub(super) fn rows_of(&mut self, plan: &LogicalPlan) -> Result<Shape> {
        let shape = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::SubqueryAlias(alias) => self.rows_of(&alias.input),
            LogicalPlan::Projection(projection) => self.project(projection),
            LogicalPlan::Filter(filter) => self.filter(filter, None),
            LogicalPlan::Join(_)
            | LogicalPlan::Aggregate(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Limit(_)
                if self.wants_versions =>
            {
                Err(super::join::no_versions())
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.rows_of(&aggregate.input).and_then(|input| self.aggregate(input, aggregate))
            }
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Window(window) => self.row_number(window),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Limit(limit) => self.limit(limit),
            other => Err(needs_batch(refusal(other))),
        };
        let shape = shape.inspect_err(|_| self.refused_at = self.refused_at.or_else(|| place_of(plan)))?;
        Ok(Shape { columns: plan.schema().clone(), ..shape })
    }

    fn project(
        &mut self,
        logical::Projection { expr: exprs, input, schema, .. }: &logical::Projection,
    ) -> Result<Shape> {
        let input = match &**input {
            LogicalPlan::Filter(filter) => self
                .filter(filter, Some(exprs))
                .inspect_err(|_| self.refused_at = self.refused_at.or_else(|| place_of(input)))?,
            other => self.rows_of(other)?,
        };
        let (timings, meanings) =
            (exprs.iter().map(|expr| input.timing(expr, &mut self.windows)).collect(), input.meanings_of(exprs));
        let origins: Vec<_> = exprs.iter().map(|expr| input.column_of(expr)).collect();
        let key = input.key_after(&origins);
        let shape = if let Some(columns) = origins.iter().copied().collect() {
            self.then(input, Pick(columns, arrow_schema(schema)), None)
        } else {
            let compiled: Vec<_> = exprs.iter().map(|expr| input.compile(expr, &self.state)).collect::<Result<_>>()?;
            let computed = exprs.iter().zip(&origins).filter(|(_, origin)| origin.is_none()).map(|(expr, _)| expr);
            let input = self.guarded(input, compiled.clone());
            self.then(
                input,
                Mapping(Arc::new(Project(compiled, arrow_schema(schema)))),
                Some(format!("Compute {}", listed(computed))),
            )
        };
        Ok(Shape { timings, meanings, key, ..shape })
    }

    fn filter(&mut self, filter: &logical::Filter, above: Option<&[Expr]>) -> Result<Shape> {
        self.wanted = rank::wanted(filter, above);
        let input = self.rows_of(&filter.input)?;
        input.check_has_no_session()?;
        let (condition, line) =
            (input.compile(&filter.predicate, &self.state)?, Some(format!("Filter {}", listed([&filter.predicate]))));
        let rows = meaning::of("filter", [input.rows, input.meaning(&filter.predicate)]);
        let input = Shape { rows, ..self.guarded(input, [condition.clone()]) };
        Ok(if self.wants_versions {
            self.then(input, Mapping(Arc::new(Withdraw(condition))), line)
        } else {
            self.then(input, Mapping(Arc::new(Filter(condition))), line)
        })
    }

    fn union(&mut self, union: &Union) -> Result<Shape> {
        let inputs: Vec<_> = union.inputs.iter().map(|input| self.rows_of(input)).collect::<Result<_>>()?;
        let of_column = |column| meaning::of("union", inputs.iter().map(|input| input.meanings[column]));
        let mut shape = Shape {
            key: None,
            lines: Vec::new(),
            meanings: (0..inputs[0].meanings.len()).map(of_column).collect(),
            rows: meaning::of("union", inputs.iter().map(|input| input.rows)),
            is_fixed: inputs.iter().all(|input| input.is_fixed),
            skips_bad_rows: inputs.iter().all(|input| input.skips_bad_rows),
            ..inputs[0].clone()
        };
        for input in inputs {
            input.check_has_no_session()?;
            self.steps[input.step].next = Some((self.steps.len(), Side::Left));
            for (own, other) in shape.timings.iter_mut().zip(input.timings) {
                if own.closes != other.closes || own.closes.is_none() {
                    *own = Timing::default();
                }
            }
            (shape.changes, shape.scans.end) = (shape.changes || input.changes, input.scans.end);
            shape.lines.extend(input.lines);
        }
        Ok(self.add(shape, Box::new(Pick::all(arrow_schema(&union.schema))), Some("Union all".into())))
    }

    fn unnest(&mut self, unnest: &Unnest) -> Result<Shape> {
        let input = self.rows_of(&unnest.input)?;
        input.check_has_no_session()?;
        let is_list =
            |column: usize| matches!(input.columns.field(column).data_type(), arrow::datatypes::DataType::List(_));
        let column = match (&unnest.list_type_columns[..], &unnest.struct_type_columns[..]) {
            ([(column, list)], []) if list.depth == 1 && is_list(*column) => *column,
            _ => return Err(needs_batch("UNNEST takes one array at a time")),
        };
        let is_outer = unnest.options.null_handling == NullHandling::PreserveAndExpandEmpty;
        let rows = meaning::of(&format!("unnest {is_outer}"), [input.rows, input.meanings[column]]);
        let operator = stateless::Unnest { column, is_outer, schema: arrow_schema(&unnest.schema) };
        Ok(Shape { key: None, rows, ..self.then(input, operator, Some("Unnest".into())) })
    }

    fn limit(&mut self, limit: &Limit) -> Result<Shape> {
        let wanted = match (limit.get_skip_type().map_err(in_plan)?, limit.get_fetch_type().map_err(in_plan)?) {
            (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                skip as u64..fetch.map_or(u64::MAX, |fetch| (skip + fetch) as u64)
            }
            _ => return Err(needs_batch("LIMIT takes a plain number")),
        };
        match &*limit.input {
            LogicalPlan::Sort(sort) if wanted.end < u64::MAX => return self.sorted(sort, wanted),
            // The query sorts by a column that it does not select.
            LogicalPlan::Projection(projection) if let LogicalPlan::Sort(_) = &*projection.input => {
                let mut projection = projection.clone();
                projection.input =
                    Arc::new(LogicalPlan::Limit(Limit { input: projection.input.clone(), ..limit.clone() }));
                return self.project(&projection);
            }
            _ => {}
        }
        let input = self.rows_of(&limit.input)?;
        input.check_has_no_session()?;
        if input.changes {
            return Err(needs_batch("LIMIT over a table whose rows change needs an ORDER BY"));
        }
        let rows = meaning::of("limit", [input.rows, wanted.start, wanted.end]);
        let shape = Shape {
            rows,
            ..self.then(input, stateless::Limit { wanted, store: Store::default() }, Some("Limit".into()))
        };
        self.keep_state(&shape, "limit".into(), rows, None);
        Ok(shape)
    }
}

/// That of the first column which the step names.
fn place_of(plan: &LogicalPlan) -> Option<Location> {
    let mut places = Vec::new();
    for expr in plan.expressions() {
        let _ = expr.apply(|part| {
            places.extend(
                part.spans().and_then(|spans| spans.first()).map(|span| span.start).filter(|place| place.line > 0),
            );
            Ok(TreeNodeRecursion::Continue)
        });
    }
    places.into_iter().min()
}

fn refusal(plan: &LogicalPlan) -> &'static str {
    match plan {
        LogicalPlan::Sort(_) => "ORDER BY with no LIMIT can give its first row only when it has seen the last",
        LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => "it has rows that come from no table",
        _ => "it has a step that only DataFusion can run",
    }
}
