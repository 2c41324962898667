//! Joins a job's sources, each to the one before it.

use std::future::ready;

use hybrid_source::{Error, HybridSource, Join, Link, Result};
use hybrid_source_files::{FileSource, FileStart};
use hybrid_source_handoff::Handoff;
use hybrid_source_records::Records;

use crate::JobSource;
use crate::source::{Role, Told, start_of};

pub(crate) type Links = Vec<(Join, Link<Records, Told>)>;

pub(crate) fn build(links: Links) -> Result<HybridSource<Records>> {
    let mut links = links.into_iter();
    let (_, first) = links.next().ok_or_else(|| Error::config("the job has no [[source]]"))?;
    Ok(HybridSource::linked(first, links))
}

/// Refuses a source that cannot be told where to begin. `place` puts the source at an index before an error.
pub(crate) fn check(sources: &[JobSource], handoff: &Handoff, place: impl Fn(usize, Error) -> Error) -> Result<()> {
    let mut has_whole_history = false;
    for (index, source) in sources.iter().enumerate().skip(1) {
        let (role, before) = (source.0.role(), &sources[..index]);
        let whole = before.iter().rev().take_while(|own| own.0.role() == Role::Whole).count();
        has_whole_history |= role == Role::Live && whole > 0;
        if source.0.has_own_start() || matches!(role, Role::Plain | Role::Whole) {
            continue;
        }
        if before[index - 1].0.role() == Role::Plain {
            let error = Error::config("the source before it cannot tell where it ends");
            return Err(place(index, error.with_help("give this source a `start`")));
        }
        let are_all_files = before.iter().all(|own| own.get::<FileSource>().is_some());
        if role == Role::Live && whole > 0 && index > 1 && !are_all_files {
            let error = Error::config("the files before it cannot tell where the sources before them ended");
            return Err(place(
                index,
                error.with_help("read those files with type = \"archive\", or give this source a `start`"),
            ));
        }
    }
    if handoff.at.is_some() && !has_whole_history {
        return Err(Error::config("handoff.at needs a source of type \"files\" with a Kafka source after it"));
    }
    Ok(())
}

/// Tells each history which live source it leads to, and plain files which files come before them.
pub(crate) fn introduce(mut sources: Vec<JobSource>) -> Vec<JobSource> {
    for index in 1..sources.len() {
        if let Some((previous, files)) = sources[index - 1].get::<FileSource>().zip(sources[index].get::<FileSource>())
        {
            sources[index] = JobSource::history(files.clone().following(previous));
        }
        let Some(live) = sources[index].0.sequel() else { continue };
        let whole = sources[..index].iter().rev().take_while(|own| own.0.role() == Role::Whole).count();
        // An archive that another takes over from may cut early too: the log then stands in for both.
        let is_handed_on =
            |pair: &&[JobSource]| pair.iter().all(|own| own.0.role() == Role::Resumable) && !pair[1].0.has_own_start();
        let earlier = sources[..index].windows(2).rev().take_while(is_handed_on).count();
        for history in &mut sources[index - whole.max(1 + earlier)..index] {
            if let Some(led) = history.0.leading_to(&live) {
                *history = led;
            }
        }
    }
    sources
}

pub(crate) fn links(sources: &[JobSource]) -> Links {
    let mut links = Links::new();
    for (index, source) in sources.iter().enumerate() {
        let join = index.checked_sub(1).map_or(Join::Apart, |before| join_of(&sources[before], source));
        let next_files = sources.get(index + 1).and_then(JobSource::get::<FileSource>);
        let link = match source.get::<FileSource>() {
            // One handoff answers for the files of both.
            Some(files) if next_files.is_some() => Link::new(files.clone(), start_of(files), |switch| {
                ready(FileStart::after(&switch).map(|start| Told::Start(Box::new(start))))
            }),
            _ => source.0.link(join == Join::AfterAndBack),
        };
        links.push((join, link));
    }
    links
}

fn join_of(previous: &JobSource, next: &JobSource) -> Join {
    let are_files = previous.get::<FileSource>().is_some() && next.get::<FileSource>().is_some();
    match (previous.0.role(), next.0.role()) {
        _ if next.0.has_own_start() => Join::Apart,
        (Role::Resumable, Role::Live) => Join::AfterAndBack,
        (_, Role::Resumable | Role::Live) => Join::After,
        _ if are_files => Join::After,
        _ => Join::Apart,
    }
}

/// The numbers of the sources that begin at a `start` of their own, and not where the one before ended.
pub(crate) fn unjoined(sources: &[JobSource]) -> impl Iterator<Item = usize> {
    sources.iter().zip(1..).skip(1).filter(|(source, _)| source.0.has_own_start()).map(|(_, number)| number)
}
