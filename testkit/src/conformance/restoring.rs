//! A bounded source, stopped and restored.

use hybrid_source::{Boundedness, ErrorKind, Source};

use super::Fixture;
use super::session::{Saved, check, uneven};
use super::stepping::Step;
use crate::lock;

/// A checkpoint from before the first batch, and one from after each, leads to exactly the rest.
pub fn restores_at_every_batch_boundary<F: Fixture>() {
    check::<F>("a checkpoint covers exactly the batches handed on before it", &[&uneven::<F>()], async |session| {
        let mut run = session.bounded(2, None).await;
        let mut checkpoints = vec![session.save(&run).await];
        while session.step(&mut run).await != Step::End {
            checkpoints.push(session.save(&run).await);
        }
        session.verify(&run);
        let of_first_split = |saved: &Saved| saved.delivered.iter().filter(|record| record.1 == 0).count() as i64;
        assert!(
            checkpoints.iter().any(|saved| (1..uneven::<F>()[0]).contains(&of_first_split(saved))),
            "every split came in one batch, so no restore begins inside one: raise the fixture's BATCH_SIZE"
        );
        for saved in &checkpoints {
            session.finish(&mut session.bounded(2, Some(saved)).await).await;
        }
    });
}

/// A checkpoint is also taken whenever a position moves with no batch.
pub fn restores_wherever_a_position_moves<F: Fixture>() {
    check::<F>("a position never moves before its records are emitted", &[&uneven::<F>()], async |session| {
        const MOST_MOVES: usize = 20;
        lock(&session.controls).stop_at_moves = true;
        let (mut run, mut checkpoints) = (session.bounded(1, None).await, Vec::new());
        loop {
            match session.step(&mut run).await {
                Step::Move => checkpoints.push(session.save(&run).await),
                Step::End => break,
                _ => {}
            }
            lock(&session.controls).stop_at_moves = checkpoints.len() < MOST_MOVES;
        }
        *lock(&session.controls) = Default::default();
        for saved in &checkpoints {
            session.finish(&mut session.bounded(1, Some(saved)).await).await;
        }
    });
}

/// Each run hands on one batch, takes a checkpoint and crashes.
pub fn survives_a_crash_after_every_batch<F: Fixture>() {
    check::<F>("a restored source checkpoints as exactly as a new one", &[&uneven::<F>()], async |session| {
        session.finish_crashing(|| session.source(0, Boundedness::Bounded)).await;
    });
}

/// A restored source that has read nothing checkpoints the positions that it was given.
pub fn restores_twice_without_reading<F: Fixture>() {
    check::<F>("a checkpoint taken right after a restore keeps every position", &[&uneven::<F>()], async |session| {
        let mut run = session.bounded(2, None).await;
        session.read(&mut run, session.written() / 3).await;
        let mut saved = session.save(&run).await;
        for readers in [1, 3] {
            saved = session.save(&session.bounded(readers, Some(&saved)).await).await;
        }
        session.finish(&mut session.bounded(2, Some(&saved)).await).await;
    });
}

fn rescale<F: Fixture>(rule: &'static str, before: usize, after: usize) {
    check::<F>(rule, &[&[uneven::<F>(), uneven::<F>()].concat()], async |session| {
        let mut run = session.bounded(before, None).await;
        for records in [1, session.written() / 2, session.written()] {
            session.read(&mut run, records).await;
            session.finish(&mut session.bounded(after, Some(&session.save(&run).await)).await).await;
        }
    });
}

/// One reader's checkpoint is restored with four.
pub fn scales_up<F: Fixture>() {
    rescale::<F>("a checkpoint can be restored with more readers", 1, 4);
}

/// Four readers' checkpoint is restored with one.
pub fn scales_down<F: Fixture>() {
    rescale::<F>("a checkpoint can be restored with fewer readers", 4, 1);
}

/// A source that is restored with nothing left to read ends.
pub fn ends_after_a_restore_at_the_end<F: Fixture>() {
    check::<F>("a restored source signals its end again", &[&uneven::<F>()], async |session| {
        let mut run = session.bounded(2, None).await;
        session.read(&mut run, session.written()).await;
        let after_the_last_batch = session.save(&run).await;
        session.finish(&mut run).await;
        for saved in [after_the_last_batch, session.save(&run).await] {
            session.finish(&mut session.bounded(3, Some(&saved)).await).await;
        }
    });
}

/// Records written after the end are not read by a restore. In a chain they belong to the next source.
pub fn gives_nothing_extra_after_the_end<F: Fixture>() {
    check::<F>("a source that has ended stays ended, whatever is written later", &[&uneven::<F>()], async |session| {
        let mut run = session.bounded(2, None).await;
        session.finish(&mut run).await;
        let saved = session.save(&run).await;
        session.append_to_all(2);
        let mut restored = session.bounded(2, Some(&saved)).await;
        session.read(&mut restored, usize::MAX).await;
        if let Some((_, split, id)) = restored.delivered.get(saved.delivered.len()) {
            session.broken(format_args!("restored after its end, it gave record {id} of split {split}"));
        }
    });
}

/// Two data sets have different identities, so one's positions are never applied to the other.
pub fn refuses_the_checkpoint_of_other_data<F: Fixture>() {
    check::<F>("a source's identity names its data", &[&[1], &[1]], async |session| {
        let saved = session.save(&session.bounded(1, None).await).await;
        let other = session.source(1, Boundedness::Bounded);
        let identity = other.identity();
        match other.stream().restore(saved.checkpoint).start().await.map(drop) {
            Err(error) if error.kind() == ErrorKind::Checkpoint => {}
            _ => session.broken(format_args!("`{identity}` did not refuse the checkpoint of another data set")),
        }
    });
}
