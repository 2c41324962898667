//! Flink's `blackhole`, for trying a query out and for timing it.

use hybrid_source::{Result, Sink, SinkContext};
use hybrid_source_connectors::Records;

pub(super) struct Discard;

impl Sink for Discard {
    type Batch = Records;
    type State = ();

    fn identity(&self) -> String {
        "blackhole".into()
    }

    async fn open(&mut self, _: Option<&()>, _: &SinkContext<Records>) -> Result<()> {
        Ok(())
    }

    async fn write(&mut self, _: Records) -> Result<()> {
        Ok(())
    }

    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, (): &()) -> Result<()> {
        Ok(())
    }
}
