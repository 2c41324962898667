//! Settings that users keep in files.

use std::io::{self, Read};
use std::path::Path;

const MOST_BYTES: u64 = 4 << 20;

/// The text of a job file or a schema, in any encoding that a byte order mark names.
pub fn read(path: &Path) -> io::Result<String> {
    let (file, mut text) = (std::fs::File::open(path)?, String::new());
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file);
    if decoder.by_ref().take(MOST_BYTES + 1).read_to_string(&mut text)? as u64 > MOST_BYTES {
        return Err(io::Error::other("it is longer than the limit of 4 MiB"));
    }
    Ok(text)
}
