//! The people, auctions and bids of the Nexmark benchmark, in its proportions, and our wording of its queries.

use fastrand::Rng;

pub(crate) const COLUMNS: &str = "event_type INT, \
    person ROW<id BIGINT, name STRING, emailAddress STRING, creditCard STRING, city STRING, state STRING, `dateTime` TIMESTAMP(3), extra STRING>, \
    auction ROW<id BIGINT, itemName STRING, description STRING, initialBid BIGINT, reserve BIGINT, `dateTime` TIMESTAMP(3), \
      expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING>, \
    bid ROW<auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, `dateTime` TIMESTAMP(3), extra STRING>, \
    `dateTime` AS COALESCE(bid.`dateTime`, auction.`dateTime`, person.`dateTime`), \
    WATERMARK FOR `dateTime` AS `dateTime` - INTERVAL '4' SECOND";

/// Over the table `events`.
pub(crate) fn views() -> Vec<String> {
    let fields = [
        ("person", "id name emailAddress creditCard city state extra"),
        ("auction", "id itemName description initialBid reserve expires seller category extra"),
        ("bid", "auction bidder price channel url extra"),
    ];
    let view = |((name, fields), kind): ((&str, &str), u8)| {
        let columns = String::from_iter(fields.split(' ').map(|field| format!("e.{name}.{field} AS {field}, ")));
        format!("CREATE VIEW {name} AS SELECT {columns}e.`dateTime` FROM events e WHERE event_type = {kind}")
    };
    fields.into_iter().zip(0..).map(view).collect()
}

/// Each has its name, its text, and DuckDB's text.
pub(crate) fn queries() -> Vec<(&'static str, &'static str, &'static str)> {
    let query = |block: &'static str| {
        let (name, texts) = block.split_once('\n')?;
        let (ours, duckdbs) = texts.split_once("-- In DuckDB\n").unwrap_or((texts, texts));
        Some((name.split(':').next()?, ours.trim(), duckdbs.trim()))
    };
    include_str!("queries.sql").split("\n\n-- ").skip(1).filter_map(query).collect()
}

fn time(millis: i64) -> String {
    let (day, rest) = (1 + millis / 86_400_000, millis % 86_400_000);
    format!(
        "2026-01-{day:02} {:02}:{:02}:{:02}.{:03}",
        rest / 3_600_000,
        rest / 60_000 % 60,
        rest / 1000 % 60,
        rest % 1000
    )
}

/// Of every 50, one is a person and three are auctions. No two have one time, and no two bids for an auction one price,
/// so that a ranking has only one right answer.
pub(crate) fn event(id: i64) -> String {
    let mut random = Rng::with_seed(id.cast_unsigned());
    let (people, auctions) = (1000 + id / 50, 1000 + id / 50 * 3 + (id % 50).min(3));
    let (now, extra) = (86_390_000 + id, format!("{:032x}", random.u128(..)));
    let common = format!(r#""dateTime":"{}","extra":"{extra}""#, time(now));
    let someone = if random.u8(..4) > 0 { people / 100 * 100 + id % 50 / 4 % 2 } else { people - random.i64(0..1000) };
    let price = 10_f64.powf(2.0 + random.f64() * 6.0) as i64 / 4096 * 4096 + id % 4096;
    match id % 50 {
        0 => {
            let (state, card) = (["AZ", "CA", "ID", "OR", "WA", "WY"][random.usize(..6)], random.u64(..10_u64.pow(16)));
            let rest = format!(r#""creditCard":"{card:016}","city":"City {}","state":"{state}""#, card % 10);
            format!(
                r#"{{"event_type":0,"person":{{"id":{people},"name":"Person {people}","emailAddress":"p{people}@shop.example",{rest},{common}}}}}"#
            )
        }
        1..4 => {
            let (expires, category) = (time(now + random.i64(1..3000)), random.i64(10..15));
            let item = format!(
                r#""id":{auctions},"itemName":"item {auctions}","description":"about {extra}","initialBid":{price}"#
            );
            let terms =
                format!(r#""reserve":{},"expires":"{expires}","seller":{someone},"category":{category}"#, 2 * price);
            format!(r#"{{"event_type":1,"auction":{{{item},{terms},{common}}}}}"#)
        }
        _ => {
            let auction = if random.bool() { auctions / 100 * 100 } else { auctions + 5 - random.i64(0..100) };
            let number = random.usize(..10_000);
            let channel = if random.bool() {
                ["Google", "Facebook", "Baidu", "Apple"][number % 4].into()
            } else {
                format!("channel-{number}")
            };
            let tail = if number.is_multiple_of(10) { String::new() } else { format!("&channel_id={number}") };
            let url =
                format!("https://shop.example/{:x}/{:x}/{:x}/item.htm?query=1{tail}", number % 7, number % 97, number);
            format!(
                r#"{{"event_type":2,"bid":{{"auction":{auction},"bidder":{someone},"price":{price},"channel":"{channel}","url":"{url}",{common}}}}}"#
            )
        }
    }
}
