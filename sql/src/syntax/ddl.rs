//! The columns and options of `CREATE TABLE`.

use std::collections::HashSet;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::depth::shallow;
use super::intervals::interval_millis;
use super::tokens::{eat, is, place, text_since};
use super::types::{Declared, column_type};
use super::{Parsed, names, refuse};

#[derive(Clone, Default)]
pub(crate) struct Definition {
    pub(crate) columns: Vec<Column>,
    pub(crate) watermark: Option<Watermark>,
    pub(crate) key: Option<Vec<String>>,
    pub(crate) partitioned_by: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) origin: Origin,
    /// Those of a second that a time is declared with.
    pub(crate) digits: Option<u8>,
    /// Whether it is a `TIMESTAMP_LTZ`.
    pub(crate) is_instant: bool,
}

#[derive(Clone)]
pub(crate) enum Origin {
    /// A field of the record's value.
    Field(DataType),
    Metadata {
        part: Metadata,
        kind: DataType,
        is_virtual: bool,
    },
    Computed {
        expr: Box<Expr>,
        text: String,
    },
}

/// A column of a record, in their order, or else a part of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Headers = 6,
    /// When a row was deleted. No table declares it.
    DeletedAt,
    /// When Debezium saw the change.
    IngestionTime,
    SourceTime,
    SourceDatabase,
    SourceSchema,
    SourceTable,
}

#[derive(Clone)]
pub(crate) struct Watermark {
    pub(crate) column: String,
    pub(crate) delay: Duration,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, origin: Origin) -> Self {
        Self { name: name.into(), origin, digits: None, is_instant: false }
    }

    /// `None` for a computed column.
    pub(crate) fn stored_type(&self) -> Option<&DataType> {
        match &self.origin {
            Origin::Field(kind) | Origin::Metadata { kind, .. } => Some(kind),
            Origin::Computed { .. } => None,
        }
    }
}

pub(super) fn definition(parser: &mut Parser<'_>) -> Parsed<Definition> {
    let (mut table, mut known, mut mentioned) = (Definition::default(), HashSet::new(), Vec::new());
    parser.parse_comma_separated(|parser| {
        let start = place(parser);
        if parser.parse_keyword(Keyword::CONSTRAINT) {
            parser.parse_identifier()?;
        }
        let (mut key, mut is_repeat) = (None, false);
        if is(parser.peek_token_ref(), "WATERMARK") && is(parser.peek_nth_token_ref(1), "FOR") {
            let watermark = watermark(parser)?;
            mentioned.push((start, watermark.column.clone()));
            is_repeat = table.watermark.replace(watermark).is_some();
        } else if parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY]) {
            key = Some(names(parser)?);
        } else {
            let column = table.columns.push_mut(column(parser)?);
            is_repeat = !known.insert(column.name.clone());
            key = parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY]).then(|| vec![column.name.clone()]);
        }
        if let Some(key) = key {
            let _optional = parser.parse_keywords(&[Keyword::NOT, Keyword::ENFORCED]);
            mentioned.extend(key.iter().map(|name| (start, name.clone())));
            is_repeat |= table.key.replace(key).is_some();
        }
        if is_repeat { refuse(start, "the table already has this") } else { comment(parser) }
    })?;
    match mentioned.into_iter().find(|(_, name)| !known.contains(name)) {
        Some((start, name)) => refuse(start, format!("the table has no column `{name}`")),
        None if table.columns.iter().all(|column| column.stored_type().is_none()) => {
            refuse(place(parser), "the table needs a column that is not computed")
        }
        None => Ok(table),
    }
}

