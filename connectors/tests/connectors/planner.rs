//! Spark's planner through an outage. The rest of it is tested from Python.

use std::time::Duration;

use hybrid_source::ErrorKind;
use hybrid_source_connectors::job::Job;
use hybrid_source_connectors::job::slices::{Planner, Position, SlicedJob};
use hybrid_source_testkit::kafka::{Broker, Record, Topic};

fn planner(topic: &Topic, retry_for: &str) -> Planner {
    let (brokers, topic) = (topic.broker().address(), topic.name());
    let text = format!(
        "retry_for = '{retry_for}'\n[[source]]\ntype = 'kafka'\nbrokers = '{brokers}'\ntopics = ['{topic}']\ncompacted = false"
    );
    Planner::new(SlicedJob::new(&Job::parse(&text, ".").unwrap(), None).unwrap(), 1, 1)
}

#[test]
fn a_step_waits_for_the_broker_as_long_as_the_job_says() {
    let topic = Broker::embedded().topic("orders", 1);
    let (mut patient, mut hasty) = (planner(&topic, "2m"), planner(&topic, "1ms"));
    let first = patient.step(&Position::default(), None).unwrap().unwrap();
    assert_eq!(hasty.step(&first, None).unwrap(), None);
    topic.produce([Record::new(0, "a"), Record::new(0, "b")]);
    topic.broker().stop();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| patient.step(&first, None).and_then(|to| patient.tasks(&first, &to.unwrap())));
        assert_eq!(hasty.step(&first, None).unwrap_err().kind(), ErrorKind::Unavailable);
        std::thread::sleep(Duration::from_secs(1));
        topic.broker().start();
        assert_eq!(waiting.join().unwrap().unwrap().len(), 2);
    });
}
