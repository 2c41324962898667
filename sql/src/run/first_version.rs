//! Version 1 of a query's state, in which each operator was one value, and its conversion to runs of keys.

use std::collections::{BTreeMap, HashMap};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use hybrid_source::{Encoded, Error, ErrorKind, Result, Versioned};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::stored::misfit;
use crate::accumulators::{Call, ExactFloat, Order, Ranked, Total, write_set, write_state, write_values};
use crate::columns::cast;
use crate::functions::builtin::now;
use crate::functions::decimal::scale_of;
use crate::operators::write_group;
use crate::plan::{Grouping, Keeps, type_label};
use crate::settings::ACCEPT_CHANGES;
use crate::state::cells::{self, Cells, CellsBuilder, Packed};
use crate::state::codec::{put_number, sortable_time};
use crate::state::{Entry, Scratch, Store, Time};

#[derive(Serialize, Deserialize)]
pub(super) struct FirstVersion {
    pub(super) positions: Vec<ByteBuf>,
    operators: Vec<(String, State)>,
    pub(super) is_delivered: bool,
}

impl Versioned for FirstVersion {
    const KIND: &'static str = "sql-query";
}

#[derive(Serialize, Deserialize)]
enum State {
    Limit(u64),
    Grouped { groups: Groups, rows: Vec<i64>, seen_at: Vec<i64> },
    Windowed { panes: BTreeMap<i64, Groups>, time: i64, late_rows: u64 },
    Sessions { keys: Keys, sessions: Vec<Session>, accumulators: Vec<Accumulator>, time: i64, late_rows: u64 },
}

#[derive(Serialize, Deserialize)]
struct Groups {
    keys: Keys,
    accumulators: Vec<Accumulator>,
}

#[derive(Serialize, Deserialize)]
struct Keys {
    bytes: ByteBuf,
    ends: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    key: u32,
    start: i64,
    end: i64,
    is_open: bool,
}

/// A sum has totals and counts. A pair of `Distinct` is a group's number in four bytes, and then the values.
#[derive(Serialize, Deserialize)]
enum Accumulator {
    Count(Vec<i64>),
    WholeSum(Vec<i128>, Vec<i64>),
    FloatSum(Vec<f64>, Vec<i64>),
    ExactFloatSum(Vec<ExactFloat>, Vec<i64>),
    ExtremeNumber(Values<i128>, usize),
    ExtremeText(Values<ByteBuf>, usize),
    Distinct {
        pairs: Keys,
        counts: Vec<i64>,
        earlier: Vec<u32>,
        latest: Vec<u32>,
        unused: usize,
        inner: Box<Accumulator>,
    },
    Custom(Vec<Encoded>),
}

#[derive(Serialize, Deserialize)]
enum Values<T: Ord> {
    Best(Vec<Option<T>>),
    All(BTreeMap<(u32, T), i64>),
}

impl Keys {
    fn all(&self) -> Result<Vec<&[u8]>> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, end)| self.bytes.get(start as usize..*end as usize).ok_or_else(misfit))
            .collect()
    }
}

impl<T: Ord> Values<T> {
    /// Each value with its group and its count.
    fn all(&self) -> Vec<(usize, &T, i64)> {
        match self {
            Self::Best(best) => {
                best.iter().enumerate().filter_map(|(group, value)| Some((group, value.as_ref()?, 1))).collect()
            }
            Self::All(all) => all.iter().map(|((group, value), count)| (*group as usize, value, *count)).collect(),
        }
    }
}

impl FirstVersion {
    /// Fails if a step that `matters` had doubles and now has exact numbers, as retractions would not match its rows.
    pub(super) fn check_doubles(&self, keeps: &[&Keeps], matters: impl Fn(&Keeps) -> bool) -> Result<()> {
        let doubles = |layout: &str| layout.matches("float64").count();
        let mut steps = self.operators.iter().zip(keeps);
        let Some((_, step)) = steps.find(|((old, _), new)| matters(new) && doubles(old) != doubles(&new.layout)) else {
            return Ok(());
        };
        let message =
            format!("`{}` now has Flink's values, so it could not retract the rows that it gave as doubles", step.line);
        Err(Error::new(ErrorKind::Checkpoint, message).with_help(format!(
            "add the casts that CHANGELOG.md gives for the old values, and SET '{ACCEPT_CHANGES}' = 'true' for one run; or start with a new checkpoint"
        )))
    }

    pub(super) fn stores(self, keeps: &[&Keeps], scratch: &Scratch) -> Result<Vec<Store>> {
        if keeps.len() != self.operators.len() {
            return Err(misfit());
        }
        self.check_doubles(keeps, |own| own.layout.contains(" retracts"))?;
        self.operators.iter().zip(keeps).map(|((layout, state), keeps)| store(layout, state, keeps, scratch)).collect()
    }
}

