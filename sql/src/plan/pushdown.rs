//! Moves each condition of a `WHERE` or an `ON` as near to the tables as a join allows, so that less is kept.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan};

use super::lineage::{call_of, event_time_of};

pub(super) fn into_joins(plan: LogicalPlan) -> Result<LogicalPlan> {
    let step = |plan| match plan {
        LogicalPlan::Filter(Filter { ref predicate, ref input, .. }) if let LogicalPlan::Join(join) = &**input => {
            let (join, above) = spread(join.clone(), split_conjunction_owned(predicate.clone()))?;
            filtered(Arc::new(join), above).map(|plan| Transformed::yes(Arc::unwrap_or_clone(plan)))
        }
        LogicalPlan::Join(join) => Ok(Transformed::yes(spread(join, Vec::new())?.0)),
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_down(step)?.data)
}

pub(super) fn is_over(expr: &Expr, plan: &LogicalPlan) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.iter().all(|column| plan.schema().has_column(column))
}

fn filtered(plan: Arc<LogicalPlan>, conditions: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    let Some(condition) = conjunction(conditions) else { return Ok(plan) };
    Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, plan)?)))
}

/// The result has the conditions that must stay above the join.
fn spread(mut join: Join, from_above: Vec<Expr>) -> Result<(LogicalPlan, Vec<Expr>)> {
    let (keeps_left, keeps_right) = match join.join_type {
        JoinType::Inner => (false, false),
        JoinType::Left => (true, false),
        JoinType::Right => (false, true),
        _ => return Ok((LogicalPlan::Join(join), from_above)),
    };
    let own = join.filter.take().map(split_conjunction_owned).unwrap_or_default();
    // Every version of a temporal table counts, even one that no row will match.
    let is_temporal = own.iter().any(|condition| call_of(condition, "$as_of").is_some());
    let (mut left, mut right, mut between, mut above) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (mut condition, is_own) in
        own.into_iter().map(|own| (own, true)).chain(from_above.into_iter().map(|own| (own, false)))
    {
        let [may_go_left, may_go_right] =
            if is_own { [!keeps_left, !keeps_right] } else { [!keeps_right, !keeps_left] };
        let can_move = !condition.is_volatile() && !has_subquery(&condition);
        if let Expr::ScalarFunction(call) = &mut condition
            && call.name() == "$as_of"
        {
            // Otherwise the versions' times would be left out, as a column that nothing uses.
            call.args.truncate(1);
            call.args
                .extend(event_time_of(&join.right).map(|place| Expr::from(join.right.schema().qualified_field(place))));
            between.push(condition);
        } else if can_move && may_go_left && is_over(&condition, &join.left) {
            left.push(condition);
        } else if can_move && may_go_right && !is_temporal && is_over(&condition, &join.right) {
            right.push(condition);
        } else if is_own || (can_move && join.join_type == JoinType::Inner) {
            between.push(condition);
        } else {
            above.push(condition);
        }
    }
    (join.left, join.right, join.filter) =
        (filtered(join.left, left)?, filtered(join.right, right)?, conjunction(between));
    Ok((LogicalPlan::Join(join), above))
}

pub(super) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_))
}

fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}
