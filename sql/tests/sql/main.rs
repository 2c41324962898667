//! The SQL library and its command.

mod changed;
mod command;
mod functions;
mod generate;
mod kafka;
mod log;
mod nexmark;
mod outside;
mod property;
mod queries;
mod refusals;
mod relational;
mod state;
mod support;
mod tables;
mod values;
