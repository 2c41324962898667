//! `SUM` and `AVG`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use hybrid_source::Result;
use serde::Deserialize;

use super::{Accumulate, Call, Hit, Kind, overflow};
use crate::columns::cast;
use crate::functions::decimal;
use crate::state::Renumbering;
use crate::state::codec::{Reader, put_count, put_number};

#[derive(Default)]
pub(super) struct Sum<T> {
    totals: Vec<T>,
    counts: Vec<i64>,
}

/// `None` stands for an overflow.
pub(crate) trait Total: Clone + Default + Send + Sync {
    fn write(&self, out: &mut Vec<u8>);
    fn read(reader: &mut Reader<'_>) -> Result<Self>;
    fn add_all(totals: &mut [Self], values: &ArrayRef, hits: &[Hit]) -> Option<()>;
    fn absorb(&mut self, other: &Self) -> Option<()>;
    /// A group has a total and a count, unless it has no values.
    fn results<'a>(call: &Call, groups: impl Iterator<Item = Option<(&'a Self, i64)>>) -> Option<ArrayRef>
    where
        Self: 'a;
}

impl<T: Total> Accumulate for Sum<T> {
    fn resize(&mut self, groups: usize) {
        self.totals.resize(groups, T::default());
        self.counts.resize(groups, 0);
    }

    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        hits.iter().for_each(|hit| self.counts[hit.group()] += i64::from(hit.weight));
        T::add_all(&mut self.totals, &arguments[0], hits).ok_or_else(|| overflow(&call.text))
    }

    fn merge(&mut self, call: &Call, from: usize, into: usize) -> Result<()> {
        self.counts[into] += self.counts[from];
        let other = std::mem::take(&mut self.totals[from]);
        self.totals[into].absorb(&other).ok_or_else(|| overflow(&call.text))
    }

    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef> {
        let pair =
            |&group: &u32| Some((&self.totals[group as usize], self.counts[group as usize])).filter(|pair| pair.1 > 0);
        let results = T::results(call, groups.iter().map(pair)).ok_or_else(|| overflow(&call.text))?;
        cast(&results, &call.result)
    }

    fn retain(&mut self, kept: &Renumbering) {
        kept.apply(&mut self.totals);
        kept.apply(&mut self.counts);
    }

    fn size(&self) -> usize {
        size_of_val(&self.totals[..]) + size_of_val(&self.counts[..])
    }

    fn write(&self, group: usize, _: bool, out: &mut Vec<u8>) -> Result<bool> {
        put_number(out, self.counts[group]);
        self.totals[group].write(out);
        Ok(true)
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        (self.counts[group], self.totals[group]) = (reader.number()?, T::read(reader)?);
        Ok(())
    }
}

/// Wider than the result, so that only a result can overflow, whatever the order of the rows.
impl Total for i128 {
    fn write(&self, out: &mut Vec<u8>) {
        put_number(out, *self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.wide_number()
    }

    fn add_all(totals: &mut [Self], values: &ArrayRef, hits: &[Hit]) -> Option<()> {
        fn add<T: Copy + Into<i128>>(totals: &mut [i128], values: &[T], hits: &[Hit]) -> Option<()> {
            hits.iter().try_for_each(|hit| {
                let (total, value) = (&mut totals[hit.group()], values[hit.row()].into());
                (if hit.weight > 0 { total.checked_add(value) } else { total.checked_sub(value) })
                    .map(|sum| *total = sum)
            })
        }
        match values.data_type() {
            DataType::Int64 => add(totals, values.as_primitive::<Int64Type>().values(), hits),
            _ => add(totals, values.as_primitive::<Decimal128Type>().values(), hits),
        }
    }

    fn absorb(&mut self, other: &Self) -> Option<()> {
        self.checked_add(*other).map(|sum| *self = sum)
    }

    fn results<'a>(call: &Call, groups: impl Iterator<Item = Option<(&'a Self, i64)>>) -> Option<ArrayRef> {
        fn each<'a, T, A: FromIterator<Option<T>>>(
            groups: impl Iterator<Item = Option<(&'a i128, i64)>>,
            result: impl Fn(i128, i64) -> Option<T>,
        ) -> Option<A> {
            groups.map(|group| group.map_or(Some(None), |(total, count)| result(*total, count).map(Some))).collect()
        }
        let is_average = matches!(call.kind, Kind::Avg);
        Some(match (&call.result, &call.arguments[0]) {
            (&DataType::Decimal128(digits, scale), &DataType::Decimal128(_, own)) => {
                let result = |total, count| {
                    let value = if is_average { decimal::average(total, own, count, scale)? } else { total };
                    decimal::fits(value, digits).then_some(value)
                };
                Arc::new(each::<_, Decimal128Array>(groups, result)?.with_data_type(call.result.clone()))
            }
            _ => {
                let result =
                    |total, count| i64::try_from(if is_average { total / i128::from(count) } else { total }).ok();
                Arc::new(each::<_, Int64Array>(groups, result)?)
            }
        })
    }
}

