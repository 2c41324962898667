//! Stand-ins for what surrounds a connector.
//!
//! | For | Use |
//! |---|---|
//! | The driver, as an enumerator sees it | [`EnumeratorHarness`] |
//! | The driver, as a reader sees it | [`ReaderHarness`] |
//! | Threads and the clock | [`VirtualRuntime`] |
//! | A topic and its archive | [`MemoryLog`], [`LogSource`] |
//! | A bucket | [`FaultyStore`] |

mod enumerator;
mod log;
mod reader;
mod runtime;
mod store;

pub use enumerator::EnumeratorHarness;
pub use log::{LogEnumerator, LogRecord, LogRequest, LogSource, LogSplit, LogState, MemoryLog, Positions, Tier};
pub use reader::ReaderHarness;
pub use runtime::VirtualRuntime;
pub use store::{Fault, FaultyStore, Hold, Operation};
