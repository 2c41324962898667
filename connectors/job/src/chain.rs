//! Joins a job's sources, each to the one before it.

use hybrid_source::{Error, HybridSource, HybridSourceBuilder, Result, Source};
use hybrid_source_files::{ArchiveSource, ArchiveStart, FileSource, FileStart};
use hybrid_source_handoff::{Handoff, Handover, History, LiveSource};
use hybrid_source_kafka::{KafkaSource, KafkaStart};
use hybrid_source_records::Records;

use crate::sources::AnySource;

pub(crate) enum Chain {
    Files(HybridSourceBuilder<FileSource>, FileSource),
    Archive(HybridSourceBuilder<ArchiveSource>, ArchiveSource),
    Kafka(HybridSourceBuilder<KafkaSource>),
}

pub(crate) fn join(sources: Vec<AnySource>, handoff: &Handoff) -> Result<HybridSource<Records>> {
    Ok(match link(sources, handoff)? {
        Chain::Files(chain, _) => chain.build(),
        Chain::Archive(chain, _) => chain.build(),
        Chain::Kafka(chain) => chain.build(),
    })
}

pub(crate) fn link(mut sources: Vec<AnySource>, handoff: &Handoff) -> Result<Chain> {
    prepare(&mut sources, handoff)?;
    let mut sources = sources.into_iter();
    let mut chain = match sources.next().ok_or_else(|| Error::config("the job has no [[source]]"))? {
        AnySource::Files(files) => Chain::Files(HybridSource::builder(files.clone()), files),
        AnySource::Archive(archive) => Chain::Archive(HybridSource::builder(archive.clone()), archive),
        AnySource::Kafka(kafka) => Chain::Kafka(HybridSource::builder(kafka)),
    };
    for source in sources {
        chain = match source {
            AnySource::Files(mut files) => {
                if let Chain::Files(_, previous) = &chain {
                    files = files.following(previous);
                }
                Chain::Files(then_files(chain, files.clone()), files)
            }
            AnySource::Archive(archive) => Chain::Archive(then_archive(chain, archive.clone()), archive),
            AnySource::Kafka(kafka) => Chain::Kafka(then_kafka(chain, kafka)),
        };
    }
    Ok(chain)
}

/// Tells history which Kafka source it leads to.
fn prepare(sources: &mut [AnySource], handoff: &Handoff) -> Result<()> {
    let mut is_by_time = false;
    for index in 1..sources.len() {
        let (history, [AnySource::Kafka(live), ..]) = sources.split_at_mut(index) else { continue };
        if let [.., AnySource::Archive(archive)] = history {
            *archive = archive.clone().leading_to(live);
            continue;
        }
        let others = history.iter().rposition(|source| !matches!(source, AnySource::Files(_)));
        let files = &mut history[others.map_or(0, |last| last + 1)..];
        if others.is_some() && !files.is_empty() && !live.has_own_start() {
            return Err(Error::config(format!(
                "source {}: the files before it cannot tell where the sources before them ended",
                index + 1
            ))
            .with_help("read those files with type = \"archive\", or give this source a `start`"));
        }
        for source in files {
            if let AnySource::Files(files) = source {
                (*files, is_by_time) = (files.clone().leading_to(live), true);
            }
        }
    }
    match handoff.at.is_some() && !is_by_time {
        true => Err(Error::config("handoff.at needs a source of type \"files\" with a Kafka source after it")),
        false => Ok(()),
    }
}

/// The numbers of the sources that begin at a `start` of their own, and not where the one before ended.
pub(crate) fn unjoined(sources: &[AnySource]) -> impl Iterator<Item = usize> {
    let has_own_start = |source: &AnySource| match source {
        AnySource::Kafka(live) => live.has_own_start(),
        AnySource::Archive(archive) => archive.has_own_start(),
        AnySource::Files(_) => false,
    };
    sources.iter().zip(1..).skip(1).filter(move |(source, _)| has_own_start(source)).map(|(_, number)| number)
}

fn plainly<Next: Source<Batch = Records>>(chain: Chain, next: Next) -> HybridSourceBuilder<Next> {
    match chain {
        Chain::Files(chain, _) => chain.followed_by(next).without_back(),
        Chain::Archive(chain, _) => chain.followed_by(next).without_back(),
        Chain::Kafka(chain) => chain.followed_by(next).without_back(),
    }
}

fn then_files(chain: Chain, files: FileSource) -> HybridSourceBuilder<FileSource> {
    match chain {
        Chain::Files(chain, _) => {
            chain.then(files, |switch| std::future::ready(FileStart::after(&switch))).without_back()
        }
        chain => plainly(chain, files),
    }
}

fn then_archive(chain: Chain, archive: ArchiveSource) -> HybridSourceBuilder<ArchiveSource> {
    match chain {
        chain if archive.has_own_start() => plainly(chain, archive),
        Chain::Files(chain, files) => chain
            .then(archive, move |switch| std::future::ready(files.handover(&switch).map(ArchiveStart::after)))
            .without_back(),
        Chain::Archive(chain, previous) => {
            let sparse = previous.is_sparse();
            let start = move |switch: hybrid_source::SourceSwitchContext<ArchiveSource>| {
                let handover = switch.previous_state().handover(switch.previous_splits());
                std::future::ready(Ok(ArchiveStart::after(Handover { sparse, ..handover })))
            };
            chain.then(archive, start).without_back()
        }
        Chain::Kafka(chain) => chain
            .then(archive, |switch| async move { Ok(ArchiveStart::after(KafkaSource::positions(&switch))) })
            .without_back(),
    }
}

fn then_kafka(chain: Chain, live: KafkaSource) -> HybridSourceBuilder<KafkaSource> {
    match chain {
        Chain::Files(chain, files) => files.hand_off(chain, live),
        Chain::Archive(chain, archive) => archive.hand_off(chain, live),
        chain if live.has_own_start() => plainly(chain, live),
        Chain::Kafka(chain) => {
            let log = live.log();
            let start = move |switch: hybrid_source::SourceSwitchContext<KafkaSource>| {
                let shared: Vec<_> = switch
                    .previous_splits()
                    .iter()
                    .filter(|split| log.reads(split.partition().topic()))
                    .cloned()
                    .collect();
                std::future::ready(Ok(KafkaStart::after_kafka(&shared)))
            };
            chain.then(live, start).without_back()
        }
    }
}
