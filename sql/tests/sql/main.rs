//! The SQL library and its command.

mod command;
mod functions;
mod generate;
mod kafka;
mod log;
mod outside;
mod property;
mod queries;
mod refusals;
mod state;
mod support;
