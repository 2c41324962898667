//! Tests of the driver and of `HybridSource`, on virtual time.

mod acks;
mod attached;
mod checkpoints;
mod event_time;
mod handing_back;
mod job;
mod ledger;
mod pipeline;
mod retries;
mod runtimes;
mod stream;
mod switch;
