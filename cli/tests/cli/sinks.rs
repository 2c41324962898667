//! `hybrid run` with a `[sink]`, a rate and a group to commit.

use hybrid_source_testkit::kafka::{Broker, Record};
use serde_json::json;

use crate::command::*;

#[test]
fn a_topic_is_archived_through_a_stop_and_its_group_follows() {
    for format in ["parquet", "jsonl"] {
        let (topic, project) = (Broker::embedded().topic("orders", 2), Project::new());
        let sink = files_sink("lake", format) + "roll = '1kB'\npartition_by = 'date'\n";
        let job =
            |stop| [&kafka(&topic, stop), "commit_group = 'app'\n", &sink, CHECKPOINT, "interval = '50ms'"].concat();
        fill(&topic, 5);
        let mut running = project.write("job.toml", job("never")).start("run job.toml");
        running.wait_until(|_| (0..2).all(|partition| topic.committed("app", partition) == Some(5)));
        running.signal("TERM").expect(0, &["10 records written"]);

        fill(&topic, 9);
        for said in ["8 records written", "0 records written"] {
            assert_eq!(project.write("job.toml", job("latest")).run("run job.toml").expect(0, &[said]).stdout, "");
        }
        assert_eq!(project.run("cat lake --value-format json").expect(0, &[]).places(), all(2, 0..9));
        assert_eq!([0, 1].map(|partition| topic.committed("app", partition)), [Some(9); 2]);
        project.run("check job.toml").expect(0, &[]);
    }
}

#[test]
fn a_job_that_prints_commits_its_group_too() {
    let (topic, project) = (Broker::embedded().topic("orders", 1), Project::new());
    fill(&topic, 7);
    let job = [FILES, &kafka(&topic, "latest"), "commit_group = 'app'\n[sink]\ntype = 'stdout'"].concat();
    assert_eq!(project.dump(0, 0..3).write("job.toml", job).run("run job.toml").expect(0, &[]).places(), all(1, 0..7));
    assert_eq!(topic.committed("app", 0), Some(7));
}

#[test]
fn a_bounded_job_that_is_stopped_commits_what_it_read_and_says_that_it_is_not_done() {
    let project = Project::new();
    (0..5).for_each(|file| _ = project.dump(0, file * 10..file * 10 + 10));
    let job = [FILES, &files_sink("out", "jsonl"), CHECKPOINT, "interval = '50ms'"].concat();
    // The first batch uses up the next ten seconds, and so on.
    let mut running = project.write("job.toml", format!("rate = '1 records/s'\n{job}")).start("run job.toml");
    running.wait_until(|_| project.files("out").iter().any(|file| file.starts_with("part-")));
    running.signal("INT").expect(130, &[]);
    assert!((10..50).contains(&project.run("cat out").expect(0, &[]).rows().len()));
    project.write("job.toml", job).run("run job.toml").expect(0, &[]);
    assert_eq!(project.run("cat out").expect(0, &[]).places(), all(1, 0..50));
}

#[test]
fn a_folder_of_another_job_is_refused_and_the_job_runs_once_it_has_its_own() {
    let project = Project::new();
    let job = |out, state| [FILES, &files_sink(out, "jsonl"), &CHECKPOINT.replace("state", state)].concat();
    project.dump(0, 0..3).write("a.toml", job("out", "a")).run("run a.toml").expect(0, &[]);
    let before = project.files("out");
    project.write("b.toml", job("out", "b")).run("run b.toml").expect(3, &["out belongs to another job", "help:"]);
    assert_eq!(project.files("out"), before);
    project.write("b.toml", job("own", "b")).run("run b.toml").expect(0, &[]);
    assert_eq!(project.run("cat own").places(), all(1, 0..3));
}

