use futures::future::ready;
use hybrid_source::HybridSource;
use hybrid_source_testkit::doubles::{LogRecord, LogSource, MemoryLog};
use hybrid_source_testkit::sim::{self, ChainWorld, Chaos, World};

#[test]
fn chains_deliver_each_record_once_under_every_seed() {
    let counts = sim::check::<ChainWorld>(0..2_000);
    println!("{counts:#?}");
}

#[test]
fn the_seeds_reach_every_kind_of_trouble() {
    let traces: Vec<_> = (0..300).map(|seed| sim::run::<ChainWorld>(seed).unwrap()).collect();
    let kinds = [
        "crash",
        "crash in recovery",
        "request failed",
        "store failed",
        "store lost a reply",
        "store stalled",
        "fenced",
        "switched",
        "handed back",
        "justified stop",
        "partition added",
        "watermark",
        "end",
    ];
    for kind in kinds {
        let seeds = traces.iter().filter(|trace| trace.counts.contains_key(kind)).count();
        assert!(seeds >= 5, "only {seeds} seeds of 300 had a `{kind}`");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..100 {
        assert_eq!(sim::run::<ChainWorld>(seed), sim::run::<ChainWorld>(seed));
    }
    assert_ne!(sim::run::<ChainWorld>(0), sim::run::<ChainWorld>(1));
}

/// An archive and then the log, with a switch function that is off by `ERROR`.
struct Miscounting<const ERROR: i64>(MemoryLog);

impl<const ERROR: i64> World for Miscounting<ERROR> {
    type Source = HybridSource<Vec<LogRecord>>;

    fn create(_: &Chaos) -> Self {
        let log = MemoryLog::new(1);
        log.append(0, 10);
        log.archive_before(0, 5);
        Self(log)
    }

    fn source(&self) -> Self::Source {
        let start = |switch| LogSource::positions(&switch).map(|positions| [(0, positions[&0] + ERROR)].into());
        HybridSource::builder(self.0.archive())
            .then(self.0.live().bounded(), move |switch| ready(start(switch)))
            .build()
    }

    fn records(&self, batch: &Vec<LogRecord>) -> Vec<(usize, i64)> {
        batch.iter().map(|record| (record.partition, record.offset)).collect()
    }

    fn splits(&self) -> usize {
        1
    }

    fn expected(&self, split: usize) -> Vec<i64> {
        self.0.offsets(split)
    }
}

#[test]
fn a_failure_names_the_rule_the_records_and_the_seed() {
    assert!(sim::run::<Miscounting<0>>(7).is_ok());
    for (failure, records) in [
        (sim::run::<Miscounting<1>>(7), "split 0: missing 5"),
        (sim::run::<Miscounting<-1>>(7), "split 0: repeated 4"),
        (sim::run::<Miscounting<5>>(7), "split 0: missing 5..=9"),
    ] {
        let text = failure.unwrap_err().to_string();
        assert!(
            text.starts_with(&format!("seed 7: each record must arrive once and in order\n  {records}\n")),
            "{text}"
        );
        assert!(text.contains("switched: run") && text.ends_with("HYBRID_SIM_SEEDS=7"), "{text}");
    }
}

#[track_caller]
fn check_meets(consumer: sim::Consumer, kinds: &[&str]) {
    let counts = sim::check_with::<ChainWorld>(consumer, 0..300);
    for kind in ["crash", "crash in recovery", "fenced", "store failed", "end"].iter().chain(kinds) {
        assert!(counts.get(kind).is_some_and(|&count| count >= 5), "too few of `{kind}` in {counts:#?}");
    }
    assert_eq!(sim::run_with::<ChainWorld>(consumer, 3), sim::run_with::<ChainWorld>(consumer, 3));
    let failure = sim::run_with::<Miscounting<1>>(consumer, 7).unwrap_err();
    assert!(failure.reason.contains("split 0: missing 5"), "{failure}");
}

#[test]
fn sinks_commit_each_record_once_under_every_seed() {
    check_meets(
        sim::Consumer::Sink,
        &["handed back", "rolled back", "transaction timed out", "recovered in a run", "stopped"],
    );
}

#[test]
fn acks_complete_each_record_under_every_seed() {
    check_meets(sim::Consumer::Acks, &["retry", "gave up", "never answered"]);
}
