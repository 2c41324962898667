//! Runs the example programs against the embedded broker.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use hybrid_source_testkit::kafka::{Broker, Record, Topic};

fn order(id: i64) -> String {
    format!(r#"{{"id":{id},"user":"u{id}"}}"#)
}

fn placed_order(id: i64) -> String {
    format!(r#"{{"partition":0,"offset":{id},"value":{}}}"#, order(id))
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
    let (topic, folder) = shop("a.jsonl", placed_order);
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

#[test]
fn receipts_are_written_for_all_orders_but_the_one_that_gives_up() {
    let (topic, folder) = shop("a.jsonl", placed_order);
    topic.produce([Record::new(0, "not an order"), Record::new(0, order(5))]);
    let run = || {
        let mut program = Command::new(env!("CARGO_BIN_EXE_receipts"));
        let output =
            program.args(["lake", topic.broker().address(), topic.name(), "out"]).current_dir(&folder).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let printed = run();
    assert!(
        printed.starts_with(&format!("no receipt: {topic}/0 offset 5")) && printed.lines().count() == 1,
        "{printed}"
    );
    for id in 0..6 {
        let receipt = std::fs::read_to_string(folder.path().join(format!("out/{id}.txt"))).unwrap();
        assert_eq!(receipt, format!("Thank you, u{id}.\n"));
    }
    assert_eq!(run(), "");
}

#[test]
fn to_sqlite_counts_each_order_once_through_kills_and_a_rival() {
    let (topic, folder) = shop("a.jsonl", placed_order);
    let start = || {
        let mut program = Command::new(env!("CARGO_BIN_EXE_to_sqlite"));
        program.args(["lake", topic.broker().address(), topic.name(), "shop.db"]);
        program.current_dir(&folder).stderr(Stdio::piped()).spawn().unwrap()
    };
    let database = rusqlite::Connection::open(folder.path().join("shop.db")).unwrap();
    let counts =
        || database.query_row("SELECT count(*), sum(orders) FROM orders_by_user", [], |row| row.try_into()).ok();
    let wait_for = |users: i64| {
        for _ in 0..6000 {
            if counts().is_some_and(|(found, _): (i64, i64)| found >= users) {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    for id in 5..10 {
        let mut child = start();
        wait_for(id - 2);
        topic.produce([Record::new(0, order(id))]);
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    topic.produce([Record::new(0, order(10))]);
    let first = start();
    wait_for(11);
    let mut second = start();
    topic.produce([Record::new(0, order(11))]);
    let fenced = first.wait_with_output().unwrap();
    wait_for(12);
    second.kill().and_then(|()| second.wait()).unwrap();
    assert!(String::from_utf8(fenced.stderr).unwrap().contains("another run has taken over"));
    assert_eq!(counts(), Some((12, 12)));
}
