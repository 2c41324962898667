//! Gives a plan Flink's types, before DataFusion would choose its own: for literals, comparisons and choices.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{AggregateFunction, InList, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, binary_expr, lit,
};

use super::lineage::{call_of, declared_digits, is_narrow_sum, whole_number};
use crate::functions::builtin::WITH_LENGTHS;
use crate::functions::types::{common, compared_as, sql_name};
use crate::functions::{ours, plain};

pub(super) fn typed(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(|plan| step(plan).map(Transformed::yes))?.data)
}

fn step(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Union(union) => united(union),
        LogicalPlan::Limit(_) | LogicalPlan::Values(_) | LogicalPlan::TableScan(_) => Ok(plan),
        plan => {
            let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
            let (typing, names) = (Typing { schema: merge_schema(&plan.inputs()), inputs }, NamePreserver::new(&plan));
            let changed = plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(Transformed::yes(name.restore(typing.whole(expr)?)))
            });
            changed?.data.recompute_schema()
        }
    }
}

fn united(union: Union) -> Result<LogicalPlan> {
    let type_of = |column: usize| common_of(union.inputs.iter().map(|input| input.schema().field(column).data_type()));
    let types: Vec<_> = (0..union.schema.fields().len()).map(type_of).collect();
    let converted = |input: &Arc<LogicalPlan>| {
        let mut exprs = Vec::new();
        for ((column, field), kind) in input.schema().columns().into_iter().zip(input.schema().fields()).zip(&types) {
            exprs.push(match kind.as_ref().filter(|kind| *kind != field.data_type()) {
                Some(kind) => convert(column.clone().into(), kind)?.alias_qualified(column.relation, column.name),
                None => column.into(),
            });
        }
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, input.clone())?)))
    };
    Union::try_new_with_loose_types(union.inputs.iter().map(converted).collect::<Result<_>>()?).map(LogicalPlan::Union)
}

fn common_of<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
    types.into_iter().try_fold(DataType::Null, |all, kind| common(&all, kind))
}

fn without_zero(expr: &Expr) -> &Expr {
    match call_of(expr, "$add") {
        Some([inner, zero]) if whole_number(zero) == Some(0) => inner,
        _ => expr,
    }
}

fn convert(expr: Expr, to: &DataType) -> Result<Expr> {
    Ok(ours("$as").call(vec![expr, lit(ScalarValue::try_from(to)?)]))
}

struct Typing {
    schema: DFSchema,
    inputs: Vec<LogicalPlan>,
}

impl Typing {
    fn whole(&self, expr: Expr) -> Result<Expr> {
        let keeps_literals = match &expr {
            Expr::ScalarFunction(call) => WITH_LENGTHS.contains(&call.name()),
            Expr::AggregateFunction(call) => call.func.name() == "count",
            _ => false,
        };
        let part = |part| match part {
            Expr::Literal(..) if keeps_literals => Ok(Transformed::no(part)),
            part => self.whole(part).map(Transformed::yes),
        };
        self.node(expr.map_children(part)?.data)
    }

    fn kind(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(&self.schema)
    }

    fn converted(&self, expr: Expr, to: &DataType) -> Result<Expr> {
        if self.kind(&expr)? == *to { Ok(expr) } else { convert(expr, to) }
    }

    /// Where Flink has no type for them all, DataFusion may have one.
    fn alike(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let types: Vec<_> = exprs.iter().map(|expr| self.kind(expr)).collect::<Result<_>>()?;
        let Some(kind) = common_of(&types) else { return Ok(exprs) };
        exprs.into_iter().map(|expr| self.converted(expr, &kind)).collect()
    }

