//! Continuous SQL over history and the live stream as one table.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use hybrid_source::Event;
//! use hybrid_source_sql::Session;
//!
//! # async fn run() -> hybrid_source::Result<()> {
//! let query = Session::new().query(
//!     "CREATE TABLE clicks (`user` STRING, url STRING)
//!      WITH ('type' = 'kafka', 'brokers' = '127.0.0.1:9092', 'topics' = 'clicks');
//!      SELECT `user`, COUNT(url) AS cnt FROM clicks GROUP BY `user`",
//! )?;
//! let mut stream = query.checkpoints("state").stream().start().await?;
//! while let Some(event) = stream.try_next().await? {
//!     match event {
//!         Event::Batch(changes) => println!("{:?} {:?}", changes.ops(), changes.rows()),
//!         Event::CheckpointDue => drop(stream.checkpoint().await?),
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Plan a script | [`Session`] |
//! | Run a query, or write its result to a table | [`Query`], [`Changelog`] |
//! | Supply tables | [`Catalog`], [`Table`] |
//! | Add functions | [`Function`], [`Aggregate`] |
//!
//! DataFusion plans, and evaluates expressions. The operators that have state are this crate's, so
//! that a checkpoint holds all of it.

mod accumulators;
mod changes;
mod columns;
mod command;
mod error;
mod functions;
mod insert;
mod operators;
mod plan;
mod query;
mod rewrite;
mod run;
mod session;
mod settings;
mod state;
mod syntax;
mod table;

/// The version of Arrow that rows are made of.
pub use arrow;
pub use changes::{Changelog, Changes, Op};
pub use command::main;
pub use functions::{Aggregate, Function};
pub use query::Query;
pub use run::{Progress, QuerySource};
pub use session::{Session, Statement};
pub use table::{Catalog, Table};

#[cfg(doctest)]
#[doc = include_str!("../../docs/sql-library.md")]
struct Guide;
