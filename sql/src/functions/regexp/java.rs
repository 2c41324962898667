//! Java's regular expressions, and SQL's patterns, as those of the `fancy-regex` crate.

use std::cell::RefCell;
use std::fmt::Write;
use std::iter::Peekable;
use std::ops::Range;
use std::rc::Rc;
use std::str::Chars;

use fancy_regex::Regex;
use hashbrown::HashMap;
use hybrid_source::{Error, Result};

const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const MOST_CACHED: usize = 64;
/// Java's are ASCII's.
const POSIX: [&str; 12] =
    ["Alpha", "Digit", "Alnum", "Upper", "Lower", "Punct", "Space", "XDigit", "Graph", "Print", "Blank", "Cntrl"];

pub(super) struct Pattern {
    plain: Regex,
    /// Java's `$` also matches before a last line break. That takes the slower engine, so it is only for such texts.
    before_break: Option<Regex>,
}

impl Pattern {
    /// From this thread's cache, if it is there.
    pub(super) fn of(java: &str) -> Result<Rc<Self>> {
        thread_local!(static CACHE: RefCell<HashMap<String, Rc<Pattern>>> = RefCell::default());
        CACHE.with_borrow_mut(|cache| {
            if let Some(known) = cache.get(java) {
                return Ok(known.clone());
            }
            if cache.len() == MOST_CACHED {
                cache.clear();
            }
            let refused = |reason| Error::data(format!("the regular expression '{java}' is not supported: {reason}"));
            let pattern = Rc::new(Self::compile(java).map_err(refused)?);
            cache.insert(java.into(), pattern.clone());
            Ok(pattern)
        })
    }

    fn compile(java: &str) -> Result<Self, String> {
        let compile = |text: &str| Regex::new(text).map_err(|error| error.to_string());
        let (plain, careful) = (translate(java, r"\z")?, translate(java, &format!(r"(?=(?:\r\n|[{LINE_ENDS}])?\z)"))?);
        Ok(Self {
            before_break: if careful == plain { None } else { Some(compile(&careful)?) },
            plain: compile(&plain)?,
        })
    }

    fn for_text(&self, text: &str) -> &Regex {
        let has_break = || text.ends_with(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']);
        self.before_break.as_ref().filter(|_| has_break()).unwrap_or(&self.plain)
    }

    pub(super) fn groups(&self) -> usize {
        self.plain.captures_len() - 1
    }

    pub(super) fn find(&self, text: &str, from: usize) -> Result<Option<Range<usize>>> {
        Ok(self.for_text(text).find_from_pos(text, from).map_err(Error::data)?.map(|found| found.range()))
    }

    /// A group of the first match from there on.
    pub(super) fn group<'t>(&self, text: &'t str, from: usize, group: usize) -> Result<Option<&'t str>> {
        if group == 0 {
            return Ok(self.find(text, from)?.map(|found| &text[found]));
        }
        let groups = self.for_text(text).captures_from_pos(text, from).map_err(Error::data)?;
        Ok(groups.and_then(|groups| groups.get(group)).map(|found| &text[found.range()]))
    }

    /// As in Java, an empty match may follow another match at once.
    pub(super) fn find_all(&self, text: &str) -> Result<Vec<Range<usize>>> {
        let (mut all, mut from) = (Vec::new(), 0);
        while from <= text.len()
            && let Some(found) = self.find(text, from)?
        {
            let next = text[found.end..].chars().next();
            if found.is_empty() && next.is_some_and(|letter| letter.len_utf16() > 1) {
                return Err(crate::functions::rows::flink_errs(
                    "an empty match at a character outside Unicode's first plane",
                ));
            }
            from = found.end + if found.is_empty() { next.map_or(1, char::len_utf8) } else { 0 };
            all.push(found);
        }
        Ok(all)
    }
}

/// `end` is what stands for `$`.
fn translate(java: &str, end: &str) -> Result<String, String> {
    let (mut letters, mut out) = (java.chars().peekable(), String::new());
    // How deep in brackets it is, and the flags in each open group.
    let (mut depth, mut flags) = (0, vec![String::new()]);
    while let Some(letter) = letters.next() {
        let has = |flag: char| flags.last().is_some_and(|own| own.contains(flag));
        match letter {
            '\\' => escape(&mut letters, &mut out)?,
            _ if has('i') && !letter.is_ascii() && (letter.is_uppercase() || letter.is_lowercase()) => {
                return Err("Java ignores case only in ASCII".into());
            }
            '[' if depth > 0 && letters.peek() == Some(&':') => {
                return Err("Java has no classes such as [:alpha:]".into());
            }
            '[' => {
                depth += 1;
                out.push('[');
                out.extend(letters.next_if_eq(&'^'));
                out.push_str(letters.next_if_eq(&']').map_or("", |_| r"\]"));
            }
            ']' if depth > 0 => {
                depth -= 1;
                out.push(']');
            }
            '~' if depth > 0 => literal(letter, &mut out),
            '-' if depth > 0 && out.ends_with('-') => literal(letter, &mut out),
            _ if depth > 0 => out.push(letter),
            '.' if !has('s') => _ = write!(out, "[^{LINE_ENDS}]"),
            '$' if !has('m') => out.push_str(end),
            '(' => group(&mut letters, &mut flags, &mut out)?,
            ')' => {
                flags.pop().filter(|_| !flags.is_empty()).ok_or("it closes a group that is not open")?;
                out.push(')');
            }
            _ => out.push(letter),
        }
    }
    Ok(out)
}

