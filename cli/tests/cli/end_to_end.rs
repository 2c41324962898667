//! The main job, on real services.

use std::collections::BTreeSet;

use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::Value;

use crate::command::*;

#[test]
#[ignore = "needs the real broker and the public test files"]
fn earthquakes_arrive_once_through_stops_before_at_and_after_the_switch() {
    let data = std::path::PathBuf::from(
        std::env::var_os("HYBRID_TEST_DATA").expect("set HYBRID_TEST_DATA to the folder of test files"),
    );
    let text = std::fs::read_to_string(data.join("earthquakes.jsonl")).unwrap();
    let events: Vec<_> = text.lines().collect();
    let (topic, project) = (Broker::real().topic("earthquakes", 4), Project::new());
    let produce = |events_at: std::ops::Range<usize>| {
        topic.produce(events_at.map(|index| Record::new(index as i32 % 4, events[index])))
    };
    produce(0..1400);
    for (index, event) in events.iter().enumerate().take(events.len() * 2 / 3) {
        project.write(
            &format!("lake/{index:04}.jsonl"),
            format!("{{\"partition\":{},\"offset\":{},{}", index % 4, index / 4, &event[1..]),
        );
    }
    (0..4).for_each(|partition| topic.delete_records_before(partition, events.len() as i64 / 2 / 4));
    let job = |readers: usize, state: &str| {
        format!("parallelism = {readers}\n{FILES}{}[checkpoint]\nurl = '{state}'", kafka(&topic, "never"))
    };
    let check = |rows: Vec<Value>| {
        // The source writes a whole magnitude as an integer, and the column is a float.
        let canonical = |event: &Value| {
            let number = |(name, value): (&String, &Value)| {
                (name.clone(), value.as_f64().map_or(value.to_string(), |number| number.to_string()))
            };
            event.as_object().unwrap().iter().map(number).collect::<Vec<_>>()
        };
        let expected: BTreeSet<_> =
            events.iter().map(|event| canonical(&serde_json::from_str(event).unwrap())).collect();
        assert_eq!((rows.len(), expected.len()), (1707, 1707));
        assert!(rows.iter().map(|row| canonical(&row["value"])).collect::<BTreeSet<_>>() == expected);
    };

    let mut unbroken = project.write("unbroken.toml", job(2, "unbroken")).start("run unbroken.toml");
    let (mut rows, mut sources) = (Vec::new(), Vec::new());
    // The pipe holds a few hundred rows, so the first stop comes well before the switch.
    for (readers, goal, later) in [(3, 1, 0..0), (1, 1138, 0..0), (8, 1401, 1400..1500), (2, 1707, 1500..1707)] {
        let mut running = project.write("job.toml", job(readers, "state")).start("run job.toml");
        produce(later);
        running.read(goal - rows.len().min(goal));
        rows.extend(running.signal("TERM").expect(0, &[]).rows());
        sources.push(project.run("state state --json").rows()[0]["source"].clone());
    }
    assert_eq!((&sources[0], &sources[2]), (&1.into(), &2.into()));
    check(rows);
    unbroken.read(1707);
    check(unbroken.signal("INT").expect(0, &[]).rows());
}

#[cfg(feature = "s3")]
#[test]
#[ignore = "needs the real broker and SeaweedFS"]
fn a_job_that_was_down_for_longer_than_retention_catches_up_from_s3() {
    let (topic, project, lake) =
        (Broker::real().topic("orders", 3), Project::new(), hybrid_source_testkit::s3::Folder::new());
    let archive = |offsets: std::ops::Range<i64>| {
        for (partition, first) in
            (0..3).flat_map(|partition| offsets.clone().step_by(20).map(move |first| (partition, first)))
        {
            let name = format!("{0}/partition={partition}/{0}+{partition}+{first:010}.json", topic.name());
            lake.put(&name, (first..first + 20).map(|offset| order(partition, offset) + "\n").collect::<String>());
        }
        (0..3).for_each(|partition| topic.delete_records_before(partition, offsets.end - 25));
    };
    let options: String = lake.options().iter().map(|(key, value)| format!("options.{key} = '{value}'\n")).collect();
    let history = format!("[[source]]\ntype = 'archive'\nlayout = 'confluent'\nurl = '{}'\n{options}", lake.url());
    project.write("job.toml", [&history, &kafka(&topic, "never"), CHECKPOINT].concat());

    let (mut places, mut delivered) = (Vec::new(), 0);
    for (written, archived, messages) in
        [(50, 0..40, &[][..]), (130, 40..120, &["going back"]), (190, 120..180, &["going back"])]
    {
        fill(&topic, written);
        archive(archived);
        let mut running = project.start("run job.toml");
        running.read(3 * (written - std::mem::replace(&mut delivered, written)) as usize);
        places.extend(running.signal("TERM").expect(0, messages).places());
    }
    places.sort_unstable();
    assert_eq!(places, all(3, 0..190));
}
