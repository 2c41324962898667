//! `JOIN … USING (k)` has one `k`, which comes first and is that of whichever side has a row. DataFusion's `k` is
//! always the left one, and its `*` keeps any one of them, in its place.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, Select, SelectItem, SetExpr, visit_expressions_mut,
};
use hybrid_source::{Error, Result};

use super::template::{self, function, qualifier, quoted};

/// Its condition, and whether a right row may have no left one.
fn constraint(join: &mut Join) -> Option<(&mut JoinConstraint, bool)> {
    match &mut join.join_operator {
        JoinOperator::Join(own) | JoinOperator::Inner(own) | JoinOperator::Left(own) | JoinOperator::LeftOuter(own) => {
            Some((own, false))
        }
        JoinOperator::Right(own) | JoinOperator::RightOuter(own) | JoinOperator::FullOuter(own) => Some((own, true)),
        _ => None,
    }
}

pub(super) fn as_conditions(select: &mut Select) -> Result<()> {
    let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let is_unsafe = |(own, keeps_right): (&mut JoinConstraint, bool)| {
        matches!(own, JoinConstraint::Using(_) | JoinConstraint::Natural) && (has_star || keeps_right)
    };
    if !select.from.iter_mut().flat_map(|from| &mut from.joins).filter_map(constraint).any(is_unsafe) {
        return Ok(());
    }
    let [from] = &mut select.from[..] else { return Err(unsupported()) };
    let (mut tables, mut keys) = (vec![qualifier(&from.relation)], Vec::new());
    for join in &mut from.joins {
        let right = qualifier(&join.relation);
        let (own, _) = constraint(join).ok_or_else(unsupported)?;
        let JoinConstraint::Using(names) = &*own else { return Err(unsupported()) };
        let names: Vec<_> = names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect();
        if !keys.is_empty() && keys != names {
            return Err(unsupported());
        }
        let equal = |key| template::expr("$0 = $1", &[merged(&tables, key), merged(std::slice::from_ref(&right), key)]);
        let mut equalities = names.iter().map(equal);
        let first = equalities.next().ok_or_else(unsupported)??;
        *own = JoinConstraint::On(equalities.try_fold(first, |all, next| template::expr("$0 AND $1", &[all, next?]))?);
        keys = names;
        tables.push(right);
    }
    let mut items = Vec::new();
    for item in std::mem::take(&mut select.projection) {
        match item {
            SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                items.extend(all_columns(&tables, &keys)?)
            }
            SelectItem::Wildcard(_) => return Err(unsupported()),
            SelectItem::UnnamedExpr(expr) if let Expr::Identifier(alias) = expr.clone() => {
                items.push(SelectItem::ExprWithAlias { expr, alias })
            }
            other => items.push(other),
        }
    }
    select.projection = items;
    let mut replace = |expr: &mut Expr| {
        match expr {
            Expr::Identifier(name) if keys.iter().any(|key| key.value == name.value) => *expr = merged(&tables, name),
            // Its names may be those of its own tables.
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                return ControlFlow::Break(unsupported());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    };
    let from = std::mem::take(&mut select.from);
    let outcome = visit_expressions_mut(select, &mut replace);
    select.from = from;
    outcome.break_value().map_or(Ok(()), Err)
}

fn merged(tables: &[Ident], key: &Ident) -> Expr {
    let mut columns: Vec<_> =
        tables.iter().map(|table| Expr::CompoundIdentifier(vec![table.clone(), key.clone()])).collect();
    if columns.len() == 1 { columns.remove(0) } else { function("coalesce", columns) }
}

fn all_columns(tables: &[Ident], keys: &[Ident]) -> Result<Vec<SelectItem>> {
    let names = keys.iter().map(|key| quoted(&key.value)).collect::<Vec<_>>().join(", ");
    let rest = String::from_iter(tables.iter().map(|table| format!(", {}.* EXCEPT ({names})", quoted(&table.value))));
    let named = keys.iter().map(|key| format!("{0} AS {0}", quoted(&key.value))).collect::<Vec<_>>().join(", ");
    match *template::query(&format!("SELECT {named}{rest}"), &[], None)?.body {
        SetExpr::Select(select) => Ok(select.projection),
        _ => Err(unsupported()),
    }
}

fn unsupported() -> Error {
    Error::config("with SELECT *, or in a RIGHT or FULL join, NATURAL is not supported, and USING only if all joins use the same columns")
        .with_help("write the joins with ON")
}
