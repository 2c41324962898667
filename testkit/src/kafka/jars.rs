//! Kafka's jars, which Maven resolves once into a cache folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use super::must;

const KAFKA_VERSION: &str = "4.4.0";

/// The class path of Kafka's jars, for a test that runs one of its Java clients.
pub fn classpath() -> PathBuf {
    let folder = cache().join(format!("kafka-{KAFKA_VERSION}"));
    must(format_args!("create {}", folder.display()), fs::create_dir_all(&folder));
    let lock = must("create the lock of the jar cache", File::create(folder.join("lock")));
    must("lock the jar cache", lock.lock());

    let jars = folder.join("jars");
    if !jars.exists() {
        // The folder gets its name only when it is whole, so an interrupted download is not mistaken for one.
        let partial = folder.join("partial");
        if partial.exists() {
            must("remove an interrupted download", fs::remove_dir_all(&partial));
        }
        let pom = include_str!("pom.xml").replace("KAFKA_VERSION", KAFKA_VERSION);
        must("write pom.xml", fs::write(folder.join("pom.xml"), pom));
        let arguments = ["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=partial"];
        run("fetch Kafka with Maven", Command::new("mvn").args(arguments).current_dir(&folder));
        must("move the jars into place", fs::rename(partial, &jars));
    }
    jars.join("*")
}

fn cache() -> PathBuf {
    let chosen = std::env::var_os("HYBRID_TESTKIT_CACHE").map(PathBuf::from);
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache/hybrid-source")));
    let folder = folder.expect("there is no home folder for Kafka's jars: set HYBRID_TESTKIT_CACHE");
    must("resolve the jar cache's path", std::path::absolute(folder))
}

pub(super) fn run(what: &str, command: &mut Command) {
    let program = command.get_program().display().to_string();
    let output = must(format_args!("{what} (is `{program}` installed?)"), command.output());
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "could not {what}: {}\n{stdout}{stderr}", output.status);
}