fn store(layout: &str, state: &State, keeps: &Keeps, scratch: &Scratch) -> Result<Store> {
    let (converter, mut entries) = match (state, &keeps.grouping) {
        (State::Limit(count), None) => return Ok(Store::of_count(*count)),
        (_, Some(grouping)) => (Converter { layout: layout.split("; ").collect(), grouping }, Vec::new()),
        _ => return Err(misfit()),
    };
    let (time, late_rows) = match (state, converter.grouping.sessions) {
        (State::Grouped { groups, rows, seen_at }, _) => {
            let (keys, states) = (converter.keys(&groups.keys)?, converter.states(&groups.accumulators, rows.len())?);
            for (group, ((key, state), rows)) in
                keys.iter().zip(states).zip(rows).enumerate().filter(|(_, (_, rows))| **rows > 0)
            {
                let mut value = Vec::new();
                write_group(seen_at.get(group).copied().unwrap_or_else(now), *rows, &mut value, |out| {
                    out.extend(state);
                    Ok(())
                })?;
                entries.push(Entry { key: key.into(), value, due: None });
            }
            (i64::MIN, 0)
        }
        (State::Windowed { panes, time, late_rows }, _) => {
            for (closes, groups) in panes {
                let keys = converter.keys(&groups.keys)?;
                for (key, value) in keys.iter().zip(converter.states(&groups.accumulators, keys.len())?) {
                    entries.push(Entry { key: [&sortable_time(*closes), key].concat(), value, due: None });
                }
            }
            (*time, *late_rows)
        }
        (State::Sessions { keys, sessions, accumulators, time, late_rows }, Some((delay, closes_after))) => {
            let (keys, states) = (converter.keys(keys)?, converter.states(accumulators, sessions.len())?);
            let mut open: Vec<_> = sessions.iter().zip(states).filter(|(session, _)| session.is_open).collect();
            open.sort_by_key(|(session, _)| (session.key, session.start));
            for own in open.chunk_by(|a, b| a.0.key == b.0.key) {
                let mut value = Vec::new();
                for (session, state) in own {
                    [session.start, session.end].into_iter().for_each(|bound| put_number(&mut value, bound));
                    value.extend(state);
                }
                entries.push(Entry {
                    key: keys.get(own[0].0.key as usize).into(),
                    value,
                    due: Some(own[0].0.end + closes_after),
                });
            }
            (if [i64::MIN, i64::MAX].contains(time) { *time } else { time.saturating_add(delay) }, *late_rows)
        }
        _ => return Err(misfit()),
    };
    if entries.iter().map(|entry| &entry.key).collect::<std::collections::HashSet<_>>().len() < entries.len() {
        return Err(misfit());
    }
    let mut store = Store::of_entries(entries, scratch)?;
    (store.time, store.late_rows) = (Time(time), late_rows);
    Ok(store)
}

/// An expression may have another type than it had. The layout has the old types of the keys, and then of each call.
struct Converter<'a> {
    layout: Vec<&'a str>,
    grouping: &'a Grouping,
}

/// Reads labels such as `int64/8,decimal(9,2)/16`.
fn old_types(labels: &str, new: &[DataType]) -> Result<Vec<DataType>> {
    use DataType::*;
    let decimals = (1..=38).flat_map(|digits| (0..=digits).map(move |scale| Decimal128(digits, scale as i8)));
    let times = [
        arrow::datatypes::TimeUnit::Millisecond,
        arrow::datatypes::TimeUnit::Microsecond,
        arrow::datatypes::TimeUnit::Nanosecond,
    ];
    let others = [Int64, Int32, Int16, Int8, UInt64, Float64, Float32, Utf8, Date32]
        .into_iter()
        .chain(times.map(|unit| Timestamp(unit, None)));
    let (known, mut rest): (Vec<_>, _) = (others.chain(decimals).collect(), labels);
    let take = |new: &DataType| {
        let (kind, after) =
            [new].into_iter().chain(&known).find_map(|kind| Some((kind, rest.strip_prefix(&type_label(kind))?)))?;
        rest = after.trim_start_matches(',');
        Some(kind.clone())
    };
    new.iter().map(take).collect::<Option<_>>().ok_or_else(misfit)
}

fn recast(rows: Vec<&[u8]>, old: &[DataType], new: &[DataType]) -> Result<Vec<ArrayRef>> {
    cells::read(old, rows.into_iter())?.iter().zip(new).map(|(column, kind)| cast(column, kind)).collect()
}

