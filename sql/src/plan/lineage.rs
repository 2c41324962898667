//! Follows a column down a logical plan, to the expression or the table that it comes from.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, TableScan};

use super::provider::Provider;
use super::shape::bare;
use crate::functions::digits_of;
use crate::syntax::declared_type;

pub(super) enum Source<'a> {
    /// It is worked out by this step, from the step's input.
    Computed(&'a Expr, &'a LogicalPlan),
    Stored(&'a TableScan, usize),
}

/// The arguments, if it is a call of this function.
pub(super) fn call_of<'a>(expr: &'a Expr, name: &str) -> Option<&'a [Expr]> {
    if let Expr::ScalarFunction(call) = bare(expr) { (call.name() == name).then_some(&call.args[..]) } else { None }
}

pub(super) fn whole_number(expr: &Expr) -> Option<i64> {
    match bare(expr) {
        Expr::Literal(ScalarValue::Int64(number), _) => *number,
        Expr::Literal(ScalarValue::Int32(number), _) => number.map(i64::from),
        Expr::Cast(cast) if cast.field.data_type().is_integer() => whole_number(&cast.expr),
        other => whole_number(call_of(other, "$as")?.first()?),
    }
}

/// Where `expr` comes from, if it is a column of one of `inputs`.
pub(super) fn source_of<'a>(expr: &Expr, inputs: impl IntoIterator<Item = &'a LogicalPlan>) -> Option<Source<'a>> {
    let Expr::Column(column) = bare(expr) else { return None };
    let (plan, place) =
        inputs.into_iter().find_map(|plan| Some((plan, plan.schema().maybe_index_of_column(column)?)))?;
    source_at(plan, place)
}

pub(super) fn source_at(plan: &LogicalPlan, place: usize) -> Option<Source<'_>> {
    let width = plan.inputs().first().map_or(0, |input| input.schema().fields().len());
    let expr = match plan {
        LogicalPlan::TableScan(scan) => return Some(Source::Stored(scan, place)),
        LogicalPlan::Projection(projection) => projection.expr.get(place)?,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().chain(&aggregate.aggr_expr).nth(place)?,
        LogicalPlan::Window(window) if place >= width => window.window_expr.get(place - width)?,
        LogicalPlan::Join(join) if place >= width => return source_at(&join.right, place - width),
        _ if place < width => return source_at(plan.inputs()[0], place),
        _ => return None,
    };
    if let Expr::Column(_) = bare(expr) {
        source_of(expr, plan.inputs())
    } else {
        Some(Source::Computed(bare(expr), plan))
    }
}

/// How many digits of a second a time is declared with. Its Arrow type has them only in threes.
pub(super) fn declared_digits<'a>(
    time: &Expr,
    inputs: impl IntoIterator<Item = &'a LogicalPlan> + Clone,
) -> Option<u8> {
    let text = |expr: &Expr| if let Expr::Literal(ScalarValue::Utf8(text), _) = expr { text.clone() } else { None };
    let most =
        |parts: &mut dyn Iterator<Item = &Expr>| parts.filter_map(|part| declared_digits(part, inputs.clone())).max();
    match bare(time) {
        Expr::Column(_) => match source_of(time, inputs.clone())? {
            Source::Computed(expr, plan) => declared_digits(expr, plan.inputs()),
            Source::Stored(scan, place) => {
                let (name, columns) =
                    (scan.projected_schema.field(place).name(), Provider::of(scan).ok()?.table.stored_columns());
                let column = columns.iter().find(|column| column.name == *name)?;
                let kind = column.stored_type().filter(|kind| matches!(kind, DataType::Timestamp(..)))?;
                column.digits.or(Some(digits_of(kind)))
            }
        },
        Expr::ScalarFunction(call) => match call.name() {
            "$cast" | "$try_cast" => declared_type(&text(call.args.get(1)?)?).ok()?.digits,
            "$to_timestamp" | "$to_timestamp_ltz" | "$shift" | "$tumble" | "$hop" | "$session" => None,
            _ => most(&mut call.args.iter()),
        },
        Expr::AggregateFunction(call) => most(&mut call.params.args.iter()),
        Expr::Case(case) => {
            most(&mut case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(|own| &**own))
        }
        _ => None,
    }
}

/// Whether it is the `SUM` of an `INT`.
pub(super) fn is_narrow_sum<'a>(expr: &Expr, inputs: impl IntoIterator<Item = &'a LogicalPlan>) -> bool {
    if let Some([first, ..]) = call_of(expr, "$nullif") {
        return is_narrow_sum(first, inputs);
    }
    let (expr, plan) = match (call_of(expr, "$total"), inputs.into_iter().collect::<Vec<_>>()) {
        // In batch, a `MIN` of the same argument stands beside the sum.
        (Some([_, least]), inputs) if let Some(Source::Computed(expr, plan)) = source_of(least, inputs.clone()) => {
            (expr, plan)
        }
        (_, inputs) => match source_of(expr, inputs) {
            Some(Source::Computed(expr @ Expr::AggregateFunction(call), plan)) if call.func.name() == "sum" => {
                (expr, plan)
            }
            Some(Source::Computed(expr, plan)) => return is_narrow_sum(expr, plan.inputs()),
            _ => return false,
        },
    };
    let Expr::AggregateFunction(call) = expr else { return false };
    call.params.args[0].get_type(plan.inputs()[0].schema()).is_ok_and(|kind| kind == DataType::Int32)
}

/// The place of the column that has the `WATERMARK`.
pub(super) fn event_time_of(plan: &LogicalPlan) -> Option<usize> {
    let is_time = |place: &usize| matches!(source_at(plan, *place), Some(Source::Computed(expr, _)) if call_of(expr, "$event_time").is_some());
    (0..plan.schema().fields().len()).find(is_time)
}
