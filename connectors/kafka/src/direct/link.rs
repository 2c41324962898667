//! A thread that fetches from one broker, so that an answer arrives while the last one is decoded.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hybrid_source::{Error, Result};

use super::brokers::Brokers;
use super::requests::{Fetch, Found};
use crate::wire::Endpoint;

/// How long a broker may be silent beyond a fetch's wait. The reader gives up sooner where the log has more.
const SILENCE: Duration = Duration::from_secs(30);

pub(super) struct Link {
    orders: mpsc::Sender<Order>,
    /// Its answer has not been taken yet.
    pub(super) is_busy: bool,
    /// The next fetch waits until then.
    pub(super) rests_until: Instant,
    /// The first and the last of the failures since its last answer.
    pub(super) failing_since: Option<(Instant, Instant)>,
}

/// A fetch, and the assignment that each of its partitions is for.
pub(super) struct Order {
    pub(super) fetch: Fetch,
    pub(super) tickets: Vec<u64>,
}

pub(super) enum Mail {
    Answer(Box<Answer>),
    Wake,
}

pub(super) struct Answer {
    pub(super) endpoint: Endpoint,
    pub(super) order: Order,
    pub(super) sent: Instant,
    pub(super) throttle: Duration,
    /// After an error the connection is gone, and the next fetch makes another.
    pub(super) outcome: Result<Vec<Option<Result<Found, i16>>>>,
}

impl Link {
    pub(super) fn start(brokers: Arc<Brokers>, endpoint: Endpoint, mail: mpsc::Sender<Mail>) -> Result<Self> {
        let (orders, queue) = mpsc::channel::<Order>();
        let serve = move || {
            let mut wire = None;
            for order in queue {
                let (request, sent) = (order.fetch.request(), Instant::now());
                let answer =
                    brokers.ask_on(&mut wire, &endpoint, |wire| wire.ask(&request, order.fetch.wait + SILENCE));
                let throttle = answer.as_ref().map_or(Duration::ZERO, |answer| answer.throttle);
                let outcome = answer.map(|answer| order.fetch.sort_out(answer));
                let answer = Answer { endpoint: endpoint.clone(), order, sent, throttle, outcome };
                if mail.send(Mail::Answer(Box::new(answer))).is_err() {
                    break;
                }
            }
            brokers.put_back(&endpoint, wire);
        };
        std::thread::Builder::new()
            .name("hybrid-kafka-fetch".into())
            .spawn(serve)
            .map_err(|error| Error::unavailable(format!("cannot start a thread to fetch from Kafka: {error}")))?;
        Ok(Self { orders, is_busy: false, rests_until: Instant::now(), failing_since: None })
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        !self.is_busy && self.rests_until <= now
    }

    pub(super) fn send(&mut self, order: Order) -> Result<()> {
        self.is_busy = true;
        self.orders.send(order).map_err(|_| Error::unavailable("the thread that fetches from Kafka has ended"))
    }
}
