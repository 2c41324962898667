//! Real brokers that are damaged, restored, and made to elect a replica that lags.

use std::ops::Range;

use hybrid_source_testkit::kafka::{Broker, BrokerOptions, Record, Topic};

use crate::command::*;

const LOST: &str = "has lost records that this job has read";
/// Bits of a batch: one in its first record, and those that are worth 32 and 1,024 in its first offset.
const IN_A_RECORD: u64 = 70 * 8 + 7;
/// The highest bit makes the offset negative, and a client then drops the batch.
const SIGN: u64 = 0;
const WORTH_32: u64 = 58;
const WORTH_1024: u64 = 53;

/// Writes partition 0, with a key of its own for each record. `version` tells a log that has grown back.
fn write(topic: &Topic, offsets: Range<i64>, version: &str) {
    let record = |offset| Record::new(0, order(0, offset)).key(format!("{version}{offset}")).timestamp(1_000 + offset);
    assert_eq!(topic.produce(offsets.clone().map(record)), Vec::from_iter(offsets));
}

/// A job that goes on from its checkpoint, to the offset `end`.
fn job_to(topic: &Topic, end: i64) -> String {
    kafka(topic, "never").replace("'never'", &format!("{{ {topic} = {{ 0 = {end} }} }}")) + CHECKPOINT
}

fn run_to(project: &Project, topic: &Topic, end: i64) -> Outcome {
    project.write("job.toml", job_to(topic, end)).run("run job.toml")
}

fn follow(project: &Project, topic: &Topic, records: usize) -> Running {
    let job = kafka(topic, "never") + CHECKPOINT + "interval = '100ms'";
    let mut running = project.write("job.toml", job).start("run job.toml");
    running.read(records);
    running
}

fn refusal(mut running: Running) -> Outcome {
    assert!(!running.wait_until(|_| false));
    running.wait().expect(3, &[LOST])
}

#[test]
#[ignore = "needs the real broker"]
fn a_flipped_bit_is_refused_where_it_is_and_the_job_goes_on_once_it_is_mended_or_accepted() {
    let broker = Broker::real_private(BrokerOptions::new());
    let topic = broker.topic("orders", 1);
    (0..100).step_by(2).for_each(|offset| write(&topic, offset..offset + 2, "a"));
    for (offset, bit, sign) in [
        (40, IN_A_RECORD, "fails its checksum"),
        (98, IN_A_RECORD, "fails its checksum"),
        (10, WORTH_32, "out of order"),
        (40, WORTH_32, "out of order"),
        (40, WORTH_1024, "out of order"),
        (50, SIGN, "no record and no marker"),
    ] {
        let (project, damage) = (Project::new(), broker.flip_bit(&topic, 0, offset, bit));
        let mut given = run_to(&project, &topic, 100).expect(3, &[&format!("{topic}/0"), sign]).rows();
        given.extend(run_to(&project, &topic, 100).expect(3, &[]).rows());
        damage.mend();
        given.extend(run_to(&project, &topic, 100).expect(0, &[]).rows());
        let places: Vec<_> =
            given.iter().map(|row| (row["offset"].as_i64().unwrap(), row["key"].to_string())).collect();
        assert_eq!(
            places,
            Vec::from_iter((0..100).map(|offset| (offset, format!("\"a{offset}\"")))),
            "bit {bit} at {offset}"
        );
    }

    // The batch now lies before the job's position, and so is not fetched.
    let (project, damage) = (Project::new(), broker.flip_bit(&topic, 0, 60, WORTH_32));
    let from_50 = job_to(&topic, 100).replace("stop =", &format!("start = {{ {topic} = {{ 0 = 50 }} }}\nstop ="));
    let refused =
        project.write("job.toml", from_50).run("run job.toml").expect(3, &["60..=61", "no record and no marker"]);
    assert_eq!(refused.places(), all(1, 50..60));
    damage.mend();

    let (project, _damage) = (Project::new(), broker.flip_bit(&topic, 0, 40, IN_A_RECORD));
    let job = job_to(&topic, 100) + &format!("[value]\nformat = 'json'\n[handoff]\naccept = ['{topic}/0:40-41']");
    let accepted = project.write("job.toml", job).run("run job.toml").expect(0, &["going on without", "40..=41"]);
    assert_eq!(accepted.places(), [all(1, 0..40), all(1, 42..100)].concat());
}

