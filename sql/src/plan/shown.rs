//! Expressions as `EXPLAIN` and errors show them: as near as may be to how a query spells them.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::Expr;

use super::shape::bare;

pub(super) fn listed<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> String {
    exprs.into_iter().map(shown).collect::<Vec<_>>().join(", ")
}

fn shown(expr: &Expr) -> String {
    // A column shows any text as it is.
    let as_text = |part: Expr| {
        Ok(match &part {
            Expr::ScalarFunction(call) if let Some(name) = call.name().strip_prefix('$') => {
                Transformed::yes(Expr::Column(Column::new_unqualified(ours(name, &call.args))))
            }
            _ => Transformed::no(part),
        })
    };
    bare(expr)
        .clone()
        .transform_down(as_text)
        .map_or_else(|_| expr.to_string(), |own| own.data.human_display().to_string())
}

fn ours(name: &str, arguments: &[Expr]) -> String {
    let operator = [("add", "+"), ("subtract", "-"), ("multiply", "*"), ("divide", "/"), ("mod", "%")]
        .into_iter()
        .find(|(own, _)| *own == name);
    let operand = |expr: &Expr| {
        if shown(expr).contains(' ') && !shown(expr).ends_with(')') {
            format!("({})", shown(expr))
        } else {
            shown(expr)
        }
    };
    match (name, arguments) {
        (_, [left, right]) if let Some((_, sign)) = operator => format!("{} {sign} {}", operand(left), operand(right)),
        ("compare", [left, right, sign]) => format!("{} {} {}", operand(left), shown(sign), operand(right)),
        ("as", [inner, _]) | ("cast", [inner @ Expr::Literal(ScalarValue::Utf8(_), _), ..]) => shown(inner),
        ("cast" | "try_cast", [inner, kind, ..]) => format!("{name}({} AS {})", shown(inner), shown(kind)),
        _ => format!("{name}({})", listed(arguments)),
    }
}
