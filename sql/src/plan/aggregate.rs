//! Chooses the operator for a `GROUP BY`, by what its keys have to do with time.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, when};
use hybrid_source::Result;

use super::continuous::Planner;
use super::shape::{Shape, Timing, arrow_schema, bare};
use super::shown::listed;
use super::{Grouping, meaning, type_label};
use crate::accumulators::{Call, Kind};
use crate::error::{in_plan, needs_batch};
use crate::functions::sums::summed_as;
use crate::operators::aggregation::{Aggregation, Wired};
use crate::operators::{Bound, Clock, Grouped, Sessions, Sharded, Windowed};
use crate::state::cells;

/// An aggregation as its inputs are added.
struct Wiring<'a> {
    planner: &'a Planner<'a>,
    input: &'a Shape,
    exprs: Vec<Expr>,
    aggregation: Aggregation,
}

impl Wiring<'_> {
    fn input(&mut self, expr: &Expr) -> Result<usize> {
        self.input_as(expr, self.input.type_of(expr)?)
    }

    fn input_as(&mut self, expr: &Expr, kind: DataType) -> Result<usize> {
        let is_same =
            |(known, (_, own)): (&Expr, &(_, DataType))| known == bare(expr) && *own == kind && !known.is_volatile();
        if let Some(known) = self.exprs.iter().zip(&self.aggregation.inputs).position(is_same) {
            return Ok(known);
        }
        self.aggregation.inputs.push((self.input.compile(expr, &self.planner.state)?, kind));
        self.exprs.push(bare(expr).clone());
        Ok(self.exprs.len() - 1)
    }

    fn key(&mut self, expr: &Expr) -> Result<()> {
        if let Expr::GroupingSet(_) = expr {
            return Err(needs_batch("ROLLUP, CUBE and GROUPING SETS are not supported"));
        }
        let place = self.input(expr)?;
        if !cells::is_supported(&self.aggregation.inputs[place].1) {
            return Err(needs_batch(format!("GROUP BY {} is not supported over that type", listed([expr]))));
        }
        self.aggregation.keys.push(place);
        Ok(())
    }

    fn call(&mut self, expr: &Expr) -> Result<()> {
        let text = listed([expr]);
        let unsupported = || {
            needs_batch(format!(
                "{text} has no running form here; COUNT, SUM, AVG, MIN, MAX, FIRST_VALUE and LAST_VALUE have"
            ))
        };
        let Expr::AggregateFunction(AggregateFunction { func, params }) = bare(expr) else { return Err(unsupported()) };
        let kind = match (self.planner.session.functions.aggregate(func.name()), func.name()) {
            _ if !params.order_by.is_empty() => return Err(unsupported()),
            (Some(own), _) => Kind::Custom(own),
            (_, "count") => Kind::Count,
            (_, "sum") => Kind::Sum,
            (_, "avg") => Kind::Avg,
            (_, "min") => Kind::Min,
            (_, "max") => Kind::Max,
            _ if params.null_treatment == Some(datafusion::logical_expr::expr::NullTreatment::RespectNulls) => {
                return Err(unsupported());
            }
            (_, "first_value") => Kind::First,
            (_, "last_value") => Kind::Last,
            _ => return Err(unsupported()),
        };
        let is_distinct = params.distinct && !matches!(kind, Kind::Min | Kind::Max);
        let mut arguments = Vec::new();
        for argument in &params.args {
            if self.input.column_of(argument).is_some_and(|column| self.input.timings[column].session.is_some()) {
                self.input.check_has_no_session()?;
            }
            let own = self.input.type_of(argument)?;
            let own = if let Kind::Sum | Kind::Avg = kind { summed_as(&own) } else { own };
            match (bare(argument), &params.filter) {
                (Expr::Literal(value, _), _) if matches!(kind, Kind::Count) && !is_distinct && !value.is_null() => {}
                (Expr::Column(_), _) | (_, None) => arguments.push(self.input_as(argument, own)?),
                // It may fail on the rows that the filter leaves out.
                (_, Some(filter)) => arguments
                    .push(self.input_as(&when((**filter).clone(), argument.clone()).end().map_err(in_plan)?, own)?),
            }
        }
        let as_condition =
            |filter: &Expr| filter.clone().cast_to(&DataType::Boolean, &self.input.columns).map_err(in_plan);
        let filter =
            params.filter.as_deref().map(as_condition).transpose()?.map(|filter| self.input(&filter)).transpose()?;
        let call = Call {
            text,
            kind,
            arguments: arguments.iter().map(|&place| self.aggregation.inputs[place].1.clone()).collect(),
            result: expr.get_type(&self.input.columns).map_err(in_plan)?,
            is_distinct,
            retracts: self.input.changes,
        };
        call.accumulator()?;
        self.aggregation.calls.push(Wired { call, arguments, filter });
        Ok(())
    }

    /// Tells apart two plans of one query, in case a later DataFusion orders or types them differently.
    fn layout(&self, aggregate: &Aggregate) -> String {
        let type_of = |place: &usize| type_label(&self.aggregation.inputs[*place].1);
        let types = |places: &[usize]| places.iter().map(type_of).collect::<Vec<_>>().join(",");
        let call = |(wired, expr): (&Wired, &Expr)| {
            let name = if let Expr::AggregateFunction(own) = bare(expr) { own.func.name() } else { "" };
            let flags = [
                (wired.call.is_distinct, " distinct"),
                (wired.filter.is_some(), " filter"),
                (wired.call.retracts, " retracts"),
            ];
            format!(
                "; {name}({}){}",
                types(&wired.arguments),
                String::from_iter(flags.iter().filter(|flag| flag.0).map(|flag| flag.1))
            )
        };
        types(&self.aggregation.keys)
            + &String::from_iter(self.aggregation.calls.iter().zip(&aggregate.aggr_expr).map(call))
    }
}

