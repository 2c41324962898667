//! Keeps one fetch in flight to each leader, and hands on what they bring.
//!
//! As soon as an answer is taken, the heads of its batches say where each partition goes on, and the next fetch
//! leaves. Only then are the batches checked and unpacked. So one answer for each broker waits, and one is read.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hybrid_source::{ErrorKind, Result};
use hybrid_source_handoff::Isolation;
use hybrid_source_records::TopicPartition;
use kafka_protocol::ResponseError;

use super::brokers::{BACKOFF, Brokers, Leader, may_pass};
use super::link::{Answer, Link, Mail, Order};
use super::requests::{self, Fetch, Found, Wanted};
use super::unread::Unread;
use super::{RAISE_THE_QUOTA, unreadable};
use crate::batch::{Content, Page, Unreadable};
use crate::client::REQUEST_TIMEOUT;
use crate::fetch::{Delivery, Event, Fetcher, Polled, Position};
use crate::holes::Survey;
use crate::wire::Endpoint;

/// A partition's first fetch is small, as many are read for one record only. Each after it is four times the last.
const FIRST_BYTES: i32 = 64 << 10;
/// A broker that answers at once with nothing new is asked no more often than this.
const LEAST_PACE: Duration = Duration::from_millis(10);
/// A leader that fails every fetch for so long is reported. Until then its partitions may move to another.
const FAILING_FOR: Duration = Duration::from_secs(4);
/// A quota that lets nothing through for so long is reported.
const HELD_BACK_FOR: Duration = Duration::from_secs(20);

pub(super) struct DirectFetcher {
    brokers: Arc<Brokers>,
    wait: Duration,
    assigned: BTreeMap<TopicPartition, Assignment>,
    links: HashMap<Endpoint, Link>,
    mail: (mpsc::Sender<Mail>, mpsc::Receiver<Mail>),
    news: VecDeque<News>,
    /// Rises with each use, for tickets and turns.
    count: u64,
    /// When the cluster may next be asked for leaders.
    next_refresh: Instant,
    throttled_until: Instant,
    /// What quotas have asked for since the last records, or the last warning.
    held_back: Duration,
}

struct Assignment {
    /// Tells its answers from those of an earlier assignment of the partition.
    ticket: u64,
    topic_id: u128,
    /// Where the next fetch begins.
    offset: i64,
    state: State,
    most_bytes: i32,
    /// When it last got bytes. The one that has waited longest is first in a fetch.
    turn: u64,
    has_answered: bool,
    is_by_id: bool,
    told_end: Option<i64>,
    survey: Option<Survey>,
}

enum State {
    /// The leader that was last heard of will do.
    New,
    /// Its leader has failed it, or there is none.
    Lost,
    Led(Leader),
    /// It waits to be assigned again.
    Halted,
}

struct News {
    partition: TopicPartition,
    ticket: u64,
    content: Pending,
}

enum Pending {
    /// With the log's end.
    Batches(Unread, i64),
    End(i64),
    OutOfRange(i64),
    Interrupted,
}

impl DirectFetcher {
    pub(super) fn new(brokers: Arc<Brokers>, patience: usize) -> Self {
        Self {
            wait: brokers.connection.fetch_wait(patience),
            brokers,
            assigned: BTreeMap::new(),
            links: HashMap::new(),
            mail: mpsc::channel(),
            news: VecDeque::new(),
            count: 0,
            next_refresh: Instant::now(),
            throttled_until: Instant::now(),
            held_back: Duration::ZERO,
        }
    }

    fn add(&mut self, Position { partition, offset, topic_id }: Position) {
        self.count += 1;
        let assignment = Assignment {
            ticket: self.count,
            topic_id,
            offset,
            state: State::New,
            most_bytes: FIRST_BYTES.min(self.brokers.connection.partition_bytes()),
            turn: 0,
            has_answered: false,
            is_by_id: false,
            told_end: None,
            survey: None,
        };
        self.assigned.insert(partition, assignment);
    }

    /// Fetches no more of the partition, and says why after what it has brought so far.
    fn halt(&mut self, partition: &TopicPartition, content: Pending) {
        if let Some(assignment) = self.assigned.get_mut(partition) {
            assignment.state = State::Halted;
            let (partition, ticket) = (partition.clone(), assignment.ticket);
            self.news.push_back(News { partition, ticket, content });
        }
    }

