//! Reads the input as a broker's answers and as the batches in one. Nothing may panic, hang or allocate without bound.
#![no_main]

use hybrid_source_kafka::fuzz::{read_answers, read_batches};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_batches(input);
    read_answers(input);
});
