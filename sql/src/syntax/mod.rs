//! A script's statements. Queries are sqlparser's; the rest is Flink's dialect, which it lacks.

mod ddl;
mod depth;
mod forms;
mod hints;
mod intervals;
mod tokens;
mod types;

use datafusion::sql::sqlparser::ast::{Ident, Query};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
pub(crate) use ddl::{Column, Definition, Metadata, Origin};
pub(crate) use forms::makes_json;
use hints::Hint;
use hybrid_source::{Error, Result};
pub(crate) use intervals::{Length, interval, interval_millis};
pub(crate) use tokens::parser;
pub(crate) use types::Declared;

type Parsed<T> = Result<T, ParserError>;

pub(crate) struct Located {
    pub(crate) line: u64,
    pub(crate) syntax: Syntax,
}

pub(crate) enum Syntax {
    Table { name: Name, definition: Definition, options: Vec<(String, String)> },
    View { name: Name, select: Select },
    Set { key: String, value: String },
    Run { target: Option<Target>, select: Select, is_explained: bool },
}

pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) may_exist: bool,
}

pub(crate) struct Target {
    pub(crate) table: Ident,
    pub(crate) columns: Option<Vec<String>>,
    /// From a hint.
    pub(crate) options: Vec<(String, String)>,
}

#[derive(Clone)]
pub(crate) struct Select {
    pub(crate) query: Box<Query>,
    /// The same however it is spaced or commented.
    pub(crate) text: String,
    /// The same query as text that can be parsed again, without its hints.
    pub(crate) source: String,
    pub(crate) hinted: Vec<Hinted>,
}

/// A use of a table with other options, and the name that stands for it in the query.
#[derive(Clone)]
pub(crate) struct Hinted {
    pub(crate) name: String,
    pub(crate) table: String,
    pub(crate) options: Vec<(String, String)>,
}

pub(crate) fn script(text: &str) -> Result<Vec<Located>> {
    let (parsers, mut hints) = tokens::statements(text)?;
    let parse = |mut parser| whole(&mut parser, statement).map(|located| with_hints(located, &mut hints));
    let statements = parsers.into_iter().map(parse).collect::<Result<_>>()?;
    hints::check_none_left(&hints).map(|()| statements)
}

fn with_hints(mut located: Located, hints: &mut Vec<Hint>) -> Located {
    if let Syntax::Run { target: Some(target), .. } = &mut located.syntax {
        target.options = hints::take(hints, &target.table).unwrap_or_default();
    }
    if let Syntax::Run { select, .. } | Syntax::View { select, .. } = &mut located.syntax {
        hints::apply(hints, select);
    }
    located
}

/// Reads a [`Select::source`].
pub(crate) fn query(source: &str) -> Result<Select> {
    whole(&mut tokens::users_parser(source)?, select)
}

pub(crate) fn declared_type(text: &str) -> Result<Declared> {
    whole(&mut parser(text)?, types::column_type)
}

/// What stands between the brackets of `CREATE TABLE`.
pub(crate) fn definition(text: &str) -> Result<Definition> {
    whole(&mut tokens::users_parser(text)?, ddl::definition)
}

fn whole<T>(parser: &mut Parser<'_>, parse: impl FnOnce(&mut Parser<'_>) -> Parsed<T>) -> Result<T> {
    let parsed = parse(parser).and_then(|parsed| match parser.peek_token_ref().token {
        Token::EOF | Token::SemiColon => Ok(parsed),
        _ => parser.expected_ref("the end of the statement", parser.peek_token_ref()),
    });
    parsed.map_err(|error| {
        let here = tokens::place(parser);
        match error {
            ParserError::RecursionLimitExceeded => at(here, "it is nested too deeply"),
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                let (reason, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
                let own = place.split_once(", Column: ");
                let own = own.and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
                at(own.unwrap_or(here), reason.replacen("Expected:", "expected", 1).replacen("found:", "found", 1))
            }
        }
    })
}

fn at(place: Location, reason: impl std::fmt::Display) -> Error {
    Error::config(format!("line {}, column {}: {reason}", place.line, place.column))
}