    fn find_leaders(&mut self) -> Result<()> {
        let is_lost = |(_, assignment): &(_, &Assignment)| matches!(assignment.state, State::Lost);
        let lost = Vec::from_iter(self.assigned.iter().filter(is_lost).map(|(partition, _)| partition));
        let mut is_refreshed = false;
        if !lost.is_empty() && Instant::now() >= self.next_refresh {
            match self.brokers.refresh_leaders(lost.into_iter(), REQUEST_TIMEOUT) {
                Ok(()) => is_refreshed = true,
                // The source watches its brokers, and tells of one that is down.
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                Err(error) => return Err(error),
            }
            self.next_refresh = Instant::now() + BACKOFF;
        }
        let mut replaced = Vec::new();
        for (partition, assignment) in &mut self.assigned {
            if !matches!((&assignment.state, is_refreshed), (State::New, _) | (State::Lost, true)) {
                continue;
            }
            assignment.state = match self.brokers.leader(partition) {
                Some(leader) if assignment.is_of(&leader) => State::Led(leader),
                Some(_) if is_refreshed => {
                    replaced.push((partition.clone(), assignment.offset));
                    State::Lost
                }
                _ => State::Lost,
            };
        }
        for (partition, offset) in replaced {
            self.halt(&partition, Pending::OutOfRange(offset));
        }
        Ok(())
    }

    fn send_fetches(&mut self) -> Result<()> {
        self.find_leaders()?;
        let (now, connection) = (Instant::now(), &self.brokers.connection);
        let mut by_leader: HashMap<&Endpoint, Vec<_>> = HashMap::new();
        for (partition, assignment) in &self.assigned {
            if let State::Led(leader) = &assignment.state
                && self.links.get(&leader.endpoint).is_none_or(|link| link.is_ready(now))
            {
                by_leader.entry(&leader.endpoint).or_default().push((partition, assignment, leader));
            }
        }
        for (endpoint, mut led) in by_leader {
            led.sort_by_key(|(_, assignment, _)| assignment.turn);
            let wanted = led.iter().map(|&(partition, assignment, leader)| Wanted {
                partition: partition.clone(),
                leader: leader.clone(),
                offset: assignment.offset,
                most_bytes: assignment.most_bytes,
            });
            // So that a partition which begins at its end says so at once.
            let has_a_new_one = led.iter().any(|(_, assignment, _)| !assignment.has_answered);
            let fetch = Fetch {
                wanted: wanted.collect(),
                isolation: connection.at_most(Isolation::Committed),
                wait: if has_a_new_one { Duration::ZERO } else { self.wait },
                least_bytes: connection.least_fetch_bytes(),
                most_bytes: connection.fetch_bytes(),
            };
            let tickets = led.iter().map(|(_, assignment, _)| assignment.ticket).collect();
            let mut link = match self.links.remove(endpoint) {
                Some(link) => link,
                None => Link::start(self.brokers.clone(), endpoint.clone(), self.mail.0.clone())?,
            };
            link.send(Order { fetch, tickets })?;
            self.links.insert(endpoint.clone(), link);
        }
        Ok(())
    }

    /// When something is due that no mail will announce.
    fn next_chore(&self, now: Instant) -> Option<Instant> {
        let has_lost = self.assigned.values().any(|assignment| matches!(assignment.state, State::Lost));
        let rests = self.links.values().map(|link| link.rests_until).filter(|until| *until > now);
        rests.chain(has_lost.then_some(self.next_refresh)).min()
    }

