//! What `--listen` and the log tell an operator.

use std::io::{Read, Write};
use std::net::TcpStream;

use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record};

use crate::command::*;

fn listen(project: &Project, job: &str) -> (Running, String) {
    let mut running = project.write("job.toml", job).start("run job.toml --listen 127.0.0.1:0");
    running.wait_until(|log| log.contains("/metrics"));
    let address = running.stderr().split_once("http://").unwrap().1.split('/').next().unwrap().to_owned();
    (running, address)
}

fn get(address: &str, path: &str) -> String {
    let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(connection, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    connection.read_to_string(&mut answer).map(|_| answer).unwrap()
}

fn is_ready(address: &str) -> bool {
    get(address, "/readyz").starts_with("HTTP/1.1 200 ")
}

fn has_metrics(address: &str, lines: &[&str]) -> bool {
    let metrics = get(address, "/metrics");
    lines.iter().all(|line| metrics.contains(&format!("\nhybrid_{line}\n")))
}

#[test]
fn metrics_and_health_are_served_and_ready_means_caught_up() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 9);
    project.dump(0, 0..2).dump(0, 2..5);
    let job = [FILES, &kafka(&topic, "never"), &files_sink("out", "jsonl"), CHECKPOINT, "interval = '50ms'"].concat();

    let (mut slow, address) = listen(&project, &format!("rate = '1B/s'\n{job}"));
    assert!(slow.wait_until(|_| get(&address, "/metrics").contains("\nhybrid_bytes_total ")));
    for (path, code) in [("/healthz", 200), ("/readyz", 503), ("/other", 404)] {
        assert!(get(&address, path).starts_with(&format!("HTTP/1.1 {code} ")), "{path}");
    }
    project.run(&format!("run job.toml --listen {address}")).expect(2, &["cannot listen on", &address]);
    slow.kill();

    let (mut running, address) = listen(&project, &job.replace("'out'", "'all'").replace("'state'", "'fresh'"));
    assert!(running.wait_until(|_| has_metrics(&address, &["records_total 9", "source 2", "lag_records 0"])));
    assert!(is_ready(&address));
    assert!(get(&address, "/metrics").contains("# TYPE hybrid_checkpoint_seconds_total counter\n"));
}

#[test]
fn the_lag_of_each_partition_grows_while_the_job_is_held_back() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    topic.produce((0..3).map(|_| Record::new(0, vec![b'x'; 1000])));
    let (mut running, address) = listen(&project, &format!("rate = '1B/s'\n{}", kafka(&topic, "never")));
    running.read(3);
    fill(&topic, 50);
    let own = format!("partition_lag_records{{partition=\"0\",topic=\"{topic}\"}} 47");
    assert!(running.wait_until(|_| has_metrics(&address, &["lag_records 47", &own])));
}

#[test]
fn a_log_that_goes_to_no_terminal_has_times() {
    let outcome = Project::new().run("run missing.toml").expect(2, &[]);
    let (time, message) = outcome.stderr.split_once(' ').unwrap();
    assert!(chrono::DateTime::parse_from_rfc3339(time).is_ok() && message.starts_with("error: "), "{outcome:?}");
}

#[test]
fn every_line_of_a_jobs_log_names_the_job() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 5);
    project.dump(0, 0..3);
    let history = FILES.replace("files", "archive");
    project.write("job.toml", [&history, &kafka(&topic, "latest"), &files_sink("out", "jsonl"), CHECKPOINT].concat());
    for verb in ["check", "run"] {
        let log = project.run(&format!("{verb} job.toml -v --log-format json")).expect(0, &["scanning"]).stderr;
        for line in log.lines() {
            assert_eq!(line.parse::<serde_json::Value>().unwrap()["span"]["job"], "job.toml", "{line}");
        }
    }
}

#[test]
#[ignore = "needs the real broker"]
fn skips_and_returns_to_the_archive_are_counted() {
    let (topic, project) = (Broker::real().topic("orders", 1), Project::new());
    fill(&topic, 5);
    project.dump(0, 0..3);
    let job = |stop| {
        [&FILES.replace("files", "archive"), &kafka(&topic, stop), "[value]\non_error = 'skip'\n", CHECKPOINT].concat()
    };
    project.write("job.toml", job("latest")).run("run job.toml").expect(0, &[]);
    fill(&topic, 12);
    topic.produce([Record::new(0, "{oops")]);
    project.dump(0, 3..10);
    topic.delete_records_before(0, 8);
    let (mut running, address) = listen(&project, &job("never"));
    running.read(7);
    assert!(running.wait_until(|_| has_metrics(&address, &["hand_backs_total 1", "skipped_records_total 1"])));
}

#[test]
#[ignore = "needs the real broker"]
fn a_dead_broker_is_told_of_and_the_job_is_ready_again_once_it_is_back() {
    let broker = Broker::real_private(BrokerOptions::new());
    let (topic, project) = (broker.topic("orders", 1), Project::new());
    fill(&topic, 3);
    let (mut running, address) = listen(&project, &kafka(&topic, "never"));
    assert!(running.wait_until(|_| is_ready(&address)));
    assert!(has_metrics(&address, &["errors_total 0", "retries_total 0"]));

    broker.kill();
    assert!(running.wait_until(|log| log.contains("warning: ") && log.contains(broker.address())));
    assert!(get(&address, "/readyz").contains(broker.address()) && !is_ready(&address));
    assert!(!has_metrics(&address, &["errors_total 0"]) && !has_metrics(&address, &["retries_total 0"]));

    broker.start();
    topic.await_leader(&broker, 1);
    fill(&topic, 6);
    running.read(6);
    assert!(running.wait_until(|_| is_ready(&address)));
    assert_eq!(running.signal("TERM").expect(0, &[]).places(), all(1, 0..6));
}

#[test]
#[ignore = "needs the real broker"]
fn a_sinks_dead_broker_shows_long_before_the_next_checkpoint() {
    let broker = Broker::real_private(BrokerOptions::new());
    let (topic, target, project) = (Broker::embedded().topic("orders", 1), broker.topic("copy", 1), Project::new());
    fill(&topic, 5);
    let job = [&kafka(&topic, "never"), &kafka_sink(&target), CHECKPOINT, "interval = '7m'"].concat();
    let (mut running, address) = listen(&project, &job);
    assert!(running.wait_until(|_| has_metrics(&address, &["records_total 5", "ready 1"])));

    broker.kill();
    assert!(running.wait_until(|log| log.contains("has not answered the sink") && !is_ready(&address)));
    assert!(!has_metrics(&address, &["errors_total 0"]));
    fill(&topic, 9);
    broker.start();
    assert!(running.wait_until(|_| has_metrics(&address, &["records_total 14", "ready 1"])));
    running.signal("TERM").expect(0, &[]);
    let values: Vec<_> = committed(&target, 9).into_iter().map(|record| record.value).collect();
    assert_eq!(values, Vec::from_iter(topic.read_all().into_iter().map(|stored| stored.record.value)));
}
