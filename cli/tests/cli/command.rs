//! Runs the command in a folder of its own.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use hybrid_source_testkit::kafka::{Record, Topic};
use serde_json::Value;

pub(crate) struct Project(tempfile::TempDir);

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) struct Running {
    child: Child,
    stdout: BufReader<ChildStdout>,
    read: String,
    stderr: tempfile::NamedTempFile,
}

impl Project {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(self.path().join(name), content).unwrap();
        self
    }

    /// A file of `lake` with offset columns.
    pub(crate) fn dump(&self, partition: i32, offsets: std::ops::Range<i64>) -> &Self {
        let line = |offset| {
            format!("{{\"partition\":{partition},\"offset\":{offset},\"value\":{}}}\n", order(partition, offset))
        };
        self.write(&format!("lake/{partition}-{}.jsonl", offsets.start), offsets.map(line).collect::<String>())
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_hybrid"));
        command.args(arguments.split(' ')).current_dir(self.path()).env("PASSWORD", "hunter2");
        let mut child = command.stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Running { stdout: BufReader::new(child.stdout.take().unwrap()), child, read: String::new(), stderr }
    }

    pub(crate) fn run(&self, arguments: &str) -> Outcome {
        self.start(arguments).wait()
    }
}

impl Running {
    /// Waits for this many more lines.
    pub(crate) fn read(&mut self, lines: usize) {
        for _ in 0..lines {
            assert!(self.stdout.read_line(&mut self.read).unwrap() > 0, "it ended early: {}", self.stderr());
        }
    }

    pub(crate) fn stderr(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) fn signal(self, name: &str) -> Outcome {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
        self.wait()
    }

    pub(crate) fn close_pipe(&mut self) -> Option<i32> {
        let idle = Command::new("true").stdout(Stdio::piped()).spawn().and_then(|mut idle| idle.wait().map(|_| idle));
        self.stdout = BufReader::new(idle.unwrap().stdout.unwrap());
        self.child.wait().unwrap().code()
    }

    pub(crate) fn wait(mut self) -> Outcome {
        self.stdout.read_to_string(&mut self.read).unwrap();
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: std::mem::take(&mut self.read),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn expect(self, code: i32, messages: &[&str]) -> Self {
        assert!(
            self.code == Some(code) && messages.iter().all(|part| self.stderr.contains(part)),
            "{:?}\n{}\nshould be {code}, {messages:?}",
            self.code,
            self.stderr
        );
        self
    }

    pub(crate) fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each row's partition and offset, sorted.
    pub(crate) fn places(&self) -> Vec<(i64, i64)> {
        let mut places: Vec<_> = self
            .rows()
            .iter()
            .map(|row| (row["value"]["p"].as_i64().unwrap(), row["value"]["o"].as_i64().unwrap()))
            .collect();
        places.sort_unstable();
        places
    }
}

pub(crate) fn order(partition: i32, offset: i64) -> String {
    format!(r#"{{"p":{partition},"o":{offset}}}"#)
}

/// Writes each partition up to `end`.
pub(crate) fn fill(topic: &Topic, end: i64) {
    let partition = |p| (topic.bounds(p).end..end).map(move |offset| Record::new(p, order(p, offset)));
    topic.produce((0..topic.partitions()).flat_map(partition));
}

pub(crate) fn all(partitions: i64, offsets: std::ops::Range<i64>) -> Vec<(i64, i64)> {
    (0..partitions).flat_map(|partition| offsets.clone().map(move |offset| (partition, offset))).collect()
}

pub(crate) const FILES: &str = "[[source]]\ntype = 'files'\nurl = 'lake'\n";
pub(crate) const CHECKPOINT: &str = "[checkpoint]\nurl = 'state'\n";

pub(crate) fn kafka(topic: &Topic, stop: &str) -> String {
    format!(
        "[[source]]\ntype = 'kafka'\nbrokers = '{}'\ntopics = ['{}']\nstop = '{stop}'\n",
        topic.broker().address(),
        topic.name()
    )
}
