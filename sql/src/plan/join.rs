//! Chooses how a join keeps its rows, by what its condition says of their times.

use arrow::datatypes::DataType;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{self as logical, BinaryExpr, Expr, JoinType, Operator};
use hybrid_source::{Error, Result};

use super::continuous::Planner;
use super::lineage::{call_of, whole_number};
use super::pushdown::is_over;
use super::shape::{Shape, Timing, arrow_schema};
use super::shown::listed;
use super::{layout_of, meaning};
use crate::columns::MILLIS;
use crate::error::needs_batch;
use crate::operators::join::{Join, Keeping, Operand, Temporal};
use crate::operators::{Clock, Sharded, Side};
use crate::state::cells;

/// A join's inputs, and its condition in parts.
struct Parts {
    sides: [Shape; 2],
    are_outer: [bool; 2],
    /// Each is an expression of the left, and one of the right.
    keys: Vec<[Expr; 2]>,
    rest: Vec<Expr>,
}

/// A column of each side, and the least and the most that the left one may be after the right.
struct Bounds {
    columns: [usize; 2],
    clock: Clock,
    least: Option<i64>,
    most: Option<i64>,
}

impl Planner<'_> {
    pub(super) fn join(&mut self, join: &logical::Join) -> Result<Shape> {
        let are_outer = match join.join_type {
            JoinType::Inner => [false, false],
            JoinType::Left => [true, false],
            JoinType::Right => [false, true],
            JoinType::Full => [true, true],
            _ => return Err(needs_batch("INTERSECT, EXCEPT, and semi and anti joins are not supported")),
        };
        let mut conditions: Vec<_> = join.on.iter().map(|(left, right)| left.clone().eq(right.clone())).collect();
        conditions.extend(join.filter.iter().flat_map(split_conjunction).cloned());
        let as_of = conditions.iter().find_map(|own| call_of(own, "$as_of")).map(<[_]>::to_vec);
        conditions.retain(|own| call_of(own, "$as_of").is_none());
        let left = self.rows_of(&join.left)?;
        let clock =
            as_of.as_ref().map(|times| left.timing(&times[0], &mut self.windows).closes.map(|(clock, _)| clock));
        let outer_wish = std::mem::replace(&mut self.wants_versions, clock == Some(Some(Clock::Event)));
        let right = self.rows_of(&join.right);
        self.wants_versions = outer_wish;
        let parts = Parts::of([left, right?], are_outer, &conditions, join)?;
        (self.has_join, self.prefers_batch) = (true, true);
        let [left, right] = &parts.sides;
        let keeping = match (as_of, clock.flatten()) {
            (Some(times), Some(Clock::Event)) => return self.temporal(parts, &times, join),
            (Some(_), Some(_)) if right.is_fixed => Keeping::Only(Side::Right),
            (Some(_), Some(_)) => {
                return Err(Error::config(
                    "FOR SYSTEM_TIME AS OF a processing time needs a table of files on its right",
                )
                .with_help("use a column that has a WATERMARK, or a plain JOIN"));
            }
            (Some(_), None) => {
                return Err(Error::config("FOR SYSTEM_TIME AS OF takes a column with a WATERMARK, or PROCTIME()"));
            }
            _ if right.is_fixed && !left.is_fixed && !are_outer[1] => Keeping::Only(Side::Right),
            _ if left.is_fixed && !right.is_fixed && !are_outer[0] => Keeping::Only(Side::Left),
            _ if let Some(bounds) = parts.bounds(&conditions) => return self.interval(parts, &bounds, join),
            // A join that forgot a row could not take a retraction.
            _ => Keeping::Regular(
                [self.session.settings.time_to_live_millis().filter(|_| !left.changes && !right.changes); 2],
            ),
        };
        let mut shape = parts.joined(join);
        let kind = if let Keeping::Only(kept) = keeping {
            let (table, probe) = (&parts.sides[kept as usize], &parts.sides[kept.other() as usize]);
            probe.scans.clone().for_each(|number| self.uses[number].waits_for.push(table.scans.clone()));
            let start = if kept == Side::Left { table.timings.len() } else { 0 };
            shape.timings[start..start + probe.timings.len()].copy_from_slice(&probe.timings);
            shape.changes = probe.changes;
            if kept == Side::Left { "Lookup in the first" } else { "Lookup in the second" }
        } else {
            shape.changes |= are_outer.contains(&true);
            "Join"
        };
        let (sides, condition) = self.operands(&parts, &shape, [None, None])?;
        let operator = Sharded::new(Join { sides, keeping, condition, schema: arrow_schema(&shape.columns) });
        let clock = matches!(keeping, Keeping::Regular([Some(_), _])).then_some(Clock::Expiry);
        Ok(self.add_join(&parts, shape, Box::new(operator), kind, clock))
    }

    fn interval(&mut self, parts: Parts, bounds: &Bounds, join: &logical::Join) -> Result<Shape> {
        let mut shape = parts.joined(join);
        let (sides, condition) = self.operands(&parts, &shape, bounds.columns.map(Some))?;
        let keeping = Keeping::Interval(bounds.least.unwrap_or(0), bounds.most.unwrap_or(0));
        let operator = Join { sides, keeping, condition, schema: arrow_schema(&shape.columns) };
        let held = |side: Side| {
            let (own, is_padded) = (&parts.sides[side as usize], parts.are_outer[side.other() as usize]);
            let timings = own.held(bounds.columns[side as usize], operator.lifetime(side).unwrap_or(0));
            timings.into_iter().map(move |timing| if is_padded { Timing::default() } else { timing })
        };
        shape.timings = held(Side::Left).chain(held(Side::Right)).collect();
        Ok(self.add_join(
            &parts,
            shape,
            Box::new(Sharded::new(operator)),
            "Join within an interval",
            Some(bounds.clock),
        ))
    }

    fn temporal(&mut self, mut parts: Parts, times: &[Expr], join: &logical::Join) -> Result<Shape> {
        self.must_stream = true;
        let [left, right] = &parts.sides;
        let (Some(own), Some(other), Some(key)) =
            (left.column_of(&times[0]), times.get(1).and_then(|time| right.column_of(time)), &right.key)
        else {
            return Err(no_versions());
        };
        if [left.columns.field(own), right.columns.field(other)].iter().any(|time| *time.data_type() != MILLIS) {
            return Err(Error::config("FOR SYSTEM_TIME AS OF needs times in milliseconds")
                .with_help("put each WATERMARK on a TIMESTAMP(3)"));
        }
        let times = [left.meanings[own], right.meanings[other]];
        if left.changes {
            return Err(Error::config(
                "the left side of FOR SYSTEM_TIME AS OF must be a table whose rows never change",
            ));
        }
        let is_key = |[_, expr]: &[Expr; 2]| {
            right.exact_column(expr).is_some_and(|column| key.iter().any(|part| part.contains(&column)))
        };
        let (keys, others): (Vec<_>, Vec<_>) = parts.keys.iter().cloned().partition(is_key);
        parts.rest.extend(others.into_iter().map(|[left, right]| left.eq(right)));
        parts.keys = keys;
        if !parts.is_unique(Side::Right) {
            return Err(no_versions());
        }
        let mut shape = Shape { changes: false, ..parts.joined(join) };
        shape.rows = meaning::of("as of", times.into_iter().chain([shape.rows]));
        let (sides, condition) = self.operands(&parts, &shape, [Some(own), Some(other)])?;
        let operator = Temporal { sides, condition, schema: arrow_schema(&shape.columns) };
        let held = parts.sides[0].held(own, operator.delay());
        shape.timings[..held.len()].copy_from_slice(&held);
        Ok(self.add_join(
            &parts,
            shape,
            Box::new(Sharded::new(operator)),
            "Join with the version of its time",
            Some(Clock::Event),
        ))
    }

    fn operands(
        &self,
        parts: &Parts,
        joined: &Shape,
        times: [Option<usize>; 2],
    ) -> Result<([Operand; 2], Option<datafusion::physical_expr::PhysicalExprRef>)> {
        let operand = |side: usize| {
            let shape = &parts.sides[side];
            Ok::<_, Error>(Operand {
                keys: parts.keys.iter().map(|pair| shape.typed(&pair[side], &self.state)).collect::<Result<_>>()?,
                types: shape.storable_types()?,
                is_outer: parts.are_outer[side],
                time: times[side].map(|column| (column, shape.timings[column].closes.map_or(1, |(_, after)| after))),
            })
        };
        let condition = conjunction(parts.rest.clone()).map(|own| joined.compile(&own, &self.state)).transpose()?;
        Ok(([operand(0)?, operand(1)?], condition))
    }

    fn add_join(
        &mut self,
        parts: &Parts,
        shape: Shape,
        operator: Box<dyn crate::operators::Operator>,
        kind: &str,
        clock: Option<Clock>,
    ) -> Shape {
        for (own, side) in parts.sides.iter().zip([Side::Left, Side::Right]) {
            self.steps[own.step].next = Some((self.steps.len(), side));
        }
        let outer = match parts.are_outer {
            [false, false] => "",
            [true, false] => ", left outer",
            [false, true] => ", right outer",
            [true, true] => ", full outer",
        };
        let conditions: Vec<_> =
            parts.keys.iter().map(|[left, right]| left.clone().eq(right.clone())).chain(parts.rest.clone()).collect();
        let layout = format!("{kind}{outer} {}", layout_of(&arrow_schema(&shape.columns)));
        let shape = self.add(shape, operator, Some(format!("{kind}{outer} on [{}]", listed(&conditions))));
        self.keep_state(&shape, layout, shape.whole_meaning(), clock);
        shape
    }
}

