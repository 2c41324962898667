//! Which metadata file is the current one, for a table that is given by its folder.
//!
//! Only a catalog knows in general, since a commit that failed leaves a file with a higher number behind. A folder
//! with a version hint is its own catalog: there a commit is the making of the next `vN.metadata.json`.

use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_stores::Gone;

use crate::storage::Storage;
use crate::table::{ICEBERG_FOLDER, is_iceberg_metadata};

const HINT: &str = "version-hint.text";
/// A writer removes the hint before it puts the new one there.
const PAUSES: [Duration; 3] = [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(500)];

/// A path below the table's folder.
pub(super) fn current_metadata(storage: &Storage) -> Result<String> {
    let hint = read_hint(storage)?;
    let mut names = storage.names_in(ICEBERG_FOLDER, usize::MAX)?;
    names.retain(|name| is_iceberg_metadata(name) && !name.starts_with('.'));
    names.sort_by_key(|name| number_of(name));
    let unknown = |reason: String| {
        let highest = storage.name(&format!("{ICEBERG_FOLDER}/{}", names.last().map_or("", String::as_str)));
        Error::config(format!("its current metadata file cannot be known: {reason}")).with_help(format!(
            "give its name, such as db.orders, as the url, and set table = {{ catalog = \"URL\" }}; or give that file: \
             {highest} has the highest number, but may be of a commit that failed"
        ))
    };
    let Some(hint) = hint else { return Err(unknown(format!("the folder has no {HINT}"))) };
    let is_hinted = |name: &&String| match hint.parse::<u64>() {
        Ok(number) => number_of(name) == Some(number),
        Err(_) => name.strip_suffix(".metadata.json") == Some(&hint) || **name == hint,
    };
    let hinted: Vec<_> = names.iter().filter(is_hinted).collect();
    let is_its_own_catalog = |name: &String| name.starts_with('v') && number_of(name).is_some();
    let current = match (&hinted[..], names.last()) {
        // The hint is written after the commit, so it may be behind.
        (_, Some(highest))
            if names.iter().all(is_its_own_catalog)
                && hint.parse().is_ok_and(|own| Some(own) <= number_of(highest)) =>
        {
            highest
        }
        ([only], Some(highest)) if number_of(only) == number_of(highest) => only,
        ([_], _) => return Err(unknown(format!("there are later files than the one that {HINT} names"))),
        _ => return Err(unknown(format!("{HINT} does not name one of its files"))),
    };
    Ok(format!("{ICEBERG_FOLDER}/{current}"))
}

fn read_hint(storage: &Storage) -> Result<Option<String>> {
    let mut pauses = PAUSES.into_iter();
    loop {
        match storage.read(&format!("{ICEBERG_FOLDER}/{HINT}"), None) {
            Ok(hint) => return Ok(Some(String::from_utf8_lossy(&hint).trim().to_owned())),
            Err(error) if error.payload::<Gone>().is_none() => return Err(error),
            Err(_) => match pauses.next() {
                Some(pause) => std::thread::sleep(pause),
                None => return Ok(None),
            },
        }
    }
}

/// Of `v12.metadata.json` or `00012-UUID.metadata.json`.
fn number_of(name: &str) -> Option<u64> {
    name.trim_start_matches('v').split(['-', '.']).next()?.parse().ok()
}
