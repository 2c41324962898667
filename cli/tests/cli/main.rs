//! The command as scripts see it. Tests that need a real service are ignored by default.

mod command;
mod end_to_end;
mod faults;
mod job_files;
mod migration;
mod operating;
mod running;
mod sinks;
mod soak;
mod soak_of_losses;
