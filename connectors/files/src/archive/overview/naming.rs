//! Which layout a folder's names fit.
//!
//! | Names | Verdict |
//! |---|---|
//! | `orders+0+0000000000.json` | Confluent's: nobody else names a file so |
//! | `orders-0-0.gz`, of lines in base64 | Aiven's: as plain files they have no format |
//! | `orders-0-0.json` with 40 rows, then `orders-0-40.json` | Aiven's: the rows add up |
//! | `part-0-0.json` with 40 rows, then `part-0-1.json` | Plain files, with a word that they fit Aiven's |
//! | `logs-2026-01-05.json` | Plain files |

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hybrid_source::{Error, Result};
use hybrid_source_records::RecordSchema;
use regex::Regex;

use super::super::catalog::Catalog;
use super::super::{Archive, Layout};
use super::holdings;
use crate::file::sample_files;
use crate::format::{Role, is_compressed, kind_of};
use crate::store::Entry;

/// A folder is taken for plain files if none of its first names fits a layout.
const FIRST_NAMES: usize = 1000;
const MOST_LINES: usize = 8;

static DATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(^|[^0-9])(19|20)[0-9]{2}[-/](0?[1-9]|1[0-2])([-/][0-9]{1,2}){0,2}(\.[^/]*)?$").expect("it is valid")
});
/// As Lenses pads an offset, or follows it with two times.
static LONG_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[/_](0[0-9]{11}[._)]|[0-9]+_[0-9]{13}_[0-9]{13})[^/]*$").expect("it is valid"));

/// What the names of some files say.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Naming {
    /// The one that they are in.
    pub layout: Option<Layout>,
    /// One that all of them fit, though nothing else shows an archive.
    pub also_fits: Option<Layout>,
}

fn named_layouts() -> [Layout; 4] {
    [Layout::confluent(), Layout::secor(), Layout::lenses(), Layout::aiven()]
}

pub(super) fn may_be_an_archive(archive: &Archive) -> Result<bool> {
    let layouts = named_layouts();
    let fits = |entry: &Entry| {
        let path = archive.store.name(&entry.path);
        layouts.iter().any(|layout| layout.fits(&path)) && !DATE.is_match(&path)
    };
    Ok(archive.store.list_some(FIRST_NAMES)?.iter().any(fits))
}

pub(super) fn of(archive: &Archive, files: &[Entry], topics: &[String]) -> Result<Naming> {
    let files: Vec<_> = files.iter().filter(|entry| entry.size > 0).collect();
    let paths: Vec<_> = files.iter().map(|entry| archive.store.name(&entry.path)).collect();
    let (mut found, mut also_fits, mut is_placed) = (Vec::new(), None, vec![false; files.len()]);
    for layout in named_layouts() {
        let places: Vec<_> = (0..files.len()).filter(|&place| layout.fits(&paths[place])).collect();
        if places.iter().all(|&place| DATE.is_match(&paths[place])) {
            continue;
        }
        let fitting: Vec<_> = places.iter().map(|&place| files[place]).collect();
        if is_the_archivers(&archive.with_layout(layout.clone()), &fitting, topics) {
            places.iter().for_each(|&place| is_placed[place] = true);
            found.push((layout, fitting));
        } else if fitting.len() == files.len() {
            also_fits = Some(layout);
        }
    }
    let others: Vec<_> = files.iter().zip(is_placed).filter(|(_, is_placed)| !is_placed).map(|(own, _)| *own).collect();
    if found.iter().any(|(_, fitting)| fitting.len() < files.len()) {
        return Err(mixed(archive, &found, others));
    }
    let layouts = Vec::from_iter(found.into_iter().map(|(layout, _)| layout));
    match (&layouts[..], also_fits) {
        ([], also_fits) => Ok(Naming { layout: None, also_fits }),
        ([layout], None) => Ok(Naming { layout: Some(layout.clone()), also_fits: None }),
        (_, also_fits) => Err(several(archive, layouts.iter().chain(&also_fits))),
    }
}

