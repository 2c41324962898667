//! The options of a connection, as librdkafka names them, and what errors mean.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_handoff::Isolation;
use hybrid_source_records::TopicPartition;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a broker may hold a fetch. A partition's end shows only after one that waited so long, so a
/// short read begins with the first, and a reader with the second. But before Kafka 3.8 a read from
/// tiered storage is given up after that time, so a consumer that gets nothing goes on to the next.
pub(crate) const FETCH_WAITS: [Duration; 4] =
    [Duration::from_millis(10), Duration::from_millis(100), Duration::from_millis(1000), Duration::from_millis(5000)];

/// The places in [`FETCH_WAITS`] that a short read tries, each with how much longer than that it bears silence.
pub(crate) const SILENCES: [(usize, Duration); 3] =
    [(0, Duration::from_secs(2)), (2, Duration::from_secs(2)), (3, Duration::from_secs(5))];

/// Exactness depends on these.
const FIXED: [(&str, &str); 6] = [
    ("check.crcs", "true"),
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];
const OTHER_SPELLINGS: [&str; 4] =
    ["auto.commit.enable", "bootstrap.servers", "metadata.broker.list", "topic.auto.offset.reset"];

/// Whether a source refuses this option, as it sets that itself.
pub fn is_fixed_option(key: &str) -> bool {
    FIXED.iter().any(|(fixed, _)| *fixed == key) || OTHER_SPELLINGS.contains(&key)
}

/// A small fetch saves memory, and stays in the cache while it is decoded.
const FETCH_BYTES: i32 = 2 << 20;
const PARTITION_BYTES: i32 = 1 << 20;
/// The limit on an answer, and on what a batch in it unpacks to.
const MOST_BYTES: usize = 256 << 20;
/// Whoever sets one of these expects large fetches, and librdkafka refuses the first above the fetch size.
const LARGE_FETCHES: [&str; 3] = ["message.max.bytes", "max.partition.fetch.bytes", "fetch.message.max.bytes"];

const FETCH_WAIT: &str = "fetch.wait.max.ms";

