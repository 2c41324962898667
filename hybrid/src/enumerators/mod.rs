//! Enumerators for the two usual cases. Use one as it is, or as a part of your own.

mod owner;
mod queue;

pub use owner::OwnerEnumerator;
pub use queue::{QueueEnumerator, QueueState};
