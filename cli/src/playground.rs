//! `hybrid demo FOLDER`: an archive and a live topic on which to try the other commands.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hybrid_source::Error;
use hybrid_source_shell::exit::Exit;
use hybrid_source_shell::shop::{self, PARTITIONS, Shop, TOPIC};
use hybrid_source_shell::signals::stop_requested;

use crate::ad_hoc::advice::quoted;

/// In each partition.
const ARCHIVED: i64 = 2000;
const NEWER: i64 = 500;
const ROWS_IN_A_FILE: i64 = 500;

pub(crate) async fn run(folder: &Path) -> Result<Exit> {
    let name = folder.display().to_string();
    if folder.is_file() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::config(format!("{name} is not empty")).with_help("name a new folder").into());
    }
    let (mut shop, mut stop) = (Shop::open()?, stop_requested()?);
    shop::write_archive(folder, [ARCHIVED; PARTITIONS], ROWS_IN_A_FILE)?;
    shop.sell([ARCHIVED + NEWER; PARTITIONS])?;
    let sources = format!("{} kafka://{}/{TOPIC}", quoted(&name), shop.brokers);
    writeln!(
        std::io::stdout(),
        "{name} has the older orders, and an embedded broker at {} gets a few more each second.\n\
         It has no transactions and no look-up by time. Until Ctrl-C, try these in another terminal:\n\n  \
         hybrid inspect {sources}\n  \
         hybrid cat {sources} --key u7 --tail 3\n  \
         hybrid inspect {sources} --job > job.toml\n  \
         hybrid check job.toml",
        shop.brokers
    )?;
    while tokio::time::timeout(Duration::from_secs(1), &mut stop).await.is_err() {
        shop.sell([1; PARTITIONS])?;
    }
    Ok(Exit::Done)
}