impl Converter<'_> {
    fn keys(&self, keys: &Keys) -> Result<Packed> {
        let new = self.grouping.aggregation.key_types();
        let columns = recast(keys.all()?, &old_types(self.layout[0], &new)?, &new)?;
        Ok(Packed::of_rows(&Cells::of_all(&columns)?, keys.ends.len(), |_, _| {}))
    }

    /// Each group's accumulators, end to end.
    fn states(&self, accumulators: &[Accumulator], groups: usize) -> Result<Vec<Vec<u8>>> {
        let (calls, mut states) = (&self.grouping.aggregation.calls, vec![Vec::new(); groups]);
        if calls.len() != accumulators.len() || calls.len() + 1 != self.layout.len() {
            return Err(misfit());
        }
        for ((accumulator, wired), layout) in accumulators.iter().zip(calls).zip(&self.layout[1..]) {
            let old = old_types(layout.split_once('(').ok_or_else(misfit)?.1, &wired.call.arguments)?;
            accumulator.append(&wired.call, &old, &mut states)?;
        }
        Ok(states)
    }
}

impl Accumulator {
    fn append(&self, call: &Call, old: &[DataType], states: &mut [Vec<u8>]) -> Result<()> {
        match self {
            Self::Count(counts) => states.iter_mut().zip(counts).for_each(|(out, count)| put_number(out, *count)),
            Self::WholeSum(totals, counts) => {
                let shift = 10_i128
                    .checked_pow((scale_of(&call.arguments[0]) - scale_of(&old[0])).try_into().map_err(|_| misfit())?);
                for ((out, total), count) in states.iter_mut().zip(totals).zip(counts) {
                    put_number(out, *count);
                    let total = shift
                        .and_then(|shift| total.checked_mul(shift))
                        .filter(|_| !call.arguments[0].is_floating())
                        .ok_or_else(misfit)?;
                    put_number(out, total);
                }
            }
            Self::FloatSum(totals, counts) => append_floats(call, totals, |total| *total, counts, states),
            Self::ExactFloatSum(totals, counts) => append_floats(call, totals, ExactFloat::value, counts, states),
            Self::ExtremeNumber(values, _) => {
                let (all, mut column) = (values.all(), CellsBuilder::new(&old[0], 0));
                all.iter().for_each(|(_, value, _)| value.push_to(&mut column, Order::of(&old[0])));
                let (cells, order) =
                    (Cells::exact(&cast(&column.finish()?, &call.arguments[0])?)?, Order::of(&call.arguments[0]));
                append_values(
                    all.iter().enumerate().map(|(row, own)| (own.0, i128::of(cells.value(row), order), own.2)),
                    states,
                );
            }
            Self::ExtremeText(values, _) => {
                append_values(
                    values.all().into_iter().map(|(group, value, count)| (group, Box::<[u8]>::from(&value[..]), count)),
                    states,
                );
            }
            Self::Distinct { pairs, counts, inner, .. } => {
                let mut sets: HashMap<u32, (Vec<&[u8]>, Vec<i64>)> = HashMap::new();
                for (pair, count) in pairs.all()?.into_iter().zip(counts).filter(|(_, count)| **count > 0) {
                    let (group, values) = pair.split_first_chunk().ok_or_else(misfit)?;
                    let set = sets.entry(u32::from_le_bytes(*group)).or_default();
                    set.0.push(values);
                    set.1.push(*count);
                }
                for (group, out) in (0..).zip(states.iter_mut()) {
                    let (values, counts) = sets.remove(&group).unwrap_or_default();
                    write_set(&recast(values, old, &call.arguments)?, &counts, out)?;
                }
                inner.append(call, old, states)?;
            }
            Self::Custom(own) => {
                states.iter_mut().zip(own).try_for_each(|(out, state)| write_state(state.clone(), out))?
            }
        }
        Ok(())
    }
}

/// Whole numbers were averaged as doubles, and a product with a decimal literal was one.
fn append_floats<T: Total>(call: &Call, totals: &[T], value: fn(&T) -> f64, counts: &[i64], states: &mut [Vec<u8>]) {
    for ((out, total), count) in states.iter_mut().zip(totals).zip(counts) {
        put_number(out, *count);
        match &call.arguments[0] {
            DataType::Float64 => total.write(out),
            exact => put_number(out, (value(total) * 10_f64.powi(scale_of(exact))).round() as i128),
        }
    }
}

fn append_values<T: Ranked>(values: impl Iterator<Item = (usize, T, i64)>, states: &mut [Vec<u8>]) {
    let mut of_group = vec![Vec::new(); states.len()];
    for (group, value, count) in values {
        of_group.get_mut(group).into_iter().for_each(|own| own.push((value.clone(), count)));
    }
    for (out, own) in states.iter_mut().zip(&of_group) {
        write_values(&own.iter().map(|(value, count)| (value, *count)).collect::<Vec<_>>(), true, out);
    }
}
