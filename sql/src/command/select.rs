//! Runs a `SELECT` to standard output. That is flushed before each checkpoint, so a crash can only repeat.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use hybrid_source::{ErrorKind, Event, SourceStream};
use hybrid_source_cli::exit::Exit;
use hybrid_source_connectors::job::internal::stdout;
use hybrid_source_sql::{Changes, Query, QuerySource};

use crate::screen::Screen;

const REFRESH: Duration = Duration::from_millis(200);

enum Output {
    Lines(File, Vec<u8>),
    Screen(Screen),
}

impl Output {
    fn write(&mut self, changes: &Changes) -> Result<()> {
        match self {
            Self::Screen(screen) => screen.apply(changes),
            Self::Lines(file, lines) => {
                lines.clear();
                changes.write_json_lines(lines)?;
                Ok(file.write_all(lines)?)
            }
        }
    }

    fn sync(&self) -> std::io::Result<()> {
        if let Self::Lines(file, _) = self {
            while !stdout::settle(file)? {}
        }
        Ok(())
    }
}

/// Gives the exit code if it was stopped.
pub(crate) async fn run(
    query: &Query,
    has_checkpoints: bool,
    mut stop: impl Future<Output = Exit> + Unpin,
) -> Result<Option<Exit>> {
    let mut stream = tokio::select! {
        stream = query.stream().start() => stream?,
        exit = &mut stop => return Ok(Some(exit)),
    };
    let mut output = match std::io::stdout().is_terminal() {
        true => Output::Screen(Screen::new(query)),
        false => Output::Lines(stdout::open()?, Vec::new()),
    };
    let mut refresh = tokio::time::interval(REFRESH);
    refresh.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let outcome = loop {
        tokio::select! {
            biased;
            exit = &mut stop => break Ok(Some(exit)),
            _ = refresh.tick(), if matches!(output, Output::Screen(_)) => {
                if let Output::Screen(screen) = &mut output {
                    screen.refresh()?;
                }
            }
            event = stream.try_next() => match event {
                Ok(Some(Event::Batch(changes))) => output.write(&changes)?,
                // The save goes on in the background, and the stream reports its failure.
                Ok(Some(Event::CheckpointDue)) if has_checkpoints => output.sync().map(|()| drop(stream.checkpoint()))?,
                Ok(Some(_)) => {}
                Ok(None) => break Ok(None),
                Err(error) => break Err(error),
            }
        }
    };
    if has_checkpoints || query.may_commit() {
        output.sync()?;
    }
    if let Output::Screen(screen) = output {
        screen.finish()?;
    }
    Ok(finish(stream, has_checkpoints, outcome).await?)
}

/// What came before an error in the input is checkpointed too, so that it does not come again.
async fn finish<T>(
    mut stream: SourceStream<QuerySource>,
    has_checkpoints: bool,
    outcome: hybrid_source::Result<T>,
) -> hybrid_source::Result<T> {
    let kind = outcome.as_ref().err().map(hybrid_source::Error::kind);
    if has_checkpoints && !matches!(kind, Some(ErrorKind::Fenced | ErrorKind::Checkpoint | ErrorKind::Bug)) {
        match (stream.checkpoint().await, kind) {
            (Err(error), Some(_)) => tracing::warn!("no last checkpoint was saved: {}", error.message()),
            (saved, _) => drop(saved?),
        }
    }
    let stopped = outcome?;
    stream.notify_committed(stream.snapshot()?).await.map(|()| stopped)
}
