//! The files sink and the Kafka sink pass the suite for sinks.

use std::ops::Range;

use hybrid_source_connectors::{FileFormat, FileSink, KafkaSink, Message, RecordSchema, Records, RecordsBuilder};
use hybrid_source_testkit::kafka::{Broker, Topic};
use hybrid_source_testkit::sink_conformance;
use hybrid_source_testkit::sinks::SinkFixture;
use tempfile::TempDir;

use crate::support::url;

fn numbered(ids: Range<i64>) -> Records {
    let mut builder = RecordsBuilder::new(&RecordSchema::default()).unwrap();
    for id in ids {
        let (value, mut message) = (id.to_string(), Message::default());
        (message.partition, message.offset, message.value) = (Some(0), Some(id), Some(value.as_bytes()));
        builder.push(&message);
    }
    builder.finish().unwrap()
}

struct Folder(TempDir);

impl SinkFixture for Folder {
    type Sink = FileSink;

    fn create() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Each batch is a file, so that a commit has several.
    fn sink(&self) -> FileSink {
        FileSink::builder(url(self.0.path())).format(FileFormat::JSON_LINES).roll(1).build().unwrap()
    }

    fn batch(ids: Range<i64>) -> Records {
        numbered(ids)
    }

    fn committed(&self) -> Vec<i64> {
        let mut names: Vec<_> = std::fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.retain(|name| name.to_str().unwrap().starts_with("part-"));
        names.sort();
        let text =
            String::from_iter(names.iter().map(|name| std::fs::read_to_string(self.0.path().join(name)).unwrap()));
        let id = |line: &str| line.parse::<serde_json::Value>().unwrap()["value"].as_str().unwrap().parse().unwrap();
        text.lines().map(id).collect()
    }
}

struct Target(Topic);

impl SinkFixture for Target {
    type Sink = KafkaSink;

    fn create() -> Self {
        Self(Broker::real().topic("target", 1))
    }

    fn sink(&self) -> KafkaSink {
        KafkaSink::builder(self.0.broker().address(), self.0.name()).build().unwrap()
    }

    fn batch(ids: Range<i64>) -> Records {
        numbered(ids)
    }

    fn committed(&self) -> Vec<i64> {
        let id = |value: Vec<u8>| String::from_utf8(value).unwrap().parse().unwrap();
        self.0.read_all().into_iter().map(|stored| id(stored.record.value.unwrap())).collect()
    }
}

sink_conformance!(files, Folder);
sink_conformance!(
    #[ignore = "needs Java and Maven"]
    kafka,
    Target
);
