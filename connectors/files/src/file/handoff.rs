//! Plain files as the history of a live source.

use std::ops::RangeInclusive;

use hybrid_source::{HybridSource, Result, SourceSwitchContext};
use hybrid_source_handoff::{
    At, Handover, History, HistoryEnd, LiveSource, ReadFile, Sequel, Span, TimeCut, after_files, join, newest_time,
};
use hybrid_source_records::{Records, ValueOptions};

use super::{Ending, FileSource, FileSplit};

impl FileSource {
    /// Reads the files, and then `live` from where they end, as its [`Handoff`](hybrid_source_handoff::Handoff) says.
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
    fn handover(&self, switch: &SourceSwitchContext<Self>) -> Result<Handover> {
        let all = switch.previous_state().with_earlier(switch.previous_splits())?;
        let mut handover = after_files(&all)?;
        let recall = self.recall(switch.previous_splits(), &handover.cuts);
        handover.recall = Some(self.with_holes(recall, &all));
        handover.beginnings = handover.first_offsets().collect();
        handover.sparse = self.is_sparse();
        Ok(handover)
    }
}

impl History for FileSource {
    fn leading_to(self, live: &Sequel) -> Self {
        let ending = match live.handoff.at {
            Some(At::Time(at)) => Ending::Before(at),
            Some(At::Newest) => Ending::Newest,
            None if live.has_own_start => Ending::Open,
            None => Ending::Offsets,
        };
        let value = self.files.value.as_ref().or(live.value_options.as_ref());
        let time_field = value.and_then(ValueOptions::named_timestamp_field).map(str::to_owned);
        let log = (ending == Ending::Offsets).then(|| live.log.clone());
        Self { ending, time_field, lookback: live.handoff.lookback, live: log, ..self }
    }

    fn end(&self, switch: &SourceSwitchContext<Self>) -> Result<HistoryEnd> {
        let splits = || switch.previous_state().with_earlier(switch.previous_splits());
        let at = match self.ending {
            Ending::Before(at) => at,
            Ending::Newest => newest_time(&splits()?, chrono::Utc::now().timestamp_millis())?.unwrap_or(i64::MIN),
            Ending::Open | Ending::Offsets => return Ok(HistoryEnd::Offsets(Box::new(self.handover(switch)?))),
        };
        Ok(HistoryEnd::Time(TimeCut::after(&splits()?, at, self.lookback)))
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
