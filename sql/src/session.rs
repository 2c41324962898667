//! Tables, views, functions and settings, and the scripts that add to them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hybrid_source::{Error, Result};
use hybrid_source_connectors::job::Connectors;

use crate::functions::Functions;
use crate::insert::Insert;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::syntax::{self, Name, Select, Syntax};
use crate::table::Backing;
use crate::table::options::Options;
use crate::{Catalog, Function, Query, Table};

/// Plans scripts. Nothing is read or connected until a [`Query`] runs.
///
/// ```
/// use hybrid_source_sql::{Session, Statement};
///
/// let mut session = Session::new();
/// session.plan("CREATE TABLE t (id INT) WITH ('type' = 'files', 'url' = 'lake')")?;
/// assert!(matches!(session.plan("SELECT id FROM t")?[..], [Statement::Run(_)]));
/// # Ok::<(), hybrid_source::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Session {
    pub(crate) functions: Functions,
    pub(crate) settings: Settings,
    relations: BTreeMap<String, Relation>,
    catalogs: Vec<Arc<dyn Catalog>>,
    pub(crate) base: PathBuf,
    connectors: Connectors,
}

#[derive(Clone)]
pub(crate) enum Relation {
    Table(Box<Table>),
    View(Box<Select>),
}

/// A statement of a script that leaves something to do.
#[non_exhaustive]
pub enum Statement {
    /// `SELECT` or `INSERT INTO`, to be run.
    Run(Query),
    /// `EXPLAIN`, whose query is only to be [shown](Query::explain).
    Explain(Query),
}

impl Session {
    /// A session with no tables.
    pub fn new() -> Self {
        Self::default()
    }

    /// The folder from which tables' relative paths start. The default is the current one.
    pub fn base(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into(), ..self }
    }

    /// The kinds of source and sink that a table's `type` may name.
    pub fn connectors(self, connectors: Connectors) -> Self {
        Self { connectors, ..self }
    }

    /// Asks `catalog` for each table that no script has created, and no earlier catalog has.
    pub fn catalog(mut self, catalog: impl Catalog) -> Self {
        self.catalogs.push(Arc::new(catalog));
        self
    }

    /// Adds a function, in place of any other of its name.
    pub fn function(mut self, function: Function) -> Self {
        self.functions.add(function);
        self
    }

    /// Carries out a script's `CREATE` and `SET` statements, and plans the others.
    pub fn plan(&mut self, script: &str) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        for located in syntax::script(script)? {
            statements
                .extend(self.apply(located.syntax).map_err(|error| error.context(format!("line {}", located.line)))?);
        }
        Ok(statements)
    }

    /// [Plans](Self::plan) a script that has one `SELECT` or `INSERT INTO`.
    pub fn query(&mut self, script: &str) -> Result<Query> {
        match <[_; 1]>::try_from(self.plan(script)?) {
            Ok([Statement::Run(query)]) => Ok(query),
            _ => Err(Error::config("the script must have one SELECT or INSERT INTO, and no EXPLAIN")),
        }
    }

    fn apply(&mut self, syntax: Syntax) -> Result<Option<Statement>> {
        match syntax {
            Syntax::Set { key, value } => self.settings.set(&key, &value)?,
            Syntax::Table { name, definition, options } => {
                let (base, connectors) = (self.base.clone(), self.connectors.clone());
                let options = Options { pairs: options, base, connectors, idle_after: None };
                self.create(name, Relation::Table(Table::of(definition, Backing::Options(Arc::new(options))).into()))?;
            }
            Syntax::View { name, select } => {
                Plan::check_view(&select, self)?;
                self.create(name, Relation::View(select.into()))?;
            }
            Syntax::Run { target, select, is_explained } => {
                let plan = Plan::of(&select, self)?;
                let insert = target.map(|target| match self.relation(&target.table.value)? {
                    Relation::Table(table) => {
                        let table = table.with_options(&target.options)?;
                        Insert::new(target, &table, &plan)
                    }
                    Relation::View(_) => {
                        Err(Error::config(format!("`{}` is a view, and cannot be written", target.table.value)))
                    }
                });
                let insert = insert.transpose()?;
                let query = Query::new(plan, insert)?;
                return Ok(Some(if is_explained { Statement::Explain(query) } else { Statement::Run(query) }));
            }
        }
        Ok(None)
    }

    /// Nothing is ever replaced, so a view keeps its meaning and cannot use itself.
    fn create(&mut self, name: Name, relation: Relation) -> Result<()> {
        match (self.look_up(&name.text)?, name.may_exist) {
            (None, _) => Ok(_ = self.relations.insert(name.text, relation)),
            (Some(_), true) => Ok(()),
            (Some(_), false) => Err(Error::config(format!("there is already a table or view `{}`", name.text))),
        }
    }

    fn look_up(&self, name: &str) -> Result<Option<Relation>> {
        let mut supplied = self.catalogs.iter().filter_map(|catalog| catalog.table(name).transpose());
        self.relations
            .get(name)
            .cloned()
            .map(Ok)
            .or_else(|| Some(supplied.next()?.map(|table| Relation::Table(table.into()))))
            .transpose()
    }

    /// The same session, in which these views are as an earlier run had them.
    pub(crate) fn with_views(&self, views: &[(String, String)]) -> Result<Self> {
        let mut session = self.clone();
        for (name, source) in views {
            session.relations.insert(name.clone(), Relation::View(syntax::query(source)?.into()));
        }
        Ok(session)
    }

    pub(crate) fn relation(&self, name: &str) -> Result<Relation> {
        self.look_up(name)?.ok_or_else(|| {
            let known: Vec<_> = self.relations.keys().take(20).map(String::as_str).collect();
            let help = if known.is_empty() {
                "create it with CREATE TABLE".into()
            } else {
                format!("there are {}", known.join(", "))
            };
            Error::config(format!("there is no table or view `{name}`")).with_help(help)
        })
    }
}
