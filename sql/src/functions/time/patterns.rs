//! Java's patterns for times, such as `yyyy-MM-dd HH:mm:ss`.

use std::fmt::Write;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use hybrid_source::{Error, Result};

use super::DAY;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
/// The letters that can be written, and those that can be read too.
const WRITTEN: &str = "yMdHhmsSaXEDkKYw";
const READ: &str = "yMdHhmsSaX";

enum Part {
    Text(char),
    /// A letter, and how often it stands.
    Field(char, usize),
}

pub(super) struct Pattern(Vec<Part>);

/// Flink reads with two of Java's parsers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parser {
    /// `DateTimeFormatter`: every width must fit, and nothing may follow.
    Exact,
    /// `SimpleDateFormat`: a field that is too large carries over, and the rest of the text is ignored.
    Lenient,
}

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    /// The hours, the minutes and the seconds.
    clock: [i64; 3],
    nanos: i64,
    offset_minutes: i64,
    is_afternoon: bool,
}

impl Pattern {
    pub(super) fn for_writing(text: &str) -> Result<Self> {
        Self::parse(text, WRITTEN)
    }

    pub(super) fn for_reading(text: &str) -> Result<Self> {
        let pattern = Self::parse(text, READ)?;
        if pattern.has('h') != pattern.has('a') {
            return Err(Error::config(format!("the pattern '{text}' needs both h and a, or neither"))
                .with_help("HH is 0 to 23"));
        }
        Ok(pattern)
    }

    fn has(&self, letter: char) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Field(own, _) if *own == letter))
    }

    fn parse(text: &str, known: &str) -> Result<Self> {
        let (mut letters, mut parts, mut is_quoted) = (text.chars().peekable(), Vec::new(), false);
        while let Some(letter) = letters.next() {
            match letter {
                '\'' if letters.next_if_eq(&'\'').is_some() => parts.push(Part::Text('\'')),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted || !(letter.is_ascii_alphabetic() || "[]{}#".contains(letter)) => {
                    parts.push(Part::Text(letter))
                }
                _ => {
                    let count = 1 + std::iter::from_fn(|| letters.next_if_eq(&letter)).count();
                    let longest = match letter {
                        'S' => 9,
                        'y' | 'Y' | 'M' | 'E' => 4,
                        'D' | 'X' => 3,
                        'a' => 1,
                        _ => 2,
                    };
                    if !known.contains(letter) || count > longest {
                        return Err(Error::config(format!(
                            "the pattern '{text}' has `{}`",
                            letter.to_string().repeat(count)
                        ))
                        .with_help(format!(
                            "a pattern is like 'yyyy-MM-dd HH:mm:ss', and here takes the letters {known}"
                        )));
                    }
                    parts.push(Part::Field(letter, count));
                }
            }
        }
        Ok(Self(parts))
    }

    /// For how many nanoseconds its text stays the same.
    pub(super) fn step(&self) -> i64 {
        let step = |part: &Part| match part {
            Part::Field('S', _) => 1,
            Part::Field('s', _) => 1_000_000_000,
            Part::Field('m', _) => 60_000_000_000,
            Part::Field('H' | 'h' | 'k' | 'K' | 'a', _) => 3_600_000_000_000,
            _ => DAY * 1_000_000,
        };
        self.0.iter().map(step).min().unwrap_or(1)
    }

    pub(super) fn write(&self, time: NaiveDateTime) -> String {
        // In the United States a week begins on Sunday, and belongs to the year of its Saturday.
        let saturday = || time.date().checked_add_days(Days::new((6 - time.weekday().num_days_from_sunday()).into()));
        let mut out = String::new();
        for part in &self.0 {
            let (letter, width) = match *part {
                Part::Text(letter) => {
                    out.push(letter);
                    continue;
                }
                Part::Field(letter, width) => (letter, width),
            };
            let year = |year: i32| i64::from(if width == 2 { year.rem_euclid(100) } else { year });
            let number: i64 = match letter {
                'y' => year(time.year()),
                'Y' => year(saturday().unwrap_or_default().year()),
                'w' => (saturday().unwrap_or_default().ordinal0() / 7 + 1).into(),
                'M' if width < 3 => time.month().into(),
                'd' => time.day().into(),
                'D' => time.ordinal().into(),
                'H' => time.hour().into(),
                'h' => time.hour12().1.into(),
                'k' => ((time.hour() + 23) % 24 + 1).into(),
                'K' => (time.hour() % 12).into(),
                'm' => time.minute().into(),
                's' => time.second().into(),
                'S' => (time.nanosecond() / 10_u32.pow(9 - width as u32)).into(),
                _ => {
                    let names = match (letter, width) {
                        ('M', 3) => "%b",
                        ('M', _) => "%B",
                        ('E', 4) => "%A",
                        ('E', _) => "%a",
                        ('a', _) => "%p",
                        _ => "Z",
                    };
                    let _ = write!(out, "{}", time.format(names));
                    continue;
                }
            };
            let _ = write!(out, "{number:0width$}");
        }
        out
    }

    pub(super) fn read(&self, text: &str, parser: Parser) -> Option<NaiveDateTime> {
        let (mut rest, mut fields) = (text, Fields::default());
        for (place, part) in self.0.iter().enumerate() {
            match *part {
                Part::Text(letter) => rest = rest.strip_prefix(letter)?,
                Part::Field(letter, width) => {
                    let is_crowded =
                        matches!(self.0.get(place + 1), Some(Part::Field(next, width)) if is_number(*next, *width));
                    fields.read(&mut rest, (letter, width), is_crowded, parser)?;
                }
            }
        }
        match parser {
            Parser::Exact if rest.is_empty() => fields.exact(),
            Parser::Exact => None,
            Parser::Lenient => fields.carried(),
        }
    }
}

