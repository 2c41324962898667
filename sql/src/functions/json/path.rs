//! The paths of the JSON functions, such as `lax $.items[0].name`.

use std::collections::BTreeMap;

use hybrid_source::{Error, Result};
use serde_json::value::RawValue;

pub(super) struct Path<'a> {
    /// If so, what is not there is empty. Otherwise it is an error.
    pub(super) is_lax: bool,
    steps: Vec<Step<'a>>,
}

enum Step<'a> {
    Member(&'a str),
    /// One below 0 counts from the end.
    Item(i64),
    EveryItem,
}

pub(super) enum Found<'a> {
    Nothing,
    One(&'a RawValue),
    /// A path with `[*]` gives an array of all that it finds.
    Several(Vec<&'a RawValue>),
}

pub(super) fn members(value: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    value.get().starts_with('{').then(|| serde_json::from_str(value.get()).ok())?
}

pub(super) fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

/// As in Flink, what follows the first value is not looked at.
pub(super) fn document(text: &str) -> Option<&RawValue> {
    serde_json::Deserializer::from_str(text).into_iter().next()?.ok()
}

impl<'a> Path<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        Self::read(text).ok_or_else(|| {
            Error::config(format!("the path '{text}' is not supported"))
                .with_help("a path is lax or strict, $, and then steps such as .name, ['name'], [0] and [*]")
        })
    }

    fn read(text: &'a str) -> Option<Self> {
        let (mode, mut rest) = text.trim().split_once('$')?;
        let is_lax = match mode.trim().to_lowercase().as_str() {
            "lax" => true,
            "" | "strict" => false,
            _ => return None,
        };
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = match rest.strip_prefix(".[").or(rest.strip_prefix('[')) {
                Some(inside) => Self::bracketed(inside)?,
                None => {
                    let rest = rest.strip_prefix('.')?;
                    let (name, after) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                    (!name.is_empty() && !name.contains(['*', '(', ' '])).then_some((Step::Member(name), after))?
                }
            };
            steps.push(step);
            rest = after;
        }
        Some(Self { is_lax, steps })
    }

    fn bracketed(text: &'a str) -> Option<(Step<'a>, &'a str)> {
        if let Some(quote @ ('\'' | '"')) = text.chars().next() {
            let (name, after) = text[1..].split_once(quote).filter(|(name, _)| !name.contains('\\'))?;
            return Some((Step::Member(name), after.strip_prefix(']')?));
        }
        let (inside, after) = text.split_once(']')?;
        Some((if inside == "*" { Step::EveryItem } else { Step::Item(inside.trim().parse().ok()?) }, after))
    }

    pub(super) fn find<'t>(&self, text: &'t str) -> Found<'t> {
        let (mut found, mut is_several) = (Vec::from_iter(document(text)), false);
        for step in &self.steps {
            if found.is_empty() && !is_several {
                break;
            }
            let next =
                |value: &&'t RawValue| -> Option<Vec<&'t RawValue>> {
                    Some(match step {
                        Step::Member(name) => vec![members(value)?.remove(*name)?],
                        Step::Item(place) => {
                            let items = items(value)?;
                            vec![*items.get(
                                usize::try_from(if *place < 0 { place + items.len() as i64 } else { *place }).ok()?,
                            )?]
                        }
                        Step::EveryItem => items(value).or_else(|| Some(members(value)?.into_values().collect()))?,
                    })
                };
            found = found.iter().filter_map(next).flatten().collect();
            is_several |= matches!(step, Step::EveryItem);
        }
        match found[..] {
            _ if is_several => Found::Several(found),
            [only] if only.get() != "null" => Found::One(only),
            _ => Found::Nothing,
        }
    }
}
