//! What a column or a set of rows means, as a hash that names and spelling do not change.
//!
//! A query may go on from another's state if each step means the same. An expression means the same as its
//! mended form, which differs only for rows on which it failed, since none of those is in the state.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator};
use twox_hash::XxHash64;

use super::lineage::{call_of, whole_number};
use super::shape::{Shape, bare};

pub(super) type Meaning = u64;

pub(super) fn of(label: &str, parts: impl IntoIterator<Item = Meaning>) -> Meaning {
    let bytes: Vec<_> = label.bytes().chain([0]).chain(parts.into_iter().flat_map(u64::to_le_bytes)).collect();
    XxHash64::oneshot(0, &bytes)
}

impl Shape {
    pub(super) fn meanings_of<'a>(&self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<Meaning> {
        exprs.into_iter().map(|expr| self.meaning(expr)).collect()
    }

    /// That of its rows with all their columns.
    pub(super) fn whole_meaning(&self) -> Meaning {
        of("table", self.meanings.iter().copied().chain([self.rows]))
    }

    pub(super) fn meaning(&self, expr: &Expr) -> Meaning {
        let expr = bare(expr);
        if let Some(column) = self.column_of(expr) {
            return self.meanings[column];
        }
        if let Some(inner) = self.unmended(expr).filter(|_| self.can_mend()) {
            return self.meaning(inner);
        }
        let label = match expr {
            Expr::ScalarFunction(call)
                if let ("$divide" | "$mod", [dividend, divisor]) = (call.name(), &call.args[..]) =>
            {
                let divisor = if self.fails_on_zero(expr) { without_zero(divisor) } else { divisor };
                return of(call.name(), self.meanings_of([dividend, divisor]));
            }
            Expr::Literal(value, _) => format!(
                "{} {value}",
                if value.data_type().is_integer() { "whole".into() } else { value.data_type().to_string() }
            ),
            Expr::ScalarFunction(call) if call.name() == "$try_cast" && self.can_mend() => "$cast".into(),
            Expr::ScalarFunction(call) => call.name().into(),
            Expr::AggregateFunction(AggregateFunction { func, params }) => {
                format!("{} {} {}", func.name(), params.distinct, params.filter.is_some())
            }
            Expr::BinaryExpr(own) => own.op.to_string(),
            Expr::Cast(cast) => format!("cast {}", cast.field.data_type()),
            Expr::Like(like) => format!("like {} {} {:?}", like.negated, like.case_insensitive, like.escape_char),
            Expr::InList(list) => format!("in {}", list.negated),
            other => other.variant_name().into(),
        };
        let mut parts = Vec::new();
        let _ = expr.clone().map_children(|part| {
            parts.push(self.meaning(&part));
            Ok(Transformed::no(part))
        });
        of(&label, parts)
    }

    /// A row that was skipped must also be skipped when it is retracted.
    fn can_mend(&self) -> bool {
        !(self.changes && self.skips_bad_rows)
    }

    fn fails_on_zero(&self, quotient: &Expr) -> bool {
        self.can_mend() && self.type_of(quotient).is_ok_and(|kind| !kind.is_floating())
    }

    /// What is inside a cast to a wider whole number, or a `CASE` that only gives a null for a divisor of 0.
    fn unmended<'a>(&self, expr: &'a Expr) -> Option<&'a Expr> {
        let width = |expr: &Expr| expr.get_type(&self.columns).ok().filter(|kind| kind.is_integer())?.primitive_width();
        if let Some([inner, ..]) = call_of(expr, "$cast").or(call_of(expr, "$try_cast")).or(call_of(expr, "$as")) {
            return (width(inner)? <= width(expr)?).then_some(inner);
        }
        let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = expr else { return None };
        let [(when, then)] = &when_then_expr[..] else { return None };
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = bare(when) else { return None };
        let (quotient, fallback) = match op {
            Operator::NotEq => (then, else_expr.as_ref()),
            Operator::Eq => (else_expr.as_ref()?, Some(then)),
            _ => return None,
        };
        let [_, divisor] = call_of(quotient, "$divide").or(call_of(quotient, "$mod"))? else { return None };
        let is_null = |other: &Expr| matches!(call_of(other, "$as").map_or(other, |args| &args[0]), Expr::Literal(value, _) if value.is_null());
        let is_guard = whole_number(right) == Some(0) && self.meaning(left) == self.meaning(divisor);
        (is_guard && self.fails_on_zero(quotient) && fallback.is_none_or(|own| is_null(own))).then_some(quotient)
    }
}

fn without_zero(divisor: &Expr) -> &Expr {
    match call_of(divisor, "$nullif") {
        Some([inner, zero]) if whole_number(zero) == Some(0) => inner,
        _ => divisor,
    }
}
