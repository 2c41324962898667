use super::run::{Lane, NONE, decode, encode};
use super::*;

fn each_record(runs: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let one = |run: Run, step| Run {
        target_offset: run.target_offset + step,
        source_offset: if run.has_offsets() { run.source_offset + step } else { NONE },
        length: 1,
        ..run
    };
    let mut records = Vec::from_iter(runs.into_iter().flat_map(|run| (0..run.length).map(move |step| one(run, step))));
    records.sort();
    records
}

#[test]
fn many_commits_keep_every_record_in_few_files() {
    let (mut rng, mut files, mut ids) = (fastrand::Rng::with_seed(1), Files::default(), Vec::new());
    let (mut ends, mut given) = ([(0, 1_i64 << 40); 6], Vec::new());
    for _ in 0..300 {
        let mut recorder = Recorder::default();
        for _ in 0..rng.usize(..400) {
            let place = rng.usize(..ends.len());
            let (lane, (target, source)) = (Lane { topic: place as u32 / 3, partition: place as i32 % 3 }, ends[place]);
            let (target_offset, source_offset) = (target + rng.i64(0..2), source + rng.i64(0..2));
            let run = Run { target: lane, target_offset, source: lane, source_offset, length: rng.i64(1..4) };
            ends[place] = (run.target_end(), run.source_end());
            given.push(if place == 0 { Run { source_offset: NONE, ..run } } else { run });
            recorder.add(given[given.len() - 1]);
        }
        files.compact(&mut ids).unwrap();
        let inside = files.all().into_iter().filter(|file| file.size() <= StateFile::SMALL as u64).count();
        assert!(ids.len() <= 4 && inside <= 1, "{} files, {inside} inside", ids.len());
        ids.extend(recorder.finish().into_iter().map(|file| files.add(file)));
    }
    assert!(ids.len() > 2);
    assert_eq!(each_record(ids.iter().flat_map(|id| files.read(*id).unwrap())), each_record(given));
}

#[test]
fn the_format_is_fixed_and_damage_is_refused() {
    let (target, source) = (Lane { topic: 1, partition: 2 }, Lane { topic: 0, partition: -1 });
    let runs = vec![
        Run { target, target_offset: 0, source, source_offset: NONE, length: 3 },
        Run { target, target_offset: 4, source: target, source_offset: 300, length: 100 },
        Run { target, target_offset: 105, source: target, source_offset: 402, length: 1 },
    ];
    let mut bytes = encode(runs.clone());
    assert_eq!(bytes[..bytes.len() - 8], [14, 2, 4, 0, 1, 0, 1, 146, 3, 2, 4, 2, 4, 2, 218, 4, 4, 2, 4]);
    assert_eq!(decode(&bytes, "it").unwrap(), runs);
    bytes[5] ^= 2;
    assert_eq!(decode(&bytes, "it").unwrap_err().message(), "it is damaged");
}
