//! What Avro data unpacks to. A few bytes of schema or of data can stand for gigabytes, so both are
//! measured before the decoder sees them.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::limits::{MOST_CELLS, MOST_NESTING, too_many_cells};

const CELL_BYTES: u64 = 8;
/// With each use of a named type written out.
const MOST_FIELDS: u64 = 16_384;
/// What one record may take before any of its bytes are read: its `fixed` fields, and a cell for each other.
const MOST_WIDTH: u64 = 256 << 10;
/// An item of an array that is no wider takes little more room than its own bytes.
const NARROW: u64 = 64;

/// One type of a schema. A named one is shared by all its uses.
pub(super) struct Type {
    kind: Kind,
    fields: u64,
    depth: usize,
    /// The bytes that one value takes even when it is null.
    width: u64,
    /// Its values take no bytes at all.
    is_empty: bool,
    /// It has an array or a map that can be far larger than its bytes.
    may_swell: bool,
}

enum Kind {
    /// So many bytes: also a null, a boolean or a float.
    Fixed(u64),
    Number,
    Bytes,
    Record(Vec<Arc<Type>>),
    Union(Vec<Arc<Type>>),
    Array(Arc<Type>),
    Map(Arc<Type>),
}

impl Type {
    pub(super) fn of(schema: &Value) -> Result<Arc<Self>, String> {
        Self::parse(schema, "", &mut HashMap::new())
    }

    /// What is not valid counts as a number here, and is the decoder's to refuse.
    fn parse(schema: &Value, namespace: &str, named: &mut HashMap<String, Arc<Self>>) -> Result<Arc<Self>, String> {
        let own_name =
            schema["name"].as_str().map(|name| full_name(name, schema["namespace"].as_str().unwrap_or(namespace)));
        let namespace =
            own_name.as_ref().map_or(namespace, |name| name.rsplit_once('.').map_or("", |(space, _)| space));
        let mut inner = |schema: &Value| Self::parse(schema, namespace, named);
        let kind = match (schema, schema.as_str().or(schema["type"].as_str())) {
            (Value::Array(members), _) => Kind::Union(members.iter().map(inner).collect::<Result<_, _>>()?),
            (Value::Object(own), None) if own.contains_key("type") => return inner(&schema["type"]),
            (_, Some("record" | "error")) => {
                let fields = schema["fields"].as_array().into_iter().flatten();
                Kind::Record(fields.map(|field| inner(&field["type"])).collect::<Result<_, _>>()?)
            }
            (_, Some("array")) => Kind::Array(inner(&schema["items"])?),
            (_, Some("map")) => Kind::Map(inner(&schema["values"])?),
            (_, Some("fixed")) => Kind::Fixed(schema["size"].as_u64().unwrap_or(0)),
            (_, Some("null")) => Kind::Fixed(0),
            (_, Some("boolean")) => Kind::Fixed(1),
            (_, Some("float")) => Kind::Fixed(4),
            (_, Some("double")) => Kind::Fixed(8),
            (_, Some("string" | "bytes")) => Kind::Bytes,
            (_, Some(name)) if let Some(known) = named.get(&full_name(name, namespace)).or(named.get(name)) => {
                return Ok(known.clone());
            }
            _ => Kind::Number,
        };
        let own = Arc::new(Self::within_limits(kind)?);
        named.extend(own_name.map(|name| (name, own.clone())));
        Ok(own)
    }

    fn within_limits(kind: Kind) -> Result<Self, String> {
        let (members, is_repeated) = match &kind {
            Kind::Record(members) | Kind::Union(members) => (&members[..], false),
            Kind::Array(item) | Kind::Map(item) => (std::slice::from_ref(item), true),
            _ => (&[][..], false),
        };
        let sum = |part: fn(&Self) -> u64| members.iter().map(|member| part(member)).sum::<u64>();
        let width = match kind {
            Kind::Fixed(bytes) => bytes.max(CELL_BYTES),
            _ if is_repeated => CELL_BYTES,
            _ => sum(|member| member.width).max(CELL_BYTES),
        };
        let is_level = !members.is_empty() && !matches!(kind, Kind::Union(_));
        let depth = members.iter().map(|member| member.depth).max().unwrap_or(0) + usize::from(is_level);
        let fields = sum(|member| member.fields).max(1);
        if depth > MOST_NESTING + 1 {
            return Err(format!("it is nested deeper than the limit of {MOST_NESTING} levels"));
        }
        if fields > MOST_FIELDS {
            return Err(format!(
                "with its named types written out, it has more than the limit of {MOST_FIELDS} fields"
            ));
        }
        if width > MOST_WIDTH {
            return Err(format!("its fields of fixed size take more than the limit of {} KiB", MOST_WIDTH >> 10));
        }
        let is_empty = match kind {
            Kind::Fixed(bytes) => bytes == 0,
            Kind::Record(_) => members.iter().all(|member| member.is_empty),
            _ => false,
        };
        let swells =
            |member: &Arc<Self>| member.may_swell || (is_repeated && (member.is_empty || member.width > NARROW));
        Ok(Self { fields, depth, width, is_empty, may_swell: members.iter().any(swells), kind })
    }

    /// About what the datum at the start of `bytes` unpacks to, beside its own bytes.
    pub(super) fn unpacked(&self, bytes: &[u8]) -> Result<u64, String> {
        let mut walk = Walk { bytes, unpacked: self.width };
        // Damage is the decoder's to name.
        if self.may_swell && walk.pass(self).is_none() && walk.is_past_limit() {
            return Err(too_many_cells());
        }
        Ok(walk.unpacked)
    }
}

pub(crate) fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.into() } else { format!("{namespace}.{name}") }
}

struct Walk<'a> {
    bytes: &'a [u8],
    unpacked: u64,
}

impl Walk<'_> {
    fn is_past_limit(&self) -> bool {
        self.unpacked > MOST_CELLS as u64 * CELL_BYTES
    }

    fn number(&mut self) -> Option<i64> {
        let length = self.bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        let zigzag =
            self.bytes.split_off(..length)?.iter().rev().fold(0, |high, low| high << 7 | u64::from(low & 0x7f));
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        self.bytes.split_off(..length.try_into().ok()?).map(drop)
    }

    fn skip_counted(&mut self) -> Option<()> {
        let length = self.number()?.try_into().ok()?;
        self.skip(length)
    }

    /// `None` at damage, or once past the limit.
    fn pass(&mut self, own: &Type) -> Option<()> {
        match &own.kind {
            _ if own.is_empty => Some(()),
            Kind::Fixed(length) => self.skip(*length),
            Kind::Number => self.number().map(drop),
            Kind::Bytes => self.skip_counted(),
            Kind::Record(fields) => fields.iter().try_for_each(|field| self.pass(field)),
            Kind::Union(members) => {
                let member = members.get(usize::try_from(self.number()?).ok()?)?;
                self.pass(member)
            }
            Kind::Array(item) => self.pass_blocks(item, false),
            Kind::Map(item) => self.pass_blocks(item, true),
        }
    }

    fn pass_blocks(&mut self, item: &Type, has_keys: bool) -> Option<()> {
        while let count @ (..=-1 | 1..) = self.number()? {
            if count < 0 {
                self.number()?;
            }
            self.unpacked = self.unpacked.saturating_add(count.unsigned_abs().saturating_mul(item.width));
            if self.is_past_limit() {
                return None;
            }
            for _ in 0..if item.is_empty && !has_keys { 0 } else { count.unsigned_abs() } {
                if has_keys {
                    self.skip_counted()?;
                }
                self.pass(item)?;
            }
        }
        Some(())
    }
}
