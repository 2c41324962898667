//! The states of a program's own aggregate, whose type is known only while it runs.

use arrow::array::ArrayRef;
use hybrid_source::{Checkpoint, Encoded, Result, Versioned};
use serde::{Deserialize, Serialize};

use super::{Accumulate, Call, Hit};
use crate::functions::AnyStates;
use crate::state::Renumbering;
use crate::state::codec::{Reader, damaged, put_bytes};

pub(super) struct Custom(pub(super) Box<dyn AnyStates>);

#[derive(Serialize, Deserialize)]
struct Wrapped(Encoded);

impl Versioned for Wrapped {
    const KIND: &'static str = "sql-state";
}

/// Only a checkpoint turns a state into bytes.
pub(crate) fn write_state(state: Encoded, out: &mut Vec<u8>) -> Result<()> {
    let mut holder = Checkpoint::default();
    holder.set("", &Wrapped(state))?;
    put_bytes(out, &holder.to_bytes());
    Ok(())
}

pub(crate) fn read_state(reader: &mut Reader<'_>) -> Result<Encoded> {
    let Wrapped(state) = Checkpoint::from_bytes(reader.bytes()?)?.get("")?.ok_or_else(damaged)?;
    Ok(state)
}

impl Accumulate for Custom {
    fn resize(&mut self, groups: usize) {
        self.0.resize(groups);
    }

    fn update(&mut self, call: &Call, arguments: &[ArrayRef], hits: &[Hit]) -> Result<()> {
        self.0.update(arguments, hits).map_err(|error| error.context(&call.text))
    }

    fn merge(&mut self, call: &Call, from: usize, into: usize) -> Result<()> {
        self.0.merge(from, into).map_err(|error| error.context(&call.text))
    }

    fn evaluate(&self, call: &Call, groups: &[u32]) -> Result<ArrayRef> {
        let results = self.0.evaluate(groups).and_then(|results| crate::columns::cast(&results, &call.result));
        results.map_err(|error| error.context(&call.text))
    }

    fn retain(&mut self, kept: &Renumbering) {
        self.0.retain(kept);
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn write(&self, group: usize, _: bool, out: &mut Vec<u8>) -> Result<bool> {
        write_state(self.0.encode(group)?, out).map(|()| true)
    }

    fn read(&mut self, group: usize, reader: &mut Reader<'_>) -> Result<()> {
        self.0.restore(group, &read_state(reader)?)
    }
}
