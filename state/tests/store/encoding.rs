use hybrid_source_state::{Checkpoint, Encoded, StateError, Versioned};
use serde::{Deserialize, Serialize};

use crate::{Position, at};

const GOLDEN: &[u8] = include_bytes!("../golden/format-1.checkpoint");

macro_rules! versioned {
    ($name:ident($content:ty), $kind:literal, $version:literal) => {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct $name($content);

        impl Versioned for $name {
            const KIND: &'static str = $kind;
            const VERSION: u32 = $version;
        }
    };
}

versioned!(Note(String), "note", 3);
versioned!(NewerPosition(u64), "position", 2);
versioned!(PositionAsText(String), "position", 1);
versioned!(TwoPositions((u64, u64)), "position", 1);
versioned!(Zeros(Vec<u128>), "zeros", 1);

#[test]
fn format_1_is_read_and_written_byte_for_byte() {
    let mut checkpoint = at(300);
    checkpoint.set("operators/note", &Note("é".into())).unwrap();
    assert_eq!(Checkpoint::from_bytes(GOLDEN).unwrap(), checkpoint);
    assert_eq!(checkpoint.to_bytes(), GOLDEN);
}

#[test]
fn every_flipped_bit_and_every_truncation_is_refused() {
    for bit in 0..GOLDEN.len() * 8 {
        let mut bytes = GOLDEN.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert!(Checkpoint::from_bytes(&bytes).is_err(), "bit {bit}");
    }
    for length in 0..GOLDEN.len() {
        assert!(matches!(Checkpoint::from_bytes(&GOLDEN[..length]), Err(StateError::Damaged { .. })), "{length} bytes");
    }
}

#[test]
fn a_later_format_is_not_called_damaged() {
    let mut bytes = GOLDEN.to_vec();
    bytes[8] = 2;
    let message = Checkpoint::from_bytes(&bytes).unwrap_err().to_string();
    assert_eq!(message, "the checkpoint has format version 2, and this program reads version 1");
}

#[test]
fn nonsense_under_a_valid_checksum_never_panics() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..5_000 {
        let mut body = GOLDEN[16..].to_vec();
        for _ in 0..rng.usize(1..4) {
            let place = rng.usize(..body.len());
            // From 251 on, a byte announces a long integer.
            body[place] = if rng.bool() { rng.u8(251..) } else { rng.u8(..) };
        }
        let bytes = [&GOLDEN[..12], &crc32fast::hash(&body).to_le_bytes(), &body].concat();
        let note = Checkpoint::from_bytes(&bytes).and_then(|checkpoint| checkpoint.get::<Note>("operators/note"));
        refused += usize::from(note.is_err());
    }
    assert!(refused > 2_500, "{refused}");
}

#[test]
fn a_huge_claimed_length_is_refused_without_allocating_it() {
    let stored = Encoded::new(&Position(u64::MAX / 4)).unwrap();
    assert!(matches!(stored.decode::<PositionAsText>(), Err(StateError::Damaged { .. })));
}

#[test]
fn the_densest_values_fit_the_limit_at_each_size() {
    for length in [0xFFFF - 3, 0xFFFF, 0x2_0000] {
        let zeros = Zeros(vec![0; length]);
        assert_eq!(Encoded::new(&zeros).unwrap().decode::<Zeros>().unwrap(), zeros);
    }
}

#[test]
fn a_field_that_was_removed_without_a_new_version_is_noticed() {
    let error = Encoded::new(&TwoPositions((1, 2))).unwrap().decode::<Position>().unwrap_err();
    assert_eq!(error.to_string(), "the stored `position` is damaged: 1 bytes are left over");
}

#[test]
fn another_kind_and_an_unknown_version_are_named() {
    let (old, new) = (Encoded::new(&Position(1)).unwrap(), Encoded::new(&NewerPosition(1)).unwrap());
    assert_eq!(old.decode::<Note>().unwrap_err().to_string(), "the state holds `position` where `note` was expected");
    assert_eq!(new.decode::<Position>().unwrap_err().to_string(), "this program cannot read version 2 of `position`");
    assert!(matches!(old.decode::<NewerPosition>(), Err(StateError::Incompatible(_))));
}

#[test]
fn a_type_that_cannot_be_read_back_is_refused_when_it_is_saved() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u64),
    }
    versioned!(Unreadable(Untagged), "unreadable", 1);
    assert!(matches!(Encoded::new(&Unreadable(Untagged::Number(1))), Err(StateError::Unstorable { .. })));
}

#[test]
fn a_skipped_field_is_refused_even_if_earlier_values_had_it() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Fields {
        #[serde(skip_serializing_if = "Option::is_none")]
        stop: Option<u64>,
    }
    versioned!(Skipping(Fields), "skipping", 1);
    assert!(Encoded::new(&Skipping(Fields { stop: Some(1) })).is_ok());
    assert!(matches!(Encoded::new(&Skipping(Fields { stop: None })), Err(StateError::Unstorable { .. })));
}
