//! Connections to a cluster's brokers, and which of them leads each partition. Every call blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use hybrid_source::{Error, ErrorKind, Result};
use hybrid_source_records::TopicPartition;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaRespErr};

use super::options::bootstrap;
use super::requests::topic_name;
use crate::client::{Connection, REQUEST_TIMEOUT};
use crate::cluster::lock;
use crate::wire::answers::{Metadata, Question};
use crate::wire::{Endpoint, Wire};

/// The pause before a request is tried again.
pub(super) const BACKOFF: Duration = Duration::from_millis(100);
const MOST_IDLE_FOR_A_BROKER: usize = 4;
/// A firewall may have dropped an older connection in silence.
const IDLE_FOR_AT_MOST: Duration = Duration::from_secs(60);

pub(super) struct Brokers {
    pub(super) connection: Connection,
    known: Mutex<Known>,
    idle: Mutex<HashMap<Endpoint, Vec<(Wire, Instant)>>>,
}

/// What the last answers said.
#[derive(Default)]
struct Known {
    cluster_id: Option<String>,
    brokers: Vec<Endpoint>,
    /// The one that answered.
    informant: Option<Endpoint>,
    /// For each topic, its partitions. One may have no leader.
    leaders: HashMap<String, HashMap<i32, Option<Leader>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Leader {
    pub(super) endpoint: Endpoint,
    /// A broker refuses a request that is for another epoch. -1 if the cluster has none.
    pub(super) epoch: i32,
    pub(super) topic_id: u128,
}

/// Some partitions of one broker, in order.
pub(super) type Led = [(TopicPartition, Leader)];
/// For each partition, what the broker said or the code of its error.
pub(super) type Replies<T> = Vec<(TopicPartition, Result<T, i16>)>;

impl Brokers {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, known: Mutex::default(), idle: Mutex::default() }
    }

    pub(super) fn cluster_id(&self) -> Option<String> {
        lock(&self.known).cluster_id.clone()
    }

    /// As of the last look at its topic.
    pub(super) fn leader(&self, partition: &TopicPartition) -> Option<Leader> {
        lock(&self.known).leaders.get(partition.topic())?.get(&partition.partition())?.clone()
    }

    fn exists(&self, partition: &TopicPartition) -> bool {
        lock(&self.known).leaders.get(partition.topic()).is_some_and(|all| all.contains_key(&partition.partition()))
    }

    /// Asks on `wire`, or else on a connection that is idle or new, which is then left in `wire`.
    pub(super) fn ask_on<T>(
        &self,
        wire: &mut Option<Wire>,
        endpoint: &Endpoint,
        ask: impl Fn(&mut Wire) -> Result<T>,
    ) -> Result<T> {
        let keeping = |mut used: Wire| ask(&mut used).map(|answer| (answer, used));
        let outcome = match wire.take().ok_or_else(|| self.take_idle(endpoint)) {
            Ok(own) => keeping(own),
            Err(None) => keeping(Wire::open(&self.connection, endpoint)?),
            // A broker closes a connection that is idle, or whose login has expired.
            Err(Some(idle)) => {
                let began = Instant::now();
                keeping(idle).or_else(|error| {
                    lock(&self.idle).remove(endpoint);
                    if began.elapsed() > REQUEST_TIMEOUT / 4 {
                        return Err(error);
                    }
                    keeping(Wire::open(&self.connection, endpoint)?)
                })
            }
        };
        let (answer, used) = outcome?;
        *wire = Some(used);
        Ok(answer)
    }

    fn take_idle(&self, endpoint: &Endpoint) -> Option<Wire> {
        let mut idle = lock(&self.idle);
        idle.values_mut().for_each(|wires| wires.retain(|(_, since)| since.elapsed() < IDLE_FOR_AT_MOST));
        idle.get_mut(endpoint)?.pop().map(|(wire, _)| wire)
    }

    pub(super) fn put_back(&self, endpoint: &Endpoint, wire: Option<Wire>) {
        let mut idle = lock(&self.idle);
        let wires = idle.entry(endpoint.clone()).or_default();
        if wires.len() < MOST_IDLE_FOR_A_BROKER {
            wires.extend(wire.map(|wire| (wire, Instant::now())));
        }
    }

    fn with_wire<T>(&self, endpoint: &Endpoint, ask: impl Fn(&mut Wire) -> Result<T>) -> Result<T> {
        let mut wire = None;
        let answer = self.ask_on(&mut wire, endpoint, ask);
        self.put_back(endpoint, wire);
        answer
    }

    pub(super) fn ask<Q: Question>(&self, endpoint: &Endpoint, question: &Q, timeout: Duration) -> Result<Q::Answer> {
        self.with_wire(endpoint, |wire| wire.ask(question, timeout))
    }

    /// Tries each broker once, until one answers.
    pub(super) fn ask_any<T>(&self, ask: impl Fn(&mut Wire) -> Result<T>) -> Result<T> {
        let (informant, mut others) = {
            let known = lock(&self.known);
            (known.informant.clone(), known.brokers.clone())
        };
        let named = bootstrap(&self.connection);
        others.retain(|endpoint| !named.contains(endpoint));
        others.extend(named);
        others.retain(|endpoint| Some(endpoint) != informant.as_ref());
        fastrand::shuffle(&mut others);
        let mut outcome = Err(Error::config("`brokers` must be one or more of HOST:PORT, with commas between them"));
        for endpoint in informant.into_iter().chain(others) {
            outcome = self.with_wire(&endpoint, &ask);
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
                lock(&self.known).informant = Some(endpoint);
                break;
            }
        }
        outcome
    }

    /// Asks once about these topics, or about all, and remembers the leaders.
    pub(super) fn refresh(&self, topics: Option<&BTreeSet<&str>>, timeout: Duration) -> Result<Metadata> {
        let wanted = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(wanted).collect()))
            .with_allow_auto_topic_creation(false);
        let metadata = self.ask_any(|wire| wire.ask(&request, timeout))?;

        let mut known = lock(&self.known);
        known.cluster_id = Some(metadata.cluster_id.clone()).filter(|id| !id.is_empty());
        known.brokers = metadata.brokers.values().cloned().collect();
        for topic in metadata.topics.iter().filter(|_| topics.is_some()) {
            let mut leaders = HashMap::new();
            for partition in &topic.partitions {
                let endpoint = metadata.brokers.get(&partition.leader).cloned();
                let leader = endpoint.map(|endpoint| Leader { endpoint, epoch: partition.epoch, topic_id: topic.id });
                leaders.insert(partition.number, leader);
            }
            known.leaders.insert(topic.name.clone(), leaders);
        }
        Ok(metadata)
    }

    /// The same for the topics of these partitions. One that the user may not see is an error.
    pub(super) fn refresh_leaders<'a>(
        &self,
        partitions: impl Iterator<Item = &'a TopicPartition>,
        timeout: Duration,
    ) -> Result<()> {
        let topics = BTreeSet::from_iter(partitions.map(TopicPartition::topic));
        for topic in self.refresh(Some(&topics), timeout)?.topics {
            if topic.error != 0 && !may_pass(topic.error) {
                return Err(self.refusal(&format!("describe the topic `{}`", topic.name.escape_debug()), topic.error));
            }
        }
        Ok(())
    }

    /// Has `ask` put one request to each leader, all at once, and follows leaders that move for up to `timeout`.
    pub(super) fn ask_leaders<T: Send>(
        &self,
        action: &str,
        partitions: &[TopicPartition],
        timeout: Duration,
        ask: impl Fn(&Endpoint, &Led) -> Result<Replies<T>> + Sync,
    ) -> Result<BTreeMap<TopicPartition, T>> {
        let (began, mut answers) = (Instant::now(), BTreeMap::new());
        let mut open = BTreeSet::from_iter(partitions.iter().cloned());
        let mut is_refreshed = false;
        loop {
            let mut trouble = None;
            for outcome in self.ask_each_leader(&open, &ask) {
                match outcome {
                    Err(error) if error.kind() == ErrorKind::Unavailable => trouble = Some(error),
                    Err(error) => return Err(error),
                    Ok(replies) => {
                        for (partition, reply) in replies {
                            match reply {
                                Ok(answer) if open.remove(&partition) => _ = answers.insert(partition, answer),
                                Ok(_) => {}
                                Err(code) if may_pass(code) => trouble = Some(self.refusal(action, code)),
                                Err(code) => return Err(self.refusal(action, code)),
                            }
                        }
                    }
                }
            }
            let Some(first) = open.first() else { return Ok(answers) };
            if is_refreshed {
                if began.elapsed() + BACKOFF >= timeout {
                    let leaderless =
                        || self.connection.code_error(action, Code::Fail, &format!("{first} has no leader"));
                    return Err(trouble.unwrap_or_else(leaderless));
                }
                std::thread::sleep(BACKOFF);
            }
            until(timeout.saturating_sub(began.elapsed()), || self.refresh_leaders(open.iter(), timeout))?;
            is_refreshed = true;
            if let Some(missing) = open.iter().find(|partition| !self.exists(partition)) {
                return Err(self.connection.code_error(action, Code::Fail, &format!("it has no partition {missing}")));
            }
        }
    }

    fn ask_each_leader<T: Send>(
        &self,
        partitions: &BTreeSet<TopicPartition>,
        ask: &(impl Fn(&Endpoint, &Led) -> Result<Replies<T>> + Sync),
    ) -> Vec<Result<Replies<T>>> {
        let mut by_leader: HashMap<Endpoint, Vec<_>> = HashMap::new();
        for partition in partitions {
            if let Some(leader) = self.leader(partition) {
                by_leader.entry(leader.endpoint.clone()).or_default().push((partition.clone(), leader));
            }
        }
        std::thread::scope(|scope| {
            let mut groups = by_leader.iter();
            let own = groups.next();
            let others = Vec::from_iter(groups.map(|(endpoint, led)| scope.spawn(|| ask(endpoint, led))));
            let own = own.map(|(endpoint, led)| ask(endpoint, led));
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            own.into_iter().chain(joined).collect()
        })
    }

    /// For the code of an error in a broker's answer.
    pub(super) fn refusal(&self, action: &str, code: i16) -> Error {
        let known = RDKafkaRespErr::try_from(i32::from(code)).ok().filter(|_| code >= -1);
        match known {
            Some(known) => self.connection.code_error(action, known.into(), ""),
            None => self.connection.code_error(action, Code::Unknown, &format!("the broker gives error {code}")),
        }
    }
}

/// Whether an error may pass with time, or with a new look at who leads.
pub(super) fn may_pass(code: i16) -> bool {
    ResponseError::try_from_code(code)
        .is_some_and(|error| error.is_retriable() && error != ResponseError::CorruptMessage)
}

/// Tries at least once, and again for as long as the cluster is unavailable, up to `timeout`.
pub(super) fn until<T>(timeout: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unavailable && began.elapsed() + 2 * BACKOFF < timeout => {
                std::thread::sleep(2 * BACKOFF);
            }
            outcome => return outcome,
        }
    }
}
