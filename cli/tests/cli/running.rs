//! `hybrid run`, `demo`, `cat`, `check` and `state`.

use hybrid_source_testkit::kafka::Broker;
use serde_json::json;

use crate::command::*;

#[test]
fn the_demo_counts_each_order_once() {
    let outcome = Project::new().run("demo").expect(0, &["then Kafka from offset 5000"]);
    assert!(
        outcome.stdout.ends_with("30,000 of 30,000 orders arrived exactly once: 0 missing, 0 repeated.\n"),
        "{outcome:?}"
    );
    assert_eq!(outcome.stdout.matches("crashes at").count(), 2);
}

#[test]
fn a_job_gives_each_record_once_and_a_second_run_adds_nothing() {
    let (topic, project) = (Broker::embedded().topic("orders", 2), Project::new());
    fill(&topic, 9);
    project
        .dump(0, 0..5)
        .dump(1, 0..3)
        .write("jobs/a.toml", [&FILES.replace("lake", "../lake"), &kafka(&topic, "latest"), CHECKPOINT].concat());
    let checked = &project.run("check jobs/a.toml --json").expect(0, &[]).rows()[0];
    assert!(!project.path().join("jobs/state").exists());
    let first = json!({"topic": topic.name(), "partition": 0, "first": 0, "records": 5, "cut": 5, "verified": true, "doubt": null,
                       "log_start": 0, "log_end": 9, "status": "exact"});
    assert_eq!(
        (&checked["partitions"][0], &checked["lacks"]),
        (&first, &json!(["keys", "timestamps", "headers", "tombstones"]))
    );

    assert_eq!(
        project.run("run jobs/a.toml").expect(0, &["/1: 3 records from history, then Kafka from offset 3"]).places(),
        all(2, 0..9)
    );
    fill(&topic, 12);
    assert_eq!(project.run("run jobs/a.toml").expect(0, &[]).stdout, "");
    let state = &project.run("state jobs/state --json").expect(0, &[]).rows()[0];
    assert_eq!(
        (&state["source"], &state["positions"][1]["offset"], &state["handoff"][1]["cut"]),
        (&json!(2), &json!(9), &json!(3))
    );
    assert!(project.run("state jobs/a.toml").stdout.contains("handoff at"));
}

#[test]
fn a_signal_takes_a_last_checkpoint_and_says_whether_the_job_is_complete() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    project.dump(0, 0..150_000).write("job.toml", [FILES, CHECKPOINT].concat());
    let mut places = Vec::new();
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let mut running = project.start("run job.toml");
        running.read(1);
        places.extend(running.signal(signal).expect(code, &[]).places());
    }
    assert!(project.run("state state").stdout.contains("0-0.jsonl"));
    places.extend(project.run("run job.toml").expect(0, &[]).places());
    assert!(places == all(1, 0..150_000));

    fill(&topic, 3);
    let mut running = project.write("live.toml", kafka(&topic, "never")).start("run live.toml");
    running.read(3);
    running.signal("TERM").expect(0, &[]);
}

#[test]
fn a_closed_pipe_is_a_quiet_exit_with_no_last_checkpoint() {
    let project = Project::new();
    let mut running = project.dump(0, 0..50_000).write("job.toml", [FILES, CHECKPOINT].concat()).start("run job.toml");
    running.read(1);
    assert_eq!((running.close_pipe(), running.stderr()), (Some(0), String::new()));
    assert_eq!(project.run("state state --json").rows()[0]["files"][0]["rows"], 0);
}

#[test]
fn a_second_run_fences_the_first() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 1);
    let mut first = project
        .write("job.toml", [&kafka(&topic, "never"), CHECKPOINT, "interval = '300ms'"].concat())
        .start("run job.toml");
    first.read(1);
    let second = project.start("run job.toml");
    first.wait().expect(4, &["state"]);
    second.signal("INT").expect(0, &[]);
}

#[test]
fn a_damaged_or_foreign_checkpoint_is_refused_and_an_older_one_must_be_asked_for() {
    let project = Project::new();
    project.dump(0, 0..3).write("job.toml", [FILES, CHECKPOINT].concat()).run("run job.toml").expect(0, &[]);
    project.write("other/x.jsonl", "{}").write("other.toml", [&FILES.replace("lake", "other"), CHECKPOINT].concat());
    project.run("run other.toml").expect(1, &["another job", "files lake", "files other"]);
    project
        .write("state/000000000009.checkpoint", "HYBRIDCK")
        .run("run job.toml")
        .expect(1, &["000000000009.checkpoint", "--from-checkpoint"]);
    assert_eq!(project.run("run job.toml --from-checkpoint 2").expect(0, &[]).places(), all(1, 0..3));
}

