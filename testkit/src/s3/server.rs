//! SeaweedFS in a process that cannot outlive this one.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStoreExt, RetryConfig};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::must;

pub(super) const BUCKET: &str = "testkit";
const ACCESS_KEY: &str = "testkit-key";
const SECRET_KEY: &str = "testkit-secret";
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs the server until standard input closes, which is when the test process has ended. The server's Unix sockets
/// have fixed paths, named after its ports.
const LAUNCHER: &str = r#"
folder=$1; ports=$2; shift 2
exec 3<&0
(read -r _ <&3; kill -s KILL $$; sleep 1; rm -rf "$folder"; for port in $ports; do rm -f /tmp/seaweedfs-*-"$port".sock; done) &
exec "$@"
"#;

const FLAGS: [&str; 9] = [
    "-dir=.",
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.telemetry=false",
    "-master.volumeSizeLimitMB=256",
    "-volume.max=64",
    "-s3",
    "-s3.config=s3.json",
    "-s3.port.iceberg=0",
];

pub(super) struct Server {
    pub(super) endpoint: String,
    pub(super) client: AmazonS3,
    runtime: Runtime,
    process: Child,
    folder: TempDir,
}

pub(super) fn options(endpoint: &str) -> [(&'static str, &str); 4] {
    [("endpoint", endpoint), ("region", "us-east-1"), ("access_key_id", ACCESS_KEY), ("secret_access_key", SECRET_KEY)]
}

impl Server {
    pub(super) fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| Server::spawn().warmed());
        &SHARED
    }

    fn spawn() -> Self {
        let weed = std::env::var_os("HYBRID_TESTKIT_WEED").unwrap_or("weed".into());
        must("run SeaweedFS; set HYBRID_TESTKIT_WEED to its `weed`", Command::new(&weed).arg("version").output());
        let folder = must("create the server's folder", TempDir::with_prefix("hybrid-s3-"));
        let identities = format!(
            r#"{{"identities":[{{"name":"testkit","actions":["Admin","Read","Write","List","Tagging"],
                "credentials":[{{"accessKey":"{ACCESS_KEY}","secretKey":"{SECRET_KEY}"}}]}}]}}"#
        );
        must("write s3.json", fs::write(folder.path().join("s3.json"), identities));

        // All are held at once, so that no port is picked twice.
        let held: [_; 8] = std::array::from_fn(|_| must("find a port", TcpListener::bind("127.0.0.1:0")));
        let ports = held.each_ref().map(|port| must("find a port", port.local_addr()).port().to_string());
        let log = must("create the server's log", File::create(folder.path().join("log")));
        let mut command = Command::new("sh");
        command.current_dir(folder.path()).args(["-c", LAUNCHER, "sh"]).arg(folder.path()).arg(ports.join(" "));
        command.arg(weed).arg("server").args(FLAGS);
        for (part, ports) in ["s3", "master", "volume", "filer"].iter().zip(ports.chunks(2)) {
            command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        }
        command.stdin(Stdio::piped()).stdout(must("share the server's log", log.try_clone())).stderr(log);
        drop(held);

        let endpoint = format!("http://127.0.0.1:{}", ports[0]);
        let client = AmazonS3Builder::new().with_bucket_name(BUCKET).with_allow_http(true);
        let client = options(&endpoint)
            .into_iter()
            .fold(client, |client, (key, value)| client.with_config(must("set an option", key.parse()), value))
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() });
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Self {
            endpoint,
            client: must("create a client", client.build()),
            runtime: must("start a runtime", runtime),
            process: must("start SeaweedFS", command.spawn()),
            folder,
        }
    }

    /// The first put makes the bucket, and one of the first few waits for the master's election.
    fn warmed(mut self) -> Self {
        let deadline = Instant::now() + PATIENCE;
        for put in 0..8 {
            while let Err(error) = self.wait(self.client.put(&format!("warm/{put}").into(), vec![0; 4096].into())) {
                if !matches!(self.process.try_wait(), Ok(None)) || Instant::now() > deadline {
                    let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                    panic!("SeaweedFS did not start: {error}. Its log:\n{log}");
                }
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        self
    }

    /// On a thread of its own, as the caller's may belong to another runtime.
    pub(super) fn wait<T: Send>(&self, work: impl Future<Output = T> + Send) -> T {
        std::thread::scope(|scope| scope.spawn(|| self.runtime.block_on(work)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