    fn take(&mut self, answer: Answer) -> Result<()> {
        let Answer { endpoint, order, sent, throttle, outcome } = answer;
        let mut rests_until = sent + LEAST_PACE.min(self.wait);
        let mut failing_since = self.links.get(&endpoint).and_then(|link| link.failing_since);
        match outcome {
            Ok(replies) => {
                failing_since = None;
                for ((wanted, ticket), reply) in order.fetch.wanted.iter().zip(order.tickets).zip(replies) {
                    let is_current = self.assigned.get(&wanted.partition).is_some_and(|own| own.ticket == ticket);
                    let has_moved = match reply {
                        Some(reply) if is_current => self.take_reply(wanted, reply)?,
                        _ => !is_current,
                    };
                    if has_moved {
                        rests_until = sent;
                    }
                }
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                // Failures that are far apart are of different outages.
                let (first, last) = failing_since.unwrap_or((sent, sent));
                let first = if sent.duration_since(last) > FAILING_FOR { sent } else { first };
                if first.elapsed() > FAILING_FOR {
                    return Err(error);
                }
                failing_since = Some((first, Instant::now()));
                let is_its = |own: &Assignment| matches!(&own.state, State::Led(leader) if leader.endpoint == endpoint);
                let led =
                    Vec::from_iter(self.assigned.iter().filter(|(_, own)| is_its(own)).map(|(own, _)| own.clone()));
                led.iter().for_each(|partition| self.lose_leader(partition));
                rests_until = Instant::now() + BACKOFF;
            }
            Err(error) => return Err(error),
        }
        if !throttle.is_zero() {
            rests_until = Instant::now() + throttle;
            self.throttled_until = self.throttled_until.max(rests_until);
            self.held_back += throttle;
            if self.held_back > HELD_BACK_FOR {
                let seconds = std::mem::take(&mut self.held_back).as_secs();
                tracing::warn!("a quota at {endpoint} holds the job back for {seconds} s; {RAISE_THE_QUOTA}");
            }
        }
        if let Some(link) = self.links.get_mut(&endpoint) {
            (link.is_busy, link.rests_until, link.failing_since) = (false, rests_until, failing_since);
        }
        Ok(())
    }

    /// What one leader has given does not lead on to another's, or to its own after a restart.
    fn lose_leader(&mut self, partition: &TopicPartition) {
        match self.assigned.get_mut(partition) {
            Some(assignment) if assignment.has_answered => self.halt(partition, Pending::Interrupted),
            Some(assignment) => assignment.state = State::Lost,
            None => {}
        }
    }

    /// Whether the partition has moved on.
    fn take_reply(&mut self, wanted: &Wanted, reply: Result<Found, i16>) -> Result<bool> {
        let partition = &wanted.partition;
        match reply {
            Ok(found) => return Ok(self.take_found(partition, found)),
            Err(code) if code == ResponseError::OffsetOutOfRange.code() => {
                self.halt(partition, Pending::OutOfRange(wanted.offset));
            }
            Err(code) if may_pass(code) => self.lose_leader(partition),
            Err(code) => {
                return Err(self.brokers.refusal(&format!("read {partition} at offset {}", wanted.offset), code));
            }
        }
        Ok(false)
    }

    fn take_found(&mut self, partition: &TopicPartition, found: Found) -> bool {
        let Found { page, high_watermark, end, is_by_id } = found;
        let Some(assignment) = self.assigned.get_mut(partition) else { return false };
        let (from, ticket, connection) = (assignment.offset, assignment.ticket, &self.brokers.connection);
        let mut tell = |content| self.news.push_back(News { partition: partition.clone(), ticket, content });
        (assignment.has_answered, assignment.is_by_id) = (true, is_by_id && assignment.topic_id != 0);
        if page.heads().next().is_some() {
            self.count += 1;
            assignment.turn = self.count;
            self.held_back = Duration::ZERO;
            assignment.most_bytes = assignment.most_bytes.saturating_mul(4).min(connection.partition_bytes());
        }
        if !page.batches.is_empty() {
            assignment.offset = offset_after(&page).max(from);
            assignment.survey = Survey::going_on(assignment.survey.take(), page.heads());
            tell(Pending::Batches(Unread::new(page.batches, from, connection.most_bytes()), high_watermark));
        }
        if (0..=assignment.offset).contains(&end) && assignment.told_end.replace(end) != Some(end) {
            tell(Pending::End(end));
        }
        assignment.offset > from
    }