    fn node(&self, expr: Expr) -> Result<Expr> {
        use Operator::*;
        match expr {
            Expr::Literal(ScalarValue::Int64(Some(number)), _) if let Ok(number) = i32::try_from(number) => {
                Ok(lit(number))
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom),
                right,
            }) => self.compare(*left, op, *right),
            Expr::Between(Between { expr, negated, low, high }) => {
                let within = self.compare((*expr).clone(), GtEq, *low)?.and(self.compare(*expr, LtEq, *high)?);
                Ok(if negated { !within } else { within })
            }
            Expr::InList(list) => self.in_list(list),
            Expr::Case(case) => self.case(case),
            Expr::ScalarFunction(call) => self.call(call).map(Expr::ScalarFunction),
            Expr::AggregateFunction(call) => self.check_spread(&call).map(|()| Expr::AggregateFunction(call)),
            other => Ok(other),
        }
    }

    fn compare(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let (own, other) = (self.kind(&left)?, self.kind(&right)?);
        if let (DataType::Boolean, DataType::Utf8) | (DataType::Utf8, DataType::Boolean) = (plain(&own), plain(&other))
        {
            return plan_err!("a BOOLEAN cannot be compared with a STRING; add a CAST");
        }
        // Flink takes a value to equal itself, even if it is NaN.
        let Some(kind) =
            compared_as(&own, &other).filter(|_| without_zero(&left) != without_zero(&right) || own != other)
        else {
            return Ok(binary_expr(left, op, right));
        };
        let (left, right) = (self.converted(left, &kind)?, self.converted(right, &kind)?);
        if !kind.is_floating() {
            return Ok(binary_expr(left, op, right));
        }
        // Arrow orders NaN and the two zeros by their bits.
        let exact = |op: Operator| ours("$compare").call(vec![left.clone(), right.clone(), lit(op.to_string())]);
        let zero = lit(ScalarValue::new_zero(&kind)?);
        let unsigned = |expr: &Expr| ours("$add").call(vec![expr.clone(), zero.clone()]);
        let same = || exact(Operator::Eq).is_true().or(left.clone().is_null().and(right.clone().is_null()));
        Ok(match op {
            // The plain equality can be the key of a join.
            Operator::Eq => unsigned(&left).eq(unsigned(&right)).and(exact(op)),
            Operator::IsNotDistinctFrom => same(),
            Operator::IsDistinctFrom => !same(),
            _ => exact(op),
        })
    }

    fn in_list(&self, InList { expr, list, negated }: InList) -> Result<Expr> {
        let types: Vec<_> = list.iter().map(|item| self.kind(item)).collect::<Result<_>>()?;
        let Some(kind) = types.iter().try_fold(self.kind(&expr)?, |all, kind| compared_as(&all, kind)) else {
            return Ok(expr.in_list(list, negated));
        };
        if kind.is_floating() && self.kind(&expr)?.is_decimal() && !expr.any_column_refs() {
            return plan_err!("Flink would cut the items of this IN to a DECIMAL; cast its left side to DOUBLE");
        }
        let zero = kind.is_floating().then(|| ScalarValue::new_zero(&kind)).transpose()?;
        let converted = |expr| {
            let expr = self.converted(expr, &kind)?;
            Ok(if let Some(zero) = &zero { ours("$add").call(vec![expr, lit(zero.clone())]) } else { expr })
        };
        Ok(converted(*expr)?.in_list(list.into_iter().map(converted).collect::<Result<_>>()?, negated))
    }

    fn case(&self, Case { expr, when_then_expr, else_expr }: Case) -> Result<Expr> {
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for (when, then) in when_then_expr {
            conditions.push(if let Some(own) = &expr {
                self.compare((**own).clone(), Operator::Eq, *when)?
            } else {
                *when
            });
            results.push(*then);
        }
        results.extend(else_expr.map(|own| *own));
        let mut results = self.alike(results)?.into_iter().map(Box::new);
        let branches = conditions.into_iter().map(Box::new).zip(results.by_ref()).collect();
        Ok(Expr::Case(Case::new(None, branches, results.next())))
    }

    fn call(&self, ScalarFunction { func, mut args }: ScalarFunction) -> Result<ScalarFunction> {
        match (func.name(), &args[..]) {
            ("coalesce", _) => args = self.alike(args)?,
            ("$cast" | "$try_cast", [time, _]) if matches!(self.kind(time)?, DataType::Timestamp(..)) => {
                args.extend(declared_digits(time, &self.inputs).map(lit));
            }
            // A quotient's scale depends on its divisor's digits, and Flink's sum has those of an INT.
            ("$divide", [left, right]) if self.kind(left)?.is_decimal() && is_narrow_sum(right, &self.inputs) => {
                args[1] = convert(right.clone(), &DataType::Int32)?;
            }
            _ => {}
        }
        Ok(ScalarFunction { func, args })
    }

    /// Flink works these out in the type of their argument, and so loses digits.
    fn check_spread(&self, call: &AggregateFunction) -> Result<()> {
        let name = call.func.name();
        let Some(argument) = call.params.args.first().filter(|_| name.starts_with("stddev") || name.starts_with("var"))
        else {
            return Ok(());
        };
        match self.kind(call_of(argument, "$as").map_or(argument, |args| &args[0]))? {
            DataType::Float64 => Ok(()),
            other => plan_err!("{} takes a DOUBLE, and not {}; add a CAST", name.to_uppercase(), sql_name(&other)),
        }
    }
}
