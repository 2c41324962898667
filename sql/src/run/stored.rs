//! What a checkpoint keeps of a query, and which queries may go on from it.

use std::sync::Arc;

use bytes::Bytes;
use hybrid_source::{Encoded, Error, ErrorKind, Result, StateError, StateFile, Versioned};
use hybrid_source_connectors::job::StoredQuery;
use serde::{Deserialize, Serialize};

use super::first_version::FirstVersion;
use crate::plan::{Keeps, Plan, Texts, Work};
use crate::settings::ACCEPT_CHANGES;
use crate::state::{Scratch, Store, Stored};

/// What a checkpoint keeps of a query.
#[derive(Serialize, Deserialize)]
pub struct QueryState(pub(super) StoredQuery);

impl Versioned for QueryState {
    const KIND: &'static str = StoredQuery::KIND;
    const VERSION: u32 = StoredQuery::VERSION;

    /// The operators' state can be converted only when the plan is at hand.
    fn migrate(stored: &Encoded) -> Result<Self, StateError> {
        let positions = stored.decode::<FirstVersion>()?.positions;
        let tables = positions.into_iter().map(|position| (String::new(), position.into_vec().into())).collect();
        Ok(Self(StoredQuery { tables, steps: Vec::new(), engine: stored.clone() }))
    }
}

#[derive(Serialize, Deserialize)]
struct EngineState {
    /// The layout, the meaning and the state of each step that has one.
    steps: Vec<(String, u64, Stored)>,
    /// That of the result, unless it ran in batch.
    meaning: Option<u64>,
    texts: Texts,
    output: String,
    is_delivered: bool,
}

impl EngineState {
    fn fits(&self, keeps: &[&Keeps]) -> bool {
        keeps.iter().map(|own| &own.layout).eq(self.steps.iter().map(|(layout, ..)| layout))
    }
}

impl Versioned for EngineState {
    const KIND: &'static str = "sql-engine";
}

/// What an engine gives for a checkpoint.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) tables: Vec<(String, Bytes)>,
    pub(super) steps: Vec<(Stored, u64)>,
    /// A query in batch has given its result.
    pub(super) is_delivered: bool,
    pub(super) earlier: Option<Arc<Plan>>,
}

/// What a continuous query goes on from.
#[derive(Default)]
pub(super) struct Resumed {
    pub(super) positions: Vec<Bytes>,
    pub(super) stores: Vec<Store>,
    /// The query that made it, if that one's result must be replaced.
    pub(super) earlier: Option<Arc<Plan>>,
}

fn keeps_of(plan: &Plan) -> Vec<&Keeps> {
    plan.graph().steps.iter().flat_map(|step| &step.keeps).collect()
}

pub(super) fn misfit() -> Error {
    Error::new(ErrorKind::Checkpoint, "the checkpoint's state does not fit the steps of this query")
        .with_help("undo the change to the query, its tables or its settings, or start with a new checkpoint")
}

impl QueryState {
    pub(super) fn of(plan: &Plan, output: String, saved: Saved) -> Result<Self> {
        let keeps = keeps_of(plan);
        let sizes = keeps.iter().zip(&saved.steps).map(|(keeps, (_, size))| (keeps.line.clone(), *size)).collect();
        let steps =
            keeps.iter().zip(saved.steps).map(|(keeps, (stored, _))| (keeps.layout.clone(), keeps.meaning, stored));
        let (meaning, texts) = match &saved.earlier.as_deref().unwrap_or(plan).work {
            Work::Continuous(graph) if !saved.is_delivered => (Some(graph.meaning), graph.texts.clone()),
            _ => Default::default(),
        };
        let engine = EngineState { steps: steps.collect(), meaning, texts, output, is_delivered: saved.is_delivered };
        Ok(Self(StoredQuery { tables: saved.tables, steps: sizes, engine: Encoded::new(&engine)? }))
    }

    fn is_first_version(&self) -> bool {
        self.0.engine.kind() == Self::KIND
    }

    pub(super) fn is_delivered(&self) -> Result<bool> {
        let engine = &self.0.engine;
        Ok(if self.is_first_version() {
            engine.decode::<FirstVersion>()?.is_delivered
        } else {
            engine.decode::<EngineState>()?.is_delivered
        })
    }

