//! Which of librdkafka's options our own connections honour.

use crate::client::{Connection, is_for_tokens};
use crate::wire::Endpoint;

const HONOURED: [&str; 34] = [
    "allow.auto.create.topics",
    "auto.offset.reset",
    "check.crcs",
    "client.id",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "enable.ssl.certificate.verification",
    "fetch.max.bytes",
    "fetch.message.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "isolation.level",
    "max.partition.fetch.bytes",
    "receive.message.max.bytes",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.sigalgs.list",
];

/// These are about a group, which is never joined, or about librdkafka's own queues and producer.
const IRRELEVANT: [&str; 19] = [
    "acks",
    "auto.commit.interval.ms",
    "batch.size",
    "compression.codec",
    "compression.type",
    "enable.idempotence",
    "fetch.queue.backoff.ms",
    "group.id",
    "group.instance.id",
    "heartbeat.interval.ms",
    "linger.ms",
    "max.poll.interval.ms",
    "message.max.bytes",
    "partition.assignment.strategy",
    "queue.buffering.max.ms",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "retries",
    "session.timeout.ms",
];

const FETCHER: &str = "HYBRID_KAFKA_FETCHER";
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const DEFAULT_PORT: u16 = 9092;

/// Why librdkafka must make this connection, if it must.
pub(crate) fn reason_for_librdkafka(connection: &Connection) -> Option<String> {
    match std::env::var_os(FETCHER) {
        Some(fetcher) if fetcher.eq_ignore_ascii_case("librdkafka") => return Some(format!("{FETCHER} says so")),
        Some(other) if !other.is_empty() => tracing::warn!("{FETCHER} has no effect unless it is `librdkafka`"),
        _ => {}
    }
    reason_in_options(connection)
}

fn reason_in_options(connection: &Connection) -> Option<String> {
    let has_tokens = connection.sign_in().is_some();
    let is_known = |key: &&String| {
        HONOURED.contains(&key.as_str()) || IRRELEVANT.contains(&key.as_str()) || (has_tokens && is_for_tokens(key))
    };
    if let Some(key) = connection.options.keys().find(|key| !is_known(key)) {
        return Some(format!("only it knows the option `{key}`"));
    }
    if connection.protocol().starts_with("sasl") && !has_tokens && !MECHANISMS.contains(&connection.mechanism()) {
        return Some("sasl.mechanism is none of PLAIN, SCRAM and OAUTHBEARER".into());
    }
    if connection.brokers.split(',').any(|broker| endpoint(broker, connection).is_none()) {
        return Some("`brokers` is not a plain list of HOST:PORT".into());
    }
    None
}

/// The brokers that the user has named.
pub(super) fn bootstrap(connection: &Connection) -> Vec<Endpoint> {
    connection.brokers.split([',', ' ']).filter_map(|broker| endpoint(broker, connection)).collect()
}

fn endpoint(broker: &str, connection: &Connection) -> Option<Endpoint> {
    let mut address = broker.trim().trim_end_matches('/');
    if let Some((protocol, rest)) = address.split_once("://") {
        address = protocol.eq_ignore_ascii_case(&connection.protocol()).then_some(rest)?;
    }
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()?),
        _ => (address, DEFAULT_PORT),
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_plain = !host.is_empty() && !host.contains(' ') && (bracketed.is_some() || !host.contains(':'));
    is_plain.then(|| Endpoint { host: bracketed.unwrap_or(host).into(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(brokers: &str, options: &[(&str, &str)]) -> Connection {
        Connection { brokers: brokers.into(), ..Connection::default() }.preferring(options)
    }

    #[test]
    fn brokers_are_read_in_each_of_their_spellings() {
        let named = connection("a, b:1,[::1]:2,[::2],SSL://c:3/", &[("security.protocol", "ssl")]);
        assert_eq!(reason_in_options(&named), None);
        let found = Vec::from_iter(bootstrap(&named).iter().map(Endpoint::to_string));
        assert_eq!(found, ["a:9092", "b:1", "::1:2", "::2:9092", "c:3"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_left_to_librdkafka_and_named_without_its_value() {
        for (brokers, options, expected) in [
            ("a:1", &[("client.rack", "secret")][..], "only it knows the option `client.rack`"),
            ("a:1", &[("security.protocol", "SASL_SSL")], "sasl.mechanism is none of PLAIN, SCRAM and OAUTHBEARER"),
            ("ssl://a:1", &[], "`brokers` is not a plain list of HOST:PORT"),
            ("a:1 b:2", &[], "`brokers` is not a plain list of HOST:PORT"),
        ] {
            assert_eq!(reason_in_options(&connection(brokers, options)).as_deref(), Some(expected));
        }
    }
}