#[test]
#[ignore = "needs the real broker"]
fn a_log_that_gives_nothing_past_a_damaged_length_ends_the_job() {
    const IN_THE_LENGTH: u64 = 9 * 8 + 7;
    let broker = Broker::real_private(BrokerOptions::new());
    let (topic, project) = (broker.topic("orders", 1), Project::new());
    (0..30).step_by(10).for_each(|offset| write(&topic, offset..offset + 10, "a"));
    let _damage = broker.flip_bit(&topic, 0, 20, IN_THE_LENGTH);
    project.write("job.toml", format!("retry_for = '0s'\n{}", job_to(&topic, 30)));
    let outcome = project.run("run job.toml").expect(1, &["gives nothing", "from offset 2", "may be damaged"]);
    assert_eq!(outcome.places()[..20], all(1, 0..20));
}

#[test]
#[ignore = "needs the real broker"]
fn markers_and_aborted_records_explain_holes_and_a_dropped_batch_among_them_does_not() {
    let broker = Broker::real_private(BrokerOptions::new());
    let (topic, mut committed) = (broker.topic("orders", 1), Vec::new());
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        let mut open: Vec<_> = (0..rng.usize(1..4)).map(|_| (topic.transaction(), rng.bool())).collect();
        for (transaction, commits) in &mut open {
            let offsets = transaction.produce((0..rng.i64(1..4)).map(|_| Record::new(0, order(0, 0))));
            committed.extend(offsets.into_iter().filter(|_| *commits));
        }
        open.into_iter()
            .for_each(|(transaction, commits)| if commits { transaction.commit() } else { transaction.abort() });
    }
    let last = topic.produce([Record::new(0, order(0, 0))])[0];
    let offsets = |outcome: Outcome| Vec::from_iter(outcome.rows().iter().map(|row| row["offset"].as_i64().unwrap()));
    assert_eq!(offsets(run_to(&Project::new(), &topic, last).expect(0, &[])), committed);

    let _damage = broker.flip_bit(&topic, 0, committed[0], SIGN);
    assert_eq!(run_to(&Project::new(), &topic, last).expect(3, &["no record and no marker"]).stdout, "");
}

#[test]
#[ignore = "needs the real broker"]
fn a_dropped_batch_is_refused_where_holes_of_its_width_are_usual_and_where_compaction_leaves_any() {
    let broker = Broker::real_private(BrokerOptions::new());
    let offsets = |outcome: Outcome| Vec::from_iter(outcome.rows().iter().map(|row| row["offset"].as_i64().unwrap()));
    let record = || Record::new(0, order(0, 0)).key(fastrand::u64(..).to_string());
    for setting in [("compression.type", "zstd"), ("cleanup.policy", "compact")] {
        let (topic, mut committed) = (broker.topic_with("orders", 1, &[setting]), Vec::new());
        for round in 0..40 {
            let mut transaction = topic.transaction();
            let written = transaction.produce((0..if round % 2 == 0 { 6 } else { 1 }).map(|_| record()));
            if round % 2 == 0 {
                transaction.abort();
            } else {
                transaction.commit();
                committed.extend(written);
            }
            committed.extend(topic.produce([record()]));
        }
        let end = committed[committed.len() - 1] + 1;
        assert_eq!(offsets(run_to(&Project::new(), &topic, end).expect(0, &[])), committed);

        for place in [committed.len() - 2, committed.len() - 3] {
            let (project, damage) = (Project::new(), broker.flip_bit(&topic, 0, committed[place], SIGN));
            let lost = format!("{0}..={0}", committed[place]);
            let mut given = offsets(run_to(&project, &topic, end).expect(3, &[&lost, "offsets are damaged"]));
            assert_eq!(given, committed[..place]);
            damage.mend();
            given.extend(offsets(run_to(&project, &topic, end).expect(0, &[])));
            assert_eq!(given, committed);
        }
    }
}