fn floats(call: &Call, groups: impl Iterator<Item = Option<(f64, i64)>>) -> ArrayRef {
    let result = |(total, count)| if let Kind::Avg = call.kind { total / count as f64 } else { total };
    Arc::new(groups.map(|group| group.map(result)).collect::<Float64Array>())
}

impl Total for f64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.word().map(Self::from_le_bytes)
    }

    fn add_all(totals: &mut [Self], values: &ArrayRef, hits: &[Hit]) -> Option<()> {
        let values = values.as_primitive::<Float64Type>().values();
        hits.iter().for_each(|hit| totals[hit.group()] += values[hit.row()]);
        Some(())
    }

    fn absorb(&mut self, other: &Self) -> Option<()> {
        *self += other;
        Some(())
    }

    fn results<'a>(call: &Call, groups: impl Iterator<Item = Option<(&'a Self, i64)>>) -> Option<ArrayRef> {
        Some(floats(call, groups.map(|group| group.map(|(total, count)| (*total, count)))))
    }
}

/// A sum with no rounding, so that a value which is retracted leaves no trace (Shewchuk's partials).
#[derive(Clone, Default, serde::Serialize, Deserialize)]
pub(crate) struct ExactFloat {
    /// They do not overlap, and the smallest is first.
    parts: Vec<f64>,
    /// How many values are infinite each way. `NaN` counts as both.
    infinities: [i64; 2],
}

impl ExactFloat {
    pub(crate) fn add(&mut self, value: f64, weight: i32) -> Option<()> {
        if !value.is_finite() {
            self.infinities[0] += i64::from(weight) * i64::from(value != f64::NEG_INFINITY);
            self.infinities[1] += i64::from(weight) * i64::from(value != f64::INFINITY);
            return Some(());
        }
        let mut carried = value * f64::from(weight);
        self.parts.retain_mut(|part| {
            let (large, small) = if carried.abs() < part.abs() { (*part, carried) } else { (carried, *part) };
            carried = large + small;
            *part = small - (carried - large);
            *part != 0.0
        });
        self.parts.extend(Some(carried).filter(|carried| *carried != 0.0));
        carried.is_finite().then_some(())
    }

    pub(crate) fn value(&self) -> f64 {
        let infinite =
            [f64::INFINITY, f64::NEG_INFINITY].into_iter().zip(self.infinities).filter(|(_, count)| *count > 0);
        self.parts.iter().copied().chain(infinite.map(|(value, _)| value)).fold(0.0, |sum, part| sum + part)
    }
}

impl Total for ExactFloat {
    fn write(&self, out: &mut Vec<u8>) {
        self.infinities.into_iter().for_each(|count| put_number(out, count));
        put_count(out, self.parts.len());
        self.parts.iter().for_each(|part| part.write(out));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let infinities = [reader.number()?, reader.number()?];
        Ok(Self { infinities, parts: (0..reader.count()?).map(|_| f64::read(reader)).collect::<Result<_>>()? })
    }

    fn add_all(totals: &mut [Self], values: &ArrayRef, hits: &[Hit]) -> Option<()> {
        let values = values.as_primitive::<Float64Type>().values();
        hits.iter().try_for_each(|hit| totals[hit.group()].add(values[hit.row()], hit.weight))
    }

    fn absorb(&mut self, other: &Self) -> Option<()> {
        self.infinities = [0, 1].map(|sign| self.infinities[sign] + other.infinities[sign]);
        other.parts.iter().try_for_each(|part| self.add(*part, 1))
    }

    fn results<'a>(call: &Call, groups: impl Iterator<Item = Option<(&'a Self, i64)>>) -> Option<ArrayRef> {
        Some(floats(call, groups.map(|group| group.map(|(total, count)| (total.value(), count)))))
    }
}
