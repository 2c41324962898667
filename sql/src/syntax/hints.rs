//! Hints, as in `FROM t /*+ OPTIONS('start' = 'latest') */`. Each is obeyed or refused.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::sql::sqlparser::ast::{Ident, ObjectName, TableAlias, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Whitespace};
use hybrid_source::Result;

use super::{Hinted, Select, at, ddl, tokens};

/// An `OPTIONS` hint that no table has taken yet.
pub(super) struct Hint {
    place: Location,
    /// Where the token before it begins.
    after: Location,
    options: Vec<(String, String)>,
}

/// `tokens` still have their comments.
pub(super) fn all(tokens: &[TokenWithSpan]) -> Result<Vec<Hint>> {
    let (mut hints, mut after) = (Vec::new(), Location::empty());
    for TokenWithSpan { token, span } in tokens {
        match token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) if let Some(text) = comment.strip_prefix('+') => {
                hints.push(Hint { place: span.start, after, options: options(text, span.start)? });
            }
            Token::Whitespace(_) => {}
            _ => after = span.start,
        }
    }
    Ok(hints)
}

/// No error here shows the hint, since that may hold a password.
fn options(text: &str, place: Location) -> Result<Vec<(String, String)>> {
    let malformed = || at(place, "the hint must be like /*+ OPTIONS('key' = 'value') */");
    let mut parser = tokens::parser(text).map_err(|_| malformed())?;
    let Token::Word(name) = parser.next_token().token else { return Err(malformed()) };
    match name.value.to_uppercase().as_str() {
        "OPTIONS" => {
            ddl::options(&mut parser).ok().filter(|_| parser.peek_token_ref().token == Token::EOF).ok_or_else(malformed)
        }
        "STATE_TTL" => {
            Err(at(place, "the hint STATE_TTL is not supported").with_help("SET 'table.exec.state.ttl' instead"))
        }
        other => {
            Err(at(place, format!("the hint {other} is not supported")).with_help("remove it; only OPTIONS is obeyed"))
        }
    }
}

/// The options of the hint that follows this name, if one does.
pub(super) fn take(hints: &mut Vec<Hint>, name: &Ident) -> Option<Vec<(String, String)>> {
    let place = hints.iter().position(|hint| hint.after == name.span.start)?;
    Some(hints.remove(place).options)
}

/// Gives each table that has a hint a name of its own.
pub(super) fn apply(hints: &mut Vec<Hint>, select: &mut Select) {
    let _ = select.query.visit(&mut Renamer { hints, hinted: &mut select.hinted });
}

pub(super) fn check_none_left(hints: &[Hint]) -> Result<()> {
    hints
        .first()
        .map_or(Ok(()), |hint| Err(at(hint.place, "an OPTIONS hint must follow the name of a table, and only one may")))
}

struct Renamer<'a> {
    hints: &'a mut Vec<Hint>,
    hinted: &'a mut Vec<Hinted>,
}

impl VisitorMut for Renamer<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<()> {
        // A view of one script may meet a query of another.
        static COUNT: AtomicU64 = AtomicU64::new(0);
        if let TableFactor::Table { name, alias, .. } = relation
            && let [only] = &name.0[..]
            && let Some(table) = only.as_ident().cloned()
            && let Some(options) = take(self.hints, &table)
        {
            let own = format!("{}$hint{}", table.value, COUNT.fetch_add(1, Ordering::Relaxed));
            *name = ObjectName::from(vec![Ident::with_quote('`', &own)]);
            self.hinted.push(Hinted { name: own, table: table.value.clone(), options });
            alias.get_or_insert(TableAlias { explicit: true, name: table, columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }
}
