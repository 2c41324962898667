//! Corrects the columns whose meaning a file states and the decoder does not apply.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, MapArray, OffsetSizeTrait, StructArray};
use arrow::datatypes::{DataType, Date32Type, FieldRef, Int64Type, TimeUnit};
use chrono::NaiveDate;
use hybrid_source_records::conform::{built, cast};
use hybrid_source_tables::uuids_as_text;

/// 1582-10-15, in days since 1970. Before it, the Julian calendar has other dates.
const GREGORIAN_START: i64 = -141_427;
/// 1900-01-01. Before it, Java's old time zones have other offsets.
const ZONES_AGREE: i64 = -25_567;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Correction {
    None,
    /// The bytes of an enum's symbol.
    Symbol,
    Uuid,
    OldCalendar(OldCalendar),
}

/// Spark 2, and later ones in their legacy mode, count days in the Julian calendar before 1582.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct OldCalendar {
    is_in_utc: bool,
}

impl OldCalendar {
    /// `metadata` looks up a key of the file's. Spark changed its calendar for INT96 one version later.
    pub(super) fn of<'a>(metadata: impl Fn(&str) -> Option<&'a str>, is_int96: bool) -> Option<Self> {
        let (mark, since) = if is_int96 { ("legacyINT96", (3, 1)) } else { ("legacyDateTime", (3, 0)) };
        let own = |key: &str| metadata(&format!("org.apache.spark.{key}"));
        let version = own("version").and_then(|version| {
            let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
            numbers.next()?.zip(numbers.next()?)
        });
        let is_in_utc = matches!(own("timeZone"), Some("UTC" | "Etc/UTC" | "GMT" | "Z"));
        (own(mark).is_some() || version.is_some_and(|version| version < since)).then_some(Self { is_in_utc })
    }

    fn correct(self, column: &ArrayRef) -> Result<ArrayRef, String> {
        let per_day = match column.data_type() {
            DataType::Date32 => {
                let days = column.as_primitive::<Date32Type>();
                return Ok(Arc::new(days.unary::<_, Date32Type>(|day| as_written(day.into()) as i32)));
            }
            DataType::Timestamp(TimeUnit::Millisecond, Some(_)) => 86_400_000,
            DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
            _ => return Ok(column.clone()),
        };
        let counts = cast(column, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>();
        if !self.is_in_utc && arrow::compute::min(counts).is_some_and(|least| least < ZONES_AGREE * per_day) {
            return Err(
                "it has a time before 1900 in Spark's old calendar, whose meaning depends on the writer's time \
                        zone; write it again with Spark 3.1 or later, with the rebase modes at CORRECTED"
                    .into(),
            );
        }
        let correct = |count: i64| {
            let day = count.div_euclid(per_day);
            count.saturating_add((as_written(day) - day) * per_day)
        };
        let corrected = counts.unary::<_, Int64Type>(correct).into_data().into_builder();
        corrected.data_type(column.data_type().clone()).build().map(arrow::array::make_array).map_err(|e| e.to_string())
    }
}

/// The day that has, in today's calendar, the date which `day` has in the Julian.
fn as_written(day: i64) -> i64 {
    if day >= GREGORIAN_START {
        return day;
    }
    // Counted from 1 March of the Julian year 0, so that a leap day ends its year.
    let days = day + 719_470;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let march = i32::try_from(year).ok().and_then(|year| NaiveDate::from_ymd_opt(year, 3, 1));
    march.map_or(day, |march| i64::from(march.to_epoch_days()) + day_of_year)
}

/// `corrections` has one for each leaf column, in order.
pub(super) fn correct(
    table: &StructArray,
    corrections: &mut dyn Iterator<Item = Correction>,
) -> Result<StructArray, String> {
    let own = table.fields().iter().zip(table.columns());
    let (fields, columns): (Vec<_>, Vec<_>) =
        own.map(|(field, column)| correct_field(field, column, corrections)).collect::<Result<_, _>>()?;
    StructArray::try_new_with_length(fields.into(), columns, table.nulls().cloned(), table.len())
        .map_err(|e| e.to_string())
}

fn correct_field(
    field: &FieldRef,
    column: &ArrayRef,
    corrections: &mut dyn Iterator<Item = Correction>,
) -> Result<(FieldRef, ArrayRef), String> {
    let column = match column.data_type() {
        DataType::Struct(_) => Arc::new(correct(column.as_struct(), corrections)?),
        DataType::List(_) => correct_list(column.as_list::<i32>(), corrections)?,
        DataType::LargeList(_) => correct_list(column.as_list::<i64>(), corrections)?,
        DataType::FixedSizeList(item, _) | DataType::ListView(item) | DataType::LargeListView(item) => {
            correct_list(cast(column, &DataType::List(item.clone()))?.as_list::<i32>(), corrections)?
        }
        DataType::Map(..) => {
            let (entry, ends, entries, nulls, is_sorted) = column.as_map().clone().into_parts();
            let entries = correct(&entries, corrections)?;
            built(MapArray::try_new(retyped(&entry, &entries), ends, entries, nulls, is_sorted))?
        }
        _ => match corrections.next().unwrap_or(Correction::None) {
            Correction::None => column.clone(),
            Correction::Symbol => cast(column, &DataType::Utf8)?,
            Correction::Uuid => uuids_as_text(column),
            Correction::OldCalendar(calendar) => calendar.correct(column)?,
        },
    };
    Ok((retyped(field, &column), column))
}

fn correct_list<O: OffsetSizeTrait>(
    list: &GenericListArray<O>,
    corrections: &mut dyn Iterator<Item = Correction>,
) -> Result<ArrayRef, String> {
    let (item, ends, items, nulls) = list.clone().into_parts();
    let (item, items) = correct_field(&item, &items, corrections)?;
    built(GenericListArray::try_new(item, ends, items, nulls))
}

fn retyped(field: &FieldRef, column: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(column.data_type().clone()))
}
