//! Runs the command in a folder of its own.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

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

    /// The names in a folder, sorted.
    pub(crate) fn files(&self, folder: &str) -> Vec<String> {
        let found = std::fs::read_dir(self.path().join(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = found.map(|file| file.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Replaces the folder `to` with a copy of the files in `from`.
    pub(crate) fn copy(&self, from: &str, to: &str) {
        let _ = std::fs::remove_dir_all(self.path().join(to));
        for name in self.files(from) {
            self.write(&format!("{to}/{name}"), std::fs::read(self.path().join(from).join(name)).unwrap());
        }
    }

    pub(crate) fn start(&self, arguments: &str) -> Running {
        self.spawn(Command::new(env!("CARGO_BIN_EXE_hybrid")).args(arguments.split(' ')).env("PASSWORD", "hunter2"))
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> Running {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        command.current_dir(self.path());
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

    /// `is_so` sees standard error. False if the run ends first.
    #[track_caller]
    pub(crate) fn wait_until(&mut self, mut is_so: impl FnMut(&str) -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_so(&self.stderr()) {
            if self.child.try_wait().unwrap().is_some() {
                return false;
            }
            assert!(Instant::now() < deadline, "it hangs: {}", self.stderr());
            std::thread::sleep(Duration::from_millis(2));
        }
        true
    }

    /// A run that has ended gets no signal, since its id may be another's by now.
    pub(crate) fn send(&mut self, signal: &str) {
        if self.child.try_wait().unwrap().is_none() {
            let kill = format!("kill -{signal} {}", self.child.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        }
    }

    pub(crate) fn signal(mut self, name: &str) -> Outcome {
        self.send(name);
        self.wait()
    }

    pub(crate) fn kill(mut self) -> Outcome {
        self.child.kill().unwrap();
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
        let place = |row: &Value| {
            let value = row["value"].as_str().map_or(row["value"].clone(), |text| serde_json::from_str(text).unwrap());
            (value["p"].as_i64().unwrap(), value["o"].as_i64().unwrap())
        };
        let mut places: Vec<_> = self.rows().iter().map(place).collect();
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

/// A commit returns before the broker has marked it in each partition, so this waits for `count` records.
pub(crate) fn committed(topic: &Topic, count: usize) -> Vec<Record> {
    let read = || topic.read_all().into_iter().map(|stored| stored.record).collect::<Vec<_>>();
    (0..50).map(|_| read()).find(|records| records.len() >= count).unwrap_or_else(read)
}

pub(crate) fn all(partitions: i64, offsets: std::ops::Range<i64>) -> Vec<(i64, i64)> {
    (0..partitions).flat_map(|partition| offsets.clone().map(move |offset| (partition, offset))).collect()
}

pub(crate) const FILES: &str = "[[source]]\ntype = 'files'\nurl = 'lake'\n";
pub(crate) const BYTES: &str = "[value]\nformat = 'bytes'\n";
pub(crate) const CHECKPOINT: &str = "[checkpoint]\nurl = 'state'\n";

pub(crate) fn kafka(topic: &Topic, stop: &str) -> String {
    format!(
        "[[source]]\ntype = 'kafka'\nbrokers = '{}'\ntopics = ['{}']\nstop = '{stop}'\n",
        topic.broker().address(),
        topic.name()
    )
}

pub(crate) fn files_sink(url: &str, format: &str) -> String {
    format!("[sink]\ntype = 'files'\nurl = '{url}'\nformat = '{format}'\n")
}

pub(crate) fn kafka_sink(topic: &Topic) -> String {
    format!("[sink]\ntype = 'kafka'\nbrokers = '{}'\ntopic = '{topic}'\n", topic.broker().address())
}
