//! Flink's functions, and those that a program adds.
//!
//! A query's calls of Flink's are renamed to begin with `$`. So DataFusion's own stay as they are, for the names and
//! the numbers of arguments that Flink does not have.

mod aggregate;
mod arithmetic;
pub(crate) mod builtin;
mod cast;
mod collections;
pub(crate) mod decimal;
mod encodings;
mod json;
mod numbers;
mod regexp;
mod rows;
mod scalar;
mod spelling;
mod strings;
pub(crate) mod sums;
mod time;
pub(crate) mod types;
mod value;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

pub use aggregate::Aggregate;
pub(crate) use aggregate::{AnyAggregate, AnyStates};
use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;
use hybrid_source::{Error, Result};
use scalar::Scalar;
pub(crate) use time::digits_of;
pub(crate) use value::plain;

use crate::error::in_rows;
use crate::rewrite::Mode;

type Counts = RangeInclusive<usize>;

/// Each of ours by its name, with how many arguments it takes if it is one of Flink's.
static OURS: LazyLock<BTreeMap<String, (ScalarUDF, Option<Counts>)>> = LazyLock::new(|| {
    let flinks = [numbers::all, strings::all, encodings::all, regexp::all, collections::all, json::all, time::all];
    let others = [builtin::all, arithmetic::all, cast::all, sums::scalars, time::columnar];
    let flinks = flinks.into_iter().flat_map(|all| all()).map(|own| (Some(own.counts.clone()), own.into_scalar()));
    let all = flinks.chain(others.into_iter().flat_map(|all| all()).map(|own| (None, own)));
    all.map(|(counts, own)| (ScalarUDF::from(own), counts)).map(|own| (own.0.name().to_owned(), own)).collect()
});

/// How many arguments Flink's function of this name takes, if there is one.
pub(crate) fn flinks_arguments(name: &str) -> Option<RangeInclusive<usize>> {
    OURS.get(&format!("${name}"))?.1.clone()
}

/// One of ours, which must exist.
pub(crate) fn ours(name: &str) -> &'static ScalarUDF {
    &OURS[name].0
}

type Evaluate = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// A function for [`Session::function`](crate::Session::function). Its name may be in any letter case
/// in a query, and its arguments are cast to the declared types.
///
/// It must always give the same result for the same arguments: a row is retracted by working it out again.
#[derive(Clone)]
pub struct Function {
    name: String,
    arguments: Vec<DataType>,
    result: DataType,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Scalar(Evaluate),
    Table(Evaluate, Fields),
    Aggregate(Arc<dyn AnyAggregate>),
}

impl Function {
    /// `evaluate` takes a column for each argument, and gives a column of the same length.
    pub fn scalar(
        name: &str,
        arguments: impl Into<Vec<DataType>>,
        result: DataType,
        evaluate: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_lowercase(), arguments: arguments.into(), result, kind: Kind::Scalar(Arc::new(evaluate)) }
    }

    /// For `FROM t, LATERAL TABLE(name(…))`. `evaluate` takes a column for each argument. It gives how
    /// many rows each input row makes, and the columns of all those rows in order.
    pub fn table(
        name: &str,
        arguments: impl Into<Vec<DataType>>,
        columns: impl Into<Fields>,
        evaluate: impl Fn(&[ArrayRef]) -> Result<(Vec<usize>, Vec<ArrayRef>)> + Send + Sync + 'static,
    ) -> Self {
        let fields: Fields = columns.into().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
        let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
        let (own, result) = (fields.clone(), DataType::List(item.clone()));
        let as_lists = move |arguments: &[ArrayRef]| {
            let (counts, columns) = evaluate(arguments)?;
            let rows = StructArray::try_new(own.clone(), columns, None).map_err(in_rows)?;
            if counts.iter().try_fold(0, |sum: usize, count| sum.checked_add(*count))
                != Some(arrow::array::Array::len(&rows))
            {
                return Err(Error::failed("its counts do not add up to the length of its columns"));
            }
            let lists = ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(counts), Arc::new(rows), None);
            Ok(Arc::new(lists.map_err(in_rows)?) as ArrayRef)
        };
        Self {
            name: name.to_lowercase(),
            arguments: arguments.into(),
            result,
            kind: Kind::Table(Arc::new(as_lists), fields),
        }
    }

    /// For `GROUP BY`. It also takes `DISTINCT` and `FILTER`.
    pub fn aggregate(
        name: &str,
        arguments: impl Into<Vec<DataType>>,
        result: DataType,
        aggregate: impl Aggregate,
    ) -> Self {
        let kind = Kind::Aggregate(aggregate::erased(aggregate));
        Self { name: name.to_lowercase(), arguments: arguments.into(), result, kind }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Functions(BTreeMap<String, Function>);

impl Functions {
    pub(crate) fn add(&mut self, function: Function) {
        self.0.insert(function.name.clone(), function);
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn columns_of(&self, name: &str) -> Option<Vec<String>> {
        let Kind::Table(_, fields) = &self.0.get(name)?.kind else { return None };
        Some(fields.iter().map(|field| field.name().clone()).collect())
    }

    pub(crate) fn aggregate(&self, name: &str) -> Option<Arc<dyn AnyAggregate>> {
        if let Kind::Aggregate(aggregate) = &self.0.get(name)?.kind { Some(aggregate.clone()) } else { None }
    }

    pub(crate) fn register(&self, context: &SessionContext, mode: Mode) {
        OURS.values().for_each(|(function, _)| context.register_udf(function.clone()));
        if mode == Mode::Continuous {
            sums::aggregates().into_iter().for_each(|function| context.register_udaf(function));
        }
        for Function { name, arguments, result, kind } in self.0.values().cloned() {
            match kind {
                Kind::Scalar(evaluate) | Kind::Table(evaluate, _) => {
                    let function = Scalar::new(&name, move |columns, _| evaluate(columns));
                    context.register_udf(function.taking(arguments).giving(result).labelled(name).into());
                }
                Kind::Aggregate(any) => context.register_udaf(aggregate::for_batch(&name, arguments, result, any)),
            }
        }
    }
}
