//! The service with nothing to set up: an embedded broker, an archive of its older orders, and a job that reads both.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use hybrid_source_shell::exit::Exit;
use hybrid_source_shell::shop::{self, PARTITIONS, Shop, TOPIC};

use crate::args::Arguments;
use crate::secrets::private_folder;
use crate::service::Service;

/// How many orders each partition's archive has, and how many more only Kafka does.
const ARCHIVED: [i64; PARTITIONS] = [90_000, 60_000, 120_000, 75_000];
const NEWER: i64 = 12_000;
const ROWS_IN_A_FILE: i64 = 2500;
/// To each partition, ten times a second.
const LIVE_ORDERS: i64 = 15;

fn job(brokers: &str) -> String {
    format!(
        "# Slow enough to watch.\nrate = \"8000 records/s\"\n\n\
         [[source]]\ntype = \"archive\"\nurl = \"lake/orders\"\n\n\
         [[source]]\ntype = \"kafka\"\nbrokers = \"{brokers}\"\ntopics = [\"{TOPIC}\"]\n\n\
         [sink]\ntype = \"files\"\nurl = \"out/backfill\"\n\n\
         [checkpoint]\ninterval = \"1s\"\n"
    )
}

pub(crate) async fn run(listen: String, no_browser: bool) -> Result<Exit> {
    let (home, mut shop) = (private_folder()?, Shop::open()?);
    let brokers = shop.brokers.clone();
    shop::write_archive(&home.path().join("files/lake/orders"), ARCHIVED, ROWS_IN_A_FILE)?;
    shop.sell(ARCHIVED.map(|archived| archived + NEWER))?;
    let mut settings = Arguments::parse_from(["hybrid-service"]).settings;
    (settings.listen, settings.home, settings.unconfined) =
        (listen, Some(home.path().into()), !cfg!(target_os = "linux"));
    // The editor's examples name it.
    let secrets = settings.secrets.insert(home.path().join("secrets"));
    std::fs::create_dir(&secrets)?;
    std::fs::write(secrets.join("BROKERS"), &brokers)?;
    crate::serve(settings, async |service, address| {
        submit(&service, &address, &job(&brokers)).await?;
        let page = format!("{address}/#/jobs/orders?token={}", service.token);
        println!("A backfill is running. Watch it at {page}\nCtrl-C ends the demo, and deletes its files.");
        if !no_browser {
            open_in_a_browser(&page, home.path())?;
        }
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            tokio::task::block_in_place(|| shop.sell([LIVE_ORDERS; PARTITIONS]))?;
        }
    })
    .await
}

async fn submit(service: &Arc<Service>, address: &str, text: &str) -> Result<()> {
    while service.lead().is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let body = serde_json::json!({"kind": "job", "text": text}).to_string();
    let request = service.http.put(format!("{address}/v1/jobs/orders")).timeout(Duration::from_secs(60));
    let answer =
        request.bearer_auth(&service.token).header("content-type", "application/json").body(body).send().await?;
    ensure!(answer.status().is_success(), "the demo's job was refused: {}", answer.text().await?);
    Ok(())
}

/// Through a file, as other users can read a command line.
fn open_in_a_browser(page: &str, home: &Path) -> Result<()> {
    let file = home.join("open.html");
    std::fs::write(
        &file,
        format!("<meta http-equiv=\"refresh\" content=\"0;url={}\">", page.replace(['"', '<', '&'], "")),
    )?;
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    // With no desktop, the address that was printed has to do.
    _ = tokio::process::Command::new(opener).arg(file).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    Ok(())
}