pub(super) fn no_versions() -> Error {
    Error::config("the right side of FOR SYSTEM_TIME AS OF needs a PRIMARY KEY and a WATERMARK, and ON must match all of that key")
        .with_help("a view that keeps the newest row of each key, with ROW_NUMBER, will also do")
}

impl Parts {
    fn of(sides: [Shape; 2], are_outer: [bool; 2], conditions: &[Expr], join: &logical::Join) -> Result<Self> {
        sides.iter().try_for_each(Shape::check_has_no_session)?;
        let is_key = |left: &Expr, right: &Expr| {
            let types = (sides[0].type_of(left).ok(), sides[1].type_of(right).ok());
            let are_apart = is_over(left, &join.left) && is_over(right, &join.right);
            are_apart
                && types.0 == types.1
                && types.0.is_some_and(|kind| cells::is_supported(&kind) && !kind.is_nested())
        };
        let (mut keys, mut rest) = (Vec::new(), Vec::new());
        for condition in conditions {
            match condition {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_key(left, right) => {
                    keys.push([(**left).clone(), (**right).clone()])
                }
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if is_key(right, left) => {
                    keys.push([(**right).clone(), (**left).clone()])
                }
                other => rest.push(other.clone()),
            }
        }
        Ok(Self { sides, are_outer, keys, rest })
    }

