//! The expressions that Flink spells with words of its own. Each becomes a call, or a form that sqlparser has.

use datafusion::sql::sqlparser::ast::{BinaryOperator, CastKind, DataType, Expr, Ident, ObjectName, Value};
use datafusion::sql::sqlparser::dialect::Precedence;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens::{eat, is, place, source_since};
use super::types::column_type;
use super::{Parsed, bracketed, refuse};
use crate::rewrite::template::{function, text};

type Form = fn(&mut Parser<'_>) -> Parsed<Expr>;

pub(super) fn prefix(parser: &mut Parser<'_>) -> Option<Parsed<Expr>> {
    let (first, second) = (parser.peek_token_ref(), &parser.peek_nth_token_ref(1).token);
    if is(first, "MAP") && *second == Token::LBracket {
        return Some(map(parser));
    }
    let forms: [(&str, Form); 7] = [
        ("CAST", |parser| cast(parser, CastKind::Cast)),
        ("TRY_CAST", |parser| cast(parser, CastKind::TryCast)),
        ("JSON_VALUE", json_value),
        ("JSON_QUERY", json_query),
        ("JSON_EXISTS", json_exists),
        ("JSON_ARRAY", |parser| json_container(parser, false)),
        ("JSON_OBJECT", |parser| json_container(parser, true)),
    ];
    let (_, form) = forms.into_iter().find(|(name, _)| *second == Token::LParen && is(first, name))?;
    parser.advance_token();
    Some(bracketed(parser, form))
}

/// `BETWEEN SYMMETRIC`, whose bounds may be in either order.
pub(super) fn infix(parser: &mut Parser<'_>, value: &Expr) -> Option<Parsed<Expr>> {
    let skipped = usize::from(is(parser.peek_token_ref(), "NOT"));
    if !is(parser.peek_nth_token_ref(skipped), "BETWEEN") || !is(parser.peek_nth_token_ref(skipped + 1), "SYMMETRIC") {
        return None;
    }
    (0..skipped + 2).for_each(|_| parser.advance_token());
    let mut parse = || {
        let precedence = super::tokens::precedence(Precedence::Between);
        let low = parser.parse_subexpr(precedence)?;
        parser.expect_keyword_is(Keyword::AND)?;
        let (high, negated) = (parser.parse_subexpr(precedence)?, skipped == 1);
        let between = |low: &Expr, high: &Expr| {
            let [expr, low, high] = [value, low, high].map(|own| Box::new(own.clone()));
            Box::new(Expr::Between { expr, negated, low, high })
        };
        let op = if negated { BinaryOperator::And } else { BinaryOperator::Or };
        Ok(Expr::Nested(Box::new(Expr::BinaryOp { left: between(&low, &high), op, right: between(&high, &low) })))
    };
    Some(parse())
}

fn map(parser: &mut Parser<'_>) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LBracket)?;
    let parts = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RBracket).map(|_| function("MAP_OF", parts))
}

fn cast(parser: &mut Parser<'_>, kind: CastKind) -> Parsed<Expr> {
    let expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let data_type = if ["ARRAY", "MAP", "ROW"].iter().any(|name| is(parser.peek_token_ref(), name)) {
        DataType::Custom(ObjectName::from(vec![Ident::new(type_text(parser)?)]), Vec::new())
    } else {
        parser.parse_data_type()?
    };
    Ok(Expr::Cast { kind, expr, data_type, format: None })
}

fn type_text(parser: &mut Parser<'_>) -> Parsed<String> {
    let start = parser.index();
    column_type(parser).map(|_| source_since(parser, start))
}

/// The first of the words that is next.
fn one_of(parser: &mut Parser<'_>, words: &[&'static str]) -> Option<&'static str> {
    words.iter().copied().find(|word| eat(parser, word))
}

fn expect(parser: &mut Parser<'_>, words: &[&'static str]) -> Parsed<&'static str> {
    one_of(parser, words).map_or_else(|| refuse(place(parser), format!("expected {}", words.join(" or "))), Ok)
}

fn text_and_path(parser: &mut Parser<'_>) -> Parsed<Vec<Expr>> {
    let json = parser.parse_expr()?;
    parser.expect_token(&Token::Comma)?;
    Ok(vec![json, parser.parse_expr()?])
}

