use hybrid_source::Result;
use hybrid_source_records::sample::Sample;
use hybrid_source_records::{RecordSchema, TopicPartition};

use crate::ReadOptions;
use crate::format::{FileReader, Request};
use crate::store::{Entry, Store};

/// How far to look past files that hold no values.
const MOST_ROUNDS: usize = 16;

/// Settles the schema from the oldest and the newest of `entries`, which are in order.
pub(crate) fn sample_files(
    store: &Store,
    entries: &[&Entry],
    options: &ReadOptions,
    schema: &mut RecordSchema,
    owner: Option<&TopicPartition>,
) -> Result<()> {
    let mut filled = entries.iter().copied().filter(|entry| entry.size > 0);
    // Names need not be in order of time.
    let mut last_written = filled.clone().max_by_key(|entry| entry.version).filter(|_| !store.is_remote());
    for _ in 0..MOST_ROUNDS {
        let mut picked: Vec<_> = [filled.next(), filled.next_back()].into_iter().flatten().collect();
        picked.extend(last_written.take().filter(|entry| !picked.contains(entry)));
        let mut sample = Sample::default();
        for entry in picked {
            let request = Request { owner, ..Request::whole(options, schema) };
            FileReader::open(store, entry, &request)?.sample(&mut sample, schema)?;
        }
        sample.settle(schema)?;
        if !schema.is_open() {
            break;
        }
    }
    Ok(())
}
