use futures::FutureExt;
use hybrid_source_state::StateError;
use hybrid_source_testkit::doubles::{Fault, Operation};

use crate::{at, claim, in_memory, latest, try_claim};

#[tokio::test]
async fn a_claim_copies_the_state_and_fences_the_earlier_run_for_good() {
    let (_, store) = in_memory();
    let mut first = claim(&store).await;
    assert_eq!(first.save(&at(10)).await.unwrap(), 2);

    let (mut second, state) = try_claim(&store).await.unwrap();
    assert_eq!((second.last_number(), state), (3, at(10)));
    for position in [10, 11, 12] {
        assert!(matches!(first.save(&at(position)).await, Err(StateError::Fenced(_))));
    }
    assert_eq!(second.save(&at(20)).await.unwrap(), 4);
}

#[tokio::test]
async fn a_stalled_run_that_wakes_after_pruning_is_fenced() {
    let (objects, store) = in_memory();
    let mut first = claim(&store).await;
    let (hold, stale) = (objects.hold(Operation::Put), at(1));
    let mut stalled = first.save(&stale).boxed();
    assert!((&mut stalled).now_or_never().is_none() && hold.is_reached());

    let mut second = claim(&store).await;
    for position in 100..110 {
        second.save(&at(position)).await.unwrap();
    }
    hold.release();
    assert!(matches!(stalled.await, Err(StateError::Fenced(_))));
    for position in 2..20 {
        assert!(matches!(first.save(&at(position)).await, Err(StateError::Fenced(_))));
    }
    assert_eq!(latest(&store).await, (12, at(109)));
    assert_eq!(second.save(&at(110)).await.unwrap(), 13);
}

#[tokio::test]
async fn a_claim_that_was_overtaken_takes_the_newer_state() {
    for saves in [1, 10] {
        let (objects, store) = in_memory();
        let mut first = claim(&store).await;
        let hold = objects.hold(Operation::Put);
        let mut claiming = try_claim(&store).boxed();
        assert!((&mut claiming).now_or_never().is_none());
        for position in 1..=saves {
            first.save(&at(position)).await.unwrap();
        }
        hold.release();
        assert_eq!(claiming.await.unwrap().1, at(saves));
        assert!(matches!(first.save(&at(99)).await, Err(StateError::Fenced(_))));
    }
}

#[tokio::test]
async fn a_failed_save_does_not_step_over_another_claim() {
    let (objects, store) = in_memory();
    let mut first = claim(&store).await;
    objects.inject(Operation::Put, Fault::Fail);
    assert!(matches!(first.save(&at(1)).await, Err(StateError::Store { .. })));
    claim(&store).await;
    assert!(matches!(first.save(&at(2)).await, Err(StateError::Fenced(_))));
}

#[tokio::test]
async fn a_claim_that_refuses_the_state_fences_nobody() {
    let (_, store) = in_memory();
    let mut first = claim(&store).await;
    assert!(store.claim(None, |_| Err(StateError::Incompatible("another job".into()))).await.is_err());
    assert_eq!(first.save(&at(1)).await.unwrap(), 2);
}

#[tokio::test]
async fn a_reader_whose_checkpoint_is_pruned_finds_the_newer_one() {
    let (objects, store) = in_memory();
    let mut writer = claim(&store).await;
    let hold = objects.hold(Operation::Get);
    let mut reading = latest(&store).boxed();
    assert!((&mut reading).now_or_never().is_none());
    for position in 1..=10 {
        writer.save(&at(position)).await.unwrap();
    }
    hold.release();
    assert_eq!(reading.await, (11, at(10)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_runs_that_race_for_a_local_folder_exactly_one_can_save() {
    let folder = tempfile::tempdir().unwrap();
    let racers = (0..6).map(|_| {
        let store = folder.path().into();
        tokio::spawn(async move { claim(&store).await })
    });
    let mut winners = 0;
    for mut writer in futures::future::try_join_all(racers).await.unwrap() {
        winners += usize::from(writer.save(&at(1)).await.is_ok());
    }
    assert_eq!(winners, 1);
}
