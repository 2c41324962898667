//! A command with two more connectors: files lead into a real Redis through the judge.

use std::ops::Range;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::redis_server::Server;
use crate::sqlite::rows_of;

const CHECKPOINT: &str = "[checkpoint]\nurl = 'state'\n";

struct Shop {
    server: Server,
    folder: TempDir,
}

/// Values repeat, as real ones do.
fn order(offset: i64) -> Value {
    json!({"id": offset / 2, "user": format!("u{}", offset / 2 % 7)})
}

fn orders(offsets: Range<i64>) -> Vec<(i64, Value)> {
    offsets.map(|offset| (offset, order(offset))).collect()
}

impl Shop {
    fn new(entries: i64) -> Self {
        let mut shop = Self { server: Server::new(), folder: tempfile::tempdir().unwrap() };
        std::fs::create_dir(shop.folder.path().join("lake")).unwrap();
        shop.add(0..entries);
        shop
    }

    fn add(&mut self, offsets: Range<i64>) {
        let add = |offset| redis::cmd("XADD").arg(("orders:0", "*", "value", order(offset).to_string())).clone();
        self.server.call_all(offsets.map(add));
    }

    fn keep(&mut self, entries: i64) {
        self.server.call("XTRIM", ("orders:0", "MAXLEN", entries));
    }

    fn archive(&self, offsets: Range<i64>) {
        let name = self.folder.path().join(format!("lake/{}.jsonl", offsets.start));
        let line =
            |offset| format!("{}\n", json!({"partition": 0, "offset": offset, "value": order(offset).to_string()}));
        std::fs::write(name, String::from_iter(offsets.map(line))).unwrap();
    }

    fn redis(&self) -> String {
        format!("[[source]]\ntype = 'redis'\nurl = '{}'\ntopic = 'orders'\nstop = 'latest'\n", self.server.url())
    }

    fn job(&self, history: &str) -> String {
        format!("[[source]]\ntype = '{history}'\nurl = 'lake'\n{}[value]\nformat = 'json'\n", self.redis())
    }

    /// Gives the lines of standard output.
    #[track_caller]
    fn hybrid(&self, verb: &str, job: &str, code: i32, messages: &[&str]) -> Vec<Value> {
        std::fs::write(self.folder.path().join("job.toml"), job).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_hybrid_redis"));
        let output = command.args(verb.split(' ')).arg("job.toml").current_dir(&self.folder).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(code) && messages.iter().all(|part| log.contains(part)), "{log}");
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
    }

    #[track_caller]
    fn run(&self, job: &str) -> Vec<(i64, Value)> {
        let mut rows = self.hybrid("run", job, 0, &[]);
        rows.sort_by_key(|row| row["offset"].as_i64());
        rows.into_iter().map(|row| (row["offset"].as_i64().unwrap(), row["value"].clone())).collect()
    }
}

#[test]
#[ignore = "needs redis-server"]
fn files_and_archives_lead_into_redis_and_check_shows_the_cut() {
    let mut shop = Shop::new(5000);
    shop.archive(0..1500);
    shop.archive(1500..3700);
    shop.keep(4000);
    for history in ["files", "archive"] {
        assert_eq!(shop.run(&shop.job(history)), orders(0..5000));
        let found = &shop.hybrid("check --json", &shop.job(history), 0, &[])[0]["partitions"][0];
        assert_eq!(
            (&found["cut"], &found["log_start"], &found["status"]),
            (&json!(3700), &json!(1000), &json!("exact"))
        );
    }
}

#[test]
#[ignore = "needs redis-server"]
fn redis_fills_a_hole_in_an_archive_until_it_is_trimmed() {
    let mut shop = Shop::new(30);
    shop.archive(0..10);
    shop.archive(12..20);
    assert_eq!(shop.run(&shop.job("archive")), orders(0..30));
    shop.hybrid("run", &shop.job("files"), 3, &["orders/0:10-11"]);
    shop.keep(15);
    shop.hybrid("run", &shop.job("archive"), 3, &["orders/0:10-11"]);
    shop.hybrid("check --json", &shop.job("archive"), 3, &["orders/0:10-11"]);
}

