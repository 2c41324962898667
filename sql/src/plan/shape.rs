//! What the planner knows of the rows that a step gives: whether they change, their key, and their times.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExprRef;
use hybrid_source::{Error, Result};

use super::lineage::call_of;
use super::meaning::Meaning;
use super::pushdown::is_subquery;
use crate::error::{in_plan, needs_batch};
use crate::operators::{Bound, Clock, Typed};
use crate::state::cells;

const MOST_LAZY_PARTS: usize = 1000;

#[derive(Clone)]
pub(super) struct Shape {
    pub(super) step: usize,
    pub(super) columns: DFSchemaRef,
    pub(super) timings: Vec<Timing>,
    pub(super) meanings: Vec<Meaning>,
    /// Which rows there are.
    pub(super) rows: Meaning,
    pub(super) changes: bool,
    pub(super) key: Option<Vec<Vec<usize>>>,
    /// Whether a key's new row may come before its old one is taken away.
    pub(super) is_unordered: bool,
    /// Whether all its tables end, whatever their options say.
    pub(super) is_fixed: bool,
    pub(super) skips_bad_rows: bool,
    /// The uses of tables that its rows come from.
    pub(super) scans: Range<usize>,
    /// The steps so far, as `EXPLAIN` shows them.
    pub(super) lines: Vec<String>,
}

/// What a column has to do with time. The default is nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Timing {
    /// No row with a value is to come once this clock is so many milliseconds past it.
    pub(super) closes: Option<(Clock, i64)>,
    /// Bounds of one window have the same number, and each fixes the others.
    pub(super) window: Option<usize>,
    /// It stands for this bound of sessions with this gap, and holds the row's time until they are grouped.
    pub(super) session: Option<(Bound, i64)>,
}

impl Timing {
    fn of_rows(clock: Clock) -> Self {
        Self { closes: Some((clock, 1)), ..Self::default() }
    }

    fn later(self, millis: i64) -> Self {
        Self { closes: self.closes.map(|(clock, after)| (clock, after + millis)), ..self }
    }
}

