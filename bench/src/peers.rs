//! Starts each contender. The peers are installed into a cache folder when first needed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::task::{Side, Task, Work};
use crate::threads::threads;

const DUCKDB: &str = "duckdb==2.0.1";

pub(crate) fn command(task: &Task) -> Result<Command> {
    let mut command = Command::new(if task.is_on_one_core { "taskset" } else { "env" });
    command.args(if task.is_on_one_core { &["--cpu-list", "0"][..] } else { &[] });
    match task.side {
        Side::Ours | Side::Bare | Side::Kcat | Side::MirrorMaker => {
            command.arg(std::env::current_exe()?).arg("--task").arg(serde_json::to_string(task)?)
        }
        // The heap is what a task manager of the default size has, unless it must hold a query's state.
        Side::Flink if task.work == Work::Sql => java(&mut command, task, "-Xmx6g")?
            .args(["FlinkSqlPeer", &task.url, &task.columns, &task.query])
            .args([task.records, threads() as i64].map(|number| number.to_string())),
        Side::Flink => java(&mut command, task, "-Xmx512m")?
            .args([
                "FlinkPeer",
                &format!("{:?}", task.work),
                if task.url.is_empty() { "." } else { &task.url },
                &task.brokers,
            ])
            .args([task.records, task.archived, threads() as i64].map(|number| number.to_string())),
        Side::DuckDb => command
            .arg(duckdb()?)
            .arg(source("duckdb/duckdb_peer.py"))
            .arg(serde_json::to_string(task)?)
            .arg(threads().to_string()),
        Side::Python => python(&mut command, "python/iterate.py", task)?,
        Side::SparkHybrid | Side::SparkParquet => python(&mut command, "python/in_spark.py", task)?,
        Side::Deltalake | Side::DeltalakeByPyarrow | Side::Pyiceberg => python(&mut command, "python/tables.py", task)?,
    };
    Ok(command)
}

/// The interpreter must have our package, PySpark, deltalake and pyiceberg.
fn python<'a>(command: &'a mut Command, script: &str, task: &Task) -> Result<&'a mut Command> {
    let interpreter = std::env::var_os("HYBRID_TEST_PYTHON").unwrap_or("python3".into());
    Ok(command.arg(interpreter).arg(source(script)).arg(serde_json::to_string(task)?))
}

fn java<'a>(command: &'a mut Command, task: &Task, heap: &str) -> Result<&'a mut Command> {
    command.args(["java", heap, "-XX:+UseParallelGC", "-Djava.net.preferIPv4Stack=true"]);
    command.args(task.kafka_options.get("ssl.ca.location").map(|authority| format!("-Dkafka.authority={authority}")));
    Ok(command.arg(format!("-Djava.io.tmpdir={}", task.output.display())).arg("-cp").arg(flink()?))
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn cache(name: &str) -> Result<PathBuf> {
    let chosen = std::env::var_os("HYBRID_TESTKIT_CACHE").map(PathBuf::from);
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache/hybrid-source")));
    Ok(std::path::absolute(folder.context("there is no home folder: set HYBRID_TESTKIT_CACHE")?.join(name))?)
}

pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let said = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text)).concat();
    ensure!(output.status.success(), "{command:?} failed:\n{said}");
    Ok(output.stdout)
}

/// Runs `install` unless it has succeeded in `folder` for the same `recipe`.
fn install_once(folder: &Path, recipe: &str, install: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("recipe");
    if std::fs::read_to_string(&stamp).ok().as_deref() != Some(recipe) {
        std::fs::create_dir_all(folder)?;
        install()?;
        std::fs::write(stamp, recipe)?;
    }
    Ok(())
}

/// Gives the folder of the jars that `pom` depends on.
pub(crate) fn maven_jars(name: &str, pom: &str) -> Result<PathBuf> {
    let folder = cache(name)?;
    let jars = folder.join("jars");
    install_once(&jars, pom, || {
        std::fs::write(folder.join("pom.xml"), pom)?;
        let arguments = ["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"];
        output_of(Command::new("mvn").args(arguments).current_dir(&folder)).map(drop)
    })?;
    Ok(jars)
}

/// Gives the class path.
fn flink() -> Result<String> {
    let (folder, jars) = (cache("flink-peer")?, maven_jars("flink-peer", include_str!("../flink/pom.xml"))?);
    let class_path = format!("{}:{}/*", folder.display(), jars.display());
    install_once(
        &folder,
        concat!(include_str!("../flink/FlinkPeer.java"), include_str!("../flink/FlinkSqlPeer.java")),
        || {
            let services = folder.join("META-INF/services");
            std::fs::create_dir_all(&services)?;
            std::fs::write(services.join("org.apache.flink.table.factories.Factory"), "FlinkSqlPeer$Checksums")?;
            let sources = ["flink/FlinkPeer.java", "flink/FlinkSqlPeer.java"].map(source);
            output_of(Command::new("javac").args(["-cp", &class_path, "-d"]).arg(&folder).args(sources)).map(drop)
        },
    )?;
    Ok(class_path)
}

/// Gives the interpreter.
fn duckdb() -> Result<PathBuf> {
    let folder = cache("duckdb-peer")?;
    let python = folder.join("bin/python");
    install_once(&folder, DUCKDB, || {
        output_of(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
        output_of(Command::new(&python).args(["-m", "pip", "install", "--quiet", DUCKDB])).map(drop)
    })?;
    Ok(python)
}