    /// Whether a row of the other side has at most one partner in this one.
    fn is_unique(&self, side: Side) -> bool {
        let shape = &self.sides[side as usize];
        let matched: Vec<_> = self.keys.iter().filter_map(|pair| shape.exact_column(&pair[side as usize])).collect();
        shape.key.as_ref().is_some_and(|key| key.iter().all(|part| part.iter().any(|column| matched.contains(column))))
    }

    /// Its columns have no timings yet.
    fn joined(&self, join: &logical::Join) -> Shape {
        let [left, right] = &self.sides;
        let shifted = |part: &Vec<usize>| part.iter().map(|column| column + left.timings.len()).collect();
        let right_key = right.key.as_ref().map(|key| key.iter().map(shifted).collect::<Vec<_>>());
        let key = match self.are_outer {
            [true, true] => None,
            [_, false] if self.is_unique(Side::Right) && left.key.is_some() => left.key.clone(),
            [false, _] if self.is_unique(Side::Left) && right_key.is_some() => right_key,
            _ => left.key.clone().zip(right_key).map(|(left, right)| [left, right].concat()),
        };
        let on_side =
            |shape: &Shape, side| shape.meanings.iter().map(|own| meaning::of(side, [*own])).collect::<Vec<_>>();
        let mut shape = Shape {
            step: 0,
            columns: join.schema.clone(),
            timings: vec![Timing::default(); join.schema.fields().len()],
            meanings: [on_side(left, "left"), on_side(right, "right")].concat(),
            rows: 0,
            changes: left.changes || right.changes,
            key,
            is_unordered: true,
            is_fixed: left.is_fixed && right.is_fixed,
            skips_bad_rows: left.skips_bad_rows && right.skips_bad_rows,
            scans: left.scans.start..right.scans.end,
            lines: [left.lines.clone(), right.lines.clone()].concat(),
        };
        let conditions = shape.meanings_of(self.keys.iter().flatten().chain(&self.rest));
        shape.rows =
            meaning::of(&format!("join {:?}", self.are_outer), [left.rows, right.rows].into_iter().chain(conditions));
        shape
    }