fn is_number(letter: char, width: usize) -> bool {
    !matches!((letter, width), ('M', 3..) | ('a' | 'X', _))
}

/// Takes one of the words off the text, and gives its place.
fn word<'w>(rest: &mut &str, mut words: impl Iterator<Item = &'w str>, parser: Parser) -> Option<i64> {
    let place = words.position(|word| {
        let Some((start, after)) = rest.split_at_checked(word.len()) else { return false };
        let is_same = if parser == Parser::Exact { start == word } else { start.eq_ignore_ascii_case(word) };
        *rest = if is_same { after } else { rest };
        is_same
    });
    place.map(|place| place as i64)
}

fn digits(rest: &mut &str, least: usize, most: usize) -> Option<i64> {
    let count = rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (number, after) = rest.split_at(count);
    *rest = after;
    number.parse().ok().filter(|_| count >= least)
}

impl Fields {
    /// `is_crowded` says that another number follows at once.
    fn read(
        &mut self,
        rest: &mut &str,
        (letter, width): (char, usize),
        is_crowded: bool,
        parser: Parser,
    ) -> Option<()> {
        if parser == Parser::Lenient {
            *rest = rest.trim_start_matches([' ', '\t']);
        }
        let (long, short) = (MONTHS.into_iter(), MONTHS.into_iter().map(|name| &name[..3]));
        match (letter, width, parser) {
            ('M', 3.., Parser::Lenient) => self.month = Some(word(rest, long.chain(short), parser)? % 12 + 1),
            ('M', 3, _) => self.month = Some(word(rest, short, parser)? + 1),
            ('M', 4, _) => self.month = Some(word(rest, long, parser)? + 1),
            ('a', ..) => self.is_afternoon = word(rest, ["AM", "PM"].into_iter(), parser)? == 1,
            ('X', ..) => self.offset_minutes = offset(rest, width)?,
            _ => {
                let before = rest.len();
                let number = match parser {
                    Parser::Exact if width == 1 => digits(rest, 1, if is_crowded || letter == 'S' { 1 } else { 9 })?,
                    Parser::Exact => digits(rest, width, width)?,
                    Parser::Lenient => {
                        let is_negative = word(rest, std::iter::once("-"), parser).is_some();
                        let most = if is_crowded { width - usize::from(is_negative) } else { 9 };
                        digits(rest, 1, most)? * if is_negative { -1 } else { 1 }
                    }
                };
                self.set(letter, (number, before - rest.len()), width, parser)?;
            }
        }
        Some(())
    }