#[test]
fn a_malformed_line_stops_the_job_and_it_goes_on_once_that_is_corrected() {
    let project = Project::new();
    let lines = |middle| format!("{}\n{middle}\n{}\n", order(0, 0), order(0, 2));
    project.write("job.toml", [FILES, CHECKPOINT].concat()).write("lake/a.jsonl", lines("{\"p\":0,".to_owned()));
    assert_eq!(project.run("run job.toml").expect(1, &["lake/a.jsonl, line 2", "help:"]).places(), all(1, 0..1));
    assert_eq!(
        project.write("lake/a.jsonl", lines(order(0, 1))).run("run job.toml").expect(0, &[]).places(),
        all(1, 1..3)
    );
}

#[test]
fn a_refused_handoff_exits_3_from_run_and_from_check() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 9);
    project.dump(0, 0..2).dump(0, 4..6).write("job.toml", [FILES, &kafka(&topic, "latest")].concat());
    let range = format!("{}/0:2-3", topic.name());
    project.run("run job.toml").expect(3, &["would lose offsets 2..=3", &range]);
    let checked = &project.run("check job.toml --json").expect(3, &[]).rows()[0];
    assert_eq!((&checked["gaps"], &checked["partitions"][0]["status"]), (&json!([range]), &json!("gap")));
    project.write("job.toml", format!("{FILES}{}[handoff]\naccept = ['{range}']", kafka(&topic, "latest")));
    assert_eq!(project.run("run job.toml").expect(0, &["warning: going on without", "2..=3"]).rows().len(), 7);
    assert!(project.run("check job.toml").expect(0, &[]).stdout.contains("accepted"));
}

#[test]
fn several_sources_of_history_lead_to_one_exact_handoff() {
    let topic = Broker::embedded().topic("orders", 2);
    fill(&topic, 9);
    for (first, second) in [("files", "files"), ("files", "archive"), ("archive", "archive")] {
        let project = Project::new();
        project.dump(0, 0..3).dump(1, 0..3);
        std::fs::rename(project.path().join("lake"), project.path().join("old")).unwrap();
        project.dump(0, if second == "archive" { 2..6 } else { 3..6 });
        let history = FILES.replace("files", first).replace("lake", "old") + &FILES.replace("files", second);
        assert_eq!(
            project.write("job.toml", history + &kafka(&topic, "latest")).run("run job.toml").expect(0, &[]).places(),
            all(2, 0..9)
        );
    }
}

#[test]
fn cat_needs_no_job_file() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 9);
    project.dump(0, 0..5);
    let address = format!("kafka://{}/{}", topic.broker().address(), topic.name());
    for (arguments, offsets) in [
        ("lake".to_owned(), 0..5),
        ("lake -n 2".to_owned(), 0..2),
        (format!("lake {address} --stop latest"), 0..9),
        (format!("lake {address} --start 0:3 --stop 0:7 -X client.id=me"), 3..7),
        (format!("{address} --value-format json -n 4"), 0..4),
    ] {
        assert_eq!(project.run(&format!("cat {arguments}")).expect(0, &[]).places(), all(1, offsets), "{arguments}");
    }
    project.run("cat kafka://nowhere").expect(2, &["kafka://HOST:PORT/TOPIC"]);
}

#[test]
fn an_unreachable_broker_is_named_and_logs_can_be_json() {
    let outcome = Project::new().run("cat kafka://127.0.0.1:1/orders --log-format json").expect(1, &[]);
    let message: serde_json::Value = serde_json::from_str(&outcome.stderr).unwrap();
    assert_eq!(message["level"], "ERROR");
    assert!(message["message"].as_str().unwrap().contains("cannot reach Kafka at 127.0.0.1:1"), "{message}");
}

#[test]
fn event_time_orders_the_output_and_counts_what_is_late() {
    let project = Project::new();
    let line = |partition, offset, second: i64| {
        let time = 1_767_225_600_000 + second * 1000;
        format!(r#"{{"partition":{partition},"offset":{offset},"timestamp":{time},"value":"x"}}"#)
    };
    for (partition, offset, second) in [(0, 0, 0), (0, 1, 20), (0, 2, 40), (1, 0, 1), (1, 1, 30), (1, 2, 2)] {
        project.write(&format!("lake/{partition}-{offset}.jsonl"), line(partition, offset, second));
    }
    let job = FILES.replace("files", "archive") + "[event_time]\ndelay = '1s'\nmax_drift = '0s'\n";
    let warnings = ["late records so far: 1", "1 records were older than the watermark"];
    let outcome = project.write("job.toml", &job).run("run job.toml").expect(0, &warnings);
    assert_eq!(outcome.rows().len(), 6);
    project.write("job.toml", job + &files_sink("out", "jsonl")).run("run job.toml").expect(0, &warnings);
}
