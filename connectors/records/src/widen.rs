//! Widens inferred fields until they hold a typed table's values exactly.
//!
//! | The schema has | The table has | The schema becomes |
//! |---|---|---|
//! | `int64` | `int32`, or floats that are all whole | As it was |
//! | `int64` | 2.75 | `float64` |
//! | `float64` | 2^53 + 1 | `json` |
//! | `timestamp(ms)` | Microseconds | `timestamp` |
//! | `string` | Numbers | `json` |

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Field as ArrowField, Int64Type};

use crate::RecordSchema;
use crate::conform::{cast, conform, plain_list, unpacked};
use crate::fault::Fault;
use crate::fields::Fields;
use crate::types::{Field, FieldType, MOST_FIELDS};

/// Which inferred fields a name in another letter case may fill, where the data lacks their own spelling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OtherCase {
    /// In files. The fields took their spelling from files, so another spelling is another field.
    None,
    /// In messages. A warehouse exports names in capitals, whatever the topic has.
    Capitals,
}

impl OtherCase {
    pub(crate) fn may_fill(self, field: &str) -> bool {
        self == Self::Capitals && !field.contains(char::is_lowercase)
    }
}

/// The fields that hold all of `tables`. It fails if the run's schema is fixed, and too narrow.
pub fn make_room(schema: &RecordSchema, tables: &[StructArray], case: OtherCase) -> Result<Fields, Fault> {
    let fields = schema.value_fields();
    let widener = Widener { schema, case };
    if !schema.infers() || tables.iter().all(|table| widener.fields(&fields, table, true).is_none()) {
        return Ok(fields);
    }
    let wider = schema.widen(|fields| {
        // A later table can turn integers into floats, which an earlier one's values may not fit.
        while let Some(wider) = tables.iter().find_map(|table| widener.fields(fields, table, true)) {
            *fields = wider;
        }
    });
    if wider.len() > MOST_FIELDS {
        let reason = format!("the values have more than the limit of {MOST_FIELDS} fields");
        return Err(Fault::unskippable(0, reason, "declare the ones you need in value.fields"));
    }
    if schema.is_fixed() { Err(Fault::outgrown(0, &fields, &wider)) } else { Ok(wider) }
}

/// Whether `fields` hold the table as they are.
pub(crate) fn holds(schema: &RecordSchema, fields: &[Field], table: &StructArray) -> bool {
    Widener { schema, case: OtherCase::None }.fields(fields, table, true).is_none()
}

/// Its methods give `None` where nothing need change.
struct Widener<'a> {
    schema: &'a RecordSchema,
    case: OtherCase,
}

impl Widener<'_> {
    fn fields(&self, fields: &[Field], table: &StructArray, is_top: bool) -> Option<Vec<Field>> {
        let is_declared = |field: &Field| is_top && self.schema.is_declared(&field.name);
        let mut wider: Option<Vec<Field>> = None;
        for (hint, (own, column)) in table.fields().iter().zip(table.columns()).enumerate() {
            let in_other_case = |field: &Field| {
                field.name.eq_ignore_ascii_case(own.name())
                    && (is_declared(field) || self.case.may_fill(&field.name))
                    && table.column_by_name(&field.name).is_none()
            };
            let mut places = std::iter::once(hint).chain(0..fields.len());
            let exact = places.find(|&place| fields.get(place).is_some_and(|field| field.name == *own.name()));
            match exact.or_else(|| fields.iter().position(in_other_case)) {
                Some(place) if is_declared(&fields[place]) => {}
                Some(place) => {
                    if let Some(kind) = self.kind(&fields[place].kind, own, column) {
                        wider.get_or_insert_with(|| fields.to_vec())[place].kind = kind;
                    }
                }
                // No run stops for the sake of nulls.
                None if self.schema.is_fixed() && column.logical_null_count() == column.len() => {}
                None => {
                    let mut field = Field::of_arrow(own);
                    field.kind.settle();
                    wider.get_or_insert_with(|| fields.to_vec()).push(field);
                }
            }
        }
        wider
    }

    fn kind(&self, kind: &FieldType, own: &ArrowField, column: &ArrayRef) -> Option<FieldType> {
        use FieldType::*;
        let own_kind = Field::of_arrow(own).kind;
        let is_same = column.data_type() == &kind.arrow() && own_kind == *kind;
        if is_same || *kind == Json || column.logical_null_count() == column.len() {
            return None;
        }
        let Ok(column) = unpacked(column) else { return Some(Json) };
        match (kind, &own_kind) {
            (Struct(fields), Struct(_)) => {
                let wider = self.fields(fields, column.as_struct(), false)?;
                Some(if wider.len() > MOST_FIELDS { Json } else { Struct(wider) })
            }
            (List(item), List(_)) => {
                let Ok(list) = plain_list(&column) else { return Some(Json) };
                let (own, _, items, _) = list.into_parts();
                Some(List(Box::new(self.kind(item, &own, &items)?)))
            }
            (Map(key, value), Map(..)) => {
                let entries = column.as_map().entries();
                let wider = |place: usize, kind| self.kind(kind, &entries.fields()[place], entries.column(place));
                match (wider(0, key), wider(1, value)) {
                    (Some(_), _) => Some(Json),
                    (None, value) => Some(Map(key.clone(), Box::new(value?))),
                }
            }
            _ if is_exact(&column, &own_kind, kind) => None,
            _ => {
                let merged = kind.clone().merge(own_kind.clone());
                let fits = self.schema.keeps_scale(kind, &merged) && is_exact(&column, &own_kind, &merged);
                Some(if fits { merged } else { Json })
            }
        }
    }
}

impl RecordSchema {
    /// A decimal in base64 is read with the column's scale, which therefore must not change.
    pub(crate) fn keeps_scale(&self, kind: &FieldType, wider: &FieldType) -> bool {
        match (kind, wider) {
            (FieldType::Decimal(_, old), FieldType::Decimal(_, new)) => old == new || !self.has_base64_decimals(),
            _ => true,
        }
    }
}

/// Whether each value of a column of scalars stays the same, and of the same kind, as `kind`.
fn is_exact(column: &ArrayRef, own: &FieldType, kind: &FieldType) -> bool {
    use FieldType::*;
    let comes_back = || {
        let back = conform(column, kind).and_then(|converted| cast(&converted, column.data_type()));
        back.is_ok_and(|back| *column == back)
    };
    match (own, kind) {
        (Decimal(..), Decimal(..)) if matches!(column.data_type(), DataType::Duration(_)) => {
            conform(column, kind).is_ok()
        }
        (Float32, Float32 | Float64) | (Bool, Bool) | (String, String) | (Bytes, Bytes) => true,
        (Float32 | Float64, Float32 | Decimal(..)) | (Decimal(..), Float32 | Float64) => false,
        // Past these, a float that equals the integer is still shown with other digits.
        (own, Float32) if own.is_integer() => is_within(column, 1 << 24),
        (own, Float64) if own.is_integer() => is_within(column, 1 << 53),
        (Timestamp(_), Timestamp(_)) | (Date, Date) | (Time, Time) => comes_back(),
        (own, kind) => own.is_number() && kind.is_number() && comes_back(),
    }
}

fn is_within(integers: &ArrayRef, most: u64) -> bool {
    cast(integers, &DataType::Int64)
        .is_ok_and(|numbers| numbers.as_primitive::<Int64Type>().iter().flatten().all(|n| n.unsigned_abs() <= most))
}
