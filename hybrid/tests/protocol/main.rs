//! Tests of the driver and of `HybridSource`, on virtual time.

mod checkpoints;
mod handing_back;
mod job;
mod ledger;
mod retries;
mod stream;
mod switch;
