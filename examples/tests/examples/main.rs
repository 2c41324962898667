//! Runs the examples.

mod programs;
mod sqlite;
