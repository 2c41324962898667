use std::io::Write;

use super::*;
use crate::fuzz;

fn varint(number: i64, into: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        into.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    into.push(zigzag as u8);
}

/// Records with no key, whose value is their place in the batch. Each is `time_step` later than the last.
fn records(count: i64, time_step: i64) -> Vec<u8> {
    let mut all = Vec::new();
    for place in 0..count {
        let (mut record, value) = (vec![0], place.to_string());
        [place * time_step, place, -1, value.len() as i64].into_iter().for_each(|number| varint(number, &mut record));
        record.extend(value.bytes().chain([0]));
        varint(record.len() as i64, &mut all);
        all.extend(record);
    }
    all
}

/// Its first time is 1,000, and its latest 9,000.
fn batch(first: i64, count: i32, attributes: i16, producer: i64, body: &[u8]) -> Vec<u8> {
    let checked = [
        &attributes.to_be_bytes()[..],
        &(count - 1).to_be_bytes(),
        &1000_i64.to_be_bytes(),
        &9000_i64.to_be_bytes(),
        &producer.to_be_bytes(),
        &[0; 6],
        &count.to_be_bytes(),
        body,
    ]
    .concat();
    let (length, checksum) = (checked.len() as i32 + 9, crc_fast::crc32_iscsi(&checked));
    [&first.to_be_bytes()[..], &length.to_be_bytes(), &[0, 0, 0, 7, 2], &checksum.to_be_bytes(), &checked].concat()
}

/// Each record's offset, time and value.
fn read(stored: Vec<u8>, most_bytes: usize) -> Result<Vec<(i64, i64, String)>, Unreadable> {
    let batch = Page::of(stored.into(), Vec::new()).batches.remove(0);
    batch.check()?;
    let (mut unpacked, mut records) = (batch.unpack(most_bytes)?, Vec::new());
    unpacked.read(0, usize::MAX, &mut records)?;
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    Ok(records.iter().map(|record| (record.offset, record.timestamp.unwrap(), text(record.value.unwrap()))).collect())
}

/// In two members, frames or blocks.
fn packed(codec: i16, bytes: &[u8]) -> Vec<u8> {
    let pack = |part: &[u8]| match codec {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            encoder.write_all(part).unwrap();
            encoder.finish().unwrap()
        }
        2 => {
            let block = snap::raw::Encoder::new().compress_vec(part).unwrap();
            [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &(block.len() as u32).to_be_bytes(), &block].concat()
        }
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(part).unwrap();
            encoder.finish().unwrap()
        }
        4 => zstd::encode_all(part, 0).unwrap(),
        _ => part.to_vec(),
    };
    let (front, back) = bytes.split_at(bytes.len() / 2);
    [pack(front), pack(back)].concat()
}

#[test]
fn every_codec_gives_all_of_its_members_up_to_the_limit_and_no_further() {
    let plain = records(300, 1);
    let expected = Vec::from_iter((0..300).map(|place| (50 + place, 1000 + place, place.to_string())));
    for codec in 1..=4 {
        let stored = batch(50, 300, codec, -1, &packed(codec, &plain));
        assert_eq!(read(stored.clone(), plain.len()).unwrap(), expected, "codec {codec}");
        assert_eq!(read(stored, plain.len() - 1), Err(Unreadable::TooLarge(plain.len() - 1)), "codec {codec}");
    }
}

#[test]
fn times_are_64_bit_steps_from_the_first_or_else_the_brokers_own() {
    let times = |attributes| {
        let rows = read(batch(0, 2, attributes, -1, &records(2, -(1 << 40))), 100).unwrap();
        [rows[0].1, rows[1].1]
    };
    assert_eq!([times(0), times(HAS_APPEND_TIME)], [[1000, 1000 - (1 << 40)], [9000, 9000]]);
}

#[test]
fn a_batch_whose_records_are_not_what_its_head_says_is_refused() {
    for (count, body) in [(3, records(2, 1)), (2, records(3, 1)), (1, vec![0xff; 30]), (i32::MAX, records(1, 1))] {
        assert!(matches!(read(batch(0, count, 0, -1, &body), 100), Err(Unreadable::Malformed(_))), "{count}");
    }
}

#[test]
fn a_flipped_bit_that_the_checksum_covers_never_passes_for_a_marker_or_a_record() {
    let sound = batch(0, 3, 0, -1, &records(3, 1));
    for bit in (CHECKED - 4) * 8..sound.len() * 8 {
        let mut stored = sound.clone();
        stored[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(read(stored, 100), Err(Unreadable::Damaged), "bit {bit}");
    }
}

#[test]
fn a_producer_is_aborted_from_its_listed_offset_to_its_marker() {
    use Content::{Aborted as A, Marker as M, Records as R};
    let (data, marker) = (IS_TRANSACTIONAL, IS_TRANSACTIONAL | IS_CONTROL);
    let log = [(1, data), (2, data), (-1, 0), (1, marker), (1, data), (1, marker), (2, marker), (1, data), (2, data)];
    let one = |(offset, (producer, attributes))| batch(offset, 1, attributes, producer, &records(1, 0));
    let mut stored = (10..).zip(log).flat_map(one).collect::<Vec<_>>();
    stored.pop();
    // Out of order, and one began before the fetch.
    let aborted = [(1, 17), (2, 18), (1, 4)].map(|(producer, first_offset)| Aborted { producer, first_offset });
    let page = Page::of(stored.into(), aborted.into());
    assert_eq!(Vec::from_iter(page.heads().map(|head| head.content)), [A, R, R, M, R, M, M, A, A]);
    assert_eq!((page.batches.len(), page.cut_short.unwrap().offsets), (8, 18..19));
}

#[test]
fn an_old_format_is_told_from_damage() {
    let with_format = |format| {
        let mut stored = batch(0, 1, 0, -1, &records(1, 0));
        stored[FORMAT] = format;
        read(stored, 100).unwrap_err()
    };
    assert_eq!([0, 1, 3].map(with_format), [Unreadable::OldFormat, Unreadable::OldFormat, Unreadable::Damaged]);
}

#[test]
fn mangled_batches_give_records_or_a_reason() {
    let (mut rng, mut records_read) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..5000 {
        let codec = round % 5;
        let mut stored = batch(rng.i64(..), 20, codec, -1, &packed(codec, &records(20, 1))).repeat(2);
        for _ in 0..rng.usize(..4) {
            let place = rng.usize(..stored.len());
            stored[place] = rng.u8(..);
        }
        records_read += fuzz::read_batches(&stored[..stored.len() - rng.usize(..3)]);
    }
    assert!((50_000..150_000).contains(&records_read), "{records_read}");
}
