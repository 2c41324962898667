//! Tests of the driver and of `HybridSource`, on virtual time.

mod acks;
mod checkpoints;
mod event_time;
mod handing_back;
mod job;
mod ledger;
mod pipeline;
mod retries;
mod stream;
mod switch;
