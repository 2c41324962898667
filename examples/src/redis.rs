//! A live source for Redis Streams, from Redis 7 on.
//!
//! The streams `orders:0`, `orders:1` and so on are the partitions of the topic `orders`. An entry's fields `key` and
//! `value` are the record's, any others are its headers, and its id gives its time. Its offset is the number of
//! entries that were added before it, so trimming changes no offset. `XDEL` does, and such a stream is refused.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::Message;
use hybrid_source_connectors::handoff::{DenseLog, DenseSource};
use hybrid_source_connectors::job::{JobSource, Keys, Section, Shared};
use redis::{Client, Connection, FromRedisValue, RedisError, RedisResult, RetryMethod, Value};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The most entries in one answer.
const PAGE: i64 = 1024;

/// The keys of a `[[source]]` of this type.
pub const KEYS: Keys = Keys { all: &["url", "topic", "stop"], lists: &[] };

/// Makes the source of a job file, or of a table in SQL.
pub fn from_job(section: &mut Section, job: &Shared<'_>) -> Result<JobSource> {
    let streams = RedisStreams::new(&section.required_string("url")?, section.required_string("topic")?)?;
    let source = DenseSource::new(streams).value(job.value.clone()).handoff(job.handoff.clone());
    let stops = section.choice("stop", &[("never", false), ("latest", true)])?.unwrap_or(false);
    Ok(JobSource::live(if stops { source.stop_at_latest() } else { source }))
}

/// The streams of one topic. [`DenseSource::new`] makes a source of them.
pub struct RedisStreams {
    client: Client,
    topic: String,
    idle: Mutex<Vec<Connection>>,
    /// Redis cannot seek to an offset, so each stream is read on from the last entry whose offset is known.
    anchors: Mutex<HashMap<i32, (i64, String)>>,
}

