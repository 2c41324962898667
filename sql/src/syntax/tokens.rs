//! The dialect, the limits on a script's size, and the few tokens that sqlparser must not see.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use hybrid_source::{Error, Result};

use super::hints::{self, Hint};
use super::{Parsed, at, forms};

const MOST_BYTES: usize = 4 << 20;
/// A chain of operators is a tree of that depth, and dropping it takes stack.
const MOST_TOKENS: usize = 20_000;

/// Unlike sqlparser's generic dialect, it takes `user` for a name.
#[derive(Debug)]
struct Flink;

impl Dialect for Flink {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_select_wildcard_except(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Parsed<Expr>> {
        forms::prefix(parser)
    }

    fn parse_infix(&self, parser: &mut Parser<'_>, left: &Expr, _: u8) -> Option<Parsed<Expr>> {
        forms::infix(parser, left)
    }
}

pub(super) fn precedence(of: Precedence) -> u8 {
    Flink.prec_value(of)
}

/// For text of ours. Its tokens have no places, since those would be taken for places in the script.
pub(crate) fn parser(text: &str) -> Result<Parser<'static>> {
    parser_of(&without_spaces(tokens(text)?).into_iter().map(|own| TokenWithSpan::wrap(own.token)).collect::<Vec<_>>())
}

/// A parser for each statement, which ends in its semicolon if it has one, and the hints of them all.
pub(super) fn statements(text: &str) -> Result<(Vec<Parser<'static>>, Vec<Hint>)> {
    let (tokens, hints) = users_tokens(text)?;
    let statements = tokens.split_inclusive(|token| token.token == Token::SemiColon);
    let parsers = statements.filter(|statement| statement[0].token != Token::SemiColon).map(parser_of);
    Ok((parsers.collect::<Result<_>>()?, hints))
}

pub(super) fn users_parser(text: &str) -> Result<Parser<'static>> {
    parser_of(&users_tokens(text)?.0)
}

fn users_tokens(text: &str) -> Result<(Vec<TokenWithSpan>, Vec<Hint>)> {
    let tokens = tokens(text)?;
    let (hints, tokens) = (hints::all(&tokens)?, without_spaces(tokens));
    let is_ours = |pair: &&[TokenWithSpan]| matches!((&pair[0].token, &pair[1].token), (Token::Word(name), Token::LParen) if name.value.starts_with('$'));
    match tokens.windows(2).find(is_ours) {
        Some(call) => Err(at(call[0].span.start, "a function's name cannot begin with `$`")),
        None => Ok((tokens, hints)),
    }
}

fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MOST_BYTES {
        return Err(Error::config("the script is longer than the limit of 4 MiB"));
    }
    let tokens = Tokenizer::new(&Flink, text.trim_start_matches('\u{feff}')).tokenize_with_location();
    tokens.map_err(|error| at(error.location, error.message))
}

fn without_spaces(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens
}

fn parser_of(tokens: &[TokenWithSpan]) -> Result<Parser<'static>> {
    if let Some(extra) = tokens.get(MOST_TOKENS) {
        return Err(at(extra.span.start, format!("the statement has more than the limit of {MOST_TOKENS} tokens")));
    }
    Ok(Parser::new(&Flink).with_tokens_with_locations(with_plain_arguments(tokens)))
}

/// `SESSION(TABLE t PARTITION BY k, …)` becomes `SESSION(t, PARTITION => k, …)`.
fn with_plain_arguments(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let (mut plain, mut rest, mut depths) = (Vec::with_capacity(tokens.len()), tokens, Vec::new());
    while let [first, after @ ..] = rest {
        let is_in_window = depths.last() == Some(&true);
        match (&first.token, after) {
            (Token::LParen, _) => {
                let is_window =
                    |last: &TokenWithSpan| ["TUMBLE", "HOP", "SESSION", "CUMULATE"].iter().any(|name| is(last, name));
                depths.push(plain.last().is_some_and(is_window));
            }
            (Token::RParen, _) => _ = depths.pop(),
            _ if is_in_window && is(first, "TABLE") => {
                rest = after;
                continue;
            }
            (_, [by, keys @ ..]) if is_in_window && is(first, "PARTITION") && is(by, "BY") => {
                let named = [Token::Comma, Token::make_word("PARTITION", Some('`')), Token::RArrow];
                plain.extend(named.map(|token| TokenWithSpan::new(token, first.span)));
                rest = keys;
                continue;
            }
            _ => {}
        }
        plain.push(first.clone());
        rest = after;
    }
    plain
}

pub(super) fn is(token: &TokenWithSpan, name: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(name))
}

pub(super) fn eat(parser: &mut Parser<'_>, name: &str) -> bool {
    is(parser.peek_token_ref(), name).then(|| parser.advance_token()).is_some()
}

/// Where the next token begins, or else where the last one ends.
pub(super) fn place(parser: &Parser<'_>) -> Location {
    let last = || (0..parser.index()).rev().map(|index| parser.token_at(index).span.end).find(|end| end.line > 0);
    Some(parser.peek_token_ref().span.start).filter(|start| start.line > 0).or_else(last).unwrap_or(Location::new(1, 1))
}

/// Checkpoints keep this text, so it must not depend on sqlparser's version.
pub(super) fn text_since(parser: &Parser<'_>, start: usize) -> String {
    const ANY_CASE: &str = "select distinct from where group by having filter as and or not is null in union all \
                            interval table descriptor tumble hop session count sum avg min max";
    let spell = |index| match &parser.token_at(index).token {
        Token::Word(word) if ANY_CASE.split(' ').any(|known| known.eq_ignore_ascii_case(&word.value)) => {
            word.value.to_uppercase()
        }
        Token::Word(word) if word.value.chars().all(|letter| Flink.is_identifier_part(letter)) => word.value.clone(),
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    };
    (start..parser.index()).map(spell).collect::<Vec<_>>().join(" ")
}

/// Text that gives the same tokens again.
pub(super) fn source_since(parser: &Parser<'_>, start: usize) -> String {
    let spell = |index| match &parser.token_at(index).token {
        Token::Word(word) if word.quote_style.is_some() => crate::rewrite::template::quoted(&word.value),
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
        other => other.to_string(),
    };
    (start..parser.index()).map(spell).collect::<Vec<_>>().join(" ")
}
