//! Settings that users keep in files.

use std::io::{self, Read};
use std::path::Path;

const MOST_BYTES: u64 = 4 << 20;

/// The text of a job file or a schema, in any encoding that a byte order mark names.
pub fn read(path: &Path) -> io::Result<String> {
    read_from(std::fs::File::open(path)?)
}

/// The same, where `-` stands for standard input.
pub fn read_argument(path: &Path) -> io::Result<String> {
    if path == "-" { read_from(io::stdin()) } else { read(path) }
}

fn read_from(input: impl Read) -> io::Result<String> {
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input);
    let mut text = String::new();
    if decoder.take(MOST_BYTES + 1).read_to_string(&mut text)? as u64 > MOST_BYTES {
        return Err(io::Error::other("it is longer than the limit of 4 MiB"));
    }
    Ok(text)
}
