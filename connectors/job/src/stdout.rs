//! Standard output as a place for lines that a checkpoint counts as delivered.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::IgnoredAny;

/// How our lines begin: those of records, and those of a query's changes.
const OPENINGS: [&[u8]; 2] = [b"{\"topic\":", b"{\"op\":"];
const BLOCK: u64 = 64 << 10;

/// The error for a failed write. Its [payload](hybrid_source::Error::payload) is the [`ErrorKind`].
pub fn failed(error: io::Error) -> hybrid_source::Error {
    hybrid_source::Error::failed(format!("cannot write to standard output: {error}")).with_payload(error.kind())
}

/// Standard output, with no buffer. If it is a file, the next byte begins a line.
pub fn open() -> io::Result<File> {
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // It is open only for writing, and may not be ours to read.
    if stdout.metadata()?.is_file()
        && let Ok(readable) = File::open(format!("/proc/self/fd/{}", stdout.as_raw_fd()))
    {
        end_last_line(&mut stdout, readable)?;
    }
    Ok(stdout)
}

/// A kill can leave half a line. No checkpoint covers its record, which comes again, so the half goes.
fn end_last_line(stdout: &mut File, mut readable: File) -> io::Result<()> {
    let length = readable.metadata()?.len();
    let start = last_line_start(&readable, length)?;
    if start == length {
        return Ok(());
    }
    let mut line = Vec::new();
    readable.seek(SeekFrom::Start(start))?;
    readable.take(hybrid_source_records::limits::MOST_RECORD_BYTES as u64).read_to_end(&mut line)?;
    let is_ours = OPENINGS.iter().any(|opening| line.starts_with(opening) || opening.starts_with(&line));
    if is_ours && serde_json::from_slice::<IgnoredAny>(&line).is_err() {
        tracing::info!("removed half a line that an earlier run left at the end of standard output");
        stdout.set_len(start)?;
        return stdout.seek(SeekFrom::End(0)).map(drop);
    }
    stdout.write_all(b"\n")
}

fn last_line_start(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        if let Some(at) = memchr::memrchr(b'\n', &block) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Waits a moment for all that was written to be safe: on the disk, or taken out of the pipe. False if it is not yet.
pub fn settle(stdout: &File) -> io::Result<bool> {
    let kind = stdout.metadata()?.file_type();
    if kind.is_file() {
        return stdout.sync_data().map(|()| true);
    }
    let is_taken = || rustix::io::ioctl_fionread(stdout).map(|waiting| waiting == 0);
    if !kind.is_fifo() || is_taken()? {
        return Ok(true);
    }
    let mut pipe = [PollFd::new(stdout, PollFlags::empty())];
    let moment = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
    let is_closed = rustix::io::retry_on_intr(|| poll(&mut pipe, Some(&moment)))? > 0;
    match is_taken()? {
        false if is_closed => Err(ErrorKind::BrokenPipe.into()),
        is_taken => Ok(is_taken),
    }
}
