//! Plain files as the history of a live source.

use std::future::ready;
use std::ops::RangeInclusive;

use hybrid_source::{HybridSource, HybridSourceBuilder, Result, SourceSwitchContext};
use hybrid_source_handoff::{
    At, Handoff, Handover, History, LiveSource, ReadFile, Span, TimeCut, after_files, join, newest_time,
};
use hybrid_source_records::{Records, ValueOptions};

use super::{Ending, FileSource, FileSplit};

impl FileSource {
    /// Reads the files, and then `live` from where they end, as its [`Handoff`] says.
    /// If `live` was given a start, it begins there instead, unchecked and with a warning.
    pub fn then_kafka(self, live: impl LiveSource) -> HybridSource<Records> {
        join(self, live)
    }

    /// The same source, told that it comes after `previous`, so that the handoff can check the files of both.
    #[must_use]
    pub fn following(self, previous: &Self) -> Self {
        Self { earlier: [&previous.earlier[..], std::slice::from_ref(&previous.files)].concat(), ..self }
    }

    /// Where the files end, and what the judge must hear of them.
    pub fn handover(&self, switch: &SourceSwitchContext<Self>) -> Result<Handover> {
        let all = switch.previous_state().with_earlier(switch.previous_splits())?;
        let mut handover = after_files(&all)?;
        let recall = self.recall(switch.previous_splits(), &handover.cuts);
        handover.recall = Some(self.with_holes(recall, &all));
        handover.sparse = self.is_sparse();
        Ok(handover)
    }

    fn start_of<Live: LiveSource>(&self, switch: &SourceSwitchContext<Self>, policy: &Handoff) -> Result<Live::Start> {
        let splits = || switch.previous_state().with_earlier(switch.previous_splits());
        let at = match policy.at {
            Some(At::Time(at)) => at,
            Some(At::Newest) => newest_time(&splits()?, chrono::Utc::now().timestamp_millis())?.unwrap_or(i64::MIN),
            None => return self.handover(switch).map(Live::start_after),
        };
        let newest = splits()?.iter().filter_map(|split| Some(*split.times()?.end())).max();
        Ok(Live::start_at(TimeCut { at, lookback: policy.lookback, newest }))
    }
}

impl History for FileSource {
    fn leading_to(self, live: &impl LiveSource) -> Self {
        let ending = match live.handoff().at {
            Some(At::Time(at)) => Ending::Before(at),
            Some(At::Newest) => Ending::Newest,
            None if live.has_own_start() => Ending::Open,
            None => Ending::Offsets,
        };
        let value = self.files.value.as_ref().or(live.value_options());
        let time_field = value.and_then(ValueOptions::named_timestamp_field).map(str::to_owned);
        Self { ending, time_field, live: (ending == Ending::Offsets).then(|| live.log()), ..self }
    }

    fn hand_off<Before, Live: LiveSource>(
        &self,
        chain: HybridSourceBuilder<Self, Before>,
        live: Live,
    ) -> HybridSourceBuilder<Live> {
        if live.has_own_start() {
            return chain.followed_by(live).without_back();
        }
        let (files, policy) = (self.clone(), live.handoff().clone());
        chain.then(live, move |switch| ready(files.start_of::<Live>(&switch, &policy))).without_back()
    }
}

impl ReadFile for FileSplit {
    fn path(&self) -> &str {
        self.path()
    }

    fn spans(&self) -> &[Span] {
        &self.summary.spans
    }

    fn unplaced_rows(&self) -> u64 {
        self.summary.unplaced
    }

    fn times(&self) -> Option<RangeInclusive<i64>> {
        self.times()
    }
}
