//! The caller's own state, after its type has changed.

use std::collections::HashMap;

use hybrid_source::{Encoded, ErrorKind, Result, Source, StateError, Versioned};
use hybrid_source_testkit::doubles::{MemoryLog, VirtualRuntime};
use serde::{Deserialize, Serialize};

macro_rules! totals {
    ($($name:ident $fields:tt)*) => {$(
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct $name $fields

        impl Versioned for $name {
            const KIND: &'static str = "totals";
        }
    )*};
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Mood {
    Good,
    Bad,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum OtherMood {
    Bad,
    Good,
}

totals! {
    Stored { orders: u32, refunds: u32, moods: HashMap<String, Mood> }
    Wider { orders: u64, refunds: u64, moods: HashMap<String, Mood> }
    Reordered { refunds: u32, orders: u32, moods: HashMap<String, Mood> }
    Signed { orders: i32, refunds: u32, moods: HashMap<String, Mood> }
    OtherVariants { orders: u32, refunds: u32, moods: HashMap<String, OtherMood> }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Migrated(u32);

impl Versioned for Migrated {
    const KIND: &'static str = "totals";
    const VERSION: u32 = 2;

    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        Ok(Self(stored.decode::<Stored>()?.orders))
    }
}

fn stored() -> Stored {
    let moods = (0..20).map(|user| (format!("u{user}"), if user % 3 == 0 { Mood::Bad } else { Mood::Good }));
    Stored { orders: 90, refunds: 4, moods: moods.collect() }
}

fn restored_as<T: Versioned>() -> Result<Option<T>> {
    let (log, runtime) = (MemoryLog::new(1), VirtualRuntime::new(1));
    runtime.block_on(async {
        let mut first = log.live().stream().executor(runtime.executor()).start().await?;
        first.attach("totals", &stored())?;
        log.live().stream().executor(runtime.executor()).restore(first.snapshot()?).start().await?.attached("totals")
    })
}

#[test]
fn state_that_would_read_as_other_values_is_refused() {
    let errors =
        [restored_as::<Reordered>().err(), restored_as::<Signed>().err(), restored_as::<OtherVariants>().err()];
    for error in errors.map(Option::unwrap) {
        assert!(error.kind() == ErrorKind::Checkpoint && error.message().contains("raise its VERSION"), "{error}");
    }
}

#[test]
fn the_same_fields_wider_numbers_and_a_new_version_are_read() {
    assert_eq!(restored_as().unwrap(), Some(stored()));
    assert_eq!(restored_as().unwrap(), Some(Wider { orders: 90, refunds: 4, moods: stored().moods }));
    assert_eq!(restored_as().unwrap(), Some(Migrated(90)));
}
