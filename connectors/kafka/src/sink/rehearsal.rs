//! What the sink would write, with nothing written.

use std::collections::HashMap;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_records::json::Headers;
use hybrid_source_records::rewrite::{Purpose, Rewriter};
use hybrid_source_records::{RecordSchema, Records};

use super::reports::place;
use super::target::Target;
use super::{KafkaSink, Settings};

const HEADERS: usize = 6;

/// Treats batches as a [`KafkaSink`] does, and changes nothing in the cluster or in a registry. Every call blocks.
pub struct Rehearsal {
    settings: Arc<Settings>,
    rewriter: Rewriter,
    default_topic: Option<String>,
    /// By name. One that the sink would create is `None`.
    targets: HashMap<String, Option<Target>>,
}

impl KafkaSink {
    /// For batches that were read with `schema`.
    pub fn rehearsal(&self, schema: &RecordSchema, purpose: Purpose) -> Rehearsal {
        let rewriter = Rewriter::new(&self.settings.rewrite, schema, purpose);
        Rehearsal {
            settings: self.settings.clone(),
            rewriter,
            default_topic: schema.default_topic().map(str::to_owned),
            targets: HashMap::new(),
        }
    }
}

impl Rehearsal {
    /// Refuses the records that a run would refuse for their times or their values.
    pub fn check(&mut self, batch: Records) -> Result<()> {
        for records in self.settings.by_topic(batch, self.default_topic.as_deref())? {
            let name = self.settings.template.name_for(records.topic(0))?;
            if !self.targets.contains_key(&name) {
                self.targets.insert(name.clone(), self.settings.describe_target(&name)?);
            }
            let new = Target::yet_to_be_made(&name, self.settings.retention);
            self.settings.check_timestamps(self.targets[&name].as_ref().unwrap_or(&new), &records)?;
            self.rewriter.rewrite(records.clone(), records.topic(0), &name)?;
        }
        Ok(())
    }

    /// The target's records in the form in which [`as_written`](Self::as_written) gives them for a comparison.
    pub fn read_back(&mut self, batch: Records) -> Result<Vec<Records>> {
        let read = |records: Records| self.rewriter.read_back(records.clone(), records.topic(0));
        self.settings.by_topic(batch, None)?.into_iter().map(read).collect()
    }

    /// The keys, values and headers that the target is given, in a batch for each topic. They keep their places.
    pub fn as_written(&mut self, batch: Records) -> Result<Vec<Records>> {
        let rewrite = |records: Records| {
            let name = self.settings.template.name_for(records.topic(0))?;
            let records = self.rewriter.rewrite(records.clone(), records.topic(0), &name)?;
            let Some(added) = &self.settings.offset_header else { return Ok(records) };
            let mut headers = Headers::default();
            for row in 0..records.len() {
                records.headers_of(row).for_each(|(name, value)| headers.push(name, value));
                if let Some(place) = place(&records, row) {
                    headers.push(added, Some(place.as_bytes()));
                }
                headers.end_row();
            }
            records.with_column(HEADERS, headers.finish().map_err(Error::data)?)
        };
        self.settings.by_topic(batch, self.default_topic.as_deref())?.into_iter().map(rewrite).collect()
    }
}
