//! Runs the examples.

mod sqlite;
