//! The splits and the enumerator's state, as bytes.

use std::fs;
use std::path::Path;

use hybrid_source::{Checkpoint, Encoded, Error, Result, Shape, Source, StateOf, StoredSource, Versioned};

use super::Fixture;
use super::session::{check, uneven};
use super::stepping::Step;

const BLESS: &str = "HYBRID_TESTKIT_BLESS";
const STATE_SHAPE: &str = "golden/state";
const SPLIT_SHAPE: &str = "golden/split";

/// Decodes a value, and unless it was migrated, expects the same bytes from encoding it again.
fn round_trip<T: Versioned>(stored: &Encoded) -> Result<()> {
    let again = Encoded::new(&stored.decode::<T>()?)?;
    match stored.version() != T::VERSION || again == *stored {
        true => Ok(()),
        false => Err(Error::data(format!("`{}` encodes differently once it has been decoded", T::KIND))
            .with_help("keep every field in the encoding, and use ordered maps and sets")),
    }
}

fn round_trip_all<S: Source>(checkpoint: &Checkpoint) -> Result<()> {
    let stored = StoredSource::of(checkpoint)?.ok_or_else(|| Error::data("the checkpoint is empty"))?;
    round_trip::<StateOf<S>>(stored.enumerator())?;
    stored.splits().iter().try_for_each(round_trip::<S::Split>)
}

/// Fields that have changed places still decode, so a golden checkpoint also keeps their names.
fn add_shapes<S: Source>(checkpoint: &mut Checkpoint) -> Result<()> {
    let Some(stored) = StoredSource::of(checkpoint)? else { return Ok(()) };
    checkpoint.set(STATE_SHAPE, &Shape::of::<StateOf<S>>(stored.enumerator())?)?;
    if let Some(split) = stored.splits().first() {
        checkpoint.set(SPLIT_SHAPE, &Shape::of::<S::Split>(split)?)?;
    }
    Ok(())
}

fn check_golden<S: Source>(checkpoint: &Checkpoint) -> Result<()> {
    round_trip_all::<S>(checkpoint)?;
    let Some(stored) = StoredSource::of(checkpoint)? else { return Ok(()) };
    if let Some(shape) = checkpoint.get::<Shape>(STATE_SHAPE)? {
        shape.check::<StateOf<S>>(stored.enumerator())?;
    }
    if let Some((shape, split)) = checkpoint.get::<Shape>(SPLIT_SHAPE)?.zip(stored.splits().first()) {
        shape.check::<S::Split>(split)?;
    }
    Ok(())
}

/// At every batch boundary, each split and the enumerator's state decode, and encode to the same bytes.
pub fn state_survives_a_round_trip<F: Fixture>() {
    check::<F>("state decodes to what was encoded", &[&uneven::<F>()], async |session| {
        let mut run = session.bounded(2, None).await;
        let mut ended = false;
        loop {
            let saved = session.save(&run).await;
            let what = format!("after {} records", saved.delivered.len());
            session.must(what, round_trip_all::<F::Source>(&saved.checkpoint));
            if ended {
                return;
            }
            ended = session.step(&mut run).await == Step::End;
        }
    });
}

/// Every checkpoint in `folder` still decodes, and there is one for today's versions.
///
/// With `HYBRID_TESTKIT_BLESS=1` it writes the one that is missing. It never replaces one.
pub fn golden_states_still_decode<F: Fixture>(folder: &Path) {
    check::<F>("state that an earlier release saved can still be read", &[&uneven::<F>()], async |session| {
        let (state, split) = (StateOf::<F::Source>::VERSION, <F::Source as Source>::Split::VERSION);
        let current = folder.join(format!("state-v{state}-split-v{split}.checkpoint"));
        if !current.exists() && std::env::var_os(BLESS).is_some() {
            let mut run = session.bounded(1, None).await;
            session.read(&mut run, 1).await;
            let mut checkpoint = session.save(&run).await.checkpoint;
            session.must("its state cannot be described", add_shapes::<F::Source>(&mut checkpoint));
            let bytes = checkpoint.to_bytes();
            let written = fs::create_dir_all(folder).and_then(|()| fs::write(&current, bytes));
            written.unwrap_or_else(|error| panic!("could not write {}: {error}", current.display()));
        }
        if !current.exists() {
            let help = format!("run this test once with {BLESS}=1, and commit the file");
            session.broken(format_args!("there is no {}\nhelp: {help}", current.display()));
        }
        let files = fs::read_dir(folder).and_then(|files| files.map(|file| Ok(file?.path())).collect());
        let files: Vec<_> = files.unwrap_or_else(|error| panic!("could not list {}: {error}", folder.display()));
        for file in files.iter().filter(|file| file.extension() == current.extension()) {
            let bytes = fs::read(file).map_err(Error::failed);
            let decoded = bytes.and_then(|bytes| check_golden::<F::Source>(&Checkpoint::from_bytes(&bytes)?));
            let help = "undo the change to the type, or raise its VERSION and read the old one in `migrate`";
            session.must(file.display(), decoded.map_err(|error| error.with_help(help)));
        }
    });
}
