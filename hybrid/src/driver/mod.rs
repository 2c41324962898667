//! The one loop that owns the protocol, and the stream around it.

mod builder;
mod ledger;
mod protocol;
mod retry;
mod saver;
mod sections;
mod stream;

pub use builder::SourceStreamBuilder;
pub use sections::StoredSource;
pub use stream::{Event, SourceStream};
