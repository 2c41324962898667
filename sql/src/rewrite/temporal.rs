//! `JOIN t FOR SYSTEM_TIME AS OF time ON …` becomes `JOIN t ON … AND $as_of(time)`.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, Select, TableFactor, TableVersion,
};
use hybrid_source::{Error, Result};

use super::template::function;

pub(super) fn as_conditions(select: &mut Select) -> Result<()> {
    for from in &mut select.from {
        if take_version(&mut from.relation).is_some() {
            return Err(misuse());
        }
        for join in &mut from.joins {
            let Some(version) = take_version(&mut join.relation) else { continue };
            let (
                TableVersion::ForSystemTimeAsOf(time),
                JoinOperator::Join(JoinConstraint::On(condition))
                | JoinOperator::Inner(JoinConstraint::On(condition))
                | JoinOperator::Left(JoinConstraint::On(condition))
                | JoinOperator::LeftOuter(JoinConstraint::On(condition)),
            ) = (version, &mut join.join_operator)
            else {
                return Err(misuse());
            };
            let (left, right) =
                (Box::new(Expr::Nested(Box::new(condition.clone()))), Box::new(function("$as_of", vec![time])));
            *condition = Expr::BinaryOp { left, op: BinaryOperator::And, right };
        }
    }
    Ok(())
}

fn take_version(relation: &mut TableFactor) -> Option<TableVersion> {
    if let TableFactor::Table { version, .. } = relation { version.take() } else { None }
}

fn misuse() -> Error {
    Error::config("FOR SYSTEM_TIME AS OF belongs to the right side of a JOIN or a LEFT JOIN that has ON")
}