#[test]
#[ignore = "needs the real broker"]
fn a_restored_broker_is_refused_whether_the_job_runs_or_is_down() {
    let broker = Broker::real_private(BrokerOptions::new());
    let [regrown, short, spared] = ["regrown", "short", "spared"].map(|name| broker.topic(name, 1));
    [&regrown, &short, &spared].into_iter().for_each(|topic| write(topic, 0..300, "a"));
    broker.stop();
    let backup = broker.back_up();
    broker.start();
    [&regrown, &short, &spared].into_iter().for_each(|topic| topic.await_leader(&broker, 1));
    [&regrown, &short].into_iter().for_each(|topic| write(topic, 300..400, "a"));

    let [down, unread, held, stalled, unharmed] = [(); 5].map(|()| Project::new());
    run_to(&down, &regrown, 400).expect(0, &[]);
    let from_the_end = |end| job_to(&regrown, end).replace("stop =", "start = 'latest'\nstop =");
    unread.write("job.toml", from_the_end(400)).run("run job.toml").expect(0, &[]);
    let (mut held, stalled) = (follow(&held, &regrown, 400), follow(&stalled, &short, 400));
    let mut unharmed = follow(&unharmed, &spared, 300);

    broker.kill();
    held.send("STOP");
    broker.restore(&backup);
    broker.start();
    [&regrown, &spared].into_iter().for_each(|topic| topic.await_leader(&broker, 1));
    write(&regrown, 300..500, "b");
    held.send("CONT");

    assert_eq!(run_to(&down, &regrown, 500).expect(3, &[LOST, "offset 399"]).stdout, "");
    assert_eq!(unread.write("job.toml", from_the_end(500)).run("run job.toml").expect(3, &[LOST]).stdout, "");
    assert_eq!([refusal(held).places(), refusal(stalled).places()], [all(1, 0..400), all(1, 0..400)]);
    write(&spared, 300..310, "a");
    unharmed.read(10);
    assert_eq!(unharmed.signal("TERM").expect(0, &[]).places(), all(1, 0..310));
}

#[test]
#[ignore = "needs the real broker"]
fn an_unclean_election_is_refused_and_a_clean_one_is_not() {
    let [controller, leader, follower] = Broker::real_cluster(BrokerOptions::new());
    let unclean = ("unclean.leader.election.enable", "true");
    let compacted = [unclean, ("cleanup.policy", "compact")];
    let [plain, compacted] =
        [&[unclean][..], &compacted].map(|own| controller.topic_on(&[&leader, &follower], "orders", 1, own));
    let each = |change: &dyn Fn(&Topic)| [&plain, &compacted].into_iter().for_each(change);
    let [live, down, sparse] = [(); 3].map(|()| Project::new());
    each(&|topic| write(topic, 0..200, "a"));
    let mut live = follow(&live, &plain, 200);
    run_to(&down, &plain, 200).expect(0, &[]);

    leader.stop();
    each(&|topic| topic.await_leader(&follower, 1));
    each(&|topic| write(topic, 200..300, "a"));
    live.read(100);
    assert_eq!(run_to(&down, &plain, 300).expect(0, &[]).places(), all(1, 200..300));
    run_to(&sparse, &compacted, 300).expect(0, &[]);

    follower.stop();
    leader.start();
    each(&|topic| topic.await_leader(&leader, 1));
    write(&plain, 200..500, "b");
    // The job's last offset is now a marker's, which looks as if compaction had taken the record.
    let mut transaction = compacted.transaction();
    transaction.produce((200..299).map(|offset| Record::new(0, order(0, offset)).key(format!("b{offset}"))));
    transaction.commit();
    write(&compacted, 300..500, "b");

    assert_eq!(refusal(live).places(), all(1, 0..300));
    assert_eq!(run_to(&down, &plain, 500).expect(3, &[LOST]).stdout, "");
    assert_eq!(run_to(&sparse, &compacted, 500).expect(3, &[LOST]).stdout, "");
}

#[test]
#[ignore = "needs the real broker"]
fn a_job_goes_on_where_compaction_or_retention_has_taken_only_what_it_has_read() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0.01")];
    let (compacted, project) = (Broker::real().topic_with("orders", 1, &settings), Project::new());
    let version = || compacted.produce([Record::new(0, order(0, compacted.bounds(0).end)).key("same")]);
    version();
    run_to(&project, &compacted, 1).expect(0, &[]);
    while compacted.read_all()[0].offset == 0 {
        std::thread::sleep(std::time::Duration::from_millis(300));
        version();
    }
    let last = version()[0];
    assert_eq!(run_to(&project, &compacted, last + 1).expect(0, &[]).places().pop(), Some((0, last)));

    let (trimmed, project) = (Broker::real().topic("orders", 1), Project::new());
    write(&trimmed, 0..20, "a");
    run_to(&project, &trimmed, 10).expect(0, &[]);
    trimmed.delete_records_before(0, 10);
    assert_eq!(run_to(&project, &trimmed, 20).expect(0, &[]).places(), all(1, 10..20));
}
