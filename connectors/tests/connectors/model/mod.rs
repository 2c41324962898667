//! Runs real jobs, and Spark's real planner, against seeded models of the archivers and of a topic.
//!
//! `HYBRID_MODEL_CASES` sets how many seeds, and `HYBRID_MODEL_FROM` the first. Four in five have default settings.

mod archiver;
mod case;
mod live;
mod oracle;
mod own_archive;
mod topic;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use archiver::Archiver;
use case::{Case, History};
use hybrid_source::{Error, ErrorKind};
use oracle::Judgement;

#[tokio::test]
async fn every_modelled_job_gives_each_record_once_or_a_refusal() {
    judge_cases(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slices_of_every_modelled_archive_give_each_record_once_or_a_refusal() {
    judge_cases(true).await;
}

fn seeds(usual: u64) -> Range<u64> {
    let number = |name, usual| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let first = number("HYBRID_MODEL_FROM", 0);
    first..first + number("HYBRID_MODEL_CASES", usual)
}

/// Rare worlds that the usual seeds do not reach.
#[tokio::test]
async fn hidden_holes_long_files_and_chains_of_archives_are_exact_or_refused() {
    let seeds =
        [19285, 20131, 28845, 34288, 38300, 42762, 49782, 54417, 58143, 68672, 75887, 76131, 104338, 111466, 124070];
    for seed in seeds.into_iter().chain([8165, 47450, 225037]) {
        let mut case = Case::new(seed, false);
        let refusal = case.run().await.err();
        let outcome = outcome(&case, refusal.as_ref());
        assert!(outcome.as_ref().is_ok_and(|own| !own.contains("wrong")), "{seed}: {outcome:?}\n{}", describe(&case));
    }
}

async fn judge_cases(is_sliced: bool) {
    let (mut counts, mut failures) = (BTreeMap::<String, u64>::new(), Vec::new());
    for seed in seeds(1000) {
        let mut case = Case::new(seed, is_sliced);
        let refusal = if is_sliced { case.run_sliced().await } else { case.run().await }.err();
        match outcome(&case, refusal.as_ref()) {
            Ok(outcome) => {
                let settings = if case.accepts_risks { "with risks accepted" } else { "default" };
                *counts.entry(format!("{settings}: {outcome}")).or_default() += 1;
            }
            Err(failure) => failures.push(format!("seed {seed}: {failure}\n{}", describe(&case))),
        }
    }
    println!("{counts:#?}");
    failures.sort_by_key(String::len);
    let examples = failures[..failures.len().min(12)].join("\n\n");
    assert!(failures.is_empty(), "{} cases failed, such as:\n\n{examples}", failures.len());
    let cases = seeds(1000).count() as u64;
    for outcome in ["exact", "exact, after handing back", "refused"] {
        assert!(counts[&format!("default: {outcome}")] > cases / 50, "{counts:?}");
    }
}

fn outcome(case: &Case, refusal: Option<&Error>) -> Result<&'static str, String> {
    let is_healthy = !case.world().had_missing_files && !case.world().reads_uncommitted;
    match refusal {
        // An archiver that restarts may write a file again under its name.
        Some(error) if error.kind() == ErrorKind::Failed && case.world().had_restarts => return Ok("refused"),
        Some(error) if error.kind() != ErrorKind::Handoff => return Err(format!("{error:?}")),
        Some(error) if is_healthy && must_be_read(case) => {
            return Err(format!("a healthy archive was refused: {error}"));
        }
        Some(_) if is_healthy => return Ok("refused, though no file is missing"),
        Some(_) => return Ok("refused"),
        None => {}
    }
    let judgements: Vec<_> = (0..case.delivered.len()).map(|partition| oracle::judge(case, partition)).collect();
    if judgements.iter().all(|own| *own == Judgement::Right) {
        return Ok(if case.has_handed_back { "exact, after handing back" } else { "exact" });
    }
    if !judgements.contains(&Judgement::Wrong) {
        return Ok("wrong, but right in a twin");
    }
    let world = case.world();
    let is_unordered = !world.has_offsets && !world.archiver.is_unbroken();
    // `sparse` passes any hole, and plain files are not asked again for an offset that has expired after them.
    let may_hide_in_a_hole = !is_healthy || !world.has_offsets || case.history == History::Files;
    if case.accepts_risks && (is_unordered || (world.is_transactional && may_hide_in_a_hole)) {
        return Ok("wrong, as a setting allows");
    }
    Err(format!("wrong: {judgements:?}"))
}

/// Unbroken runs with nothing missing, whose rows have offsets or can be counted.
fn must_be_read(case: &Case) -> bool {
    let world = case.world();
    let has_no_holes = !world.is_transactional || (case.accepts_risks && world.has_offsets);
    let is_told_apart = world.has_offsets || !world.topic.has_equal_values;
    // A name that gives only the last offset sorts a long file after the short ones that it precedes.
    let is_in_order = world.archiver.is_unbroken() && !(world.archiver == Archiver::Lenses && world.was_rewound);
    case.history == History::Archive && is_in_order && has_no_holes && is_told_apart
}

fn describe(case: &Case) -> String {
    let world = case.world();
    let mut text = format!(
        "{:?} as {:?}, offsets {}, equal values {}, compacted {}, live {}, risks {}, from {:?} to {:?}, ended {:?}",
        world.archiver,
        case.history,
        world.has_offsets,
        world.topic.has_equal_values,
        world.topic.is_compacted,
        case.has_live,
        case.accepts_risks,
        case.starts,
        case.stops,
        Vec::from_iter(case.ends.lock().unwrap().values()),
    );
    for moment in &world.moments[case.first_moment..] {
        let file = |file: &archiver::File| {
            let rows: Vec<_> =
                file.rows.iter().map(|(partition, offset)| format!("{}{offset}", "'".repeat(*partition))).collect();
            format!("{}{{{}}}", &file.path[..1], rows.join(","))
        };
        text += &format!("\n  {} {:?}", Vec::from_iter(moment.files.values().map(file)).join(" "), moment.logs);
    }
    let values = |rows: &Vec<case::Row>| Vec::from_iter(rows.iter().map(|row| row.offset.unwrap_or(row.value)));
    format!("{text}\n  gave {:?}", Vec::from_iter(case.delivered.iter().map(values)))
}