/// Aiven's names, and the older ones of Lenses, are also what people and other programs call their files.
fn is_the_archivers(archive: &Archive, files: &[&Entry], topics: &[String]) -> bool {
    let path = archive.store.name(&files[0].path);
    let is_distinct = match archive.layout.to_string().as_str() {
        // Files of keys or headers alone are no records.
        "confluent" => files.iter().any(|entry| !entry.path.contains(".keys.") && !entry.path.contains(".headers.")),
        "aiven" => false,
        "lenses" => LONG_NUMBER.is_match(&path),
        _ => true,
    };
    let topic = archive.layout.parse(&path, &files[0].path).and_then(|name| name.topic);
    is_distinct
        || topics.iter().any(|own| Some(own.as_str()) == topic)
        || shows_in_rows(archive, files).unwrap_or(false)
}

fn shows_in_rows(archive: &Archive, files: &[&Entry]) -> Result<bool> {
    let plain = archive.with_layout(Layout::columns());
    if kind_of(&plain.store, files[0], &plain.read).is_err() {
        let ending = by_ending([files[0]]).into_keys().next().unwrap_or_default();
        return Ok(ending.is_empty() || (is_compressed(&ending) && ending.matches('.').count() == 1));
    }
    let (mut schema, all) = (RecordSchema::default(), files.iter().copied().cloned().collect());
    let catalog = Catalog::of_files(archive, &schema, all, Default::default())?;
    let owner = catalog.logs.keys().next();
    sample_files(&archive.store, &files[..1], &archive.read, &mut schema, owner)?;
    schema.adopt(None)?;
    let file = archive.open(files[0], owner, &schema)?;
    let plain = plain.open(files[0], None, &schema)?;
    if plain.has(Role::Offset) == Some(true) && plain.has_partitions() {
        return Ok(false);
    }
    Ok(file.has(Role::Offset) == Some(true) || holdings::first_rows_add_up(archive, &catalog, &schema)?)
}

fn several<'a>(archive: &Archive, layouts: impl Iterator<Item = &'a Layout>) -> Error {
    let layouts: Vec<_> = layouts.map(Layout::to_string).collect();
    let choices: Vec<_> = layouts.iter().map(|layout| format!("layout = \"{layout}\"")).collect();
    Error::config(format!("the names in {} fit several layouts: {}", archive.store.name(""), layouts.join(" and ")))
        .with_help(format!("say which archiver wrote them: set {}", choices.join(" or ")))
}

fn mixed(archive: &Archive, found: &[(Layout, Vec<&Entry>)], others: Vec<&Entry>) -> Error {
    let mut account = Vec::new();
    for (layout, files) in found {
        account.push(format!("{}: named as in the layout `{layout}`", describe(archive, "", files)));
    }
    for (ending, files) in by_ending(others) {
        account.push(format!("{}: named as in no layout", describe(archive, &ending, &files)));
    }
    Error::config(format!("{} is not one archive. It has:{}", archive.store.name(""), listed(account))).with_help(
        "name the folder of one archive, or select its files with a wildcard, as in `folder/**/*.avro`; \
         to read all of them as plain files, with no check of their offsets, set type = \"files\"",
    )
}

/// By the last two extensions, such as `.json.gz`. Those with digits first are part of a name.
pub(super) fn by_ending<'a>(files: impl IntoIterator<Item = &'a Entry>) -> BTreeMap<String, Vec<&'a Entry>> {
    let mut groups: BTreeMap<String, Vec<&Entry>> = BTreeMap::new();
    for entry in files {
        let name = entry.path.rsplit('/').next().unwrap_or_default();
        let is_an_extension = |part: &&str| {
            part.len() <= 8
                && part.starts_with(|first: char| first.is_ascii_alphabetic())
                && part.chars().all(|own| own.is_ascii_alphanumeric())
        };
        let parts = name.split_once('.').into_iter().flat_map(|(_, rest)| rest.rsplit('.'));
        let ending = parts.take(2).take_while(is_an_extension).fold(String::new(), |rest, own| format!(".{own}{rest}"));
        groups.entry(ending).or_default().push(entry);
    }
    groups
}

pub(super) fn describe(archive: &Archive, ending: &str, files: &[&Entry]) -> String {
    let example = archive.store.name(&files[0].path);
    let kind = if ending.is_empty() { String::new() } else { format!(" {ending}") };
    match files.len() {
        1 => example.escape_debug().to_string(),
        count => format!("{count}{kind} files, such as {}", example.escape_debug()),
    }
}

pub(super) fn listed(mut lines: Vec<String>) -> String {
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {more} more kinds"));
    }
    lines.iter().map(|line| format!("\n    {line}")).collect()
}