fn group(letters: &mut Peekable<Chars<'_>>, flags: &mut Vec<String>, out: &mut String) -> Result<(), String> {
    let mut own = flags.last().cloned().unwrap_or_default();
    out.push('(');
    if letters.next_if_eq(&'?').is_some() {
        let given: String =
            std::iter::from_fn(|| letters.next_if(|own| own.is_ascii_alphabetic() || *own == '-')).collect();
        if given.contains(|flag| !"ism-".contains(flag)) {
            return Err("the flags are i, s and m".into());
        }
        let (on, off) = given.split_once('-').unwrap_or((&given, ""));
        own = (own + on).replace(|flag| off.contains(flag), "");
        let _ = write!(out, "?{given}");
        if letters.next_if_eq(&')').is_some() {
            out.push(')');
            flags.pop();
        }
    }
    flags.push(own);
    Ok(())
}

fn literal(letter: char, out: &mut String) {
    let _ = write!(out, r"\x{{{:x}}}", u32::from(letter));
}

fn escape(letters: &mut Peekable<Chars<'_>>, out: &mut String) -> Result<(), String> {
    match letters.next().ok_or("it ends in a backslash")? {
        letter @ ('d' | 'w' | 's' | 'D' | 'W' | 'S') => {
            let members = match letter.to_ascii_lowercase() {
                'd' => "0-9",
                'w' => "0-9A-Za-z_",
                _ => r" \t\n\x0b\f\r",
            };
            let _ = write!(out, "[{}{members}]", if letter.is_uppercase() { "^" } else { "" });
        }
        'Q' => {
            while let Some(letter) = letters.next().filter(|own| *own != '\\' || letters.next_if_eq(&'E').is_none()) {
                literal(letter, out);
            }
        }
        letter @ ('p' | 'P') if letters.next_if_eq(&'{').is_some() => {
            let name: String = letters.by_ref().take_while(|own| *own != '}').collect();
            let _ = match name.strip_prefix("Is") {
                _ if POSIX.contains(&name.as_str()) => {
                    write!(out, "[[:{}{}:]]", if letter == 'P' { "^" } else { "" }, name.to_lowercase())
                }
                script => write!(out, r"\{letter}{{{}}}", script.unwrap_or(&name)),
            };
        }
        letter @ ('b'
        | 'B'
        | 'A'
        | 'z'
        | 'n'
        | 'r'
        | 't'
        | 'f'
        | 'a'
        | 'e'
        | 'x'
        | 'u'
        | 'k'
        | 'p'
        | 'P'
        | '1'..='9') => {
            out.extend(['\\', letter]);
        }
        letter if letter.is_ascii_alphanumeric() => return Err(format!(r"it has \{letter}")),
        letter => literal(letter, out),
    }
    Ok(())
}

/// A pattern of `LIKE`, or of `SIMILAR TO`, as Java's expression for all of a text.
pub(super) fn of_sql(pattern: &str, escape: Option<char>, is_similar: bool) -> Result<String> {
    let (mut letters, mut java, mut is_in_brackets) = (pattern.chars(), String::from(r"\A(?:"), false);
    while let Some(letter) = letters.next() {
        match letter {
            _ if Some(letter) == escape => {
                literal(
                    letters.next().ok_or_else(|| Error::data(format!("'{pattern}' ends in its escape")))?,
                    &mut java,
                );
            }
            '[' if is_in_brackets => {
                return Err(Error::data(format!("'{pattern}' has a named class, which is not supported")));
            }
            '[' | ']' if is_similar => {
                is_in_brackets = letter == '[';
                java.push(letter);
            }
            '^' | '-' if is_in_brackets => java.push(letter),
            '%' if !is_in_brackets => java.push_str("(?s:.*)"),
            '_' if !is_in_brackets => java.push('.'),
            '|' | '*' | '+' | '?' | '(' | ')' | '{' | '}' | ',' | '.' if is_similar && !is_in_brackets => {
                java.push(letter)
            }
            _ if letter.is_alphanumeric() => java.push(letter),
            _ => literal(letter, &mut java),
        }
    }
    Ok(java + r")\z")
}
