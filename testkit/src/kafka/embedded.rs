use std::sync::mpsc;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::must;

type Cluster = MockCluster<'static, DefaultProducerContext>;
type Job = Box<dyn FnOnce(&Cluster) + Send>;

/// The id of the mock cluster's only broker.
pub(super) const NODE: i32 = 1;

/// The mock cluster is not `Send`, so a thread owns it until this handle is dropped.
pub(super) struct Embedded {
    jobs: mpsc::Sender<Job>,
}

impl Embedded {
    pub(super) fn start() -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            let cluster = must("start the embedded broker", MockCluster::new(1));
            queue.into_iter().for_each(|job| job(&cluster));
        });
        Self { jobs }
    }

    pub(super) fn with<T: Send + 'static>(&self, job: impl FnOnce(&Cluster) -> T + Send + 'static) -> T {
        let (reply, answer) = mpsc::channel();
        must("reach the embedded broker", self.jobs.send(Box::new(move |cluster| drop(reply.send(job(cluster))))));
        must("reach the embedded broker", answer.recv())
    }
}
