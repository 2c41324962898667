//! Programs and connectors that use only the public API of hybrid-source.

pub mod redis;
pub mod sqlite;

#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/library.md")]
    struct Library;

    #[doc = include_str!("../../docs/files.md")]
    struct Files;

    #[doc = include_str!("../../docs/records.md")]
    struct Records;

    #[doc = include_str!("../../docs/event-time.md")]
    struct EventTime;

    #[doc = include_str!("../../docs/sinks.md")]
    struct Sinks;

    #[doc = include_str!("../../docs/connectors.md")]
    struct Connectors;

    #[doc = include_str!("../../docs/guides/connector.md")]
    struct WriteAConnector;

    #[doc = include_str!("../../docs/testkit.md")]
    struct Testkit;
}
