//! The migration of the manual, with its job files and its script.

use std::path::Path;
use std::process::Command;

use hybrid_source_testkit::kafka::{Broker, Record, StoredRecord, Topic};

use crate::command::*;

const PARTITIONS: i32 = 3;

fn any_bytes(rng: &mut fastrand::Rng) -> Option<Vec<u8>> {
    match rng.u8(..8) {
        0 => None,
        1 => Some(Vec::new()),
        2 => Some(b"null".into()),
        3 => Some("{ \"é\" :\t1.50 }\r\n\u{0}\u{2028}".into()),
        _ => Some((0..rng.usize(1..200)).map(|_| rng.u8(..)).collect()),
    }
}

fn any_record(rng: &mut fastrand::Rng) -> Record {
    let mut record = Record::tombstone(rng.i32(0..PARTITIONS)).timestamp(rng.i64(1..1_700_000_000_000));
    (record.key, record.value) = (any_bytes(rng), any_bytes(rng));
    record.headers = (0..rng.u8(..4)).map(|_| (["trace", "", "é\""][rng.usize(..3)].into(), any_bytes(rng))).collect();
    record
}

#[test]
#[ignore = "needs the real broker"]
fn a_topic_that_is_archived_trimmed_and_migrated_is_the_same_byte_for_byte() {
    for (format, is_transactional) in [("parquet", false), ("jsonl", false), ("parquet", true)] {
        let (broker, name) = (Broker::real(), format!("shop.{format}-{is_transactional}"));
        let old = broker.topic_named(&name, PARTITIONS);
        let (project, mut rng) = (Project::new(), fastrand::Rng::with_seed(7));
        let mut produce = |count: usize| {
            let records: Vec<_> = (0..count).map(|_| any_record(&mut rng)).collect();
            if !is_transactional {
                return drop(old.produce(records));
            }
            let (mut aborted, mut kept) = (old.transaction(), old.transaction());
            aborted.produce(records[..10].to_vec());
            kept.produce(records);
            aborted.abort();
            kept.commit();
        };
        let manual = include_str!("../../../docs/guides/migrate.md").replace("shop\\\\..*", &name);
        let mut jobs = manual.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        project.write("copy.toml", jobs.next().unwrap().replace("{topic}", "eu.{topic}"));
        project.write("archive.toml", jobs.next().unwrap().replace("[sink]", &format!("[sink]\nformat = '{format}'")));
        let step = |line: &str| {
            let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
            let programs = Path::new(env!("CARGO_BIN_EXE_hybrid")).parent().unwrap();
            let mut command = Command::new("env");
            command.env(
                "PATH",
                format!("{}:{}:{}", programs.display(), examples.display(), std::env::var("PATH").unwrap()),
            );
            command.envs([("OLD_BROKERS", broker.address()), ("NEW_BROKERS", broker.address())]);
            project.spawn(command.args(line.split(' ')))
        };

        (0..2).for_each(|_| produce(1000));
        step("hybrid run archive.toml").wait().expect(0, &["2,000 records written"]);
        let ends: Vec<_> = (0..PARTITIONS).map(|partition| old.bounds(partition).end).collect();
        produce(500);
        let is_trimmed = |stored: &StoredRecord| stored.offset < ends[stored.record.partition as usize] - 20;
        let trimmed: Vec<_> = old.read_all().into_iter().filter(is_trimmed).collect();
        assert!(trimmed.len() > 1900);
        (0..).zip(&ends).for_each(|(partition, end)| old.delete_records_before(partition, end - 20));

        step("STOP=never hybrid check copy.toml").wait().expect(0, &[]);
        let new = broker.topic_named(&format!("eu.{name}"), PARTITIONS);
        let mut following = step("STOP=never hybrid run copy.toml");
        assert!(following.wait_until(|_| new.read_all().len() == 2500), "{}", following.stderr());
        following.signal("TERM").expect(0, &[]);
        produce(500);
        old.commit_group(&name, (0..).zip(ends.iter().copied()));
        step("migrate.sh copy.toml").wait().expect(0, &["500 records written"]);

        let mut original: Vec<_> = trimmed.into_iter().chain(old.read_all()).map(|stored| stored.record).collect();
        original.sort_by_key(|record| record.partition);
        assert_eq!(original.len(), 3000);
        assert!(committed(&new, 3000) == original, "{format}, {is_transactional}");
        let unread = |topic: &Topic| {
            let commits = Vec::from_iter((0..PARTITIONS).map(|partition| topic.committed(&name, partition).unwrap()));
            let is_unread = |stored: &StoredRecord| stored.offset >= commits[stored.record.partition as usize];
            Vec::from_iter(topic.read_all().into_iter().filter(is_unread).map(|stored| stored.record))
        };
        assert!(unread(&old).len() == 1000 && unread(&new) == unread(&old));
        produce(10);
        step("migrate.sh copy.toml")
            .wait()
            .expect(1, &["newer offsets past the job's stop", "A producer is still writing"]);
    }
}
