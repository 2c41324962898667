//! History, then Kafka, in one line.

use std::sync::Arc;

use hybrid_source::{HybridSource, HybridSourceBuilder, Source};
use hybrid_source_records::Records;

use super::{At, TimeCut, after_files, newest_time};
use crate::file::Ending;
use crate::{ArchiveSource, ArchiveStart, FileSource, KafkaSource, KafkaStart};

impl FileSource {
    /// Reads the files, and then `live` from where they end, as its [`Handoff`](crate::Handoff) says.
    /// If `live` was given a start, it begins there instead, unchecked and with a warning.
    pub fn then_kafka(self, live: KafkaSource) -> HybridSource<Records> {
        warn_if_unjoined(&live);
        let files = prepare_files(self, &live);
        after_file_source(HybridSource::builder(files.clone()), &files, live).build()
    }
}

impl ArchiveSource {
    /// Reads the archive up to its cut, and then `live`. Whenever Kafka has expired the next
    /// offset, the job returns to the archive, catches up, and switches again.
    /// If `live` was given a start, it begins there instead, unchecked and with a warning.
    pub fn then_kafka(self, live: KafkaSource) -> HybridSource<Records> {
        warn_if_unjoined(&live);
        let archive = prepare_archive(self, &live);
        after_archive(HybridSource::builder(archive.clone()), &archive, live).build()
    }
}

fn warn_if_unjoined(live: &KafkaSource) {
    if live.has_own_start() {
        warn_of_own_start(live.identity());
    }
}

pub(crate) fn warn_of_own_start(source: impl std::fmt::Display) {
    tracing::warn!(
        "{source} has a `start`, so its handoff is not checked and may lose or repeat records; \
         remove `start` to go on from where the source before it ends"
    );
}

pub(crate) fn prepare_files(files: FileSource, live: &KafkaSource) -> FileSource {
    let ending = match live.handoff().at {
        Some(At::Time(at)) => Ending::Before(at),
        Some(At::Newest) => Ending::Newest,
        None if live.has_own_start() => Ending::Open,
        None => Ending::Offsets,
    };
    files.ending(ending, live)
}

pub(crate) fn prepare_archive(archive: ArchiveSource, live: &KafkaSource) -> ArchiveSource {
    match live.has_own_start() {
        true => archive,
        false => archive.followed_by(live.log(), live.handoff()),
    }
}

pub(crate) fn after_file_source<P>(
    chain: HybridSourceBuilder<FileSource, P>,
    files: &FileSource,
    live: KafkaSource,
) -> HybridSourceBuilder<KafkaSource> {
    let (policy, files) = (Arc::new(live.handoff().clone()), files.clone());
    if live.has_own_start() {
        return chain.followed_by(live).without_back();
    }
    let chain = chain.then(live, move |switch| {
        let by_time = |at| KafkaStart::by_time(TimeCut { at, lookback: policy.lookback });
        std::future::ready(switch.previous_state().with_earlier(switch.previous_splits()).and_then(|splits| {
            match policy.at {
                None => after_files(&splits).map(|mut handover| {
                    handover.recall = Some(files.recall(switch.previous_splits(), &handover.cuts));
                    KafkaStart::handover(handover).sparse(files.is_sparse())
                }),
                Some(At::Time(at)) => Ok(by_time(at)),
                Some(At::Newest) => newest_time(&splits, chrono::Utc::now().timestamp_millis())
                    .map(|at| by_time(at.unwrap_or(i64::MIN))),
            }
        }))
    });
    chain.without_back()
}

pub(crate) fn after_archive<P>(
    chain: HybridSourceBuilder<ArchiveSource, P>,
    archive: &ArchiveSource,
    live: KafkaSource,
) -> HybridSourceBuilder<KafkaSource> {
    if live.has_own_start() {
        return chain.followed_by(live).without_back();
    }
    let (sparse, recall) = (archive.is_sparse(), archive.recall());
    chain
        .then(live.with_archive(), move |switch| {
            let mut handover = switch.previous_state().handover(switch.previous_splits());
            (handover.sparse, handover.can_go_back, handover.recall) = (sparse, true, recall.clone());
            std::future::ready(Ok(KafkaStart::handover(handover)))
        })
        .or_back(|switch| async move {
            Ok(ArchiveStart::returning(switch.previous_state().handover(switch.previous_splits())))
        })
}