impl Planner<'_> {
    pub(super) fn aggregate(&mut self, input: Shape, aggregate: &Aggregate) -> Result<Shape> {
        // A key that is named twice is one column of the result.
        let mut grouped: Vec<Expr> = Vec::new();
        for key in &aggregate.group_expr {
            if !grouped.contains(key) {
                grouped.push(key.clone());
            }
        }
        let grouped = &grouped;
        let mut timings: Vec<_> = grouped.iter().map(|expr| input.timing(expr, &mut self.windows)).collect();
        let aggregation = Aggregation {
            inputs: Vec::new(),
            keys: Vec::new(),
            calls: Vec::new(),
            schema: arrow_schema(&aggregate.schema),
        };
        let mut wiring = Wiring { planner: self, input: &input, exprs: Vec::new(), aggregation };
        let plain_keys = grouped.iter().zip(&timings).filter(|(_, timing)| timing.session.is_none());
        plain_keys.into_iter().try_for_each(|(expr, _)| wiring.key(expr))?;
        aggregate.aggr_expr.iter().try_for_each(|expr| wiring.call(expr))?;
        if grouped.len() + aggregate.aggr_expr.len() != aggregate.schema.fields().len() {
            return Err(needs_batch(format!("GROUP BY {} has keys that cannot be told apart", listed(grouped))));
        }

        let is_closing = |timing: &Timing| timing.window.is_some() && timing.closes.is_some() && !input.changes;
        // The bounds of an earlier window may be keys too.
        let newest = timings.iter().filter(|timing| is_closing(timing)).filter_map(|timing| timing.window).max();
        let closing = timings.iter().position(|timing| is_closing(timing) && timing.window == newest);
        let bound = timings.iter().position(|timing| timing.session.is_some()).or(closing);
        let bound =
            bound.map(|key| Ok::<_, hybrid_source::Error>((wiring.input(&grouped[key])?, timings[key]))).transpose()?;
        let (layout, aggregation) = (wiring.layout(aggregate), Arc::new(wiring.aggregation));
        let depends_on_order =
            aggregation.calls.iter().any(|wired| matches!(wired.call.kind, Kind::First | Kind::Last));
        self.prefers_batch |= depends_on_order;
        let rows = meaning::of("groups", [input.rows].into_iter().chain(input.meanings_of(grouped)));
        let meanings = input.meanings_of(grouped.iter().chain(&aggregate.aggr_expr));
        let input = self.guarded(input, aggregation.inputs.iter().map(|(own, _)| own.clone()));
        let mut grouping = Grouping { aggregation: aggregation.clone(), is_updating: bound.is_none(), sessions: None };
        let clock = bound.and_then(|(_, timing)| timing.closes).map(|(clock, _)| clock);
        let time = if clock == Some(Clock::Event) { "event" } else { "processing" };
        let line = |kind: &str| Some(format!("{kind} by [{}]: {}", listed(grouped), listed(&aggregate.aggr_expr)));
        let changes = input.changes;
        let shape = match bound {
            Some((_, Timing { session: Some(_), .. })) if depends_on_order => {
                return Err(needs_batch("FIRST_VALUE and LAST_VALUE are not supported over a SESSION"));
            }
            Some((place, Timing { session: Some((_, gap)), closes: Some((_, after)), .. })) if !changes => {
                let bounds =
                    timings.iter().enumerate().filter_map(|(key, timing)| Some((key, timing.session?.0))).collect();
                self.windows += 1;
                timings.iter_mut().for_each(|timing| *timing = after_sessions(*timing, self.windows));
                let sessions = Sessions { aggregation, time: (place, after - 1), gap, bounds };
                grouping.sessions = Some((after - 1, sessions.closes_after()));
                self.then(input, Sharded::new(sessions), line(&format!("Sessions in {time} time")))
            }
            Some((_, Timing { session: Some(_), .. })) => {
                return Err(needs_batch(
                    "a SESSION needs rows that never change, and a column with a WATERMARK or PROCTIME()",
                ));
            }
            Some((place, own)) => {
                timings.iter_mut().filter(|timing| timing.window != own.window).for_each(|timing| timing.closes = None);
                let after = own.closes.map_or(0, |(_, after)| after);
                self.then(input, Windowed::new(aggregation, (place, after)), line(&format!("Windows in {time} time")))
            }
            None => {
                timings.iter_mut().for_each(|timing| timing.closes = None);
                // An aggregate that forgot a row could not take its retraction.
                let time_to_live =
                    self.session.settings.time_to_live_millis().filter(|_| !changes && !grouped.is_empty());
                self.then(input, Sharded::new(Grouped { aggregation, time_to_live }), line("Updating groups"))
            }
        };
        let shape = Shape { meanings, rows, is_unordered: false, ..shape };
        self.keep_state(&shape, layout, shape.whole_meaning(), clock).grouping = Some(grouping);
        let key = Some(key_of(&timings));
        if bound.is_some_and(|(_, timing)| timing.session.is_some()) {
            // A session's start fixes its end only among the rows of one key.
            let is_start = |timing: &&mut Timing| timing.window == Some(self.windows) && timing.closes.is_none();
            timings.iter_mut().filter(is_start).for_each(|timing| timing.window = None);
        }
        timings.resize(aggregate.schema.fields().len(), Timing::default());
        Ok(Shape { timings, key, changes: bound.is_none(), ..shape })
    }
}

/// A session is given once the clock is past its end, and may have begun at any time.
fn after_sessions(timing: Timing, window: usize) -> Timing {
    let later = |millis| timing.closes.map(|(clock, after)| (clock, after + millis));
    match timing.session {
        Some((Bound::Start, _)) => Timing { closes: None, window: Some(window), session: None },
        Some((Bound::End, _)) => Timing { closes: later(0), window: Some(window), session: None },
        Some((Bound::Time, _)) => Timing { closes: later(1), window: Some(window), session: None },
        None => Timing { closes: None, ..timing },
    }
}

/// The bounds of one window are one part.
fn key_of(timings: &[Timing]) -> Vec<Vec<usize>> {
    let is_alike =
        |a: usize, b: usize| a == b || (timings[a].window.is_some() && timings[a].window == timings[b].window);
    let part = |key: usize| (0..timings.len()).filter(|&other| is_alike(key, other)).collect::<Vec<_>>();
    (0..timings.len()).map(|key| (key, part(key))).filter(|(key, part)| part[0] == *key).map(|(_, part)| part).collect()
}
