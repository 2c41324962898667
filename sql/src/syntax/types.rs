//! The types of columns and casts.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::place;
use super::{Parsed, bracketed, refuse};
use crate::functions::types::map_of;

const MOST_NESTING: usize = 32;
const LONGEST_PADDING: usize = 1 << 16;
const TYPES: &str = "BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL, STRING, BYTES, DATE, TIME, \
                     TIMESTAMP, ARRAY, MAP and ROW";

/// A type, with what Arrow's does not say of it.
pub(crate) struct Declared {
    pub(crate) kind: DataType,
    /// Of a second, for a time.
    pub(crate) digits: Option<u8>,
    /// Of text or bytes, and whether every value has it.
    pub(crate) length: Option<(usize, bool)>,
    /// Whether it is a `TIMESTAMP_LTZ`.
    pub(crate) is_instant: bool,
}

impl Declared {
    pub(crate) fn of(kind: DataType) -> Self {
        Self { kind, digits: None, length: None, is_instant: false }
    }
}

pub(super) fn column_type(parser: &mut Parser<'_>) -> Parsed<Declared> {
    Types { parser, depth: 0, has_closed_outer: false }.declared()
}

struct Types<'p, 'a> {
    parser: &'p mut Parser<'a>,
    depth: usize,
    /// `>>` is one token, and closes two types.
    has_closed_outer: bool,
}

impl Types<'_, '_> {
    fn parse(&mut self) -> Parsed<DataType> {
        self.declared().map(|declared| declared.kind)
    }

    fn declared(&mut self) -> Parsed<Declared> {
        let start = place(self.parser);
        if self.depth > MOST_NESTING {
            return refuse(start, format!("the type is nested deeper than the limit of {MOST_NESTING} levels"));
        }
        let Token::Word(name) = self.parser.peek_token().token else { return refuse(start, "expected a type") };
        self.parser.advance_token();
        let (word, mut sizes) = (name.value.to_uppercase(), Vec::new());
        let kind = match word.as_str() {
            "ARRAY" => self.inside(|types| Ok(DataType::new_list(types.parse()?, true)))?,
            "MAP" => self.inside(Self::map)?,
            "ROW" => self.inside(Self::row)?,
            plain => {
                sizes = self.sizes()?;
                let Some(kind) = plain_type(plain, &sizes) else {
                    return refuse(start, format!("this {name} is not a type; they are {TYPES}"));
                };
                kind
            }
        };
        let mut follows = |words: &[Keyword]| !self.has_closed_outer && self.parser.parse_keywords(words);
        let _noise = follows(&[Keyword::PRECISION]) || follows(&[Keyword::WITHOUT, Keyword::TIME, Keyword::ZONE]);
        let is_instant =
            follows(&[Keyword::WITH, Keyword::LOCAL, Keyword::TIME, Keyword::ZONE]) || word == "TIMESTAMP_LTZ";
        let _noise = follows(&[Keyword::NOT, Keyword::NULL]) || follows(&[Keyword::NULL]);
        let size = sizes.first().map(|size| *size as usize);
        let (digits, length) = match word.as_str() {
            "TIME" => (Some(size.unwrap_or(0) as u8), None),
            "TIMESTAMP" | "TIMESTAMP_LTZ" => (Some(size.unwrap_or(6) as u8), None),
            "CHAR" | "BINARY" => (None, Some((size.unwrap_or(1), true))),
            "VARCHAR" | "VARBINARY" => (None, size.map(|size| (size, false))),
            _ => (None, None),
        };
        Ok(Declared { kind, digits, length, is_instant })
    }

    fn sizes(&mut self) -> Parsed<Vec<u64>> {
        match self.parser.peek_token_ref().token {
            Token::LParen => bracketed(self.parser, |parser| parser.parse_comma_separated(Parser::parse_literal_uint)),
            _ => Ok(Vec::new()),
        }
    }

    fn inside(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<DataType>) -> Parsed<DataType> {
        let is_round = self.parser.consume_token(&Token::LParen);
        if !is_round {
            self.parser.expect_token(&Token::Lt)?;
        }
        self.depth += 1;
        let kind = parse(self)?;
        self.depth -= 1;
        if !std::mem::take(&mut self.has_closed_outer) {
            self.has_closed_outer = !is_round && self.depth > 0 && self.parser.consume_token(&Token::ShiftRight);
            if !self.has_closed_outer {
                self.parser.expect_token(if is_round { &Token::RParen } else { &Token::Gt })?;
            }
        }
        Ok(kind)
    }

    fn map(&mut self) -> Parsed<DataType> {
        let key = self.parse()?;
        self.parser.expect_token(&Token::Comma)?;
        Ok(map_of(key, self.parse()?))
    }

    fn row(&mut self) -> Parsed<DataType> {
        let mut fields = Vec::new();
        while fields.is_empty() || (!self.has_closed_outer && self.parser.consume_token(&Token::Comma)) {
            fields.push(Field::new(self.parser.parse_identifier()?.value, self.parse()?, true));
        }
        Ok(DataType::Struct(fields.into()))
    }
}

fn plain_type(name: &str, sizes: &[u64]) -> Option<DataType> {
    let decimal = |digits: u64, scale: u64| {
        ((1..=38).contains(&digits) && scale <= digits).then_some(DataType::Decimal128(digits as u8, scale as i8))
    };
    Some(match (name, sizes) {
        ("BOOLEAN", []) => DataType::Boolean,
        ("TINYINT", []) => DataType::Int8,
        ("SMALLINT", []) => DataType::Int16,
        ("INT" | "INTEGER", []) => DataType::Int32,
        ("BIGINT", []) => DataType::Int64,
        ("FLOAT" | "REAL", []) => DataType::Float32,
        ("DOUBLE", []) => DataType::Float64,
        ("DECIMAL" | "DEC" | "NUMERIC", [] | [_] | [_, _]) => {
            decimal(*sizes.first().unwrap_or(&10), *sizes.get(1).unwrap_or(&0))?
        }
        ("CHAR" | "BINARY", [size]) if *size as usize > LONGEST_PADDING => return None,
        ("STRING" | "VARCHAR" | "CHAR" | "TEXT", [] | [_]) => DataType::Utf8,
        ("BYTES" | "VARBINARY" | "BINARY", [] | [_]) => DataType::Binary,
        ("DATE", []) => DataType::Date32,
        ("TIME", [] | [..=6]) => DataType::Time64(TimeUnit::Microsecond),
        ("TIMESTAMP" | "TIMESTAMP_LTZ", [..=3]) => DataType::Timestamp(TimeUnit::Millisecond, None),
        ("TIMESTAMP" | "TIMESTAMP_LTZ", [] | [..=6]) => DataType::Timestamp(TimeUnit::Microsecond, None),
        ("TIMESTAMP" | "TIMESTAMP_LTZ", [..=9]) => DataType::Timestamp(TimeUnit::Nanosecond, None),
        _ => return None,
    })
}
