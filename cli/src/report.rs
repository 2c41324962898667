//! How a command that makes a report ends.

use std::io::{self, Stdout, Write};

use hybrid_source::Error;
use hybrid_source_shell::exit::Exit;

/// Its error is why the command fails, once all that was found is shown.
pub(crate) trait Report {
    fn json(&self) -> serde_json::Value;
    fn write_text(&self, out: &mut Stdout) -> io::Result<()>;
    fn into_error(self) -> Option<Error>;
}

/// With `as_json` there is always a report: `of_error` makes one where nothing was found.
pub(crate) fn show<R: Report>(
    found: Result<R, Error>,
    as_json: bool,
    of_error: impl FnOnce(Error) -> R,
) -> anyhow::Result<Exit> {
    let report = match found {
        Ok(report) => report,
        Err(error) if as_json => of_error(error),
        Err(error) => return Err(error.into()),
    };
    let out = &mut io::stdout();
    let shown = if as_json { writeln!(out, "{}", report.json()) } else { report.write_text(out) };
    report.into_error().map_or(Ok(()), Err)?;
    Ok(shown.map(|()| Exit::Done)?)
}
