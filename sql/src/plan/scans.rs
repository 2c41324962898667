//! The steps that read a table, and which uses of a table share one reading.

use std::collections::BTreeSet;
use std::ops::Range;

use datafusion::logical_expr::TableScan;
use hybrid_source::Result;

use super::continuous::Planner;
use super::provider::Provider;
use super::shape::{Shape, Timing, arrow_schema};
use super::{Input, meaning};
use crate::operators::stateless::Pick;
use crate::operators::{Clock, Counted, Sharded};
use crate::table::{Meaning, schema_of, spelled};

/// One mention of a table in a query.
pub(super) struct Use {
    provider: Provider,
    /// Places among its stored columns.
    columns: Vec<usize>,
    step: usize,
    /// Uses that must end before it is read.
    pub(super) waits_for: Vec<Range<usize>>,
}

impl Planner<'_> {
    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<Shape> {
        let provider = Provider::of(scan)?;
        let (stored, meaning) = (provider.table.stored_columns(), provider.meaning()?);
        let wanted = scan.projection.clone().unwrap_or_else(|| (0..stored.len()).collect());
        let (places, key) = provider.with_key(&wanted)?;
        let columns: Vec<_> = places.iter().map(|&place| stored[place].clone()).collect();
        let names: Vec<_> =
            columns.iter().map(|column| column.name.as_str()).filter(|name| !name.starts_with('$')).collect();
        let line = format!(
            "Scan {}: {}",
            provider.name,
            if names.is_empty() { "no columns".into() } else { names.join(", ") }
        );
        let mut shape = Shape {
            step: 0,
            columns: scan.projected_schema.clone(),
            timings: vec![Timing::default(); wanted.len()],
            meanings: columns.iter().map(|column| meaning::of(&spelled(column), [])).collect(),
            rows: meaning::of(&format!("{} {meaning:?} {:?}", provider.name, provider.table.definition.key), []),
            changes: meaning != Meaning::Appends,
            key: None,
            is_unordered: false,
            is_fixed: provider.table.is_fixed()?,
            skips_bad_rows: provider.table.skips_bad_rows()?,
            scans: self.uses.len()..self.uses.len() + 1,
            lines: Vec::new(),
        };
        self.uses.push(Use {
            provider: provider.clone(),
            columns: places,
            step: self.steps.len(),
            waits_for: Vec::new(),
        });
        shape = self.add(shape, Box::new(Pick::all(schema_of(&columns, meaning != Meaning::Appends))), Some(line));
        if meaning == Meaning::Appends {
            return Ok(shape);
        }
        self.must_stream = true;
        if !self.wants_versions {
            let schema = schema_of(&columns, false);
            let layout = format!("table {}", super::layout_of(&schema));
            shape = match key.clone() {
                Some(key) => {
                    self.then(shape, Sharded::new(provider.latest(key, schema)?), Some("Latest row of each key".into()))
                }
                None => self.then(
                    shape,
                    Sharded::new(Counted { schema, holds_back: false }),
                    Some("Rows of the changelog".into()),
                ),
            };
            self.keep_state(&shape, layout, shape.whole_meaning(), None);
        }
        shape.meanings.truncate(wanted.len());
        let key = key.filter(|key| key.iter().all(|&column| column < wanted.len()));
        let key = key.map(|key| key.into_iter().map(|column| vec![column]).collect());
        let pick = Pick::all(arrow_schema(&shape.columns));
        Ok(Shape { key, ..self.then(shape, pick, None) })
    }

    /// In a query with a join, the uses of a table are one reading, so that they advance together.
    pub(super) fn inputs(&mut self) -> Result<Vec<Input>> {
        let awaited: BTreeSet<_> = self.uses.iter().flat_map(|own| own.waits_for.clone()).flatten().collect();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for (number, own) in self.uses.iter().enumerate() {
            let can_share = |number: usize| self.has_join && !awaited.contains(&number);
            let is_alike =
                |group: &&mut Vec<usize>| can_share(group[0]) && self.uses[group[0]].provider.is(&own.provider);
            match groups.iter_mut().find(is_alike).filter(|_| can_share(number)) {
                Some(group) => group.push(number),
                None => groups.push(vec![number]),
            }
        }
        groups.into_iter().map(|group| self.input(group)).collect()
    }

    fn input(&mut self, group: Vec<usize>) -> Result<Input> {
        let uses: Vec<_> = group.iter().map(|&number| &self.uses[number]).collect();
        let places = Vec::from_iter(BTreeSet::from_iter(uses.iter().flat_map(|own| own.columns.clone())));
        let is_timed =
            |step: &super::Step| step.clock == Some(Clock::Event) && group.iter().any(|own| step.uses.contains(own));
        let scan = uses[0].provider.open(&places, self.steps.iter().any(is_timed))?;
        let positions = places.len()..scan.schema().fields().len();
        for own in &uses {
            let columns = own.columns.iter().map(|column| places.partition_point(|place| place < column));
            let columns: Vec<_> = columns.chain(positions.clone()).collect();
            let schema = scan.schema().project(&columns).map_err(crate::error::in_rows)?;
            self.steps[own.step].operator = Box::new(Pick(columns, schema.into()));
        }
        let waits_for = uses.iter().flat_map(|own| own.waits_for.clone()).collect();
        Ok(Input { scan, steps: uses.iter().map(|own| own.step).collect(), uses: group, waits_for })
    }
}
