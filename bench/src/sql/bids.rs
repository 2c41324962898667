//! Flat rows with a million cookies, and an `extra` that no two share.

pub(super) const COLUMNS: &str = "url STRING, extra STRING, cookie STRING";

pub(super) fn bid(id: i64) -> String {
    let mut random = fastrand::Rng::with_seed(id.cast_unsigned());
    format!(
        r#"{{"url":"https://shop.example/{:08x}/item.htm?query=1","extra":"{:032x}","cookie":"{:016x}"}}"#,
        random.u32(..),
        random.u128(..),
        id * 7919 % 1_000_000,
    )
}
