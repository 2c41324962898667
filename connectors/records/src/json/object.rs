use std::collections::{HashMap, HashSet};

use arrow::array::{ArrayRef, StructArray};
use arrow::buffer::NullBuffer;

use super::guesses::Guesses;
use super::pattern::Habit;
use super::scan::{Label, Scanned, Scanner, excerpt};
use super::{Column, Rules};
use crate::RecordSchema;
use crate::conform::built;
use crate::types::{Field, MOST_FIELDS};
use crate::widen::OtherCase;

const MOST_REMEMBERED: usize = 1000;
/// Ends the reason for a row with a field that the schema did not grow to hold.
pub(super) const NO_ROOM: &str = "fields, named in UTF-8";
/// Ends the reason for a row that has a name in another letter case, before the batch was searched for the exact one.
pub(super) const UNSURE_CASE: &str = "may be another spelling of a field";
/// Ends the reason for a row that shows an earlier match in another letter case to have been wrong.
pub(super) const WRONG_CASE: &str = "was taken from a name in another letter case, and now the data has this one too";

/// The columns of a JSON object's members.
#[derive(Default)]
pub struct Object {
    members: Vec<Member>,
    places: HashMap<Vec<u8>, usize>,
    guesses: Guesses,
    /// With it, a name that no member has is an error, so that the schema can grow.
    strictness: Option<Strictness>,
    /// With it, an object must have a member or one of these names, unless it is empty.
    ignored: Option<Vec<String>>,
    pub(super) salvaging: bool,
    others: HashMap<Vec<u8>, Other>,
    new_unknown: Vec<String>,
    /// Whether a whole batch has been searched for the members' exact spellings.
    knows_spellings: bool,
    pub(super) habit: Habit,
}

/// What an object of inferred fields lets pass.
#[derive(Debug, Clone, Copy)]
pub(super) struct Strictness {
    /// A new member may be left out while it is null.
    passes_nulls: bool,
    case: OtherCase,
}

impl Default for Strictness {
    fn default() -> Self {
        Self { passes_nulls: false, case: OtherCase::None }
    }
}

/// A name that no member has.
struct Other {
    /// The member that it differs from only in letter case, and may fill.
    alike: Option<usize>,
    is_reported: bool,
}

struct Member {
    name: String,
    label: Label,
    /// Whether it says where the record is from, and so is worth keeping from a bad row.
    locates: bool,
    spelled: Spelled,
    column: Column,
}

/// How the data has spelled a member's name so far.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelled {
    /// Never, and no other letter case may stand for it.
    NotYet,
    NotYetInAnyCase,
    Exactly,
    InOtherCase,
}

impl Object {
    pub(super) fn of(fields: &[Field], rules: Rules, strictness: Strictness) -> Self {
        let mut object = Self { strictness: rules.is_inferred.then_some(strictness), ..Self::default() };
        fields.iter().for_each(|field| object.add_field(field, rules, strictness));
        object
    }

    /// A whole value. If its fields are all declared, it must have one of them.
    pub fn of_value(schema: &RecordSchema, fields: &[Field], case: OtherCase) -> Self {
        let strictness = Strictness { passes_nulls: schema.is_fixed(), case };
        let mut object = Self::default();
        fields.iter().for_each(|field| object.add_field(field, schema.rules(&field.name), strictness));
        if schema.infers() {
            object.strictness = Some(strictness);
        } else {
            object.ignored = Some(schema.ignored().cloned().collect());
        }
        object
    }

    fn add_field(&mut self, field: &Field, rules: Rules, strictness: Strictness) {
        self.add(&field.name, Column::with(&field.kind, rules, strictness), false);
        if rules.is_inferred && !strictness.case.may_fill(&field.name) {
            self.members[self.places[field.name.as_bytes()]].spelled = Spelled::NotYet;
        }
    }

    /// Adds a member, unless there is one of that name.
    pub fn add(&mut self, name: &str, column: Column, locates: bool) {
        if let Some(&place) = self.places.get(name.as_bytes()) {
            self.members[place].locates |= locates;
            return;
        }
        self.places.insert(name.into(), self.members.len());
        let (label, spelled) = (Label::of(name), Spelled::NotYetInAnyCase);
        self.members.push(Member { name: name.into(), label, locates, spelled, column });
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.strictness.is_some()
    }

    pub(super) fn fields(&self) -> Vec<Field> {
        self.members.iter().map(|member| Field::new(&member.name, member.column.kind.clone())).collect()
    }

    pub(super) fn columns(&mut self) -> impl Iterator<Item = &mut Column> {
        self.members.iter_mut().map(|member| &mut member.column)
    }

    pub(super) fn column(&mut self, place: usize) -> &mut Column {
        &mut self.members[place].column
    }

    /// The member that a name stands for, in a row that has been read and names it only once.
    pub(super) fn place_of(&self, name: &[u8]) -> Option<usize> {
        self.places.get(name).copied().or_else(|| self.filled_by(name))
    }

    fn filled_by(&self, other: &[u8]) -> Option<usize> {
        self.others.get(other)?.alike.filter(|&place| self.members[place].spelled == Spelled::InOtherCase)
    }

