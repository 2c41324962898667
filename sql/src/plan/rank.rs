//! `ROW_NUMBER()` with a limit, and `ORDER BY` with a `LIMIT`, as the first rows of each partition.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Filter, LogicalPlan, Operator, Sort, SortExpr, Window, lit};
use hybrid_source::Result;

use super::continuous::Planner;
use super::join::no_versions;
use super::lineage::{call_of, whole_number};
use super::shape::{Shape, Timing, arrow_schema, bare};
use super::shown::listed;
use super::{layout_of, meaning};
use crate::error::needs_batch;
use crate::operators::Clock;
use crate::operators::stateless::{self, Mapping, Pick, Project};
use crate::operators::top::{Delivery, Top, is_sortable};
use crate::state::cells;

/// What a filter asks of the `ROW_NUMBER()` below it.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    rows: usize,
    is_numbered: bool,
}

/// `above` is all that is taken from the filter's rows, if that is known.
pub(super) fn wanted(filter: &Filter, above: Option<&[Expr]>) -> Option<Wanted> {
    let conditions = split_conjunction(&filter.predicate);
    conditions.iter().enumerate().find_map(|(own, condition)| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let straight = whole_number(right).map(|limit| (&**left, *op, limit));
        let (number, op, limit) = straight.or_else(|| Some((&**right, op.swap()?, whole_number(left)?)))?;
        let Expr::Column(number) = call_of(number, "$as").map_or(bare(number), |args| &args[0]) else { return None };
        let is_shared = is_row_number(&filter.input, filter.input.schema().maybe_index_of_column(number)?)?;
        let rows = match op {
            Operator::Eq | Operator::LtEq => limit,
            Operator::Lt => limit.saturating_sub(1),
            _ => return None,
        };
        let uses = |expr: &Expr| expr.column_refs().contains(number);
        let is_tested = conditions.iter().enumerate().any(|(other, expr)| other != own && uses(expr));
        let is_used = is_shared || is_tested || op == Operator::Eq || above.is_none_or(|exprs| exprs.iter().any(uses));
        Some(Wanted { rows: rows.max(1) as usize, is_numbered: is_used && rows > 1 })
    })
}

/// If the column is the one that a window adds, whether another column is made of it too.
fn is_row_number(plan: &LogicalPlan, place: usize) -> Option<bool> {
    match plan {
        LogicalPlan::Window(window) => (place == window.input.schema().fields().len()).then_some(false),
        LogicalPlan::SubqueryAlias(alias) => is_row_number(&alias.input, place),
        LogicalPlan::Projection(projection) => {
            let Expr::Column(column) = bare(&projection.expr[place]) else { return None };
            let is_shared = projection.expr.iter().filter(|expr| expr.column_refs().contains(column)).count() > 1;
            Some(
                is_row_number(&projection.input, projection.input.schema().maybe_index_of_column(column)?)?
                    || is_shared,
            )
        }
        _ => None,
    }
}

