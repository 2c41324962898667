//! An S3 server for tests: SeaweedFS, on loopback.
//!
//! It needs `sh` and the `weed` program, which is found through `HYBRID_TESTKIT_WEED` or on the `PATH`.
//! conda-forge has it as `seaweedfs`. One server is shared by a test process, and ends with it.
//!
//! Every call blocks, needs no runtime, may be made from inside an async test, and panics if it fails.
//!
//! ```no_run
//! use hybrid_source_testkit::s3::Folder;
//!
//! let folder = Folder::new();
//! folder.put("2026/a.jsonl", "{}\n");
//! assert_eq!(folder.list(), ["2026/a.jsonl"]);
//! println!("read {} with {:?}", folder.url(), folder.options());
//! ```

mod server;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use server::{BUCKET, Server};

use crate::must;

/// An empty prefix of the shared server's bucket. Names are taken literally, and are relative to it.
#[derive(Debug, Clone)]
pub struct Folder {
    prefix: String,
}

impl Folder {
    /// Starts the server, if this is the first.
    #[expect(clippy::new_without_default, reason = "a default should not start a server")]
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Server::shared();
        Self { prefix: format!("folder-{}", NEXT.fetch_add(1, Ordering::Relaxed)) }
    }

    /// `s3://BUCKET/PREFIX`, with no slash at its end.
    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/{}", self.prefix)
    }

    /// `http://127.0.0.1:PORT`.
    pub fn endpoint(&self) -> &str {
        &Server::shared().endpoint
    }

    /// `endpoint`, `region`, `access_key_id` and `secret_access_key`, as a source's options.
    pub fn options(&self) -> BTreeMap<String, String> {
        server::options(self.endpoint()).map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    /// The same as `AWS_*` variables, for a child process.
    pub fn environment(&self) -> BTreeMap<String, String> {
        self.options().into_iter().map(|(key, value)| (format!("AWS_{}", key.to_uppercase()), value)).collect()
    }

    /// Creates or replaces an object.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let (server, path) = (Server::shared(), self.path(name));
        must(format_args!("put {path}"), server.wait(server.client.put(&path, content.as_ref().to_vec().into())));
    }

    /// An object's content.
    pub fn get(&self, name: &str) -> Vec<u8> {
        let (server, path) = (Server::shared(), self.path(name));
        must(format_args!("get {path}"), server.wait(async { server.client.get(&path).await?.bytes().await })).into()
    }

    /// Removes an object.
    pub fn delete(&self, name: &str) {
        let (server, path) = (Server::shared(), self.path(name));
        must(format_args!("delete {path}"), server.wait(server.client.delete(&path)));
    }

    /// The names of all objects, sorted.
    pub fn list(&self) -> Vec<String> {
        let server = Server::shared();
        let listed = server.client.list(Some(&self.path("")));
        let names = listed.map_ok(|found| found.location.as_ref()[self.prefix.len() + 1..].to_owned());
        let mut names: Vec<_> = must(format_args!("list {}", self.prefix), server.wait(names.try_collect()));
        names.sort();
        names
    }

    fn path(&self, name: &str) -> Path {
        must(format_args!("use the name {name}"), Path::parse(format!("{}/{name}", self.prefix)))
    }
}
