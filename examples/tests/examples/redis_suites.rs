//! The Redis source passes the testkit's suites.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hybrid_source::{Boundedness, Result};
use hybrid_source_connectors::arrow::array::AsArray;
use hybrid_source_connectors::handoff::{DenseLog, DenseSource, DenseStart};
use hybrid_source_connectors::{Message, Records, TopicPartition};
use hybrid_source_examples::redis::RedisStreams;
use hybrid_source_testkit::conformance::handoff::HandoffFixture;
use hybrid_source_testkit::conformance::{Fixture, Requests};
use hybrid_source_testkit::{conformance, live_conformance};

use crate::redis_server::Server;

struct Streams {
    server: Server,
    topic: String,
    requests: Requests,
}

struct Intercepted(RedisStreams, Requests);

impl DenseLog for Intercepted {
    fn identity(&self) -> String {
        self.0.identity()
    }

    fn topic(&self) -> &str {
        self.0.topic()
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        self.1.admit().and_then(|()| self.0.partitions())
    }

    fn bounds(&self, partition: i32) -> Result<Option<Range<i64>>> {
        self.1.admit().and_then(|()| self.0.bounds(partition))
    }

    fn read(&self, partition: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
        self.1.admit().and_then(|()| self.0.read(partition, offsets, visit))
    }
}

impl Streams {
    fn key(&self, split: usize) -> String {
        format!("{}:{split}", self.topic)
    }

    fn make_stream(&mut self, split: usize) {
        self.server.call("XGROUP", ("CREATE", self.key(split), "unused", "$", "MKSTREAM"));
    }

    fn by_partition(&self, offsets: &[i64]) -> Vec<(TopicPartition, i64)> {
        (0..).map(|number| TopicPartition::new(self.topic.as_str(), number)).zip(offsets.iter().copied()).collect()
    }
}

/// Three entries share each millisecond.
fn entry_id(id: i64) -> String {
    format!("{}-{}", 1_767_225_600_000 + id / 3, id % 3)
}

impl Fixture for Streams {
    type Source = DenseSource<Intercepted>;

    fn create(splits: usize) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let topic = format!("orders-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut streams = Self { server: Server::new(), topic, requests: Requests::default() };
        // A topic cannot have no streams, so "no splits" is one that is empty.
        (0..splits.max(1)).for_each(|split| streams.make_stream(split));
        streams
    }

    fn append(&mut self, split: usize, ids: Range<i64>) {
        let key = self.key(split);
        let add = |id| redis::cmd("XADD").arg((&key, entry_id(id), "value")).arg(Self::value(split, id)).clone();
        self.server.call_all(ids.map(add));
    }

    fn source(&self, boundedness: Boundedness) -> Self::Source {
        let streams = RedisStreams::new(&self.server.url(), &self.topic).unwrap();
        let source = DenseSource::new(Intercepted(streams, self.requests.clone()));
        let source = source.batch_size(Self::BATCH_SIZE as u32).discover(Duration::from_millis(100));
        if boundedness == Boundedness::Bounded { source.stop_at_latest() } else { source }
    }

    fn records(&self, batch: &Records) -> Vec<(usize, i64)> {
        let place = |row| {
            let (split, id) = (batch.partitions().value(row) as usize, batch.offsets().value(row));
            assert_eq!(batch.values().as_binary::<i32>().value(row), Self::value(split, id));
            (split, id)
        };
        (0..batch.len()).map(place).collect()
    }

    fn add_split(&mut self, split: usize) {
        if split > 0 {
            self.make_stream(split);
        }
    }

    fn trim(&mut self, split: usize, id: i64) {
        self.server.call("XTRIM", (self.key(split), "MINID", entry_id(id)));
    }

    fn fail(&mut self) {
        self.server.stop();
    }

    fn recover(&mut self) {
        self.server.start();
    }

    fn intercept(&mut self, requests: Requests) {
        self.requests = requests;
    }

    fn append_large(&mut self, split: usize, id: i64) {
        let fields = ("value", Self::value(split, id), "padding", vec![b'x'; 20 << 20]);
        self.server.call("XADD", (self.key(split), entry_id(id), fields));
    }

    fn start(&self, firsts: &[i64]) -> DenseStart {
        DenseStart::Offsets(self.by_partition(firsts).into_iter().collect())
    }

    fn source_ending(&self, ends: &[i64]) -> Self::Source {
        self.source(Boundedness::Bounded).stop_at(self.by_partition(ends))
    }
}

impl HandoffFixture for Streams {
    fn topic(&self) -> String {
        self.topic.clone()
    }

    fn value(split: usize, id: i64) -> Vec<u8> {
        format!("{split}/{id}").into()
    }
}

conformance!(
    #[ignore = "needs redis-server"]
    redis_source,
    Streams,
    unbounded,
    timed,
    growing,
    trimmed,
    failing,
    intercepted,
    large,
    started,
    stopped
);
live_conformance!(
    #[ignore = "needs redis-server"]
    redis_live,
    Streams,
    trimmed
);