    /// A retraction must repeat the row that was given, which version 1 may have worked out as a double.
    pub(super) fn check_retractions(&self, plan: &Plan) -> Result<()> {
        if !self.is_first_version() || plan.is_append_only {
            return Ok(());
        }
        self.0.engine.decode::<FirstVersion>()?.check_doubles(&keeps_of(plan), |keeps| keeps.is_updating_groups())
    }

    /// Whether a query with another text may go on from it.
    pub(super) fn suits(&self, plan: &Plan, output: &str) -> Result<bool> {
        let Work::Continuous(graph) = &plan.work else { return Ok(false) };
        // It does not say what its state means.
        if self.is_first_version() {
            return Ok(plan.session.settings.accepts_changes && !self.0.tables.is_empty());
        }
        let engine = self.0.engine.decode::<EngineState>()?;
        let keeps = keeps_of(plan);
        if engine.meaning.is_none()
            || engine.output != output
            || !engine.fits(&keeps)
            || self.0.tables.len() != graph.inputs.len()
        {
            return Ok(false);
        }
        let changed = keeps.iter().zip(&engine.steps).find(|(own, (_, meaning, _))| own.meaning != *meaning);
        let what = match changed {
            Some((own, _)) => format!("the state of `{}` would mean something else", own.line),
            None if engine.meaning == Some(graph.meaning) || earlier(plan, &engine).is_some() => return Ok(true),
            // What follows the last state applies to the rows that are still to come, and none is ever taken back.
            None if plan.is_append_only && !keeps.is_empty() => return Ok(true),
            None => "its result would mean something else".into(),
        };
        if plan.session.settings.accepts_changes {
            tracing::warn!("the query has changed, so that {what}; it goes on, as '{ACCEPT_CHANGES}' allows");
            return Ok(true);
        }
        Err(Error::new(ErrorKind::Checkpoint, format!("the checkpoint belongs to another job: {what}\nit was made by: {}", engine.texts.query))
            .with_help(format!(
                "undo the change, or start with a new checkpoint; if the change affects no row that has been read, SET '{ACCEPT_CHANGES}' = 'true'"
            )))
    }

    pub(super) fn resumed(self, plan: &Plan, files: &[StateFile], scratch: &Scratch) -> Result<Resumed> {
        if self.0.tables.len() != plan.graph().inputs.len() {
            return Err(misfit());
        }
        let (keeps, positions) = (keeps_of(plan), self.0.tables.iter().map(|(_, position)| position.clone()).collect());
        if self.is_first_version() {
            return Ok(Resumed {
                positions,
                stores: self.0.engine.decode::<FirstVersion>()?.stores(&keeps, scratch)?,
                earlier: None,
            });
        }
        let engine = self.0.engine.decode::<EngineState>()?;
        if !engine.fits(&keeps) {
            return Err(misfit());
        }
        let earlier = earlier(plan, &engine).map(Arc::new);
        let stores =
            engine.steps.into_iter().map(|(.., stored)| Store::restore(stored, files)).collect::<Result<_>>()?;
        Ok(Resumed { positions, stores, earlier })
    }
}

/// The query that made the state, if it differs only after its updating groups, as with another `HAVING`.
fn earlier(plan: &Plan, engine: &EngineState) -> Option<Plan> {
    let graph = plan.graph();
    let last = keeps_of(plan).pop()?;
    let is_plain = |plan: &Plan| {
        plan.graph().last_state().is_some_and(|last| {
            plan.graph().steps[last..].iter().all(|step| step.uses == plan.graph().steps[last].uses)
        })
    };
    if engine.meaning == Some(graph.meaning) || plan.is_append_only || !last.is_updating_groups() || !is_plain(plan) {
        return None;
    }
    let earlier = Plan::again(&engine.texts, &plan.session).ok()?;
    let types = |plan: &Plan| plan.schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
    let meanings = |plan| keeps_of(plan).iter().map(|own| own.meaning).collect::<Vec<_>>();
    let is_alike = Some(earlier.graph().meaning) == engine.meaning && meanings(&earlier) == meanings(plan);
    (is_alike && is_plain(&earlier) && types(&earlier) == types(plan) && earlier.key == plan.key).then_some(earlier)
}
