//! The one loop that owns the protocol, and the stream around it.

mod builder;
mod ledger;
mod protocol;
mod rate;
mod retry;
mod saver;
pub(crate) mod sections;
mod stream;

pub use builder::SourceStreamBuilder;
pub use rate::Rate;
pub(crate) use retry::{Backoff, save_patiently};
pub(crate) use saver::{Save, notify_or_warn};
pub use sections::StoredSource;
pub use stream::{Event, SourceStream};
