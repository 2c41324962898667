//! The contests of SQL. Both sides run the same text over the same files.

mod bids;
pub(crate) mod ours;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::contest::{Contender, contest};
use crate::orders::Sums;
use crate::suite::Suite;
use crate::task::{Side, Task, Work};

const DAY: &str = "DATE_FORMAT(`dateTime`, 'yyyy-MM-dd')";
const RANKS: [&str; 3] = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"];
/// Its windows follow the clock, and Flink does not give the last ones.
const UNREPEATABLE: &str = "Nexmark q12";

/// An aggregate over all bids, and over those of each rank.
fn ranked(aggregate: &str, name: &str) -> String {
    let own = RANKS
        .iter()
        .zip(1..)
        .map(|(rank, number)| format!(", {aggregate} FILTER (WHERE {rank}) AS rank{number}_{name}"));
    format!("{aggregate} AS total_{name}{}", String::from_iter(own))
}

fn queries() -> [(&'static str, String); 11] {
    let (bids, bidders) = (ranked("COUNT(*)", "bids"), ranked("COUNT(DISTINCT bidder)", "bidders"));
    let statistics = format!("{bids}, {bidders}, {}", ranked("COUNT(DISTINCT auction)", "auctions"));
    let tumbling = |table: &str, time: &str, key: &str| {
        format!(
            "SELECT {key}, COUNT(*) AS bid_count, window_start, window_end \
             FROM TABLE(TUMBLE(TABLE {table}, DESCRIPTOR({time}), INTERVAL '10' SECOND)) GROUP BY {key}, window_start, window_end"
        )
    };
    let session = "`dateTime`, INTERVAL '10' SECOND";
    [
        ("A filter", "SELECT `user`, url, price FROM bid WHERE channel = 'Apple' AND price > 1000000".into()),
        ("GROUP BY on 100,000 keys", "SELECT `user`, COUNT(url) AS cnt FROM bid GROUP BY `user`".into()),
        ("A tumbling count", tumbling("bid", "`dateTime`", "channel")),
        ("Nexmark q0", "SELECT auction, bidder, price, `dateTime`, extra FROM bid".into()),
        ("Nexmark q1", "SELECT auction, bidder, 0.908 * price AS price, `dateTime`, extra FROM bid".into()),
        ("Nexmark q2", "SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0".into()),
        (
            "Nexmark q11",
            format!(
                "SELECT bidder, COUNT(*) AS bid_count, SESSION_START({session}) AS starttime, SESSION_END({session}) AS endtime \
                 FROM bid GROUP BY bidder, SESSION({session})"
            ),
        ),
        (
            UNREPEATABLE,
            format!("WITH b AS (SELECT *, PROCTIME() AS p_time FROM bid) {}", tumbling("b", "p_time", "bidder")),
        ),
        ("Nexmark q15", format!("SELECT {DAY} AS `day`, {statistics} FROM bid GROUP BY {DAY}")),
        (
            "Nexmark q16",
            format!(
                "SELECT channel, {DAY} AS `day`, MAX(DATE_FORMAT(`dateTime`, 'HH:mm')) AS `minute`, {statistics} \
                 FROM bid GROUP BY channel, {DAY}"
            ),
        ),
        (
            "Nexmark q17",
            format!(
                "SELECT auction, {DAY} AS `day`, {bids}, MIN(price) AS min_price, MAX(price) AS max_price, \
                 CAST(AVG(price) AS BIGINT) AS avg_price, SUM(price) AS sum_price FROM bid GROUP BY auction, {DAY}"
            ),
        ),
    ]
}

impl Suite {
    pub(crate) fn sql(&mut self) -> Result<()> {
        let (folder, records) = (TempDir::with_prefix("bids")?, self.count(8.0, 1));
        bids::write(folder.path(), records)?;
        let by = |name, side, work, query: &str| {
            let (url, columns) = (folder.path().to_string_lossy().into(), bids::COLUMNS.into());
            let task = Task { side, work, url, records, columns, query: query.into(), ..Task::default() };
            Contender { name, task, sums: Sums { records, ..Sums::default() } }
        };
        for (title, query) in queries() {
            let contenders = [by("Ours", Side::Ours, Work::Sql, &query), by("Flink", Side::Flink, Work::Sql, &query)];
            let [ours, flink] = contest(title, self.rounds, contenders)?;
            let checksums = [ours.checksums(), flink.checksums()].concat();
            ensure!(
                title == UNREPEATABLE || checksums.iter().all(|sum| *sum == checksums[0]),
                "{title} gave {checksums:?}"
            );
            self.ratio(title, ours.rate_against(&flink));
        }
        let query = "SELECT cookie, COUNT(*) AS cnt FROM bid GROUP BY cookie HAVING COUNT(*) > 1000";
        let contenders = [
            by("As a stream", Side::Ours, Work::SqlPause, query),
            by("Into files", Side::Ours, Work::SqlInsertPause, query),
        ];
        let [stream, insert] = contest("GROUP BY on 1,000,000 keys", self.rounds, contenders)?;
        self.millis("Longest pause at a million keys, as a stream", stream.noted_millis());
        self.millis("The same with INSERT INTO", insert.noted_millis());
        Ok(())
    }
}
