//! Apache Kafka in a JVM that cannot outlive this process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;
use tempfile::TempDir;

use super::broker::client_config;
use super::{PATIENCE, jars, must};
use crate::lock;

/// Becomes the JVM, and leaves a watcher that sends it the signal named on standard input. If the
/// input just closes, the test process has died, and the watcher also removes the broker's folder.
const LAUNCHER: &str = r#"
folder=$1; shift
exec 3<&0
(if read -r signal <&3; then kill -s "$signal" $$; else kill -s KILL $$; sleep 1; rm -rf "$folder"; fi) &
exec java "$@"
"#;

const JVM_OPTIONS: [&str; 4] =
    ["-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];

const PROPERTIES: [(&str, &str); 16] = [
    ("controller.listener.names", "CONTROLLER"),
    ("inter.broker.listener.name", "PLAINTEXT"),
    ("auto.create.topics.enable", "false"),
    // Tests date their records in the past.
    ("log.retention.ms", "-1"),
    ("log.retention.check.interval.ms", "500"),
    ("log.initial.task.delay.ms", "0"),
    ("log.cleaner.backoff.ms", "200"),
    ("broker.heartbeat.interval.ms", "500"),
    ("unclean.leader.election.interval.ms", "500"),
    ("replica.lag.time.max.ms", "10000"),
    ("offsets.topic.replication.factor", "1"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.replication.factor", "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
];

/// The settings of a [private broker](super::Broker::real_private).
#[derive(Debug, Clone, Default)]
pub struct BrokerOptions {
    properties: Vec<(String, String)>,
    listeners: Vec<(String, String)>,
    scram_users: Vec<String>,
}

impl BrokerOptions {
    /// The settings of the shared broker.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a line of `server.properties`.
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((key.into(), value.into()));
        self
    }

    /// Adds a listener on a free port, such as `("SECURE", "SASL_SSL")`. The plain one stays, for the fixture's own use.
    pub fn listener(mut self, name: impl Into<String>, protocol: impl Into<String>) -> Self {
        self.listeners.push((name.into(), protocol.into()));
        self
    }

    /// Adds a user for a mechanism, which is `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub fn scram_user(mut self, mechanism: &str, name: &str, password: &str) -> Self {
        self.scram_users.push(format!("{mechanism}=[name={name},password={password}]"));
        self
    }
}

pub(super) struct Real {
    pub(super) node: i32,
    cluster_id: String,
    folder: TempDir,
    addresses: BTreeMap<String, String>,
    jvm: Mutex<Option<Child>>,
}

impl Real {
    /// The first node of a cluster is its controller too. Others join that one.
    pub(super) fn create(options: BrokerOptions, node: i32, first: Option<&Self>) -> Self {
        let classpath = jars::classpath();
        let folder = must("create the broker's folder", TempDir::with_prefix("hybrid-kafka-"));
        let mut protocols = BTreeMap::from(["PLAINTEXT", "CONTROLLER"].map(|name| (name.into(), "PLAINTEXT".into())));
        protocols.extend(options.listeners);
        // All are held at once, so that no port is picked twice.
        let ports: Vec<_> = protocols.keys().map(|_| must("find a port", TcpListener::bind("127.0.0.1:0"))).collect();
        let addresses = ports.iter().map(|port| must("find a port", port.local_addr()).to_string());
        let mut addresses: BTreeMap<String, String> = protocols.keys().cloned().zip(addresses).collect();
        let controller = first.map_or(&*addresses["CONTROLLER"], |first| first.address("CONTROLLER")).to_owned();
        addresses.retain(|name, _| first.is_none() || name != "CONTROLLER");

        let mut properties = BTreeMap::from(PROPERTIES.map(|(key, value)| (key.to_owned(), value.to_owned())));
        properties.extend([
            ("node.id".into(), node.to_string()),
            ("process.roles".into(), if first.is_none() { "broker,controller" } else { "broker" }.into()),
            ("listeners".into(), join(&addresses, "://", ",")),
            ("advertised.listeners".into(), join(&addresses, "://", ",")),
            ("listener.security.protocol.map".into(), join(&protocols, ":", ",")),
            ("controller.quorum.voters".into(), format!("1@{controller}")),
            ("log.dirs".into(), folder.path().join("data").display().to_string()),
        ]);
        properties.extend(options.properties);
        let text = join(&properties, "=", "\n").replace('\\', r"\\");
        must("write server.properties", fs::write(folder.path().join("server.properties"), text));

        let new_id = || std::iter::repeat_with(fastrand::alphabetic).take(21).chain(['A']).collect();
        let cluster_id: String = first.map_or_else(new_id, |first| first.cluster_id.clone());
        let mut format = Command::new("java");
        format.current_dir(folder.path()).args(JVM_OPTIONS).arg("-XX:TieredStopAtLevel=1").arg("-cp").arg(classpath);
        format.args(["kafka.tools.StorageTool", "format", "-c", "server.properties", "-t", &cluster_id]);
        format.args(options.scram_users.iter().flat_map(|user| ["--add-scram", user]));
        jars::run("format the broker's storage", &mut format);

        drop(ports);
        let broker = Self { node, cluster_id, folder, addresses, jvm: Mutex::new(None) };
        broker.start();
        broker
    }

    pub(super) fn address(&self, listener: &str) -> &str {
        self.addresses.get(listener).unwrap_or_else(|| panic!("the broker has no listener named {listener}"))
    }

    /// The folder of its logs, and of the cluster's metadata.
    pub(super) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub(super) fn is_running(&self) -> bool {
        lock(&self.jvm).is_some()
    }

    pub(super) fn start(&self) {
        assert!(!self.is_running(), "the broker is already running");
        let log = must("create the broker's log", File::create(self.folder.path().join("log")));
        let mut command = Command::new("sh");
        command.current_dir(self.folder.path()).args(["-c", LAUNCHER, "sh"]).arg(self.folder.path());
        command.args(JVM_OPTIONS).arg("-cp").arg(jars::classpath()).args(["kafka.Kafka", "server.properties"]);
        command.stdin(Stdio::piped()).stdout(must("share the broker's log", log.try_clone())).stderr(log);
        *lock(&self.jvm) = Some(must("start the broker", command.spawn()));

        let probe: BaseConsumer = must("create a client", client_config(self.address("PLAINTEXT")).create());
        let deadline = Instant::now() + 3 * PATIENCE;
        let is_listed = |found: Metadata| found.brokers().iter().any(|broker| broker.id() == self.node);
        while !probe.fetch_metadata(None, Duration::from_millis(500)).is_ok_and(is_listed) {
            let exited = lock(&self.jvm).as_mut().is_none_or(|jvm| !matches!(jvm.try_wait(), Ok(None)));
            if exited || Instant::now() > deadline {
                // Signal 0 only dismisses the watcher: the id of a process that has exited may be reused.
                self.stop(if exited { "0" } else { "KILL" });
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                panic!("the broker did not start. Its log:\n{log}");
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    pub(super) fn stop(&self, signal: &str) {
        let Some(mut jvm) = lock(&self.jvm).take() else { return };
        if jvm.stdin.take().is_none_or(|mut watcher| writeln!(watcher, "{signal}").is_err()) {
            must("kill the broker", jvm.kill());
        }
        must("wait for the broker to stop", jvm.wait());
    }
}

impl Drop for Real {
    fn drop(&mut self) {
        self.stop("KILL");
    }
}

fn join(pairs: &BTreeMap<String, String>, within: &str, between: &str) -> String {
    pairs.iter().map(|(key, value)| format!("{key}{within}{value}")).collect::<Vec<_>>().join(between)
}
