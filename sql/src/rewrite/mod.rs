//! Turns what is Flink's in a query into plain SQL over functions of ours, which DataFusion can plan.

mod expressions;
mod lateral;
pub(crate) mod template;
mod temporal;
mod using;
mod windows;

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident, Query, Select, SelectItem,
    SetExpr, SetOperator, SetQuantifier, TableFactor, VisitMut, VisitorMut,
};
use hybrid_source::{Error, Result};

use crate::functions::Functions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Continuous,
    Batch,
}

pub(crate) fn rewrite(query: &mut Query, mode: Mode, functions: &Functions) -> Result<()> {
    query.visit(&mut Rewriter { mode, functions }).break_value().map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    mode: Mode,
    functions: &'a Functions,
}

fn go_on(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        go_on(check_set_operations(&query.body))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        go_on(expressions::rewrite(expr, self.mode, self.functions))
    }

    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } = relation {
            return ControlFlow::Break(
                Error::config("TABLESAMPLE is not supported").with_help("use WHERE RANDOM() < 0.1"),
            );
        }
        lateral::recognize_unnest(relation);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return ControlFlow::Break(Error::config("SELECT INTO is not supported").with_help("use INSERT INTO"));
        }
        let merged = using::as_conditions(select);
        name_columns(select);
        go_on(merged.and_then(|()| cast_numbers_that_are_keys(select)))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let mut rewrite = || {
            temporal::as_conditions(select)?;
            windows::table_functions(select, self.mode)?;
            lateral::unnest(select, self.functions)?;
            windows::group_window(select, self.mode)
        };
        go_on(rewrite())
    }
}

/// DataFusion would not count the copies of a row.
fn check_set_operations(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::SetOperation {
            op: op @ (SetOperator::Except | SetOperator::Intersect),
            set_quantifier: SetQuantifier::All,
            ..
        } => Err(Error::config(format!("{op} ALL is not supported"))
            .with_help(format!("use {op}, which gives each row once"))),
        SetExpr::SetOperation { left, right, .. } => {
            check_set_operations(left).and_then(|()| check_set_operations(right))
        }
        _ => Ok(()),
    }
}

/// A column that has no name is named by its text, as the user wrote it. As in Flink, a second `ts` is `ts0`.
fn name_columns(select: &mut Select) {
    let alias = |item: &SelectItem| {
        if let SelectItem::ExprWithAlias { alias, .. } = item { Some(alias.value.clone()) } else { None }
    };
    let mut taken: HashSet<_> = select.projection.iter().filter_map(alias).collect();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let wanted = match &*expr {
            Expr::Identifier(name) => name.value.clone(),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && parts[0].value != parts[1].value => {
                parts[1].value.clone()
            }
            other => other.to_string().replace('`', ""),
        };
        let name = unique_name(&wanted, &mut taken);
        if name != wanted || !matches!(expr, Expr::Identifier(_)) {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('`', name) };
        }
    }
}

pub(crate) fn unique_name(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut names = std::iter::once(wanted.to_owned()).chain((0..).map(|number| format!("{wanted}{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

/// DataFusion puts an alias's expression in its place, and would then take a whole number for a position.
fn cast_numbers_that_are_keys(select: &mut Select) -> Result<()> {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else { return Ok(()) };
    let is_number = |expr: &Expr| expr.to_string().trim_matches(['(', ')']).parse::<i64>().is_ok();
    let is_key = |alias: &Ident| {
        keys.iter().any(|key| matches!(key, Expr::Identifier(name) if name.value.eq_ignore_ascii_case(&alias.value)))
    };
    let mut numbers = Vec::new();
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, alias } = item
            && is_number(expr)
        {
            numbers.push((expr, is_key(alias)));
        }
    }
    // All or none, since a number and its cast have one name, and cannot both be keys.
    if numbers.iter().any(|(_, is_key)| *is_key) {
        for (expr, _) in numbers {
            *expr = template::expr("CAST($0 AS BIGINT)", std::slice::from_ref(expr))?;
        }
    }
    Ok(())
}

/// A function's name in lower case, and its arguments, if they are all plain expressions.
pub(crate) fn call(expr: &Expr) -> Option<(String, Vec<Expr>)> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr else { return None };
    Some((name.to_string().to_lowercase(), plain_arguments(&list.args)?))
}

fn plain_arguments(arguments: &[FunctionArg]) -> Option<Vec<Expr>> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    arguments.iter().map(plain).collect()
}
