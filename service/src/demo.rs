//! The service with nothing to set up: an embedded broker, an archive of its older orders, and a job that reads both.

use std::fmt::Write;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hybrid_source_shell::exit::Exit;
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::args::Arguments;
use crate::secrets::private_folder;
use crate::service::Service;

const TOPIC: &str = "orders";
/// How many orders each partition's archive has, and how many more only Kafka does.
const ARCHIVED: [i64; 4] = [90_000, 60_000, 120_000, 75_000];
const NEWER: i64 = 12_000;
const ROWS_IN_A_FILE: i64 = 2500;
/// To each partition, ten times a second.
const LIVE_ORDERS: i64 = 15;

fn order(partition: usize, offset: i64) -> String {
    let id = offset * ARCHIVED.len() as i64 + partition as i64;
    format!(r#"{{"id":{id},"user":"u{}","cents":{}}}"#, id % 97, 100 + id * 37 % 9900)
}

/// The producer owns the embedded broker.
struct Shop {
    producer: BaseProducer,
    ends: [i64; 4],
}

impl Shop {
    /// With the broker's address.
    fn open() -> Result<(Self, String)> {
        let producer: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("enable.idempotence", "true").create()?;
        let broker = producer.client().mock_cluster().context("the embedded broker did not start")?;
        broker.create_topic(TOPIC, ARCHIVED.len() as i32, 1)?;
        let brokers = broker.bootstrap_servers();
        drop(broker);
        Ok((Self { producer, ends: [0; 4] }, brokers))
    }

    fn sell(&mut self, partition: usize, count: i64) -> Result<()> {
        for offset in self.ends[partition]..self.ends[partition] + count {
            let value = order(partition, offset);
            let record = BaseRecord::<(), _>::to(TOPIC).partition(partition as i32).payload(&value);
            self.producer.send(record).map_err(|(error, _)| error)?;
            if offset % 10_000 == 0 {
                self.producer.flush(Duration::from_secs(30))?;
            }
        }
        self.ends[partition] += count;
        self.producer.poll(Duration::ZERO);
        Ok(())
    }
}

fn write_archive(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for (partition, end) in ARCHIVED.into_iter().enumerate() {
        for first in (0..end).step_by(ROWS_IN_A_FILE as usize) {
            let mut lines = String::new();
            for offset in first..first + ROWS_IN_A_FILE {
                let value = order(partition, offset);
                writeln!(lines, r#"{{"topic":"{TOPIC}","partition":{partition},"offset":{offset},"value":{value}}}"#)?;
            }
            std::fs::write(folder.join(format!("{partition}-{first:06}.jsonl")), lines)?;
        }
    }
    Ok(())
}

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
    let (home, (mut shop, brokers)) = (private_folder()?, Shop::open()?);
    write_archive(&home.path().join("files/lake/orders"))?;
    for (partition, archived) in ARCHIVED.into_iter().enumerate() {
        shop.sell(partition, archived + NEWER)?;
    }
    shop.producer.flush(Duration::from_secs(30))?;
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
            (0..ARCHIVED.len()).try_for_each(|partition| shop.sell(partition, LIVE_ORDERS))?;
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