    fn set(&mut self, letter: char, (number, length): (i64, usize), width: usize, parser: Parser) -> Option<()> {
        match (letter, parser) {
            ('y', Parser::Exact) if width == 2 => self.year = Some(2000 + number),
            ('y', Parser::Lenient) if width <= 2 && length == 2 => {
                // It is within the century that began 80 years ago.
                let first = i64::from(chrono::Utc::now().year()) - 80;
                self.year = Some(first + (number - first).rem_euclid(100));
            }
            ('y', _) => self.year = Some(number),
            ('M', _) => self.month = Some(number),
            ('d', _) => self.day = Some(number),
            ('h', Parser::Exact) if number > 12 => return None,
            ('h', _) => self.clock[0] = if number == 12 { 0 } else { number },
            ('H', _) => self.clock[0] = number,
            ('m', _) => self.clock[1] = number,
            ('s', _) => self.clock[2] = number,
            (_, Parser::Exact) => self.nanos = number * 10_i64.pow(9 - width as u32),
            (_, Parser::Lenient) => self.nanos = number * 1_000_000,
        }
        Some(())
    }

    fn time_of_day(&self) -> TimeDelta {
        let [hours, minutes, seconds] = self.clock;
        let seconds = ((hours + if self.is_afternoon { 12 } else { 0 }) * 60 + minutes) * 60 + seconds;
        TimeDelta::seconds(seconds) + TimeDelta::nanoseconds(self.nanos)
    }

    /// Flink takes no notice of an offset here.
    fn exact(&self) -> Option<NaiveDateTime> {
        let date = clamped_date(self.year.unwrap_or(1970), self.month.unwrap_or(1), self.day.unwrap_or(1))?;
        let is_valid = matches!(self.clock, [..24, ..60, ..60]) || (self.clock == [24, 0, 0] && self.nanos == 0);
        NaiveDateTime::from(date).checked_add_signed(self.time_of_day()).filter(|_| is_valid)
    }

    fn carried(&self) -> Option<NaiveDateTime> {
        let time = carried_date(self.year.unwrap_or(1970), self.month.unwrap_or(1), self.day.unwrap_or(1))?;
        NaiveDateTime::from(time).checked_add_signed(self.time_of_day() - TimeDelta::minutes(self.offset_minutes))
    }
}

fn offset(rest: &mut &str, width: usize) -> Option<i64> {
    let sign = [0, 1, -1][word(rest, ["Z", "+", "-"].into_iter(), Parser::Exact)? as usize];
    if sign == 0 {
        return Some(0);
    }
    let hours = digits(rest, 2, 2)?;
    if width == 3 {
        *rest = rest.strip_prefix(':')?;
    }
    Some(sign * (hours * 60 + if width > 1 { digits(rest, 2, 2)? } else { 0 }))
}

/// A day up to the 31st that the month lacks is its last.
pub(super) fn clamped_date(year: i64, month: i64, day: i64) -> Option<NaiveDate> {
    let first = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, 1)?;
    first.with_day(u32::try_from(day).ok().filter(|day| *day <= 31)?.min(first.num_days_in_month().into()))
}

pub(super) fn carried_date(year: i64, month: i64, day: i64) -> Option<NaiveDate> {
    let months = u32::try_from(year * 12 + month - 1).ok()?;
    let first = NaiveDate::from_ymd_opt(0, 1, 1)?.checked_add_months(Months::new(months))?;
    first.checked_add_signed(TimeDelta::try_days(day - 1)?)
}