fn refuse<T>(place: Location, reason: impl std::fmt::Display) -> Parsed<T> {
    Err(ParserError::ParserError(format!("{reason}{place}")))
}

fn statement(parser: &mut Parser<'_>) -> Parsed<Located> {
    let line = tokens::place(parser).line;
    let syntax = if parser.parse_keyword(Keyword::CREATE) {
        create(parser)?
    } else if parser.parse_keyword(Keyword::SET) {
        let (key, value) = ddl::option(parser)?;
        Syntax::Set { key, value }
    } else {
        let is_explained = parser.parse_keyword(Keyword::EXPLAIN);
        let _optional = is_explained && parser.parse_keywords(&[Keyword::PLAN, Keyword::FOR]);
        let target = parser.parse_keyword(Keyword::INSERT).then(|| target(parser)).transpose()?;
        if target.is_none() && !begins_query(&parser.peek_token_ref().token) {
            let expected = "CREATE TABLE, CREATE VIEW, SET, SELECT, INSERT INTO or EXPLAIN";
            return parser.expected_ref(expected, parser.peek_token_ref());
        }
        Syntax::Run { target, select: select(parser)?, is_explained }
    };
    Ok(Located { line, syntax })
}

fn begins_query(token: &Token) -> bool {
    let first = [Keyword::SELECT, Keyword::WITH, Keyword::VALUES];
    *token == Token::LParen || matches!(token, Token::Word(word) if first.contains(&word.keyword))
}

fn create(parser: &mut Parser<'_>) -> Parsed<Syntax> {
    let _optional = parser.parse_keyword(Keyword::TEMPORARY);
    let is_view = parser.expect_one_of_keywords(&[Keyword::TABLE, Keyword::VIEW])? == Keyword::VIEW;
    let may_exist = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    let name = Name { text: parser.parse_identifier()?.value, may_exist };
    if is_view {
        parser.expect_keyword_is(Keyword::AS)?;
        return Ok(Syntax::View { name, select: select(parser)? });
    }
    let mut definition = bracketed(parser, ddl::definition)?;
    ddl::comment(parser)?;
    let start = tokens::place(parser);
    if parser.parse_keywords(&[Keyword::PARTITIONED, Keyword::BY]) {
        let columns = names(parser)?;
        if let Some(name) = columns.iter().find(|name| definition.columns.iter().all(|column| column.name != **name)) {
            return refuse(start, format!("the table has no column `{name}`"));
        }
        definition.partitioned_by = columns;
    }
    parser.expect_keyword_is(Keyword::WITH)?;
    Ok(Syntax::Table { name, definition, options: ddl::options(parser)? })
}

fn target(parser: &mut Parser<'_>) -> Parsed<Target> {
    parser.expect_keyword_is(Keyword::INTO)?;
    let table = parser.parse_identifier()?;
    let has_columns =
        parser.peek_token_ref().token == Token::LParen && !begins_query(&parser.peek_nth_token_ref(1).token);
    Ok(Target { table, columns: has_columns.then(|| names(parser)).transpose()?, options: Vec::new() })
}

fn select(parser: &mut Parser<'_>) -> Parsed<Select> {
    let (start, place) = (parser.index(), tokens::place(parser));
    let query = depth::shallow(parser.parse_query()?, place)?;
    let (text, source) = (tokens::text_since(parser, start), tokens::source_since(parser, start));
    Ok(Select { query, text, source, hinted: Vec::new() })
}

fn names(parser: &mut Parser<'_>) -> Parsed<Vec<String>> {
    bracketed(parser, |parser| parser.parse_comma_separated(|parser| Ok(parser.parse_identifier()?.value)))
}

fn bracketed<T>(parser: &mut Parser<'_>, parse: impl FnOnce(&mut Parser<'_>) -> Parsed<T>) -> Parsed<T> {
    parser.expect_token(&Token::LParen)?;
    let parsed = parse(parser)?;
    parser.expect_token(&Token::RParen).map(|_| parsed)
}
