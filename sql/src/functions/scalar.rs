//! A closure over whole columns, as a scalar function of DataFusion's.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result as Fused;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use hybrid_source::{Error, Result};

use super::value::plain;
use crate::columns::cast;
use crate::error::wrapped;

type Evaluate = dyn Fn(&[ArrayRef], usize, &DataType) -> Result<ArrayRef> + Send + Sync;
type Typing = dyn Fn(&Given<'_>) -> Result<DataType> + Send + Sync;
type Coercion = fn(&[DataType]) -> Result<Vec<DataType>>;

/// What is known of a call's arguments when the query is planned.
pub(super) struct Given<'a> {
    /// The [`plain`] ones.
    pub(super) types: Vec<DataType>,
    pub(super) exact: &'a [FieldRef],
    literals: &'a [Option<&'a ScalarValue>],
}

impl Given<'_> {
    /// The argument, if it is such a literal.
    pub(super) fn text(&self, place: usize) -> Option<&str> {
        (*self.literals.get(place)?)?.try_as_str()?
    }

    pub(super) fn whole(&self, place: usize) -> Option<i64> {
        match (*self.literals.get(place)?)? {
            ScalarValue::Int32(number) => number.map(i64::from),
            ScalarValue::Int64(number) => *number,
            _ => None,
        }
    }
}

pub(crate) struct Scalar {
    name: String,
    /// What its errors call it, if anything.
    label: Option<String>,
    /// Whether a constant comes as a column of one row, and may be given as one.
    takes_constants: bool,
    signature: Signature,
    coerce: Coercion,
    typing: Box<Typing>,
    /// Takes the arguments, the number of rows and the type of the result.
    evaluate: Box<Evaluate>,
}

impl Scalar {
    /// It takes any arguments, and gives the type of the first.
    pub(super) fn new(
        name: &str,
        evaluate: impl Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { takes_constants: false, ..Self::of_constants(name, move |columns, rows, _| evaluate(columns, rows)) }
    }

    /// The same, but it is not given a constant for each row.
    pub(super) fn of_constants(
        name: &str,
        evaluate: impl Fn(&[ArrayRef], usize, &DataType) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            label: None,
            takes_constants: true,
            signature: Signature::user_defined(Volatility::Immutable),
            coerce: |types| Ok(types.to_vec()),
            typing: Box::new(|given| Ok(given.types.first().cloned().unwrap_or(DataType::Null))),
            evaluate: Box::new(evaluate),
        }
    }

    pub(super) fn labelled(self, label: String) -> Self {
        Self { label: Some(label), ..self }
    }

    fn failed(&self, error: Error) -> datafusion::error::DataFusionError {
        wrapped(if let Some(label) = &self.label { error.context(label) } else { error })
    }

    pub(super) fn taking(self, types: Vec<DataType>) -> Self {
        let volatility = self.signature.volatility;
        let signature =
            if types.is_empty() { Signature::nullary(volatility) } else { Signature::exact(types, volatility) };
        Self { signature, ..self }
    }

    pub(super) fn coerced_by(self, coerce: Coercion) -> Self {
        Self { coerce, ..self }
    }

    pub(super) fn giving(self, result: DataType) -> Self {
        self.typed_by(move |_| Ok(result.clone()))
    }

    pub(super) fn typed_by(self, typing: impl Fn(&Given<'_>) -> Result<DataType> + Send + Sync + 'static) -> Self {
        Self { typing: Box::new(typing), ..self }
    }

    pub(super) fn volatile(mut self) -> Self {
        self.signature.volatility = Volatility::Volatile;
        self
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Fused<Vec<DataType>> {
        (self.coerce)(types).map_err(wrapped)
    }

    fn return_type(&self, _: &[DataType]) -> Fused<DataType> {
        internal_err!("the type of `{}` is that of its field", self.name)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs<'_>) -> Fused<FieldRef> {
        let types = given.arg_fields.iter().map(|field| plain(field.data_type())).collect();
        let given = Given { types, exact: given.arg_fields, literals: given.scalar_arguments };
        let kind = (self.typing)(&given).map_err(|error| self.failed(error))?;
        Ok(Arc::new(Field::new(&self.name, kind, true)))
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Fused<ColumnarValue> {
        let is_constant = |value: &ColumnarValue| self.takes_constants && matches!(value, ColumnarValue::Scalar(_));
        let are_constants = self.takes_constants && given.args.iter().all(is_constant);
        let (rows, kind) = (if are_constants { 1 } else { given.number_rows }, given.return_field.data_type());
        if given.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(kind)));
        }
        let column = |value: &ColumnarValue| value.to_array(if is_constant(value) { 1 } else { rows });
        let columns: Vec<_> = given.args.iter().map(column).collect::<Fused<_>>()?;
        let result = (self.evaluate)(&columns, rows, kind).and_then(|result| match result.len() {
            length if length == rows => cast(&result, kind),
            length => Err(Error::failed(format!("it gave {length} values for {rows} rows"))),
        });
        let result = result.map_err(|error| self.failed(error))?;
        Ok(if are_constants { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

impl std::fmt::Debug for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
