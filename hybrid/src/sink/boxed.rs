//! A sink whose type is known only at run time.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Address, Recovery, Sink, SinkContext};
use crate::{Batch, Coverage, Encoded, Error, Result, StateFile, Versioned};

/// Any sink of `B`. Its checkpoints are those of the sink itself.
pub struct BoxSink<B: Batch>(Box<dyn AnySink<B>>);

/// The state of the sink in a [`BoxSink`].
#[derive(Serialize, Deserialize)]
pub struct BoxedState(Encoded);

impl Versioned for BoxedState {
    const KIND: &'static str = "boxed-sink";
}

impl<B: Batch> BoxSink<B> {
    /// Hides the type of `sink`.
    pub fn new(sink: impl Sink<Batch = B>) -> Self {
        Self(Box::new(sink))
    }
}

type Call<'a, T> = BoxFuture<'a, Result<T>>;
type Last<'a> = Option<&'a BoxedState>;

trait AnySink<B: Batch>: Send {
    fn identity(&self) -> String;
    fn default_interval(&self) -> Option<Duration>;
    fn check<'a>(&'a mut self, context: &'a SinkContext<B>) -> Call<'a, ()>;
    fn address(&self) -> Option<Address>;
    fn is_ahead<'a>(&'a mut self, last: Last<'a>, context: &'a SinkContext<B>) -> Call<'a, Option<String>>;
    fn failure(&mut self) -> BoxFuture<'static, Error>;
    fn open<'a>(&'a mut self, last: Last<'a>, context: &'a SinkContext<B>) -> Call<'a, ()>;
    fn recover<'a>(&'a mut self, prepared: &'a BoxedState) -> Call<'a, Recovery>;
    fn write(&mut self, batch: B) -> Call<'_, ()>;
    fn cover(&mut self, coverage: Vec<Coverage>);
    fn prepare(&mut self) -> Call<'_, BoxedState>;
    fn files(&self) -> Vec<StateFile>;
    fn commit<'a>(&'a mut self, prepared: &'a BoxedState) -> Call<'a, ()>;
    fn abort(&mut self) -> BoxFuture<'_, ()>;
}

fn unbox<K: Sink>(last: Last<'_>) -> Result<Option<K::State>> {
    last.map(|state| K::load_state(&state.0)).transpose()
}

impl<K: Sink> AnySink<K::Batch> for K {
    fn identity(&self) -> String {
        Sink::identity(self)
    }

    fn default_interval(&self) -> Option<Duration> {
        Sink::default_interval(self)
    }

    fn check<'a>(&'a mut self, context: &'a SinkContext<K::Batch>) -> Call<'a, ()> {
        Sink::check(self, context).boxed()
    }

    fn address(&self) -> Option<Address> {
        Sink::address(self)
    }

    fn is_ahead<'a>(&'a mut self, last: Last<'a>, context: &'a SinkContext<K::Batch>) -> Call<'a, Option<String>> {
        async move { Sink::is_ahead(self, unbox::<K>(last)?.as_ref(), context).await }.boxed()
    }

    fn failure(&mut self) -> BoxFuture<'static, Error> {
        Sink::failure(self)
    }

    fn open<'a>(&'a mut self, last: Last<'a>, context: &'a SinkContext<K::Batch>) -> Call<'a, ()> {
        async move { Sink::open(self, unbox::<K>(last)?.as_ref(), context).await }.boxed()
    }

    fn recover<'a>(&'a mut self, prepared: &'a BoxedState) -> Call<'a, Recovery> {
        async move { Sink::recover(self, &K::load_state(&prepared.0)?).await }.boxed()
    }

    fn write(&mut self, batch: K::Batch) -> Call<'_, ()> {
        Sink::write(self, batch).boxed()
    }

    fn cover(&mut self, coverage: Vec<Coverage>) {
        Sink::cover(self, coverage);
    }

    fn prepare(&mut self) -> Call<'_, BoxedState> {
        async move { K::store_state(&Sink::prepare(self).await?).map(BoxedState) }.boxed()
    }

    fn files(&self) -> Vec<StateFile> {
        Sink::files(self)
    }

    fn commit<'a>(&'a mut self, prepared: &'a BoxedState) -> Call<'a, ()> {
        async move { Sink::commit(self, &K::load_state(&prepared.0)?).await }.boxed()
    }

    fn abort(&mut self) -> BoxFuture<'_, ()> {
        Sink::abort(self).boxed()
    }
}

impl<B: Batch> Sink for BoxSink<B> {
    type Batch = B;
    type State = BoxedState;

    fn identity(&self) -> String {
        self.0.identity()
    }

    fn default_interval(&self) -> Option<Duration> {
        self.0.default_interval()
    }

    async fn check(&mut self, context: &SinkContext<B>) -> Result<()> {
        self.0.check(context).await
    }

    fn address(&self) -> Option<Address> {
        self.0.address()
    }

    async fn is_ahead(&mut self, last: Last<'_>, context: &SinkContext<B>) -> Result<Option<String>> {
        self.0.is_ahead(last, context).await
    }

    fn failure(&mut self) -> BoxFuture<'static, Error> {
        self.0.failure()
    }

    async fn open(&mut self, last: Last<'_>, context: &SinkContext<B>) -> Result<()> {
        self.0.open(last, context).await
    }

    async fn recover(&mut self, prepared: &BoxedState) -> Result<Recovery> {
        self.0.recover(prepared).await
    }

    async fn write(&mut self, batch: B) -> Result<()> {
        self.0.write(batch).await
    }

    fn cover(&mut self, coverage: Vec<Coverage>) {
        self.0.cover(coverage);
    }

    async fn prepare(&mut self) -> Result<BoxedState> {
        self.0.prepare().await
    }

    fn files(&self) -> Vec<StateFile> {
        self.0.files()
    }

    async fn commit(&mut self, prepared: &BoxedState) -> Result<()> {
        self.0.commit(prepared).await
    }

    async fn abort(&mut self) {
        self.0.abort().await;
    }

    fn store_state(state: &BoxedState) -> Result<Encoded> {
        Ok(state.0.clone())
    }

    fn load_state(stored: &Encoded) -> Result<BoxedState> {
        Ok(BoxedState(stored.clone()))
    }
}