const DEFAULTS: [(&str, &str); 7] = [
    ("client.id", "hybrid-source"),
    // Assigning needs a group, though it is never joined.
    ("group.id", "hybrid-source"),
    ("isolation.level", "read_committed"),
    // The default pauses for a second whenever the queue is full.
    ("fetch.queue.backoff.ms", "2"),
    ("queued.max.messages.kbytes", "32768"),
    ("queued.min.messages", "30000"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// How to reach a cluster. It has no `Debug`, because options hold passwords.
#[derive(Clone, Default)]
pub(crate) struct Connection {
    pub(crate) brokers: String,
    pub(crate) options: BTreeMap<String, String>,
    #[cfg(feature = "tls")]
    pub(crate) tokens: crate::oauth::Tokens,
}

/// Where the tokens of SASL/OAUTHBEARER come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignIn {
    Oidc,
    Msk,
}

/// Keeps a librdkafka client signed in. It must be dropped before that.
pub(crate) struct Login {
    #[cfg(feature = "tls")]
    _renewal: Option<crate::oauth::Renewal>,
}

/// Whether it is for the tokens that we get ourselves, and so not for librdkafka.
pub(crate) fn is_for_tokens(key: &str) -> bool {
    key.starts_with("sasl.oauthbearer.") || key.starts_with("aws.") || key == "https.ca.location"
}

impl Connection {
    pub(crate) fn validate(&self) -> Result<()> {
        if self.brokers.trim().is_empty() || self.brokers.contains('@') || self.brokers.split(',').any(is_url) {
            return Err(Error::config("`brokers` must be one or more of HOST:PORT, with commas between them")
                .with_help("leave out any kafka://, login and topic"));
        }
        let is_refused = |(key, value): &(&String, &String)| {
            FIXED.iter().any(|(fixed, wanted)| fixed == key && wanted != value)
                || OTHER_SPELLINGS.contains(&key.as_str())
        };
        if let Some((key, _)) = self.options.iter().find(is_refused) {
            return Err(Error::config(format!(
                "the Kafka option `{key}` cannot be set, because exact reading depends on it"
            ))
            .with_help("remove it; `brokers`, `start` and the checkpoint take its place"));
        }
        if self.protocol().starts_with("sasl") && self.mechanism().is_empty() {
            return Err(Error::config("security.protocol asks for SASL, and there is no option sasl.mechanism")
                .with_help("set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"));
        }
        match self.sign_in() {
            #[cfg(feature = "tls")]
            Some(sign_in) => self.validate_sign_in(sign_in)?,
            #[cfg(not(feature = "tls"))]
            Some(_) => {
                return Err(Error::config("this build has no OAUTHBEARER").with_help("build with the `tls` feature"));
            }
            None => {}
        }
        self.config(&[]).create_native_config().map(drop).map_err(|error| self.error("use the Kafka options", &error))
    }

    pub(crate) fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub(crate) fn reads_uncommitted(&self) -> bool {
        self.option("isolation.level").is_some_and(|level| level.eq_ignore_ascii_case("read_uncommitted"))
    }

    /// With these settings, where the user has given none.
    pub(crate) fn preferring(mut self, settings: &[(&str, &str)]) -> Self {
        for (key, value) in settings {
            self.options.entry((*key).into()).or_insert_with(|| (*value).into());
        }
        self
    }

    pub(crate) fn protocol(&self) -> String {
        self.option("security.protocol").unwrap_or("plaintext").to_lowercase()
    }

    pub(crate) fn mechanism(&self) -> &str {
        self.option("sasl.mechanisms").or(self.option("sasl.mechanism")).unwrap_or_default()
    }

    /// `None` also where librdkafka makes unsecured tokens by itself.
    pub(crate) fn sign_in(&self) -> Option<SignIn> {
        let method = self.option("sasl.oauthbearer.method").unwrap_or_default();
        match self.mechanism().to_uppercase().as_str() {
            "AWS_MSK_IAM" => Some(SignIn::Msk),
            "OAUTHBEARER" if method.eq_ignore_ascii_case("aws_msk_iam") => Some(SignIn::Msk),
            "OAUTHBEARER" if self.option("enable.sasl.oauthbearer.unsecure.jwt").is_none() => Some(SignIn::Oidc),
            _ => None,
        }
    }

    /// Blocks.
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(crate) fn log_in<C: ClientContext>(&self, client: &rdkafka::client::Client<C>) -> Result<Login> {
        Ok(Login {
            #[cfg(feature = "tls")]
            _renewal: self.sign_in().map(|_| crate::oauth::Renewal::start(self, client.native_ptr())).transpose()?,
        })
    }

    /// What a question about committed records becomes in a job that reads uncommitted ones.
    pub(crate) fn at_most(&self, isolation: Isolation) -> Isolation {
        if self.reads_uncommitted() { Isolation::Uncommitted } else { isolation }
    }

    fn number(&self, key: &str) -> Option<i32> {
        self.option(key)?.trim().parse().ok()
    }

    pub(crate) fn least_fetch_bytes(&self) -> i32 {
        self.number("fetch.min.bytes").unwrap_or(1)
    }

    /// What a fetch asks for of one partition.
    pub(crate) fn partition_bytes(&self) -> i32 {
        self.number("max.partition.fetch.bytes").or(self.number("fetch.message.max.bytes")).unwrap_or(PARTITION_BYTES)
    }

    /// What it asks for in all.
    pub(crate) fn fetch_bytes(&self) -> i32 {
        self.number("fetch.max.bytes").unwrap_or(FETCH_BYTES.max(self.partition_bytes()))
    }

    /// The limit on an answer, and on what a batch in it unpacks to.
    pub(crate) fn most_bytes(&self) -> usize {
        let for_a_fetch = MOST_BYTES.max(2 * self.fetch_bytes().max(0) as usize);
        self.number("receive.message.max.bytes").map_or(for_a_fetch, |most| most.max(0) as usize)
    }

    /// The wait at this place in [`FETCH_WAITS`]. The user's own is replaced only by one of the long ones.
    pub(crate) fn fetch_wait(&self, patience: usize) -> Duration {
        let given = self.number(FETCH_WAIT).map(|millis| Duration::from_millis(millis.max(0) as u64));
        match given {
            Some(given) if patience < 2 => given,
            _ => given.unwrap_or_default().max(FETCH_WAITS[patience]),
        }
    }

    pub(crate) fn waiting(&self, patience: usize) -> Self {
        let mut connection = self.clone();
        connection.options.insert(FETCH_WAIT.into(), self.fetch_wait(patience).as_millis().to_string());
        connection
    }

    pub(crate) fn config(&self, overrides: &[(&str, &str)]) -> ClientConfig {
        // Or else OpenSSL frees itself at exit, and a client's threads that still run crash the process.
        #[cfg(feature = "tls")]
        openssl::init();
        let has_tokens = self.sign_in().is_some();
        let is_ours = |key: &str| has_tokens && (is_for_tokens(key) || key.starts_with("sasl.mechanism"));
        let own =
            self.options.iter().map(|(key, value)| (key.as_str(), value.as_str())).filter(|(key, _)| !is_ours(key));
        let own = own.chain(has_tokens.then_some(("sasl.mechanism", "OAUTHBEARER")));
        let fetch_bytes = FETCH_BYTES.to_string();
        let small = Some(("fetch.max.bytes", fetch_bytes.as_str()))
            .filter(|_| !LARGE_FETCHES.iter().any(|key| self.options.contains_key(*key)));
        let all = DEFAULTS.into_iter().chain(small).chain(own).chain(FIXED).chain(overrides.iter().copied());
        let mut config: ClientConfig = all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        config.set("bootstrap.servers", &self.brokers).set_log_level(RDKafkaLogLevel::Emerg);
        config
    }

    pub(crate) fn consumer(&self, overrides: &[(&str, &str)]) -> Result<Client> {
        let consumer = self.config(overrides).create_with_context(Trouble::default());
        let consumer: BaseConsumer<_> = consumer.map_err(|error| self.error("use the Kafka options", &error))?;
        Ok(Client(Some((self.log_in(consumer.client())?, consumer))))
    }

    pub(crate) fn error(&self, action: &str, error: &KafkaError) -> Error {
        let settings = |reason: &str| {
            let error = Error::config(format!("cannot {action}: {reason}"));
            let protocol = self.protocol();
            let is_scram = self.options.values().any(|value| value.starts_with("SCRAM-"));
            let needs_tls =
                protocol.ends_with("ssl") || is_scram || self.options.keys().any(|key| key.starts_with("ssl."));
            if needs_tls && cfg!(not(feature = "tls")) {
                error.with_help("build with the `tls` feature")
            } else {
                error
            }
        };
        match error {
            // Its own text would repeat the value.
            KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => settings(reason),
            KafkaError::Nul(_) => settings("a name or option holds a zero byte"),
            KafkaError::AdminOp(code) => self.code_error(action, *code, ""),
            other => self.code_error(action, other.rdkafka_error_code().unwrap_or(Code::Fail), ""),
        }
    }

    /// librdkafka goes on looking for a group that the user may not see, until its time is up.
    pub(crate) fn group_error(&self, action: &str, error: &KafkaError) -> Error {
        match error.rdkafka_error_code() {
            Some(Code::OperationTimedOut) => self
                .error(action, error)
                .with_help("check that the broker is up, and that this user has Describe and Read on the group"),
            _ => self.error(action, error),
        }
    }

    pub(crate) fn code_error(&self, action: &str, code: Code, detail: &str) -> Error {
        let reason = if detail.is_empty() { code.to_string() } else { detail.to_owned() };
        let message = format!("cannot {action} at {}: {reason}", self.brokers);
        match code {
            Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL | Code::UnsupportedSASLMechanism => {
                Error::failed(message).with_help("check security.protocol and the sasl and ssl settings in `options`")
            }
            Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                Error::failed(message).with_help("grant this user Describe and Read")
            }
            Code::BadCompression | Code::BadMessage | Code::InvalidMessage | Code::NotImplemented => Error::failed(
                message,
            )
            .with_help(
                "a broker's copy of the log may be damaged; make a sound replica the leader, or restore the segment",
            ),
            Code::InvalidTopic | Code::Fatal => Error::failed(message),
            _ => Error::unavailable(message)
                .with_help("check that the broker is up, and that `brokers` and security.protocol are right"),
        }
    }
}