#[test]
#[ignore = "needs redis-server"]
fn its_own_archive_leads_back_into_redis_with_inferred_fields() {
    let mut shop = Shop::new(10);
    let archiver = format!("{}[sink]\ntype = 'files'\nurl = 'lake'\n[value]\nformat = 'json'\n", shop.redis());
    shop.hybrid("run", &archiver, 0, &[]);
    shop.add(10..14);
    shop.keep(4);
    assert_eq!(shop.run(&shop.job("archive")), orders(0..14));
}

#[test]
#[ignore = "needs redis-server"]
fn a_stream_that_is_not_the_one_that_was_read_is_refused() {
    let mut shop = Shop::new(10);
    let job = format!("rate = '1B/s'\n{}{CHECKPOINT}", shop.redis().replace("latest", "never"));
    std::fs::write(shop.folder.path().join("job.toml"), &job).unwrap();
    let mut command = Command::new("sh");
    let script = r#""$0" run job.toml > out & until [ -s out ]; do sleep 0.05; done; kill $!; wait $!"#;
    command.args(["-c", script, env!("CARGO_BIN_EXE_hybrid_redis")]).current_dir(&shop.folder);
    assert!(command.status().unwrap().success());

    shop.server.call("XGROUP", ("CREATE", "orders:1", "unused", "$", "MKSTREAM"));
    shop.server.call("DEL", "orders:0");
    shop.hybrid("run", &job, 3, &["orders/0 is gone"]);
    shop.add(100..105);
    shop.hybrid("run", &job, 3, &["is not the log", "ends before offset 5"]);
    shop.add(105..120);
    shop.hybrid("run", &job, 3, &["is not the log", "another record at offset 9"]);
}

#[test]
#[ignore = "needs redis-server"]
fn an_entry_that_is_deleted_or_has_no_value_is_named() {
    let mut shop = Shop::new(3);
    shop.server.call("XADD", ("orders:0", "9999999999999-0", "price", "3"));
    shop.hybrid("run", &shop.redis(), 1, &["9999999999999-0", "no field `value`"]);
    shop.server.call("XDEL", ("orders:0", "9999999999999-0"));
    shop.hybrid("run", &shop.redis(), 3, &["9999999999999-0", "was deleted"]);
}

#[test]
#[ignore = "needs redis-server"]
fn an_outside_sink_has_each_record_once_and_an_unknown_type_lists_the_known() {
    let shop = Shop::new(6);
    shop.archive(0..4);
    let job = format!("{}{CHECKPOINT}[sink]\ntype = 'sqlite'\npath = 'out.db'\n", shop.job("archive"));
    for verb in ["check --json", "run", "run", "state --json"] {
        shop.hybrid(verb, &job, 0, &[]);
    }
    let expected = Vec::from_iter((0..6).map(|offset| (Some(offset), order(offset).to_string())));
    assert_eq!(rows_of(&shop.folder.path().join("out.db")), expected);

    shop.hybrid("run", &job.replace("'redis'", "'reddis'"), 2, &["\"kafka\" or \"redis\""]);
    shop.hybrid("run", &job.replace("'sqlite'", "'sql'"), 2, &["\"kafka\" or \"sqlite\""]);
    shop.hybrid("run", &job.replace("topic =", "topics ="), 2, &["did you mean `topic`"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_topic_with_no_streams_is_refused() {
    let shop = Shop::new(6);
    shop.archive(0..4);
    for job in [shop.redis(), shop.job("files")] {
        shop.hybrid("run", &job.replace("'orders'", "'oders'"), 1, &["no stream oders:0"]);
    }
    shop.hybrid("run", &shop.job("archive").replace("'orders'", "'oders'"), 3, &["no such partition"]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_database_that_lacks_saved_records_is_refused() {
    let shop = Shop::new(6);
    let job = format!("{}{CHECKPOINT}[sink]\ntype = 'sqlite'\npath = 'out.db'\n", shop.redis());
    shop.hybrid("run", &job, 0, &[]);
    std::fs::remove_file(shop.folder.path().join("out.db")).unwrap();
    shop.hybrid("run", &job, 1, &["out.db lacks records"]);
}