/// After a choice: 0 for `ON EMPTY`, and 1 for `ON ERROR`.
fn occasion(parser: &mut Parser<'_>) -> Parsed<usize> {
    expect(parser, &["ON"])?;
    Ok(usize::from(expect(parser, &["EMPTY", "ERROR"])? == "ERROR"))
}

fn json_value(parser: &mut Parser<'_>) -> Parsed<Expr> {
    let mut arguments = text_and_path(parser)?;
    arguments.push(text(if eat(parser, "RETURNING") { type_text(parser)? } else { "STRING".into() }));
    let null = || Expr::value(Value::Null);
    let mut clauses = [[text("NULL"), null()], [text("NULL"), null()]];
    while let Some(choice) = one_of(parser, &["NULL", "ERROR", "DEFAULT"]) {
        let default = if choice == "DEFAULT" { parser.parse_expr()? } else { null() };
        clauses[occasion(parser)?] = [text(choice), default];
    }
    arguments.extend(clauses.into_iter().flatten());
    Ok(function("JSON_VALUE", arguments))
}

fn json_query(parser: &mut Parser<'_>) -> Parsed<Expr> {
    let (mut arguments, mut wrapper) = (text_and_path(parser)?, "WITHOUT");
    if let Some(word) = one_of(parser, &["WITHOUT", "WITH"]) {
        if word == "WITH" {
            wrapper = one_of(parser, &["CONDITIONAL", "UNCONDITIONAL"]).unwrap_or("UNCONDITIONAL");
        }
        eat(parser, "ARRAY");
        expect(parser, &["WRAPPER"])?;
    }
    let mut clauses = ["NULL"; 2];
    while let Some(choice) = one_of(parser, &["NULL", "ERROR", "EMPTY"]) {
        let choice = if choice == "EMPTY" { expect(parser, &["ARRAY", "OBJECT"])? } else { choice };
        clauses[occasion(parser)?] = choice;
    }
    arguments.extend([wrapper].into_iter().chain(clauses).map(text));
    Ok(function("JSON_QUERY", arguments))
}

fn json_exists(parser: &mut Parser<'_>) -> Parsed<Expr> {
    let mut arguments = text_and_path(parser)?;
    let choice = one_of(parser, &["TRUE", "FALSE", "UNKNOWN", "ERROR"]);
    if choice.is_some() {
        expect(parser, &["ON"]).and_then(|_| expect(parser, &["ERROR"]))?;
    }
    arguments.push(text(choice.unwrap_or("FALSE")));
    Ok(function("JSON_EXISTS", arguments))
}

fn json_container(parser: &mut Parser<'_>, is_object: bool) -> Parsed<Expr> {
    let part = |parser: &mut Parser<'_>| {
        let _optional = is_object && !is(parser.peek_nth_token_ref(1), "VALUE") && eat(parser, "KEY");
        let first = parser.parse_expr()?;
        if !is_object {
            return Ok(vec![first]);
        }
        expect(parser, &["VALUE"])?;
        Ok(vec![first, parser.parse_expr()?])
    };
    let is_empty = parser.peek_token_ref().token == Token::RParen;
    let parts = if is_empty { Vec::new() } else { parser.parse_comma_separated(part)?.concat() };
    let nulls = one_of(parser, &["NULL", "ABSENT"]);
    if nulls.is_some() {
        expect(parser, &["ON"]).and_then(|_| expect(parser, &["NULL"]))?;
    }
    let kinds: String = parts.iter().map(|part| if makes_json(part) { 'j' } else { 'v' }).collect();
    let head = vec![text(nulls.unwrap_or(if is_object { "NULL" } else { "ABSENT" })), text(kinds)];
    Ok(function(if is_object { "JSON_OBJECT" } else { "JSON_ARRAY" }, [head, parts].concat()))
}

/// Its text goes into other JSON as it is, and not as a string.
pub(crate) fn makes_json(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => makes_json(inner),
        Expr::Function(own) => {
            ["json_object", "json_array"].contains(&own.name.to_string().to_lowercase().trim_matches(['`', '$']))
        }
        _ => false,
    }
}
