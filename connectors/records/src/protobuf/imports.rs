//! The imports that registries know without a reference, beside Protobuf's own. Only their fields matter here.

use protox::file::{File, FileResolver, GoogleFileResolver};

const DECIMAL: &str = "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }";

const GOOGLE_TYPES: [(&str, &str); 11] = [
    ("date", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("timeofday", "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"),
    ("money", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    ("latlng", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("decimal", "message Decimal { string value = 1; }"),
    ("fraction", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    ("localized_text", "message LocalizedText { string text = 1; string language_code = 2; }"),
    (
        "dayofweek",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; \
         FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }",
    ),
    (
        "interval",
        "import 'google/protobuf/timestamp.proto'; \
         message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }",
    ),
    (
        "datetime",
        "import 'google/protobuf/duration.proto'; \
         message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; \
         int32 seconds = 6; int32 nanos = 7; \
         oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } } \
         message TimeZone { string id = 1; string version = 2; }",
    ),
    (
        "postal_address",
        "message PostalAddress { int32 revision = 1; string region_code = 2; string language_code = 3; \
         string postal_code = 4; string sorting_code = 5; string administrative_area = 6; string locality = 7; \
         string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10; \
         string organization = 11; }",
    ),
];

pub(super) fn built_in(name: &str) -> Result<File, protox::Error> {
    let in_package = |package, body| File::from_source(name, &format!("syntax = 'proto3'; package {package}; {body}"));
    match name {
        "confluent/meta.proto" => File::from_source(name, include_str!("imports/meta.proto")),
        "confluent/type/decimal.proto" | "confluent/types/decimal.proto" => in_package("confluent.type", DECIMAL),
        _ => match GOOGLE_TYPES.iter().find(|(file, _)| name == format!("google/type/{file}.proto")) {
            Some((_, body)) => in_package("google.type", body),
            None => GoogleFileResolver::new().open_file(name),
        },
    }
}
