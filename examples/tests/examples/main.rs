//! Runs the examples.

mod programs;
mod redis_job;
mod redis_server;
mod redis_suites;
mod sqlite;