pub(crate) fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, i64)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(partition.topic(), partition.partition(), Offset::from_raw(offset))?;
    }
    Ok(list)
}

/// librdkafka takes a listener's protocol in front of an address. It passes over any other, and then has no broker.
fn is_url(broker: &str) -> bool {
    let (protocol, address) = broker.trim().split_once("://").unwrap_or(("plaintext", broker));
    let is_listener = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"].contains(&&*protocol.to_lowercase());
    !is_listener || address.trim().trim_end_matches('/').contains('/')
}

/// Keeps the reason for the last failure to connect, which a timeout does not give.
#[derive(Default)]
pub(crate) struct Trouble(Mutex<Option<(Code, String)>>);

impl ClientContext for Trouble {
    fn error(&self, error: KafkaError, reason: &str) {
        if let Some(code) =
            error.rdkafka_error_code().filter(|code| !matches!(code, Code::AllBrokersDown | Code::PartitionEOF))
        {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Trouble {}

pub(crate) struct Client(Option<(Login, BaseConsumer<Trouble>)>);

impl Client {
    /// For a client with no partitions assigned.
    pub(crate) fn take_trouble(&self) -> Option<(Code, String)> {
        while self.poll(Duration::ZERO).is_some() {}
        self.context().0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl Deref for Client {
    type Target = BaseConsumer<Trouble>;

    fn deref(&self) -> &Self::Target {
        &self.0.as_ref().expect("the consumer is taken only on drop").1
    }
}

/// Closing blocks, for long if the broker is down.
impl Drop for Client {
    fn drop(&mut self) {
        close_in_background(self.0.take());
    }
}

/// Closing a client waits for its threads.
pub(crate) fn close_in_background(client: impl Send + 'static) {
    drop(std::thread::Builder::new().name("hybrid-kafka-close".into()).spawn(move || drop(client)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_read_honours_the_users_options_and_its_wait_lengthens() {
        let waits = |connection: &Connection| {
            let wait = |patience| connection.waiting(patience).config(&[]).get("fetch.wait.max.ms").unwrap().to_owned();
            [0, 1, 2, 3].map(wait)
        };
        assert_eq!(waits(&Connection::default()), ["10", "100", "1000", "5000"]);
        let own = Connection::default().preferring(&[("fetch.wait.max.ms", "2000"), ("fetch.min.bytes", "9")]);
        assert_eq!(waits(&own), ["2000", "2000", "2000", "5000"]);
        assert_eq!(own.preferring(&[("fetch.min.bytes", "1")]).config(&[]).get("fetch.min.bytes"), Some("9"));
    }
}
