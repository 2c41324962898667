//! Rows that are spelled like an earlier one but for their values, read a column at a time.
//!
//! That is about twice as fast as a row at a time: each loop has one kind of value, and no
//! row waits for the one before it. Whatever surprises it goes to [`Column::read`], which alone
//! decides what is refused.

use std::ops::Range;

use super::any_order::Places;
use super::column::Values;
use super::scan::{Label, Scanner};
use super::{Column, Object};
use crate::types::{FieldType, Unit};

/// So many rows stay in the nearest cache while each column passes over them.
pub(super) const MOST_AT_ONCE: usize = 128;
/// A pattern that fits fewer rows than this has cost more than it saved.
pub(super) const FEW: usize = 4;
const LONGEST_REST: usize = 255;
/// The items of a list that take more cells than this can be far larger than their text.
const WIDE: usize = 16;

/// What is left of a row.
pub(super) type Cursor = Range<usize>;

/// All the text of an object that lies between its values.
struct Pattern {
    /// The text before each value, and the member that takes the value.
    steps: Vec<(Label, Option<usize>)>,
    close: Label,
    absent: Vec<usize>,
}

/// An object's pattern, and how far to trust it.
#[derive(Default)]
pub(super) struct Habit {
    pattern: Option<Pattern>,
    /// How many rows the next try takes on.
    stride: usize,
    /// How many steps to take without a pattern before learning again. It doubles with each poor pattern.
    rest: usize,
    last_rest: usize,
    /// For the rows in between.
    places: Option<Box<Places>>,
}

#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub(super) bytes: &'a [u8],
    depth: usize,
}

impl<'a> Text<'a> {
    /// For the values of an object.
    pub(super) fn inner(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    /// It sees only this row. `None` if a quick read has run into the next.
    fn careful(self, cursor: &Cursor) -> Option<Scanner<'a>> {
        (cursor.start <= cursor.end).then(|| Scanner::resume(&self.bytes[..cursor.end], cursor.start, self.depth))
    }