    pub(super) fn read(&mut self, json: &mut Scanner<'_>, row: usize) -> Scanned<()> {
        let (mut filled, mut strangers, mut is_familiar) = (0, false, false);
        json.each(|json| {
            json.peek();
            let hash = json.hash_of_name();
            let (place, is_exact) = match self.guess(hash, json) {
                Some(place) => (place, true),
                None => {
                    let name = json.name()?;
                    match self.look_up(&name, hash) {
                        Some(place) => (place, true),
                        None if let Some(place) = self.look_up_loosely(&name)? => (place, false),
                        None => {
                            let is_ignored = |known: &String| known.as_bytes().eq_ignore_ascii_case(&name);
                            is_familiar = is_familiar || filled > 0 || self.ignored.iter().flatten().any(is_ignored);
                            strangers = true;
                            return self.pass_stranger(&name, json);
                        }
                    }
                }
            };
            let member = &mut self.members[place];
            if is_exact && member.spelled != Spelled::Exactly {
                if member.spelled == Spelled::InOtherCase && !self.salvaging {
                    return Err(format!("field `{}` {WRONG_CASE}", member.name));
                }
                if !self.salvaging {
                    member.spelled = Spelled::Exactly;
                }
            }
            if self.salvaging && !member.locates {
                return json.raw().map(drop);
            }
            // Of two members with one name, the last counts.
            match member.column.len() > row {
                true => member.column.truncate(row),
                false => filled += 1,
            }
            member.column.read(json).map_err(|reason| match reason.strip_prefix("field `") {
                Some(inner) => format!("field `{}.{inner}", member.name),
                None => format!("field `{}`: {reason}", member.name),
            })
        })?;
        if filled == 0 && strangers && !is_familiar && self.ignored.is_some() && !self.salvaging {
            let names: Vec<_> = self.members.iter().take(8).map(|member| member.name.as_str()).collect();
            return Err(format!("it has none of the schema's fields ({})", names.join(", ")));
        }
        if filled < self.members.len() {
            self.columns().filter(|column| column.len() == row).for_each(Column::push_null);
        }
        Ok(())
    }

    /// Passes a member's name, if it has come in this spelling before.
    #[inline(always)]
    fn guess(&self, hash: u64, json: &mut Scanner<'_>) -> Option<usize> {
        self.guesses.find(hash, |place| json.eat_label(&self.members[place].label))
    }

    /// The same, where reading that member would change nothing but its column.
    #[inline(always)]
    pub(super) fn familiar_member(&self, json: &mut Scanner<'_>) -> Option<usize> {
        self.guess(json.hash_of_name(), json).filter(|&place| self.members[place].spelled == Spelled::Exactly)
    }

    fn look_up(&mut self, name: &[u8], hash: u64) -> Option<usize> {
        let place = *self.places.get(name)?;
        self.guesses.add(hash, place, self.members.len());
        Some(place)
    }

    /// A name in another letter case stands for a member whose own spelling the data never has.
    fn look_up_loosely(&mut self, name: &[u8]) -> Scanned<Option<usize>> {
        if !self.others.contains_key(name) && self.others.len() < MOST_REMEMBERED {
            let alike = self.members.iter().position(|member| member.name.as_bytes().eq_ignore_ascii_case(name));
            self.others.insert(name.to_vec(), Other { alike, is_reported: false });
        }
        let Some(place) = self.others.get(name).and_then(|other| other.alike) else { return Ok(None) };
        let member = &mut self.members[place];
        match member.spelled {
            Spelled::NotYet | Spelled::Exactly => return Ok(None),
            Spelled::InOtherCase => {}
            Spelled::NotYetInAnyCase if self.knows_spellings => member.spelled = Spelled::InOtherCase,
            Spelled::NotYetInAnyCase if self.salvaging => return Ok(None),
            Spelled::NotYetInAnyCase => return Err(format!("`{}` {UNSURE_CASE}", excerpt(name))),
        }
        Ok(Some(place))
    }

    fn pass_stranger(&mut self, name: &[u8], json: &mut Scanner<'_>) -> Scanned<()> {
        if let Some(strictness) = self.strictness.filter(|_| !self.salvaging) {
            if strictness.passes_nulls && json.null() {
                return Ok(());
            }
            let name = excerpt(name);
            return Err(format!("`{name}` cannot be a field: the limit is {MOST_FIELDS} {NO_ROOM}"));
        }
        if self.others.get_mut(name).is_some_and(|other| !std::mem::replace(&mut other.is_reported, true)) {
            self.new_unknown.push(excerpt(name));
        }
        json.raw().map(drop)
    }

    pub(super) fn note_spellings(&mut self, json: &mut Scanner<'_>) -> Scanned<()> {
        self.knows_spellings = true;
        json.each(|json| {
            let name = json.name()?;
            let exact = self.places.get(&*name).copied();
            let alike = || self.members.iter().position(|member| member.name.as_bytes().eq_ignore_ascii_case(&name));
            let Some(member) = exact.or_else(alike).map(|place| &mut self.members[place]) else {
                return json.raw().map(drop);
            };
            if exact.is_some() && member.spelled != Spelled::InOtherCase {
                member.spelled = Spelled::Exactly;
            }
            member.column.note_spellings(json)
        })
    }

    pub(super) fn collect_spelled(&self, names: &mut HashSet<String>) {
        for member in &self.members {
            if member.spelled == Spelled::Exactly {
                names.insert(member.name.clone());
            }
            member.column.collect_spelled(names);
        }
    }

    pub(super) fn take_unknown(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_unknown)
    }

    pub(super) fn finish(&mut self, rows: usize, nulls: Option<NullBuffer>) -> Scanned<ArrayRef> {
        let fields = self.members.iter().map(|member| member.column.kind.arrow_field(&member.name)).collect();
        let columns = self.columns().map(Column::finish).collect::<Scanned<_>>()?;
        built(StructArray::try_new_with_length(fields, columns, nulls, rows))
    }
}
