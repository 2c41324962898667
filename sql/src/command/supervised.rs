//! What the service needs of a script.

use hybrid_source::{Error, Result};
use hybrid_source_shell::supervision::Supervision;

use crate::Statement;

pub(super) fn require_fit(statements: &[Statement], supervision: &Supervision) -> Result<()> {
    match statements {
        _ if supervision.supervised_at.is_none() && !supervision.preview => Ok(()),
        [Statement::Run(query)] if supervision.preview && query.may_commit() => {
            Err(Error::config("a preview would commit to the table's `commit_group`")
                .with_help("remove that option while you preview"))
        }
        [Statement::Run(query)] if supervision.preview || query.is_insert() => Ok(()),
        [Statement::Run(_)] => Err(Error::config("the query is a SELECT, and nobody would read what it prints")
            .with_help("make it an INSERT INTO a table of type 'files' or 'kafka'")),
        _ => Err(Error::config("a script in the service must have one query, and no EXPLAIN")
            .with_help("give each INSERT INTO a job of its own")),
    }
}
