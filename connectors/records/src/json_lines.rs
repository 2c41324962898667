use arrow::array::{Array, AsArray, BinaryArray, BinaryBuilder};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::cell::{View, write_all, write_scalar, write_string};
use crate::{Records, TOMBSTONE};

impl Records {
    /// Appends one JSON object for each record, a line each. `FileSource` reads them back unchanged.
    ///
    /// Bytes are a string, or go under `key_base64` or `value_base64` if they are not UTF-8.
    pub fn write_json_lines(&self, out: &mut Vec<u8>) {
        self.write_lines(false, out);
    }

    /// Each value as bytes: a decoded one as its JSON object, and any other as it is.
    pub fn value_bytes(&self) -> BinaryArray {
        if let Some(bytes) = self.values().as_binary_opt() {
            return bytes.clone();
        }
        let (view, mut json) = (View::of(self.values()), Vec::new());
        let mut objects = BinaryBuilder::with_capacity(self.len(), 0);
        for row in 0..self.len() {
            json.clear();
            view.write_json(row, &mut json);
            objects.append_option((!view.is_null(row)).then_some(&json));
        }
        objects.finish()
    }

    /// With `is_flat`, a decoded value's fields stand beside the other columns.
    pub fn write_lines(&self, is_flat: bool, out: &mut Vec<u8>) {
        let labels: [&[u8]; 4] = [b"{\"topic\":", b",\"partition\":", b",\"offset\":", b",\"timestamp\":"];
        let leading = [0, 1, 2, 3].map(|column| View::of(self.0.column(column)));
        let keys = self.keys();
        let (bytes, decoded) = (self.values().as_binary_opt::<i32>(), View::of(self.values()));
        for row in 0..self.len() {
            for (label, column) in labels.iter().zip(&leading) {
                out.extend(*label);
                column.write_json(row, out);
            }
            write_bytes("key", keys.is_valid(row).then(|| keys.value(row)), out);
            match bytes {
                Some(values) => write_bytes("value", values.is_valid(row).then(|| values.value(row)), out),
                None if is_flat && self.values().is_null(row) => out.extend(format!(",\"{TOMBSTONE}\":true").bytes()),
                None if is_flat => {
                    let brace = out.len();
                    decoded.write_json(row, out);
                    out[brace] = b',';
                    out.pop();
                }
                None => {
                    out.extend(b",\"value\":");
                    decoded.write_json(row, out);
                }
            }
            out.extend(b",\"headers\":");
            write_all(b"[]", self.headers_of(row), out, |(name, value), out| {
                out.extend(b"{\"key\":");
                write_string(name, out);
                write_bytes("value", value, out);
                out.push(b'}');
            });
            out.extend(b"}\n");
        }
    }
}

fn write_bytes(name: &str, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend(b",\"");
    out.extend(name.as_bytes());
    match bytes.map(str::from_utf8).transpose() {
        Ok(None) => out.extend(b"\":null"),
        Ok(Some(text)) => {
            out.extend(b"\":");
            write_string(text, out);
        }
        Err(_) => {
            out.extend(b"_base64\":");
            write_scalar(&BASE64.encode(bytes.unwrap_or_default()), out);
        }
    }
}
