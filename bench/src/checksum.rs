//! The checksums of Arrow batches.

use arrow::array::{AsArray, RecordBatch, StructArray};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type, TimestampMillisecondType};

use crate::orders::{START_MILLIS, TEXT_FIELDS, message_sum, text_sum};

pub(crate) fn of_batch(batch: &RecordBatch) -> i64 {
    if let Some(fields) = batch["value"].as_struct_opt() {
        return of_fields(fields);
    }
    let (keys, values) = (batch["key"].as_binary::<i32>(), batch["value"].as_binary::<i32>());
    let partitions = batch["partition"].as_primitive::<Int32Type>();
    let times = batch["timestamp"].as_primitive::<TimestampMillisecondType>();
    let sum = |row| message_sum(partitions.value(row), times.value(row), keys.value(row), values.value(row));
    (0..batch.num_rows()).map(sum).sum()
}

fn of_fields(fields: &StructArray) -> i64 {
    let whole = |name: &str| fields[name].as_primitive::<Int64Type>().values().iter();
    let prices = fields["price"].as_primitive::<Float64Type>().values().iter();
    let texts = |name: &&str| {
        fields[*name].as_string::<i32>().iter().flatten().map(|text| text_sum(text.as_bytes())).sum::<i64>()
    };
    whole("id").chain(whole("quantity")).sum::<i64>()
        + whole("at").map(|at| at - START_MILLIS).sum::<i64>()
        + prices.map(|price| (price * 100.0 + 0.5) as i64).sum::<i64>()
        + fields["gift"].as_boolean().true_count() as i64
        + TEXT_FIELDS.iter().map(texts).sum::<i64>()
        + fields.column_by_name("address").map_or(0, |address| of_extras(fields, address.as_struct()))
}

/// Those of varied orders.
fn of_extras(fields: &StructArray, address: &StructArray) -> i64 {
    let texts = [&address["city"], &fields["note"]].into_iter().flat_map(|column| column.as_string::<i32>()).flatten();
    let numbers =
        [&address["zip"], &fields["coupon"]].into_iter().flat_map(|column| column.as_primitive::<Int64Type>());
    texts.map(|text| text_sum(text.as_bytes())).sum::<i64>() + numbers.flatten().sum::<i64>()
}
