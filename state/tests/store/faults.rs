use hybrid_source_state::StateError;
use hybrid_source_testkit::doubles::{Fault, Operation};
use object_store::ObjectStoreExt;

use crate::{at, claim, in_memory, latest, try_claim};

#[tokio::test]
async fn a_refused_write_leaves_the_last_checkpoint_and_its_number_is_tried_again() {
    let (objects, store) = in_memory();
    let mut writer = claim(&store).await;
    writer.save(&at(1)).await.unwrap();
    objects.inject(Operation::Put, Fault::Fail);
    let message = writer.save(&at(2)).await.unwrap_err().to_string();
    assert!(message.starts_with("cannot write InMemory/state/000000000003.checkpoint: "), "{message}");
    assert_eq!(latest(&store).await, (2, at(1)));
    assert_eq!(writer.save(&at(3)).await.unwrap(), 3);
}

#[tokio::test]
async fn a_write_that_landed_unseen_is_not_taken_for_another_run() {
    for (operation, fault) in [(Operation::Put, (|| Fault::LoseReply) as fn() -> _), (Operation::List, || Fault::Fail)]
    {
        for (next, number) in [(1, 2), (2, 3)] {
            let (objects, store) = in_memory();
            let mut writer = claim(&store).await;
            objects.inject(operation, fault());
            assert!(matches!(writer.save(&at(1)).await, Err(StateError::Store { .. })));
            assert_eq!(writer.save(&at(next)).await.unwrap(), number);
            assert_eq!(latest(&store).await, (number, at(next)));
        }
    }
}

#[tokio::test]
async fn a_torn_newest_checkpoint_is_an_error_until_an_older_one_is_asked_for() {
    let (objects, store) = in_memory();
    let mut writer = claim(&store).await;
    writer.save(&at(1)).await.unwrap();
    objects.inject(Operation::Put, Fault::Tear);
    assert!(writer.save(&at(2)).await.is_err());

    let Err(StateError::Damaged { what, older, .. }) = try_claim(&store).await else { panic!("it was claimed") };
    assert_eq!((what.as_str(), older), ("InMemory/state/000000000003.checkpoint", vec![1, 2]));
    let (writer, state) = store.claim(Some(2), |_| Ok::<_, StateError>(())).await.unwrap();
    assert_eq!((writer.last_number(), state), (4, at(1)));
    assert_eq!(latest(&store).await, (4, at(1)));
}

#[tokio::test]
async fn a_failed_read_is_neither_damage_nor_an_empty_store() {
    let (objects, store) = in_memory();
    claim(&store).await.save(&at(1)).await.unwrap();
    for (operation, fault) in
        [(Operation::Get, Fault::Tear), (Operation::Get, Fault::Fail), (Operation::List, Fault::Fail)]
    {
        objects.inject(operation, fault);
        assert!(matches!(try_claim(&store).await, Err(StateError::Store { .. })));
    }
    assert_eq!(latest(&store).await, (2, at(1)));
}

#[tokio::test]
async fn pruning_goes_oldest_first_and_catches_up_after_a_failure() {
    let (objects, store) = in_memory();
    let mut writer = claim(&store).await;
    objects.intercept(|operation, path| {
        (operation == Operation::Delete && path.as_ref().ends_with("02.checkpoint")).then_some(Fault::Fail)
    });
    for position in 2..=9 {
        writer.save(&at(position)).await.unwrap();
    }
    assert_eq!(store.numbers().await.unwrap(), Vec::from_iter(2..=9));
    objects.intercept(|_, _| None);
    writer.save(&at(10)).await.unwrap();
    assert_eq!(store.numbers().await.unwrap(), Vec::from_iter(6..=10));
}

#[tokio::test]
async fn running_out_of_numbers_is_an_error() {
    let (objects, store) = in_memory();
    let path = format!("state/{}.checkpoint", u64::MAX - 1);
    objects.put(&path.into(), at(1).to_bytes().into()).await.unwrap();
    let message = claim(&store).await.save(&at(2)).await.unwrap_err().to_string();
    assert!(message.contains("no higher number"), "{message}");
}