/// An id, and names and values in turn.
type Entry = (String, Vec<Vec<u8>>);
type Info = HashMap<String, Value>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RedisStreams {
    /// `url` is such as `redis://127.0.0.1:6379`. Nothing is connected yet.
    pub fn new(url: &str, topic: impl Into<String>) -> Result<Self> {
        // The URL may hold a password, so it is not shown.
        let client = Client::open(url).map_err(|_| Error::config("url must be such as redis://127.0.0.1:6379"))?;
        Ok(Self { client, topic: topic.into(), idle: Mutex::default(), anchors: Mutex::default() })
    }

    fn key(&self, partition: i32) -> String {
        format!("{}:{partition}", self.topic)
    }

    /// A connection that has failed is not used again.
    fn ask<T>(&self, question: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T> {
        let attempt = || {
            let idle = lock(&self.idle).pop();
            let mut connection = idle.map_or_else(|| self.client.get_connection_with_timeout(TIMEOUT), Ok)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            let answer = question(&mut connection)?;
            lock(&self.idle).push(connection);
            Ok(answer)
        };
        attempt().map_err(|error: RedisError| {
            lock(&self.idle).clear();
            let message = format!("cannot read {}: {error}", self.identity());
            let is_final = matches!(error.retry_method(), RetryMethod::NoRetry)
                || error.kind() == redis::ErrorKind::AuthenticationFailed;
            if is_final { Error::failed(message) } else { Error::unavailable(message) }
        })
    }

    /// The stream's bounds and some entries, as of one moment.
    fn page(&self, partition: i32, from: &str, count: i64) -> Result<(Range<i64>, Vec<Entry>)> {
        let (key, mut both) = (self.key(partition), redis::pipe());
        both.atomic().cmd("XINFO").arg("STREAM").arg(&key).cmd("XRANGE").arg(&key).arg((from, "+", "COUNT", count));
        let (info, entries): (Info, _) = self.ask(|connection| both.query(connection))?;
        Ok((bounds_of(&key, &info)?, entries))
    }
}

fn bounds_of(key: &str, info: &Info) -> Result<Range<i64>> {
    fn fact<T: FromRedisValue>(info: &Info, name: &str) -> Result<T> {
        let known = info.get(name).and_then(|value| T::from_redis_value_ref(value).ok());
        known.ok_or_else(|| {
            Error::failed(format!("Redis does not tell a stream's `{name}`")).with_help("use Redis 7 or later")
        })
    }
    let (added, length): (i64, i64) = (fact(info, "entries-added")?, fact(info, "length")?);
    let (deleted, first): (String, String) =
        (fact(info, "max-deleted-entry-id")?, fact(info, "recorded-first-entry-id")?);
    if length > 0 && numbers_of(&deleted) > numbers_of(&first) {
        return Err(Error::handoff(format!(
            "the entry {deleted} of {key} was deleted, so those before it have no known offsets"
        ))
        .with_help(
            "trim the stream past that entry, once those before it have been read or copied: trimming deletes them",
        ));
    }
    Ok(added - length..added)
}

/// An id's milliseconds, and its number among the entries of that time.
fn numbers_of(id: &str) -> Option<(u64, u64)> {
    let (millis, sequence) = id.split_once('-')?;
    millis.parse().ok().zip(sequence.parse().ok())
}

fn visit_entry(key: &str, offset: i64, (id, fields): &Entry, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
    let bad = |what: &str| Error::data(format!("the entry {id} of {key}, at offset {offset}, {what}"));
    let (mut message, mut headers) = (Message::default(), Vec::new());
    for [name, value] in fields.as_chunks().0 {
        match str::from_utf8(name).map_err(|_| bad("has a field whose name is not UTF-8"))? {
            "key" if message.key.is_none() => message.key = Some(value),
            "value" if message.value.is_none() => message.value = Some(value),
            other => headers.push((other, Some(&value[..]))),
        }
    }
    if message.value.is_none() {
        return Err(bad("has no field `value`").with_help("copy the entries to a stream in which each has one"));
    }
    message.timestamp = numbers_of(id).and_then(|(millis, _)| millis.try_into().ok());
    (message.offset, message.headers) = (Some(offset), &headers);
    visit(message);
    Ok(())
}

impl DenseLog for RedisStreams {
    fn identity(&self) -> String {
        format!("redis {}", self.topic)
    }

    fn topic(&self) -> &str {
        &self.topic
    }

    fn partitions(&self) -> Result<Vec<i32>> {
        let mut scan = redis::cmd("SCAN");
        scan.cursor_arg(0).arg(("TYPE", "stream", "COUNT", PAGE));
        let keys: Vec<Vec<u8>> = self.ask(|connection| scan.iter(connection)?.collect())?;
        let number = |key: &Vec<u8>| {
            let number = str::from_utf8(key).ok()?.rsplit_once(':')?.1.parse().ok()?;
            (number >= 0 && self.key(number).as_bytes() == key).then_some(number)
        };
        let numbers = BTreeSet::from_iter(keys.iter().filter_map(number));
        if numbers.is_empty() {
            return Err(Error::failed(format!("Redis has no stream {}, nor any other of that topic", self.key(0)))
                .with_help("check `url` and `topic`, or make the stream first"));
        }
        Ok(numbers.into_iter().collect())
    }

    fn bounds(&self, partition: i32) -> Result<Option<Range<i64>>> {
        let key = self.key(partition);
        if !self.ask(|connection| redis::cmd("EXISTS").arg(&key).query::<bool>(connection))? {
            return Ok(None);
        }
        bounds_of(&key, &self.ask(|connection| redis::cmd("XINFO").arg("STREAM").arg(&key).query(connection))?)
            .map(Some)
    }

    fn read(&self, partition: i32, offsets: Range<i64>, visit: &mut dyn FnMut(Message<'_>)) -> Result<()> {
        let mut anchor = lock(&self.anchors).get(&partition).filter(|(known, _)| *known <= offsets.start).cloned();
        loop {
            let count = anchor.as_ref().map_or(PAGE, |(known, _)| PAGE.min(offsets.end - known));
            let (log, entries) = self.page(partition, anchor.as_ref().map_or("-", |(_, id)| id), count)?;
            let first = match anchor.take() {
                None => log.start,
                Some((known, id)) if log.contains(&known) && entries.first().is_some_and(|entry| entry.0 == id) => {
                    known
                }
                // It has been trimmed away.
                Some(_) => continue,
            };
            let mut page: Vec<_> = (first..offsets.end).zip(&entries).collect();
            let Some(&(last, (id, _))) = page.last() else { return Ok(()) };
            lock(&self.anchors).insert(partition, (last, id.clone()));
            if last <= offsets.start && last + 1 < offsets.end.min(log.end) {
                anchor = Some((last, id.clone()));
                continue;
            }
            page.retain(|(offset, _)| *offset >= offsets.start);
            let key = self.key(partition);
            return page.into_iter().try_for_each(|(offset, entry)| visit_entry(&key, offset, entry, visit));
        }
    }
}