pub(super) fn arrow_schema(columns: &DFSchema) -> SchemaRef {
    let fields = columns.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(super) fn bare(expr: &Expr) -> &Expr {
    if let Expr::Alias(alias) = expr { bare(&alias.expr) } else { expr }
}

fn misused_session() -> Error {
    needs_batch("the bounds of a SESSION are known only after its GROUP BY")
}

impl Shape {
    pub(super) fn column_of(&self, expr: &Expr) -> Option<usize> {
        if let Expr::Column(column) = bare(expr) { self.columns.maybe_index_of_column(column) } else { None }
    }

    /// The column, even through a conversion that keeps its values apart.
    pub(super) fn exact_column(&self, expr: &Expr) -> Option<usize> {
        match call_of(expr, "$as") {
            Some([inner, _])
                if self.type_of(expr).is_ok_and(|kind| kind.is_integer())
                    && self.type_of(inner).is_ok_and(|kind| kind.is_integer()) =>
            {
                self.column_of(inner)
            }
            _ => self.column_of(expr),
        }
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(&self.columns).map_err(in_plan)
    }

    pub(super) fn typed(&self, expr: &Expr, state: &SessionState) -> Result<Typed> {
        Ok((self.compile(expr, state)?, self.type_of(expr)?))
    }

    /// Those of its columns, for a step that keeps whole rows.
    pub(super) fn storable_types(&self) -> Result<Vec<DataType>> {
        let storable = |field: &Arc<Field>| match field.data_type() {
            kind if cells::is_supported(kind) => Ok(kind.clone()),
            kind => Err(needs_batch(format!("`{}` is a {kind}, which cannot be kept as state", field.name()))),
        };
        self.columns.fields().iter().map(storable).collect()
    }

    /// The clock, if it is the time of each row.
    pub(super) fn clock_of(&self, expr: &Expr) -> Option<Clock> {
        let timing = self.timing(expr, &mut 0);
        timing.closes.filter(|_| timing.window.is_none()).map(|(clock, _)| clock)
    }

    /// The timings after a step that may hold a row until the clock is so far past this column.
    pub(super) fn held(&self, column: usize, millis: i64) -> Vec<Timing> {
        let own = self.timings[column];
        let delay = (millis - own.closes.map_or(0, |(_, after)| after)).max(0);
        let held = |(other, timing): (usize, &Timing)| {
            let is_tied = other == column || (own.window.is_some() && own.window == timing.window);
            if is_tied { timing.later(delay) } else { Timing { closes: None, ..*timing } }
        };
        self.timings.iter().enumerate().map(held).collect()
    }

    pub(super) fn check_has_no_session(&self) -> Result<()> {
        if self.timings.iter().any(|timing| timing.session.is_some()) { Err(misused_session()) } else { Ok(()) }
    }

    /// `windows` counts those that have been seen.
    pub(super) fn timing(&self, expr: &Expr, windows: &mut usize) -> Timing {
        let call = match bare(expr) {
            Expr::Column(_) => return self.column_of(expr).map(|column| self.timings[column]).unwrap_or_default(),
            Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(unit, None) if *unit != TimeUnit::Second) =>
            {
                return self.timing(&cast.expr, windows);
            }
            Expr::ScalarFunction(call) => call,
            _ => return Timing::default(),
        };
        let number = |place: usize| match call.args.get(place) {
            Some(Expr::Literal(ScalarValue::Int64(Some(number)), _)) => *number,
            _ => 0,
        };
        let time = call.args.first().map(|time| self.timing(time, windows)).unwrap_or_default();
        match call.name() {
            "$cast" | "$as"
                if self.type_of(expr).is_ok_and(|kind| matches!(kind, DataType::Timestamp(..)))
                    && !cuts_millis(expr) =>
            {
                time
            }
            "proctime" => Timing::of_rows(Clock::Processing),
            "$event_time" => Timing::of_rows(Clock::Event),
            "$shift" => time.later(-number(1)),
            "$tumble" | "$hop" => {
                *windows += 1;
                Timing { window: Some(*windows), ..time.later(number(1) - 1) }
            }
            "$session" => {
                let bound = [Bound::Start, Bound::End, Bound::Time][number(2) as usize % 3];
                Timing { closes: time.closes, window: None, session: Some((bound, number(1))) }
            }
            _ => Timing::default(),
        }
    }

    pub(super) fn compile(&self, expr: &Expr, state: &SessionState) -> Result<PhysicalExprRef> {
        let mut refusal = None;
        let _ = expr.apply(|part| {
            let is_session = |column: usize| self.timings[column].session.is_some();
            match part {
                _ if is_subquery(part) => {
                    refusal = Some(needs_batch("a subquery in an expression is not supported; write it as a JOIN"));
                }
                _ if self.column_of(expr).is_none() && self.column_of(part).is_some_and(is_session) => {
                    refusal = Some(misused_session())
                }
                _ if self.changes && part.is_volatile_node() => {
                    refusal = Some(needs_batch(format!(
                        "{part} gives another value each time, so a changed row could not be retracted"
                    )));
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
        refusal.map_or(Ok(()), Err)?;
        let context = SimplifyContext::builder()
            .with_schema(self.columns.clone())
            .with_config_options(state.config_options().clone());
        let simple = ExprSimplifier::new(context.build()).simplify(bare(expr).clone());
        let lazy = simple.and_then(|simple| simple.transform_up(|part| Ok(lazily(part))));
        lazy.map(|lazy| lazy.data).and_then(|simple| state.create_physical_expr(simple, &self.columns)).map_err(in_plan)
    }

    /// The key, if `origins` keep all its parts. Each is the column that an output repeats.
    pub(super) fn key_after(&self, origins: &[Option<usize>]) -> Option<Vec<Vec<usize>>> {
        let moved = |part: &Vec<usize>| {
            let outputs =
                (0..origins.len()).filter(|&output| origins[output].is_some_and(|origin| part.contains(&origin)));
            Some(outputs.collect::<Vec<_>>()).filter(|outputs| !outputs.is_empty())
        };
        self.key.as_ref()?.iter().map(moved).collect()
    }
}

fn cuts_millis(cast: &Expr) -> bool {
    let Some([_, Expr::Literal(ScalarValue::Utf8(Some(kind)), _), ..]) = call_of(cast, "$cast") else { return false };
    crate::syntax::declared_type(kind).is_ok_and(|declared| declared.digits.is_some_and(|digits| digits < 3))
}

/// As in Flink, `n <> 0 AND 10 / n > 1` does not divide by 0. DataFusion would work out both sides for all rows.
fn lazily(expr: Expr) -> Transformed<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = &expr else {
        return Transformed::no(expr);
    };
    let (mut can_fail, mut size) = (false, 0);
    let _ = right.apply(|part| {
        can_fail |=
            matches!(part, Expr::ScalarFunction(call) if !["$as", "$compare", "get_field"].contains(&call.name()));
        size += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    // The right side is written twice, which must not compound.
    if !can_fail || size > MOST_LAZY_PARTS {
        return Transformed::no(expr);
    }
    let decided = *op == Operator::Or;
    let branches = vec![(lit(decided).into(), lit(decided).into()), (lit(!decided).into(), right.clone())];
    let unknown = binary_expr(lit(ScalarValue::Boolean(None)), *op, (**right).clone());
    Transformed::yes(Expr::Case(Case::new(Some(left.clone()), branches, Some(unknown.into()))))
}
