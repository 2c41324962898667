//! An object store that fails, stalls and tears on demand.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::lock;

/// A kind of request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A write, or the start of one in several parts.
    Put,
    /// A read of an object, of a range or of its metadata.
    Get,
    /// A listing.
    List,
    /// The deletion of one object.
    Delete,
    /// A copy, or the first half of a rename.
    Copy,
}

/// What happens to one request.
#[non_exhaustive]
pub enum Fault {
    /// It fails, and has no effect.
    Fail,
    /// The same for a reason that will not pass, such as a missing permission.
    Refuse,
    /// It takes effect, and then seems to fail.
    LoseReply,
    /// A write stores half of its bytes and fails; a read gives half and fails. Anything else just fails.
    Tear,
    /// It waits for this future, and then goes ahead.
    Stall(BoxFuture<'static, ()>),
    /// It takes effect, and its reply waits for this future.
    StallReply(BoxFuture<'static, ()>),
}

type Policy = dyn Fn(Operation, &Path) -> Option<Fault> + Send + Sync;

/// Wraps an object store. Clones share its objects and its faults.
///
/// ```
/// use hybrid_source_testkit::doubles::{Fault, FaultyStore, Operation};
/// use object_store::ObjectStoreExt;
///
/// # futures::executor::block_on(async {
/// let store = FaultyStore::in_memory();
/// store.inject(Operation::Put, Fault::LoseReply);
/// assert!(store.put(&"a".into(), "landed".into()).await.is_err());
/// assert!(store.get(&"a".into()).await.is_ok());
/// # });
/// ```
#[derive(Clone)]
pub struct FaultyStore {
    inner: Arc<dyn ObjectStore>,
    injected: Arc<Mutex<Vec<(Operation, Fault)>>>,
    policy: Arc<Mutex<Option<Arc<Policy>>>>,
}

/// Keeps one request waiting, until it is released or dropped.
#[must_use = "dropping a hold releases it"]
#[derive(Debug)]
pub struct Hold {
    reached: Arc<AtomicBool>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    /// Whether a request has come to wait.
    pub fn is_reached(&self) -> bool {
        self.reached.load(Ordering::SeqCst)
    }

    /// Lets the request go ahead.
    pub fn release(self) {}
}

impl FaultyStore {
    /// What the message of every injected error contains.
    pub const INJECTED: &str = "injected fault";

    /// Wraps `inner`, with no faults yet.
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, injected: Arc::default(), policy: Arc::default() }
    }

    /// Wraps an empty store in memory.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(InMemory::new()))
    }

    /// Applies a fault to the next request of a kind. Several are used up in order.
    pub fn inject(&self, operation: Operation, fault: Fault) {
        lock(&self.injected).push((operation, fault));
    }

    /// Stalls the next request of a kind.
    pub fn hold(&self, operation: Operation) -> Hold {
        let ((release, released), reached) = (oneshot::channel(), Arc::new(AtomicBool::new(false)));
        let hold = Hold { reached: reached.clone(), _release: release };
        let wait = async move {
            reached.store(true, Ordering::SeqCst);
            _ = released.await;
        };
        self.inject(operation, Fault::Stall(wait.boxed()));
        hold
    }

    /// Asks `policy` about every request that meets no injected fault. It replaces any earlier policy.
    pub fn intercept(&self, policy: impl Fn(Operation, &Path) -> Option<Fault> + Send + Sync + 'static) {
        *lock(&self.policy) = Some(Arc::new(policy));
    }

    fn fault(&self, operation: Operation, path: &Path) -> Option<Fault> {
        let mut injected = lock(&self.injected);
        if let Some(index) = injected.iter().position(|(kind, _)| *kind == operation) {
            return Some(injected.remove(index).1);
        }
        drop(injected);
        let policy = lock(&self.policy).clone();
        policy?(operation, path)
    }
}

fn injected() -> object_store::Error {
    object_store::Error::Generic { store: "faulty store", source: FaultyStore::INJECTED.into() }
}

async fn suffer<T>(fault: Option<Fault>, request: impl Future<Output = Result<T>>) -> Result<T> {
    match fault {
        None => request.await,
        Some(Fault::Fail | Fault::Tear) => Err(injected()),
        Some(Fault::Refuse) => {
            let path = String::new();
            Err(object_store::Error::PermissionDenied { path, source: FaultyStore::INJECTED.into() })
        }
        Some(Fault::LoseReply) => request.map(|_| Err(injected())).await,
        Some(Fault::Stall(wait)) => wait.then(|()| request).await,
        Some(Fault::StallReply(wait)) => request.then(|reply| wait.map(|()| reply)).await,
    }
}

fn first_half(bytes: Bytes) -> Bytes {
    bytes.slice(..bytes.len() / 2)
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (fault, payload) = match self.fault(Operation::Put, path) {
            Some(Fault::Tear) => (Some(Fault::LoseReply), first_half(payload.into()).into()),
            fault => (fault, payload),
        };
        suffer(fault, self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        suffer(self.fault(Operation::Put, path), self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let fault = self.fault(Operation::Get, path);
        if !matches!(fault, Some(Fault::Tear)) || options.head {
            return suffer(fault, self.inner.get_opts(path, options)).await;
        }
        let half = first_half(self.inner.get_opts(path, options.clone()).await?.bytes().await?);
        let mut torn = self.inner.get_opts(path, options).await?;
        torn.payload = GetResultPayload::Stream(stream::iter([Ok(half), Err(injected())]).boxed());
        Ok(torn)
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Path| {
            let (fault, inner) = (this.fault(Operation::Delete, &path), this.inner.clone());
            suffer(fault, async move { inner.delete(&path).await.map(|()| path) })
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (inner, prefix) = (self.inner.clone(), prefix.cloned().unwrap_or_default());
        let fault = self.fault(Operation::List, &prefix);
        let listing = suffer(fault, async move { inner.list(Some(&prefix)).try_collect::<Vec<_>>().await });
        listing.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let fault = self.fault(Operation::List, prefix.unwrap_or(&Path::default()));
        suffer(fault, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        suffer(self.fault(Operation::Copy, to), self.inner.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FaultyStore").field(&self.inner).finish()
    }
}
