//! The real files sink archives the model's topic. Its index leaves no twins: a job is right, or is refused.

use std::sync::Arc;

use futures::TryStreamExt;
use hybrid_source::{CheckpointStore, ErrorKind, HybridSource, Result, Source};
use hybrid_source_connectors::handoff::SlicedSource;
use hybrid_source_connectors::object_store::memory::InMemory;
use hybrid_source_connectors::object_store::{ObjectStore, ObjectStoreExt};
use hybrid_source_connectors::{ArchiveSource, FileFormat, FileSink, Layout, Records};

use super::live::{Live, value_options};
use super::topic::{Partition, Slot, Topic, name};
use crate::support::{read_until, rows_of};

struct Archived {
    random: fastrand::Rng,
    topic: Arc<Topic>,
    store: Arc<InMemory>,
    /// How far the archiver has come in each partition.
    ends: Vec<i64>,
    has_lost_a_file: bool,
}

impl Archived {
    /// Producers write, the archiver runs once more, a file may go, and retention follows the archiver.
    async fn pass_time(&mut self, loses_files: bool) {
        for (log, end) in self.topic.lock().iter_mut().zip(&mut self.ends) {
            log.write(&mut self.random, true, 1);
            *end = self.random.i64(*end..=log.end());
        }
        let spans = self.ends.iter().enumerate().map(|(number, end)| (name(number), 0..*end)).collect();
        let archiver = Live::new(self.topic.clone()).sliced(&spans, Some(Default::default()));
        let sink = FileSink::builder("out").store(self.store.clone()).format(FileFormat::JSON_LINES).roll(1);
        let job = archiver.stream().parallelism(1).checkpoints(CheckpointStore::new(self.store.clone(), "state"));
        job.sink(sink.build().unwrap()).run().await.unwrap();

        let mut files: Vec<_> = self.store.list(Some(&"out".into())).try_collect().await.unwrap();
        files.retain(|file| file.location.extension() == Some("jsonl"));
        if let Some(file) = self.random.choice(files).filter(|_| loses_files) {
            self.store.delete(&file.location).await.unwrap();
            self.has_lost_a_file = true;
        }
        for (log, end) in self.topic.lock().iter_mut().zip(&self.ends) {
            log.start = if self.random.bool() { *end } else { self.random.i64(log.start..=*end) };
        }
    }

    fn job(&self, live: Option<&Live>) -> HybridSource<Records> {
        let builder = ArchiveSource::builder("out", Layout::columns()).store(self.store.clone());
        let archive = builder.value(value_options()).build().unwrap();
        match live {
            Some(live) => archive.then_kafka(live.clone()),
            None => HybridSource::builder(archive).build(),
        }
    }

    /// It crashes once, and time passes before it is restored.
    async fn read(&mut self, live: Option<&Live>, loses_files: bool) -> Result<Vec<serde_json::Value>> {
        let (mut stream, mut rows) = (self.job(live).stream().start().await?, Vec::new());
        read_until(&mut stream, &mut rows, self.random.usize(..12)).await?;
        let checkpoint = stream.snapshot()?;
        drop(stream);
        self.pass_time(loses_files).await;
        let mut stream = self.job(live).stream().restore(checkpoint).start().await?;
        while let Some(event) = stream.try_next().await? {
            if let hybrid_source::Event::Batch(batch) = event {
                rows.extend(rows_of(&batch));
            }
        }
        Ok(rows)
    }
}

#[tokio::test]
async fn our_own_archive_of_transactions_needs_no_setting_and_shows_every_lost_file() {
    let (mut whole, mut refused) = (0, 0);
    for seed in super::seeds(300) {
        let partitions = vec![Partition::default(); 2].into();
        let topic =
            Arc::new(Topic { partitions, is_compacted: false, has_equal_values: false, returns: Default::default() });
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Archived { random, topic, store: Arc::default(), ends: vec![0; 2], has_lost_a_file: false };
        for round in 0..3 {
            world.pass_time(seed % 8 == round).await;
        }
        let (live, archived) = ((seed % 3 > 0).then(|| Live::new(world.topic.clone())), world.ends.clone());
        let rows = match world.read(live.as_ref(), seed % 8 == 3).await {
            Ok(rows) => rows,
            Err(error) => {
                assert!(world.has_lost_a_file && error.kind() == ErrorKind::Handoff, "seed {seed}: {error:?}");
                refused += 1;
                continue;
            }
        };
        for (number, log) in world.topic.lock().iter().enumerate() {
            let own = rows.iter().filter(|row| row["partition"] == number);
            let given: Vec<_> = own.map(|row| row["offset"].as_i64().unwrap()).collect();
            let end = match &live {
                Some(live) => live.ends.lock().unwrap()[&name(number)],
                None => given.last().map_or(0, |last| last + 1).max(archived[number]),
            };
            let committed: Vec<_> = (0..end).filter(|&offset| log.at(offset) == Slot::Record).collect();
            assert_eq!(given, committed, "seed {seed}, partition {number}: {log:?}");
        }
        whole += 1;
    }
    println!("{whole} whole, and {refused} refused");
    assert!(whole > refused && refused > 0);
}
