//! Runs the example programs against the embedded broker.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use hybrid_source_testkit::kafka::{Broker, Record, Topic};

fn order(id: i64) -> String {
    format!(r#"{{"id":{id},"user":"u{id}"}}"#)
}

/// Five orders, of which the first three are in a file too.
fn shop(file: &str, line: impl Fn(i64) -> String) -> (Topic, tempfile::TempDir) {
    let (topic, folder) = (Broker::embedded().topic("orders", 1), tempfile::tempdir().unwrap());
    topic.produce((0..5).map(|id| Record::new(0, order(id))));
    std::fs::create_dir(folder.path().join("lake")).unwrap();
    std::fs::write(folder.path().join("lake").join(file), (0..3).map(|id| line(id) + "\n").collect::<String>())
        .unwrap();
    (topic, folder)
}

#[test]
fn backfill_prints_history_and_then_live_orders() {
    let (topic, folder) = shop("a.jsonl", |id| format!(r#"{{"partition":0,"offset":{id},"value":{}}}"#, order(id)));
    let mut program = Command::new(env!("CARGO_BIN_EXE_backfill"));
    program.args(["lake", topic.broker().address(), topic.name(), "state"]).current_dir(&folder).stdout(Stdio::piped());
    let mut child = program.spawn().unwrap();
    topic.produce([Record::new(0, order(5))]);
    let lines: Vec<_> = BufReader::new(child.stdout.take().unwrap()).lines().take(6).map(Result::unwrap).collect();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(lines, (0..6).map(|id| format!("order {id} from u{id}")).collect::<Vec<_>>());
}

#[test]
fn custom_switch_takes_the_start_from_file_names() {
    let (topic, folder) = shop("0-3.jsonl", order);
    let mut program = Command::new(env!("CARGO_BIN_EXE_custom_switch"));
    let output = program.args(["lake", topic.broker().address(), topic.name()]).current_dir(&folder).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), (0..5).map(|id| order(id) + "\n").collect::<String>());
}