impl Planner<'_> {
    pub(super) fn row_number(&mut self, window: &Window) -> Result<Shape> {
        let (call, wanted) = match (&window.window_expr[..], self.wanted.take()) {
            ([only], Some(wanted))
                if let Expr::WindowFunction(call) = bare(only)
                    && call.fun.name() == "row_number" =>
            {
                (call, wanted)
            }
            _ => {
                return Err(needs_batch(
                    "a function with OVER needs every row kept; only one ROW_NUMBER(), in a subquery with WHERE n <= 10 or the like, does not",
                ));
            }
        };
        let (partition, order) = (&call.params.partition_by, &call.params.order_by);
        let wants_versions = std::mem::replace(&mut self.wants_versions, false);
        let input = self.rows_of(&window.input)?;
        self.wants_versions = wants_versions;
        if wants_versions {
            self.versions(input, partition, order, wanted)
        } else {
            self.top(input, partition, order, wanted)
        }
    }

    pub(super) fn sorted(&mut self, sort: &Sort, rows: std::ops::Range<u64>) -> Result<Shape> {
        let input = self.rows_of(&sort.input)?;
        let (schema, width) = (arrow_schema(&input.columns), input.timings.len());
        let mut shape =
            self.top(input, &[], &sort.expr, Wanted { rows: rows.end.max(1) as usize, is_numbered: rows.start > 0 })?;
        if rows.start > 0 || rows.is_empty() {
            use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
            let skipped = if rows.is_empty() { i64::MAX } else { rows.start as i64 };
            let after = BinaryExpr::new(Arc::new(Column::new("$number", width)), Operator::Gt, lit(skipped));
            shape = self.then(shape, Mapping(Arc::new(stateless::Filter(Arc::new(after)))), None);
            shape.rows = meaning::of("offset", [shape.rows, rows.start]);
        }
        shape.timings.truncate(width);
        shape.meanings.truncate(width);
        shape.key = shape.key_after(&(0..width).map(Some).collect::<Vec<_>>());
        Ok(self.then(shape, Pick::all(schema), None))
    }

    /// For a temporal join, each row is a version of its partition.
    fn versions(&mut self, input: Shape, partition: &[Expr], order: &[SortExpr], wanted: Wanted) -> Result<Shape> {
        let is_newest_first = matches!(order, [only] if !only.asc && input.clock_of(&only.expr) == Some(Clock::Event));
        let key = key_of(&input, partition)
            .filter(|_| is_newest_first && wanted.rows == 1 && !input.changes)
            .ok_or_else(no_versions)?;
        let exprs = input.columns.columns().into_iter().map(Expr::from).chain([lit(1_i64)]);
        let exprs = exprs.map(|expr| input.compile(&expr, &self.state)).collect::<Result<_>>()?;
        let project = Mapping(Arc::new(Project(exprs, numbered(&input))));
        let mut shape = Shape { key: Some(key), ..self.then(input, project, None) };
        shape.timings.push(Timing::default());
        shape.meanings.push(0);
        Ok(shape)
    }

    /// The result has the number as one more column.
    fn top(
        &mut self,
        input: Shape,
        partition: &[Expr],
        order: &[SortExpr],
        Wanted { rows, is_numbered }: Wanted,
    ) -> Result<Shape> {
        input.check_has_no_session()?;
        input.storable_types()?;
        self.prefers_batch = true;
        // Rows come in the order of processing time, and a later one is the newer of two with one event time.
        let by_arrival = order.iter().position(|own| input.clock_of(&own.expr) == Some(Clock::Processing));
        let wins_ties = by_arrival
            .map(|place| &order[place])
            .or(order.last())
            .is_some_and(|own| !own.asc && input.clock_of(&own.expr).is_some());
        // A batch knows no order of arrival.
        self.must_stream |= by_arrival.is_some();
        let sorted = &order[..by_arrival.unwrap_or(order.len())];
        let closing = |expr: &Expr| {
            input
                .column_of(expr)
                .and_then(|column| Some((column, input.timings[column].closes?)))
                .filter(|_| !input.changes)
        };
        let window = partition.iter().filter_map(closing).find(|(column, _)| input.timings[*column].window.is_some());
        let earliest = if let ([only], 1) = (sorted, rows) { closing(&only.expr).filter(|_| only.asc) } else { None };
        let time_to_live =
            self.session.settings.time_to_live_millis().filter(|_| !input.changes && !partition.is_empty());
        let (delivery, clock, kind) = match (window, earliest) {
            (Some((column, (clock, after))), _) => {
                (Delivery::WithWindow(column, after), Some(clock), "Top of each window")
            }
            (_, Some((column, (clock, after)))) if time_to_live.is_none() => {
                (Delivery::WhenEarliest(column, after), Some(clock), "Earliest")
            }
            _ => (Delivery::AsTheyChange(time_to_live), time_to_live.map(|_| Clock::Expiry), "Top"),
        };
        let top = Top {
            partition: partition.iter().map(|expr| input.typed(expr, &self.state)).collect::<Result<_>>()?,
            order: sorted.iter().map(|own| input.typed(&own.expr, &self.state)).collect::<Result<_>>()?,
            options: sorted
                .iter()
                .map(|own| SortOptions { descending: !own.asc, nulls_first: own.nulls_first })
                .collect(),
            rows,
            wins_ties,
            retracts: input.changes,
            is_numbered,
            delivery,
            schema: numbered(&input),
        };
        if !top.partition.iter().all(|(_, kind)| cells::is_supported(kind))
            || !top.order.iter().all(|(_, kind)| is_sortable(kind))
        {
            return Err(needs_batch("PARTITION BY and ORDER BY are not supported over that type"));
        }
        let mut timings = match delivery {
            Delivery::WithWindow(column, after) | Delivery::WhenEarliest(column, after) => input.held(column, after),
            Delivery::AsTheyChange(_) if sorted.is_empty() && !wins_ties && !input.changes => input.timings.clone(),
            Delivery::AsTheyChange(_) => {
                input.timings.iter().map(|timing| Timing { closes: None, ..*timing }).collect()
            }
        };
        let changes =
            matches!(delivery, Delivery::AsTheyChange(_)) && (input.changes || wins_ties || !sorted.is_empty());
        let by_place = key_of(&input, partition).filter(|_| rows == 1 || is_numbered);
        let by_place = by_place.map(|key| key.into_iter().chain(is_numbered.then(|| vec![timings.len()])).collect());
        let (is_unordered, key) = (by_place.is_none(), by_place.or(input.key.clone()));
        let label = format!(
            "{kind} {rows} {is_numbered} {wins_ties} {:?}",
            top.options.iter().map(|own| (own.descending, own.nulls_first)).collect::<Vec<_>>()
        );
        let parts = [
            meaning::of("partition", input.meanings_of(partition)),
            meaning::of("order", input.meanings_of(sorted.iter().map(|own| &own.expr))),
        ];
        let (own, layout) = (
            meaning::of(&label, parts.into_iter().chain([input.rows])),
            format!("{kind} {} {}", top.has_many(), layout_of(&top.schema)),
        );
        let line = format!(
            "{kind}: {rows} by [{}], in the order of [{}]",
            listed(partition),
            listed(order.iter().map(|own| &own.expr))
        );
        self.steps[input.step].next = Some((self.steps.len(), crate::operators::Side::Left));
        timings.push(Timing::default());
        let mut shape = Shape {
            timings,
            changes,
            key,
            is_unordered,
            rows: own,
            ..self.add(input, top.into_operator(), Some(line))
        };
        shape.meanings.push(own);
        self.keep_state(&shape, layout, shape.whole_meaning(), clock);
        Ok(shape)
    }
}

fn key_of(input: &Shape, partition: &[Expr]) -> Option<Vec<Vec<usize>>> {
    partition.iter().map(|expr| Some(vec![input.column_of(expr)?])).collect()
}

fn numbered(input: &Shape) -> Arc<Schema> {
    let number = Arc::new(Field::new("$number", DataType::Int64, true));
    Arc::new(Schema::new(arrow_schema(&input.columns).fields().iter().cloned().chain([number]).collect::<Vec<_>>()))
}