    /// Those of the first two times that the conditions bound both ways.
    fn bounds(&self, conditions: &[Expr]) -> Option<Bounds> {
        let mut found: Vec<Bounds> = Vec::new();
        for condition in conditions.iter().filter(|_| self.sides.iter().all(|side| !side.changes)) {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { continue };
            let times = |left, right| Some([shifted_time(left, &self.sides[0])?, shifted_time(right, &self.sides[1])?]);
            let straight = times(left, right).map(|times| (times, *op));
            let Some(([(left, clock, ahead), (right, other, behind)], op)) =
                straight.or_else(|| times(right, left).zip(op.swap()))
            else {
                continue;
            };
            let place = found.iter().position(|own| own.columns == [left, right]).unwrap_or_else(|| {
                found.push(Bounds { columns: [left, right], clock, least: None, most: None });
                found.len() - 1
            });
            let (bounds, distance) = (&mut found[place], behind.saturating_sub(ahead));
            if clock == other && matches!(op, Operator::Eq | Operator::Gt | Operator::GtEq) {
                bounds.least = bounds.least.max(Some(distance));
            }
            if clock == other && matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq) {
                bounds.most = Some(bounds.most.map_or(distance, |most| most.min(distance)));
            }
        }
        found.into_iter().find(|bounds| bounds.least.is_some() && bounds.most.is_some())
    }
}

/// A column that a clock closes, and the milliseconds that are added to it.
fn shifted_time(expr: &Expr, shape: &Shape) -> Option<(usize, Clock, i64)> {
    if let Some(column) = shape.exact_column(expr) {
        let is_time = matches!(shape.columns.field(column).data_type(), DataType::Timestamp(..));
        return shape.timings[column].closes.filter(|_| is_time).map(|(clock, _)| (column, clock, 0));
    }
    if let Some([inner, _]) = call_of(expr, "$as") {
        return shifted_time(inner, shape);
    }
    let ([time, length], sign) = call_of(expr, "$add").zip(Some(1)).or(call_of(expr, "$subtract").zip(Some(-1)))?
    else {
        return None;
    };
    let (column, clock, millis) = shifted_time(time, shape)?;
    Some((column, clock, millis.checked_add(whole_number(call_of(length, "$millis")?.first()?)?.checked_mul(sign)?)?))
}
