//! The result of a `SELECT` on standard output.

use std::fs::File;
use std::io::{IsTerminal, Write};

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::run::Output;
use hybrid_source_connectors::job::stdout;

use super::screen::Screen;
use crate::{Changes, Query};

pub(crate) enum Shown {
    Lines {
        file: File,
        buffer: Vec<u8>,
        /// The query will not give its changes again.
        must_arrive: bool,
    },
    Screen(Screen),
}

impl Shown {
    pub(crate) fn open(query: &Query, has_checkpoints: bool) -> Result<Self> {
        if std::io::stdout().is_terminal() {
            return Ok(Self::Screen(Screen::new(query)));
        }
        let file = stdout::open().map_err(stdout::failed)?;
        Ok(Self::Lines { file, buffer: Vec::new(), must_arrive: has_checkpoints || query.may_commit() })
    }
}

impl Output<Changes> for Shown {
    const GOES_ON_WHILE_SAVING: bool = true;

    async fn write(&mut self, changes: Changes) -> Result<()> {
        match self {
            Self::Screen(screen) => screen.apply(&changes).map_err(|error| Error::failed(format!("{error:#}"))),
            Self::Lines { file, buffer, .. } => {
                buffer.clear();
                changes.write_json_lines(buffer)?;
                file.write_all(buffer).map_err(stdout::failed)
            }
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if let Self::Lines { file, must_arrive: true, .. } = self {
            while !stdout::settle(file).map_err(stdout::failed)? {}
        }
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        match self {
            Self::Screen(screen) => screen.refresh().map_err(stdout::failed),
            Self::Lines { .. } => Ok(()),
        }
    }

    fn close(self) -> Result<()> {
        match self {
            Self::Screen(screen) => screen.finish().map_err(stdout::failed),
            Self::Lines { .. } => Ok(()),
        }
    }
}