    /// Moves each cursor past `label` and whatever `read` takes, up to the first for which that fails.
    /// It stands apart, with `out` as an argument, so that the loop keeps its state in registers.
    #[inline(never)]
    fn pass<T>(
        self,
        label: &Label,
        cursors: &mut [Cursor],
        out: &mut T,
        read: impl Fn(&mut Scanner<'a>, &mut T) -> bool,
    ) -> usize {
        for (done, cursor) in cursors.iter_mut().enumerate() {
            let mut json = Scanner::resume(self.bytes, cursor.start, self.depth);
            if !(json.eat_label(label) && read(&mut json, out)) {
                return done;
            }
            cursor.start = json.position();
        }
        cursors.len()
    }

    fn pass_label(self, label: &Label, cursors: &mut [Cursor]) -> usize {
        self.pass(label, cursors, &mut (), |_, ()| true)
    }

    fn pass_carefully(self, label: &Label, cursor: &mut Cursor, read: impl FnOnce(&mut Scanner<'a>) -> bool) -> bool {
        let Some(mut json) = self.careful(cursor) else { return false };
        let is_read = json.eat_label(label) && read(&mut json);
        cursor.start = json.position();
        is_read
    }

    fn skip_values(self, label: &Label, cursors: &mut [Cursor]) -> usize {
        let mut done = 0;
        loop {
            done += self.pass(label, &mut cursors[done..], &mut (), |json, ()| json.skip_plain());
            if !cursors.get_mut(done).is_some_and(|next| self.pass_carefully(label, next, |json| json.raw().is_ok())) {
                return done;
            }
            done += 1;
        }
    }
}

impl Pattern {
    /// `row` is an object that `object` has just read.
    fn of(row: &[u8], object: &mut Object) -> Option<Self> {
        if has_wide_items(object) {
            return None;
        }
        let (mut json, mut steps, mut end) = (Scanner::resume(row, 0, 0), Vec::new(), 0);
        let step = |json: &mut Scanner<'_>| {
            let place = object.place_of(&json.name()?);
            json.peek();
            steps.push((Label::exactly(row[end..json.position()].to_vec()), place));
            json.raw().map(|_| end = json.position())
        };
        (json.peek() == b'{').then(|| json.each(step))?.ok()?;
        let mut is_given = vec![false; object.columns().count()];
        let has_repeats = steps.iter().flat_map(|step| step.1).any(|at| std::mem::replace(&mut is_given[at], true));
        let absent: Vec<_> = (0..is_given.len()).filter(|&place| !is_given[place]).collect();
        let close = Label::exactly(row[end..].to_vec());
        // A null that was let pass says nothing of the next row's value.
        let would_drop = object.keeps_all() && steps.iter().any(|(_, place)| place.is_none());
        (!has_repeats && !would_drop && !steps.is_empty()).then_some(Self { steps, close, absent })
    }

    /// Gives how many rows fit. The columns may hold parts of later ones.
    fn read(&self, object: &mut Object, text: Text<'_>, cursors: &mut [Cursor], is_whole: bool) -> usize {
        let (inner, mut fitting) = (text.inner(), cursors.len());
        for (label, place) in &self.steps {
            fitting = match place {
                Some(place) => object.column(*place).read_values(inner, label, &mut cursors[..fitting]),
                None => inner.skip_values(label, &mut cursors[..fitting]),
            };
        }
        fitting = text.pass_label(&self.close, &mut cursors[..fitting]);
        let has_ended = |rest: &&Cursor| if is_whole { rest.start == rest.end } else { rest.start <= rest.end };
        fitting = cursors[..fitting].iter().take_while(has_ended).count();
        self.absent.iter().for_each(|&place| (0..fitting).for_each(|_| object.column(place).push_null()));
        fitting
    }
}

/// Each value is read with a scanner of its own, and so would get the limit on cells anew.
pub(super) fn has_wide_items(object: &mut Object) -> bool {
    object.columns().any(|column| column.kind.item_width() > WIDE)
}

/// The whole numbers that need no second look as `kind`, and the factor with which they are stored.
fn plain_integers(kind: &FieldType) -> Option<(Range<i64>, i64)> {
    const THIRTEEN_DIGITS: Range<i64> = 10_i64.pow(12)..10_i64.pow(13);
    match kind {
        FieldType::Int32 => Some((i32::MIN.into()..1 << 31, 1)),
        FieldType::Timestamp(Some(Unit::Millis)) => Some((THIRTEEN_DIGITS, 1)),
        FieldType::Timestamp(None) => Some((THIRTEEN_DIGITS, 1000)),
        _ => None,
    }
}

impl Habit {
    fn note(&mut self, fitting: usize, tried: usize) {
        if fitting == tried {
            self.stride = (self.stride + tried).min(MOST_AT_ONCE);
            self.last_rest = if self.stride == MOST_AT_ONCE { 0 } else { self.last_rest };
        } else if fitting < FEW {
            self.rest = self.last_rest;
            (self.pattern, self.last_rest) = (None, (2 * self.last_rest + 1).min(LONGEST_REST));
        } else {
            (self.stride, self.last_rest) = (fitting, 0);
        }
    }
}

impl Object {
    /// Tries some rows at once, unless that has not paid of late. Gives how many fit, and how many were tried.
    fn read_together(&mut self, text: Text<'_>, cursors: &mut [Cursor], is_whole: bool) -> Option<(usize, usize)> {
        if let Some(pattern) = self.habit.pattern.take() {
            let tried = self.habit.stride.min(cursors.len());
            let mut moved = cursors[..tried].to_vec();
            let fitting = pattern.read(self, text, &mut moved, is_whole);
            self.habit.pattern = Some(pattern);
            self.habit.note(fitting, tried);
            cursors[..fitting].clone_from_slice(&moved[..fitting]);
            return Some((fitting, tried));
        }
        if self.habit.rest == 0 {
            return None;
        }
        let tried = self.habit.places.get_or_insert_default().stride()?.min(cursors.len());
        self.habit.rest -= 1;
        let mut places = self.habit.places.take()?;
        let fitting = places.read(self, text, &mut cursors[..tried], is_whole);
        self.habit.places = Some(places);
        Some((fitting, tried))
    }
}

impl Column {
    /// Adds the JSON texts at `rows` of `bytes`. Each that is not a good object goes to `other`, which adds its row.
    pub(crate) fn push_rows(&mut self, bytes: &[u8], rows: &[Range<usize>], mut other: impl FnMut(&mut Self, usize)) {
        let mut cursors = rows.to_vec();
        let mut done = 0;
        while done < rows.len() {
            done += self.read_objects(Text { bytes, depth: 0 }, &mut cursors[done..], true);
            if done < rows.len() {
                other(self, done);
                done += 1;
            }
        }
    }