    fn hand_on(&mut self, most: usize, handle: &mut dyn FnMut(Delivery<'_>) -> Result<()>) -> Result<()> {
        let mut handed = 0;
        while handed < most
            && let Some(News { partition, ticket, content }) = self.news.front_mut()
        {
            let Some(assignment) = self.assigned.get(partition).filter(|own| own.ticket == *ticket) else {
                self.news.pop_front();
                continue;
            };
            let (survey, is_by_id) = (assignment.survey.as_ref(), assignment.is_by_id);
            let mut deliver = |event: Event<'_>| handle(Delivery { partition, event, survey, is_by_id });
            let is_done = match content {
                Pending::End(end) => deliver(Event::End(*end)).map(|()| true)?,
                Pending::OutOfRange(offset) => deliver(Event::OutOfRange(*offset)).map(|()| true)?,
                Pending::Interrupted => deliver(Event::Interrupted).map(|()| true)?,
                Pending::Batches(unread, end) => match unread.next_run(most) {
                    Ok(run) => {
                        if !run.is_empty() {
                            deliver(Event::Records(&run, Some(*end)))?;
                        }
                        handed += run.len();
                        unread.is_empty()
                    }
                    Err((offset, Unreadable::Damaged)) => {
                        deliver(Event::Damaged(offset))?;
                        self.assigned.remove(partition);
                        true
                    }
                    Err((offset, cause)) => return Err(unreadable(partition, offset, cause)),
                },
            };
            handed += 1;
            if is_done {
                self.news.pop_front();
            }
        }
        Ok(())
    }
}

impl Assignment {
    fn is_of(&self, leader: &Leader) -> bool {
        self.topic_id == 0 || leader.topic_id == 0 || self.topic_id == leader.topic_id
    }
}

/// No checksum covers a batch's first offset. So records are not asked for twice, whatever a marker after them claims.
fn offset_after(page: &Page) -> i64 {
    let heads = || page.batches.iter().map(|batch| &batch.head);
    let with_records = heads().filter(|head| matches!(head.content, Content::Records | Content::Compacted));
    with_records.chain(heads().next_back()).map(|head| head.offsets.end).max().unwrap_or(i64::MIN)
}

impl Fetcher for DirectFetcher {
    fn assign(&mut self, positions: Vec<Position>) -> Result<()> {
        positions.into_iter().for_each(|position| self.add(position));
        Ok(())
    }

    fn unassign(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        for partition in partitions {
            self.assigned.remove(partition);
        }
        Ok(())
    }

    fn validate(&mut self, positions: Vec<(Position, i32)>) -> Result<()> {
        let epochs = BTreeMap::from_iter(positions.iter().map(|(own, epoch)| (own.partition.clone(), *epoch)));
        let (brokers, partitions) = (&self.brokers, Vec::from_iter(epochs.keys().cloned()));
        let ends = brokers.ask_leaders("look up an epoch", &partitions, REQUEST_TIMEOUT, |endpoint, led| {
            let request = requests::epoch_ends(led, |partition| epochs[partition]);
            Ok(requests::replies(brokers.ask(endpoint, &request, REQUEST_TIMEOUT)?))
        })?;
        for (position, _) in positions {
            let (partition, offset) = (position.partition.clone(), position.offset);
            // The leader is the one that showed the landmark to be gone. Any other begins the proof again.
            let Some(before) = self.assigned.remove(&partition) else { continue };
            self.add(position);
            if let Some(assignment) = self.assigned.get_mut(&partition) {
                assignment.has_answered = true;
                if let State::Led(leader) = before.state {
                    assignment.state = State::Led(leader);
                } else {
                    self.halt(&partition, Pending::Interrupted);
                    continue;
                }
            }
            if ends[&partition] < offset {
                self.halt(&partition, Pending::OutOfRange(offset));
            }
        }
        Ok(())
    }

    fn poll(
        &mut self,
        wait: Duration,
        most: usize,
        handle: &mut dyn FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<Polled> {
        let began = Instant::now();
        while self.news.is_empty() {
            let before = Instant::now();
            self.send_fetches()?;
            let until = self.next_chore(before).map_or(began + wait, |chore| chore.min(began + wait));
            let left =
                if self.news.is_empty() { until.saturating_duration_since(Instant::now()) } else { Duration::ZERO };
            match self.mail.1.recv_timeout(left) {
                Ok(Mail::Answer(answer)) => self.take(*answer)?,
                Ok(Mail::Wake) => break,
                Err(_) => {}
            }
            if !self.news.is_empty() || began.elapsed() >= wait {
                self.send_fetches()?;
                break;
            }
        }
        let waited = began.max(self.throttled_until).elapsed();
        self.hand_on(most, handle)?;
        Ok(if self.news.is_empty() { Polled::Drained(waited) } else { Polled::Busy })
    }

    fn waker(&self) -> Box<dyn Fn() + Send + Sync> {
        let mail = self.mail.0.clone();
        Box::new(move || drop(mail.send(Mail::Wake)))
    }
}
