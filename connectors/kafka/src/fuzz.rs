//! The decoders of what a broker sends, for the fuzzer.

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeConfigsRequest, FetchRequest, ListOffsetsRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, SaslAuthenticateRequest,
};

use crate::batch::{Aborted, Page};
use crate::holes::Survey;
use crate::wire::read_answer;

/// Reads `stored` as a stretch of a log, and gives the number of records. No checksum is asked to hold.
///
/// # Panics
///
/// If a record lies outside its batch.
pub fn read_batches(stored: &[u8]) -> usize {
    let page = Page::of(Bytes::copy_from_slice(stored), vec![Aborted { producer: 1, first_offset: 1 }]);
    let survey = Survey::going_on(None, page.heads());
    let mut count = 0;
    for batch in &page.batches {
        let _ = (batch.check(), survey.as_ref().map(|survey| survey.vouch_for(&batch.head.offsets)));
        let Ok(mut unpacked) = batch.unpack(1 << 20) else { continue };
        let mut records = Vec::new();
        let _ = unpacked.read(i64::MIN, usize::MAX, &mut records);
        for record in &records {
            assert!(batch.head.offsets.contains(&record.offset));
            let _ = record.read_headers(&mut Vec::new());
        }
        count += records.len();
    }
    count
}

/// Reads `answer` as one of each kind, in each version.
pub fn read_answers(answer: &[u8]) {
    let answer = Bytes::from([&[0; 4], answer].concat());
    let _ = read_answer::<ApiVersionsRequest>(answer.clone(), 0, 0);
    for version in 0..=13 {
        let _ = read_answer::<SaslAuthenticateRequest>(answer.clone(), version, 0);
        let _ = read_answer::<MetadataRequest>(answer.clone(), version, 0);
        let _ = read_answer::<ListOffsetsRequest>(answer.clone(), version, 0);
        let _ = read_answer::<OffsetForLeaderEpochRequest>(answer.clone(), version, 0);
        let _ = read_answer::<DescribeConfigsRequest>(answer.clone(), version, 0);
        let _ = read_answer::<FetchRequest>(answer.clone(), version, 0);
    }
}