    /// Adds the value after `label` at each cursor, up to the first for which that fails.
    pub(super) fn read_values(&mut self, text: Text<'_>, label: &Label, cursors: &mut [Cursor]) -> usize {
        if let Values::Struct(_) = self.values {
            let labelled = text.pass_label(label, cursors);
            return self.read_objects(text, &mut cursors[..labelled], false);
        }
        let mut done = 0;
        loop {
            let rest = &mut cursors[done..];
            let plain = match (&mut self.values, &self.kind) {
                (Values::Strings(texts), _) => {
                    text.pass(label, rest, texts, |json, texts| texts.take_plain_string(json))
                }
                (Values::Integers(values), FieldType::Int64) => text.pass(label, rest, values, |json, values| {
                    json.small_integer().map(|value| values.push(value)).is_some()
                }),
                (Values::Integers(values), kind) if let Some((plain, factor)) = plain_integers(kind) => {
                    text.pass(label, rest, values, |json, values| {
                        let value = json.small_integer().filter(|value| plain.contains(value));
                        value.map(|value| values.push(value * factor)).is_some()
                    })
                }
                (Values::Integers(values), FieldType::Bool) => text.pass(label, rest, values, |json, values| {
                    json.boolean().map(|value| values.push(value.into())).is_some()
                }),
                (Values::Floats(values), kind) if matches!(kind, FieldType::Float64) || !self.rules.is_inferred => text
                    .pass(label, rest, values, |json, values| {
                        json.small_float().map(|value| values.push(value)).is_some()
                    }),
                _ => 0,
            };
            self.valid.append_non_nulls(plain);
            done += plain;
            let read = |json: &mut Scanner<'_>| self.read(json).is_ok();
            if !cursors.get_mut(done).is_some_and(|next| text.pass_carefully(label, next, read)) {
                return done;
            }
            done += 1;
        }
    }

    /// With `is_whole`, each is a row of its own, which nothing may follow and which is not null.
    fn read_objects(&mut self, text: Text<'_>, cursors: &mut [Cursor], is_whole: bool) -> usize {
        let (before, mut done) = (self.len(), 0);
        while let (Values::Struct(object), rest @ [_, ..]) = (&mut self.values, &mut cursors[done..]) {
            if let Some((fitting, tried)) = object.read_together(text, rest, is_whole) {
                self.valid.append_non_nulls(fitting);
                done += fitting;
                if fitting == tried {
                    continue;
                }
                self.truncate(before + done);
            }
            if !self.read_and_learn(text, &mut cursors[done], is_whole) {
                self.truncate(before + done);
                break;
            }
            done += 1;
        }
        done
    }

    fn read_and_learn(&mut self, text: Text<'_>, cursor: &mut Cursor, is_whole: bool) -> bool {
        let Some(mut json) = text.careful(cursor) else { return false };
        if (is_whole && json.peek() != b'{') || self.read(&mut json).is_err() || (is_whole && json.end().is_err()) {
            return false;
        }
        let row = &text.bytes[std::mem::replace(&mut cursor.start, json.position())..cursor.start];
        if let Values::Struct(object) = &mut self.values
            && object.habit.pattern.is_none()
        {
            if object.habit.rest > 0 {
                object.habit.rest -= 1;
                return true;
            }
            (object.habit.pattern, object.habit.stride) = (Pattern::of(row, object), FEW);
            if object.habit.pattern.is_none() {
                object.habit.note(0, FEW);
            }
        }
        true
    }
}
