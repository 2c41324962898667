use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use super::embedded::{Embedded, NODE};
use super::real::Real;
use super::{ApiKey, BrokerOptions, ErrorCode, Topic, must};

/// A handle to a broker. One that is not shared stops when its last handle and topic are dropped.
///
/// ```
/// use hybrid_source_testkit::kafka::{Broker, Record};
///
/// let topic = Broker::embedded().topic("orders", 1);
/// topic.produce([Record::new(0, "paid")]);
/// assert_eq!(topic.bounds(0), 0..1);
/// ```
#[derive(Clone)]
pub struct Broker {
    address: Arc<str>,
    server: Arc<Server>,
}

enum Server {
    Embedded(Embedded),
    Shared(Real),
    Private(Real),
}

impl Broker {
    /// Starts an embedded broker. Other processes can connect to it too.
    pub fn embedded() -> Self {
        Self::new(Server::Embedded(Embedded::start()))
    }

    /// The real broker that all tests of this process share. The first call starts it.
    ///
    /// Its jars are kept in `$HYBRID_TESTKIT_CACHE`, or else in `~/.cache/hybrid-source`.
    pub fn real() -> Self {
        static SHARED: LazyLock<Broker> =
            LazyLock::new(|| Broker::new(Server::Shared(Real::create(BrokerOptions::new(), 1, None))));
        SHARED.clone()
    }

    /// Starts a real broker for one test, which may stop it.
    pub fn real_private(options: BrokerOptions) -> Self {
        Self::new(Server::Private(Real::create(options, 1, None)))
    }

    /// Starts a real cluster of up to three nodes for one test, which may stop each.
    ///
    /// The first is the controller, and holds groups and transactions, so the others need it. Give clients its address.
    pub fn real_cluster<const NODES: usize>(options: BrokerOptions) -> [Self; NODES] {
        assert!((1..=3).contains(&NODES), "a cluster has from one to three nodes");
        // A node that is killed is missed soon.
        let options = options.property("broker.session.timeout.ms", "6000");
        let first = Self::real_private(options.clone());
        let topic = first.topic("first-use", 1);
        topic.commit_group("first-use", [(0, 0)]);
        topic.transaction().abort();
        let join = |node| Self::new(Server::Private(Real::create(options.clone(), node, Some(first.private("this")))));
        std::array::from_fn(|place| if place == 0 { first.clone() } else { join(place as i32 + 1) })
    }

    fn new(server: Server) -> Self {
        let address = match &server {
            Server::Embedded(embedded) => embedded.with(|cluster| cluster.bootstrap_servers()).into(),
            Server::Shared(real) | Server::Private(real) => real.address("PLAINTEXT").into(),
        };
        Self { address, server: Arc::new(server) }
    }

    /// The `host:port` of its plain listener.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The `host:port` of a listener added with [`BrokerOptions::listener`].
    pub fn listener_address(&self, name: &str) -> &str {
        match &*self.server {
            Server::Shared(real) | Server::Private(real) => real.address(name),
            Server::Embedded(_) => panic!("the embedded broker has no named listeners: use Broker::real_private"),
        }
    }

    /// Whether it is Apache Kafka.
    pub fn is_real(&self) -> bool {
        !matches!(*self.server, Server::Embedded(_))
    }

    /// Creates a topic whose name is `prefix` and a number that no other test of this process gets.
    pub fn topic(&self, prefix: &str, partitions: i32) -> Topic {
        self.topic_with(prefix, partitions, &[])
    }

    /// Like [`topic`](Self::topic), with settings such as `("cleanup.policy", "compact")`. They need a real broker.
    pub fn topic_with(&self, prefix: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        Topic::create(self.clone(), unique(prefix), partitions, &[], settings)
    }

    /// Like [`topic_with`](Self::topic_with), with a replica of each partition on each of these nodes. The first leads.
    pub fn topic_on(&self, nodes: &[&Self], prefix: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let nodes: Vec<_> = nodes.iter().map(|node| node.private("placing replicas").node).collect();
        Topic::create(self.clone(), unique(prefix), partitions, &nodes, settings)
    }

    /// Creates a topic with exactly this name.
    pub fn topic_named(&self, name: &str, partitions: i32) -> Topic {
        Topic::create(self.clone(), name.to_owned(), partitions, &[], &[])
    }

    /// Shuts it down cleanly. Its records and its address stay for [`start`](Self::start).
    pub fn stop(&self) {
        self.halt("TERM");
    }

    /// Like [`stop`](Self::stop), but a real broker gets no chance to tidy up.
    pub fn kill(&self) {
        self.halt("KILL");
    }

    fn halt(&self, signal: &str) {
        match &*self.server {
            Server::Embedded(embedded) => must("stop the broker", embedded.with(|cluster| cluster.broker_down(NODE))),
            Server::Private(real) => real.stop(signal),
            Server::Shared(_) => panic!("other tests use the shared broker: stop one from Broker::real_private"),
        }
    }

    /// Starts it again, and waits until it answers.
    pub fn start(&self) {
        match &*self.server {
            Server::Embedded(embedded) => must("start the broker", embedded.with(|cluster| cluster.broker_up(NODE))),
            Server::Shared(real) | Server::Private(real) => real.start(),
        }
    }

    /// Stops it and starts it again.
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Answers the next requests of one kind with these errors, one each. Embedded only.
    pub fn fail_requests(&self, request: ApiKey, errors: &[ErrorCode]) {
        let errors = errors.to_vec();
        self.mock("injecting errors").with(move |cluster| cluster.request_errors(request, &errors));
    }

    /// Forgets the errors that [`fail_requests`](Self::fail_requests) has not yet used.
    pub fn clear_failures(&self, request: ApiKey) {
        self.mock("injecting errors").with(move |cluster| cluster.clear_request_errors(request));
    }

    /// Delays every answer. Embedded only.
    pub fn set_latency(&self, delay: Duration) {
        let set = self.mock("latency").with(move |cluster| cluster.broker_round_trip_time(NODE, delay));
        must("set the broker's latency", set);
    }

    #[track_caller]
    pub(super) fn mock(&self, what: &str) -> &Embedded {
        match &*self.server {
            Server::Embedded(embedded) => embedded,
            _ => panic!("{what} needs the embedded broker: use Broker::embedded"),
        }
    }

    #[track_caller]
    pub(super) fn private(&self, what: &str) -> &Real {
        match &*self.server {
            Server::Private(real) => real,
            _ => panic!("{what} needs a broker of the test's own: use Broker::real_private or Broker::real_cluster"),
        }
    }

    pub(super) fn config(&self) -> ClientConfig {
        client_config(self.address())
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("address", &self.address).field("real", &self.is_real()).finish()
    }
}

pub(super) fn client_config(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("allow.auto.create.topics", "false");
    config.set("reconnect.backoff.ms", "20").set("reconnect.backoff.max.ms", "200").set("retry.backoff.ms", "20");
    config.set("socket.nagle.disable", "true").set_log_level(RDKafkaLogLevel::Emerg);
    config
}

pub(super) fn unique(prefix: &str) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{prefix}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
