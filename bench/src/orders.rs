//! The workload: orders as JSON of ten fields, about 190 bytes each, and their checksums.

use std::io::Write;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const PARTITIONS: i64 = 8;
pub(crate) const START_MILLIS: i64 = 1_767_225_600_000;
pub(crate) const TEXT_FIELDS: [&str; 5] = ["user", "sku", "country", "status", "session"];

/// The same id always gives the same order. Ids go round the partitions, a millisecond apart.
pub(crate) struct Order {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    pub(crate) sums: Sums,
}

/// What a reader must have seen.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sums {
    pub(crate) records: i64,
    /// Over the ten decoded fields.
    pub(crate) of_fields: i64,
    /// Over partitions, timestamps, keys and values.
    pub(crate) of_messages: i64,
}

impl std::iter::Sum for Sums {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            records: a.records + b.records,
            of_fields: a.of_fields + b.of_fields,
            of_messages: a.of_messages + b.of_messages,
        })
    }
}

/// Cheap enough in every contender's language that the reading is what is measured.
pub(crate) fn text_sum(text: &[u8]) -> i64 {
    text.len() as i64 * i64::from(text[0])
}

pub(crate) fn message_sum(partition: i32, timestamp: i64, key: &[u8], value: &[u8]) -> i64 {
    let bytes =
        key.len() as i64 * i64::from(key[key.len() - 1]) + value.len() as i64 * i64::from(value[value.len() - 3]);
    i64::from(partition) + timestamp - START_MILLIS + bytes
}

impl Order {
    pub(crate) fn new(id: i64) -> Self {
        let mut random = fastrand::Rng::with_seed(id.cast_unsigned());
        let (user, sku) = (format!("user-{}", id * 7919 % 100_000), format!("SKU-{:08}", random.u32(..1_000_000)));
        let country = ["DE", "FR", "US", "JP", "BR"][random.usize(..5)];
        let status = ["placed", "paid", "shipped"][random.usize(..3)];
        let (quantity, cents, gift) = (random.i64(1..10), random.i64(100..100_000), random.bool());
        let (at, session) = (START_MILLIS + id, format!("{:024x}", random.u128(..1 << 96)));
        let mut value = Vec::with_capacity(224);
        write!(
            value,
            r#"{{"id":{id},"user":"{user}","at":{at},"sku":"{sku}","quantity":{quantity},"price":{}.{:02},"country":"{country}","status":"{status}","gift":{gift},"session":"{session}"}}"#,
            cents / 100,
            cents % 100,
        )
        .expect("a vector takes any write");
        let texts: i64 = [&user, &sku, country, status, &session].iter().map(|text| text_sum(text.as_bytes())).sum();
        let of_fields = 2 * id + quantity + cents + i64::from(gift) + texts;
        let of_messages = message_sum((id % PARTITIONS) as i32, at, user.as_bytes(), &value);
        Self { key: user.into_bytes(), value, sums: Sums { records: 1, of_fields, of_messages } }
    }

    /// The same with a nested object, escapes, optional fields, and its keys in an order of its own.
    pub(crate) fn varied(id: i64) -> Self {
        let (mut order, mut random) = (Self::new(id), fastrand::Rng::with_seed(!id.cast_unsigned()));
        let plain = String::from_utf8_lossy(&order.value[1..order.value.len() - 1]).into_owned();
        let mut members = Vec::from_iter(plain.split(',').map(String::from));
        let (city, zip) = (["Berlin", "São Paulo", "Lyon", "Osaka"][random.usize(..4)], random.i64(10_000..100_000));
        members.push(format!(r#""address":{{"city":"{city}","zip":{zip}}}"#));
        order.sums.of_fields += text_sum(city.as_bytes()) + zip;
        if random.bool() {
            let door = random.u8(..);
            members.push(format!(r#""note":"ring \"{door}\" twice\nthen leave at the caf\u00e9""#));
            order.sums.of_fields += text_sum(format!("ring \"{door}\" twice\nthen leave at the café").as_bytes());
        }
        if random.u8(..4) == 0 {
            let coupon = random.i64(1..1_000_000);
            members.push(format!(r#""coupon":{coupon}"#));
            order.sums.of_fields += coupon;
        }
        random.shuffle(&mut members);
        order.value = format!("{{{}}}", members.join(",")).into_bytes();
        order
    }
}
