//! `hybrid sql` and `hybrid serve`, which are programs of their own, as each takes long to build.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use hybrid_source::Error;

pub(crate) struct Companion {
    verb: &'static str,
    program: &'static str,
    folder: &'static str,
}

pub(crate) const SQL: Companion = Companion { verb: "sql", program: "hybrid-sql", folder: "sql" };
pub(crate) const SERVICE: Companion = Companion { verb: "serve", program: "hybrid-service", folder: "service" };

impl Companion {
    /// Becomes that program, with all of `line` but the verb. It returns only if that fails.
    pub(crate) fn run(&self, line: &[OsString]) -> Error {
        let Self { verb, program, folder } = self;
        let mut arguments = Vec::from_iter(line.iter().skip(1));
        if let Some(place) = arguments.iter().position(|argument| *argument == verb) {
            arguments.remove(place);
        }
        let beside = std::env::current_exe().map(|own| own.with_file_name(program)).ok().filter(|path| path.is_file());
        let error = Command::new(beside.unwrap_or(program.into())).args(arguments).exec();
        if error.kind() != ErrorKind::NotFound {
            return Error::failed(format!("cannot start {program}: {error}"));
        }
        Error::config(format!("{program} is not installed: it is not beside this command, nor on the PATH"))
            .with_help(format!("in a checkout of hybrid-source, run `cargo install --locked --path {folder}`"))
    }
}