#[test]
fn a_flat_output_reads_back_as_the_same_records() {
    for format in ["parquet", "jsonl"] {
        let project = Project::new();
        project.dump(0, 0..3).write("lake/z.jsonl", r#"{"partition":0,"offset":3,"value":null}"#);
        let job = |value| [FILES, &files_sink("out", format), "flatten = true\n", value].concat();
        project.write("job.toml", job(BYTES)).run("run job.toml").expect(2, &["`flatten` needs decoded values"]);
        let clash = job("[value]\nfields = { Key = 'string' }");
        project.write("job.toml", clash).run("run job.toml").expect(2, &["cannot flatten the field `Key`"]);
        project.write("job.toml", job("")).run("run job.toml").expect(0, &[]);

        let mut rows = project.run("cat out").expect(0, &[]).rows();
        rows.sort_by_key(|row| row["offset"].as_i64());
        assert_eq!(rows[2]["value"], json!({"p": 0, "o": 2}));
        assert_eq!((rows.len(), &rows[3]["value"]), (4, &json!(null)));
        let as_table = format!("{}columns = {{ offset = '', partition = '' }}", FILES.replace("lake", "out"));
        let rows = project.write("read.toml", as_table).run("run read.toml").expect(0, &[]).rows();
        assert!(rows.iter().any(|row| row["value"]["o"] == 2), "{rows:?}");
    }
}

#[test]
fn encoded_columns_and_untouched_messages_reach_a_kafka_sink() {
    let (topic, copy) = (Broker::embedded().topic("orders", 1), Broker::embedded().topic("copy", 1));
    let live = [r#"{"user":"ann","sum":1.5}"#, r#"{"sum":2, "user":"bo"}"#, r#"{ "user" : "cy", "new":1 }"#];
    topic.produce(live.map(|value| Record::new(0, value)));
    let project = Project::new();
    project.write("lake/a.csv", "partition,offset,user,sum\n0,0,ann,1.5\n0,1,bo,2.0\n");
    let job = |encode| {
        [FILES, encode, &kafka(&topic, "latest"), "[value]\nkey_field = 'user'\n", &kafka_sink(&copy), CHECKPOINT]
            .concat()
    };
    project.write("job.toml", job("")).run("run job.toml").expect(2, &["give the sink `encode`"]);
    project.write("job.toml", job("encode = 'json'\n")).run("run job.toml").expect(0, &["the same last record"]);
    let text = |bytes: Option<Vec<u8>>| String::from_utf8(bytes.unwrap()).unwrap();
    let copied: Vec<_> = committed(&copy, 3).into_iter().map(|record| text(record.key) + &text(record.value)).collect();
    assert_eq!(copied, [&format!("ann{}", live[0]), r#"bo{"user":"bo","sum":2.0}"#, &format!("cy{}", live[2])]);
    project.write("job.toml", job("")).run("run job.toml").expect(1, &["belongs to another job"]);
}

#[cfg(feature = "s3")]
mod on_s3 {
    use hybrid_source_testkit::s3::Folder;

    use super::*;

    fn options(folder: &Folder) -> String {
        folder.options().iter().map(|(key, value)| format!("options.{key} = '{value}'\n")).collect()
    }

    fn read_back(project: &Project, out: &Folder) -> Outcome {
        let job = format!("{}{}[value]\nformat = 'json'", FILES.replace("lake", &out.url()), options(out));
        project.write("read.toml", job).run("run read.toml").expect(0, &[])
    }

    #[test]
    #[ignore = "needs SeaweedFS"]
    fn a_stalled_run_wakes_after_pruning_to_find_that_it_is_fenced() {
        let (topic, project) = (Broker::embedded().topic("orders", 2), Project::new());
        let (out, state) = (Folder::new(), Folder::new());
        let checkpoint = format!("[checkpoint]\nurl = '{}'\ninterval = '100ms'\n{}", state.url(), options(&state));
        let sink = files_sink(&out.url(), "parquet") + &options(&out);
        let job = |stop| [&kafka(&topic, stop), &sink, &checkpoint].map(String::as_str).concat();
        fill(&topic, 10);
        let mut first = project.write("job.toml", job("never")).start("run job.toml");
        assert!(first.wait_until(|_| out.list().iter().any(|name| name.starts_with("part-"))));
        fill(&topic, 20);
        first.send("STOP");

        let stalled_at = state.list().pop().unwrap();
        let mut second = project.start("run job.toml -v");
        assert!(second.wait_until(|log| log.matches("committed checkpoint").count() > 8));
        second.kill();
        assert!(state.list().len() <= 6 && state.list()[0] > stalled_at, "{:?}", state.list());
        fill(&topic, 30);
        first.signal("CONT").expect(4, &[]);

        project.write("job.toml", job("latest")).run("run job.toml").expect(0, &[]);
        assert_eq!(read_back(&project, &out).places(), all(2, 0..30));
        assert!(out.list().iter().all(|name| !name.ends_with(".inprogress")), "{:?}", out.list());
    }

    #[test]
    #[ignore = "needs SeaweedFS"]
    fn a_file_of_several_parts_is_written_once_a_refusal_is_mended() {
        let (project, out) = (Project::new(), Folder::new());
        let padding = "x".repeat(4000);
        let line =
            |offset| format!(r#"{{"partition":0,"offset":{offset},"value":{{"p":0,"o":{offset},"x":"{padding}"}}}}"#);
        project.write("lake/a.jsonl", (0..3000).map(|offset| line(offset) + "\n").collect::<String>());
        let job = [FILES, CHECKPOINT, "interval = '5m'\n", &files_sink(&out.url(), "jsonl"), &options(&out)].concat();
        let wrong = job.replace(&format!("'{}'", out.options()["secret_access_key"]), "'hunter2'");
        let refused = project.write("job.toml", wrong).run("run job.toml").expect(1, &[&out.url(), "credentials"]);
        assert!(!refused.stderr.contains("hunter2") && out.list().is_empty(), "{refused:?}");
        project.write("job.toml", job).run("run job.toml").expect(0, &[]);
        let index = "_hybrid_index/000000000001-000000000001.index";
        assert_eq!(out.list(), [index, "_hybrid_job", "_hybrid_last", "part-000000000001-000000000.jsonl"]);
        assert!(read_back(&project, &out).places() == all(1, 0..3000));
    }
}