fn column(parser: &mut Parser<'_>) -> Parsed<Column> {
    let name = parser.parse_identifier()?.value;
    if parser.parse_keyword(Keyword::AS) {
        let (start, place) = (parser.index(), place(parser));
        let expr = Box::new(shallow(parser.parse_expr()?, place)?);
        return Ok(Column::new(name, Origin::Computed { expr, text: text_since(parser, start) }));
    }
    let (Declared { kind, digits, is_instant, .. }, start) = (column_type(parser)?, place(parser));
    if !eat(parser, "METADATA") {
        return Ok(Column { name, origin: Origin::Field(kind), digits, is_instant });
    }
    let key = if parser.parse_keyword(Keyword::FROM) { parser.parse_literal_string()? } else { name.clone() };
    let (is_time, is_text) = (matches!(kind, DataType::Timestamp(..)), kind == DataType::Utf8);
    let (part, fits) = match key.to_lowercase().trim_start_matches("value.") {
        "ingestion-timestamp" => (Metadata::IngestionTime, is_time),
        "source.timestamp" => (Metadata::SourceTime, is_time),
        "source.database" => (Metadata::SourceDatabase, is_text),
        "source.schema" => (Metadata::SourceSchema, is_text),
        "source.table" => (Metadata::SourceTable, is_text),
        "topic" => (Metadata::Topic, is_text),
        "partition" => (Metadata::Partition, kind.is_integer()),
        "offset" => (Metadata::Offset, kind.is_integer()),
        "timestamp" => (Metadata::Timestamp, is_time),
        "key" => (Metadata::Key, matches!(kind, DataType::Utf8 | DataType::Binary)),
        "headers" => (Metadata::Headers, matches!(kind, DataType::Map(..) | DataType::List(_))),
        _ => (Metadata::Topic, false),
    };
    let known = "topic STRING, partition INT, offset BIGINT, timestamp TIMESTAMP, key STRING or BYTES, \
                 and headers MAP<STRING, BYTES>";
    if !fits {
        return refuse(start, format!("there is no metadata `{key}` of this type; there is {known}"));
    }
    Ok(Column { name, origin: Origin::Metadata { part, kind, is_virtual: eat(parser, "VIRTUAL") }, digits, is_instant })
}

fn watermark(parser: &mut Parser<'_>) -> Parsed<Watermark> {
    parser.advance_token();
    parser.advance_token();
    let column = parser.parse_identifier()?.value;
    parser.expect_keyword_is(Keyword::AS)?;
    let start = place(parser);
    let expr = shallow(parser.parse_expr()?, start)?;
    let is_own = |expr: &Expr| matches!(expr, Expr::Identifier(name) if name.value == column);
    let millis = match &expr {
        Expr::BinaryOp { left, op: BinaryOperator::Minus, right } if is_own(left) => {
            interval_millis(right).or_else(|reason| refuse(start, reason))?
        }
        _ if is_own(&expr) => 0,
        _ => -1,
    };
    match u64::try_from(millis) {
        Ok(millis) => Ok(Watermark { column, delay: Duration::from_millis(millis) }),
        Err(_) => {
            refuse(start, format!("a watermark is its column less a delay, as in {column} - INTERVAL '5' SECOND"))
        }
    }
}

pub(super) fn comment(parser: &mut Parser<'_>) -> Parsed<()> {
    if parser.parse_keyword(Keyword::COMMENT) { parser.parse_literal_string().map(drop) } else { Ok(()) }
}

/// No error here shows what it found, since that may be a password.
pub(super) fn options(parser: &mut Parser<'_>) -> Parsed<Vec<(String, String)>> {
    quietly(parser, &Token::LParen, "`(`")?;
    let mut known = HashSet::new();
    let options = parser.parse_comma_separated(|parser| match (place(parser), option(parser)?) {
        (start, (key, _)) if !known.insert(key.clone()) => refuse(start, format!("'{key}' is given twice")),
        (_, option) => Ok(option),
    })?;
    quietly(parser, &Token::RParen, "`,` or `)`").map(|()| options)
}

pub(super) fn option(parser: &mut Parser<'_>) -> Parsed<(String, String)> {
    let text = |parser: &mut Parser<'_>| match (place(parser), parser.next_token().token) {
        (_, Token::SingleQuotedString(text)) => Ok(text),
        (start, _) => refuse(start, "expected text in single quotes, as in 'key' = 'value'"),
    };
    let key = text(parser)?;
    quietly(parser, &Token::Eq, "`=`")?;
    Ok((key, text(parser)?))
}

fn quietly(parser: &mut Parser<'_>, token: &Token, what: &str) -> Parsed<()> {
    if parser.consume_token(token) { Ok(()) } else { refuse(place(parser), format!("expected {what}")) }
}
