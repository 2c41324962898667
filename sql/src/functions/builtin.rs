//! The clock, and the functions that a rewritten query calls for its windows. Their names begin with `$`.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, ListArray, TimestampMillisecondArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit, TimestampMillisecondType};
use hybrid_source::{Error, Result};

use super::scalar::{Given, Scalar};
use crate::columns::MILLIS;
use crate::error::in_rows;

/// About 140,000 years, so that no window's bound overflows.
const FURTHEST: i64 = 1 << 52;

/// Those whose literals are lengths, and stay as they are written.
pub(crate) const WITH_LENGTHS: [&str; 7] = ["$shift", "$tumble", "$session", "$hop", "$field", "$millis", "$months"];

/// Processing time. It stands still while the system's clock goes back, so a closed window stays closed.
pub(crate) fn now() -> i64 {
    static LATEST: AtomicI64 = AtomicI64::new(0);
    let now = chrono::Utc::now().timestamp_millis();
    LATEST.fetch_max(now, Ordering::Relaxed).max(now)
}

pub(super) fn all() -> Vec<Scalar> {
    // DataFusion's own are worked out once, when the query is planned.
    let clocks = [
        ("proctime", MILLIS),
        ("now", MILLIS),
        ("current_timestamp", MILLIS),
        ("current_row_timestamp", MILLIS),
        ("localtimestamp", MILLIS),
        ("current_date", DataType::Date32),
        ("today", DataType::Date32),
        ("current_time", DataType::Time64(TimeUnit::Microsecond)),
        ("localtime", DataType::Time64(TimeUnit::Microsecond)),
    ];
    let clock = |(name, kind)| {
        let read = Scalar::new(name, |_, rows| Ok(Arc::new(TimestampMillisecondArray::from_value(now(), rows))));
        read.volatile().taking(Vec::new()).giving(kind)
    };
    let giving = |function: Scalar, result: DataType| {
        function.coerced_by(time_first).typed_by(move |given| require_time(given, result.clone()))
    };
    let of_time = |function| giving(function, MILLIS);
    let others = [
        Scalar::new("$event_time", |columns, _| Ok(columns[0].clone()))
            .typed_by(|given| require_time(given, given.exact[0].data_type().clone())),
        // The planner takes it out of the condition of a join.
        Scalar::new("$as_of", |_, _| Err(Error::config("FOR SYSTEM_TIME AS OF does not run in batch")))
            .typed_by(|given| require_time(given, DataType::Boolean)),
        of_time(Scalar::new("$shift", |columns, _| map_times(columns, |time, [by, ..]| time + by))),
        of_time(Scalar::new("$tumble", |columns, _| {
            map_times(columns, |time, [size, offset, _]| floor(time, size, offset))
        })),
        // The operator that groups by it works out the bounds.
        of_time(Scalar::new("$session", |columns, _| map_times(columns, |time, _| time))),
        giving(Scalar::new("$hop", hop), DataType::new_list(MILLIS, true)),
        Scalar::new("$field", field).typed_by(|given| match (&given.types[0], given.whole(1)) {
            (DataType::Struct(own), Some(place)) if (place as usize) < own.len() => {
                Ok(own[place as usize].data_type().clone())
            }
            _ => Err(Error::config(
                "there are more names for the items of UNNEST or a table function than they have fields",
            )),
        }),
    ];
    clocks.into_iter().map(clock).chain(others).collect()
}

/// The error is here, because DataFusion would bury one from a coercion.
fn require_time(given: &Given<'_>, result: DataType) -> Result<DataType> {
    match given.types.first() {
        Some(DataType::Timestamp(..)) => Ok(result),
        _ => Err(Error::config("a window, a watermark and FOR SYSTEM_TIME AS OF need a TIMESTAMP")),
    }
}

fn time_first(types: &[DataType]) -> Result<Vec<DataType>> {
    match types {
        [DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8, rest @ ..] => Ok([&[MILLIS], rest].concat()),
        _ => Ok(types.to_vec()),
    }
}

/// The arguments after the first, which are literals.
fn literals(columns: &[ArrayRef]) -> [i64; 3] {
    let first = |place: usize| columns.get(place)?.as_primitive_opt::<Int64Type>()?.values().first().copied();
    [1, 2, 3].map(|place| first(place).unwrap_or(1))
}

fn floor(time: i64, step: i64, offset: i64) -> i64 {
    time - (time - offset).rem_euclid(step)
}

fn near(time: i64) -> Result<i64> {
    if (-FURTHEST..FURTHEST).contains(&time) {
        return Ok(time);
    }
    Err(Error::data(format!("the time {time} ms is too far away for a window")))
}

fn map_times(columns: &[ArrayRef], change: impl Fn(i64, [i64; 3]) -> i64) -> Result<ArrayRef> {
    let (times, literals) = (columns[0].as_primitive::<TimestampMillisecondType>(), literals(columns));
    Ok(Arc::new(
        times.try_unary::<_, TimestampMillisecondType, _>(|time| near(time).map(|time| change(time, literals)))?,
    ))
}

/// The starts of the windows that hold each time.
fn hop(columns: &[ArrayRef], _: usize) -> Result<ArrayRef> {
    let ([size, offset, slide], mut starts, mut counts) = (literals(columns), Vec::new(), Vec::new());
    for time in columns[0].as_primitive::<TimestampMillisecondType>() {
        let before = starts.len();
        if let Some(time) = time.map(near).transpose()? {
            starts.extend((floor(time - size, slide, offset) + slide..=time).step_by(slide as usize));
        }
        counts.push(starts.len() - before);
    }
    let (item, starts) = (Field::new_list_field(MILLIS, true), TimestampMillisecondArray::from(starts));
    Ok(Arc::new(
        ListArray::try_new(item.into(), OffsetBuffer::from_lengths(counts), Arc::new(starts), None).map_err(in_rows)?,
    ))
}

fn field(columns: &[ArrayRef], _: usize) -> Result<ArrayRef> {
    let place = if columns[0].is_empty() { 0 } else { literals(columns)[0] as usize };
    let own = columns[0].as_struct().column(place);
    if own.is_empty() {
        return Ok(arrow::array::new_empty_array(&DataType::Null));
    }
    is_null(&columns[0]).and_then(|absent| nullif(own, &absent)).map_err(in_rows)
}
