//! A job whose workers answer late, out of order, or never.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use hybrid_source::{Delivery, Source};

use super::World;
use super::job::{Job, Phase, Stop};
use crate::lock;

type Place = (usize, i64);
type Unanswered = Arc<Mutex<BTreeSet<Place>>>;
type DeliveryOf<W> = Delivery<<<W as World>::Source as Source>::Batch>;

impl<W: World> Job<W> {
    pub(super) async fn acknowledge(self: &Arc<Self>, run: usize) -> Result<(), Stop> {
        let (chaos, unanswered) = (&self.chaos, Unanswered::default());
        let (limit, failure_odds) = (1 + chaos.magnitude(6) as usize, [2, 5, 50][chaos.pick(0..3) as usize]);
        let (job, given_up) = (self.clone(), unanswered.clone());
        let mut deliveries = (self.settings(run).start().await?.with_acks())
            .max_pending(limit)
            .timeout(Duration::from_millis(1 + chaos.magnitude(8)))
            .retries(chaos.pick(0..4) as u32)
            .backoff(Duration::from_millis(1), Duration::from_millis(20))
            .on_give_up(move |delivery| {
                job.chaos.note("gave up", format_args!("{:?}", job.places(&delivery)));
                job.finish(delivery, &given_up);
            });
        lock(&self.record).runs[run].phase = Phase::Reading;
        let mut workers = FuturesUnordered::new();
        loop {
            let delivery = futures::select_biased! {
                delivery = deliveries.next().fuse() => delivery.transpose()?,
                () = workers.select_next_some() => continue,
            };
            let Some(delivery) = delivery else { return self.check_end(run) };
            let kind = if delivery.attempt() == 1 { "delivery" } else { "retry" };
            chaos.note(kind, format_args!("run {run}, {:?}", self.places(&delivery)));
            if delivery.attempt() == 1 {
                lock(&unanswered).extend(self.places(&delivery));
            }
            if lock(&unanswered).len() > limit {
                return Err(Stop::BrokenRule(format!("no more than {limit} records may be pending")));
            }
            let parts = if chaos.one_in(2) { delivery.into_records().collect() } else { vec![delivery] };
            workers.extend(parts.into_iter().map(|part| self.work(part, &unanswered, failure_odds)));
        }
    }

    async fn work(&self, delivery: DeliveryOf<W>, unanswered: &Unanswered, failure_odds: u64) {
        let chaos = &self.chaos;
        chaos.executor().sleep(chaos.latency()).await;
        match (chaos.one_in(failure_odds), chaos.pick(0..3)) {
            (false, _) => self.finish(delivery, unanswered),
            (true, 0) => delivery.fail("the simulator chose so"),
            (true, 1) => drop(delivery),
            (true, _) => {
                chaos.note("never answered", format_args!("{:?}", self.places(&delivery)));
                std::future::pending::<()>().await;
            }
        }
    }

    fn finish(&self, delivery: DeliveryOf<W>, unanswered: &Unanswered) {
        for place in self.places(&delivery) {
            let done = &mut lock(&self.record).committed.0;
            if let Err(at) = done.binary_search(&place) {
                done.insert(at, place);
            }
            lock(unanswered).remove(&place);
        }
        delivery.ack();
    }

    fn places(&self, delivery: &DeliveryOf<W>) -> Vec<Place> {
        self.world.records(delivery.batch())[delivery.rows()].to_vec()
    }
}
