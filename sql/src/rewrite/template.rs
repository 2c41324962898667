//! SQL with holes. The user's parts go in as trees, so their text is never parsed again.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName, Query,
    TableAlias, TableFactor, Value, VisitMut, VisitorMut,
};
use hybrid_source::{Error, Result};

use crate::syntax::parser;

/// `$0` stands for the first of `parts`.
pub(crate) fn expr(text: &str, parts: &[Expr]) -> Result<Expr> {
    let mut expr = parser(text)?.parse_expr().map_err(Error::config)?;
    let _ = expr.visit(&mut Filler { parts, input: None });
    Ok(expr)
}

/// The table `input` stands for the relation of that name.
pub(crate) fn query(text: &str, parts: &[Expr], input: Option<&TableFactor>) -> Result<Box<Query>> {
    let mut query = parser(text)?.parse_query().map_err(Error::config)?;
    let _ = query.visit(&mut Filler { parts, input });
    Ok(query)
}

pub(crate) fn function(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    })
}

pub(crate) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn derived(subquery: Box<Query>, name: Ident) -> TableFactor {
    let alias = TableAlias { explicit: true, name, columns: Vec::new(), at: None };
    TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None }
}

/// What qualifies a relation's columns.
pub(super) fn qualifier(relation: &TableFactor) -> Ident {
    let own = match relation {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    own.cloned().unwrap_or_else(|| Ident::with_quote('`', "$input"))
}

struct Filler<'a> {
    parts: &'a [Expr],
    input: Option<&'a TableFactor>,
}

impl VisitorMut for Filler<'_> {
    type Break = ();

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some(part) = name[1..].parse().ok().and_then(|number: usize| self.parts.get(number))
        {
            *expr = part.clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        if let (TableFactor::Table { .. }, Some(input)) = (&relation, self.input) {
            *relation = input.clone();
        }
        ControlFlow::Continue(())
    }
}
