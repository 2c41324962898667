use std::fs;

use hybrid_source_state::{CheckpointStore, StateError};

use crate::{at, claim, latest, try_claim};

#[tokio::test]
async fn a_folder_is_made_at_the_first_claim_and_not_by_looking() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("jobs/ordres été #1 100%");
    let store = CheckpointStore::from(&folder);
    assert!(store.latest().await.unwrap().is_none() && !folder.exists());
    claim(&store).await.save(&at(7)).await.unwrap();
    assert!(folder.join("000000000002.checkpoint").is_file());
    assert_eq!(latest(&CheckpointStore::from(folder)).await, (2, at(7)));
}

#[tokio::test]
async fn other_files_are_neither_read_nor_pruned() {
    let folder = tempfile::tempdir().unwrap();
    let strays = ["notes.txt", "99.checkpoint", "+00000000099.checkpoint", "000000000099.checkpoint.bak"];
    strays.iter().for_each(|name| fs::write(folder.path().join(name), "mine").unwrap());
    let store = folder.path().into();
    let mut writer = claim(&store).await;
    for position in 2..=8 {
        writer.save(&at(position)).await.unwrap();
    }
    assert_eq!(store.numbers().await.unwrap(), [4, 5, 6, 7, 8]);
    assert!(strays.iter().all(|name| folder.path().join(name).exists()));
}

#[tokio::test]
async fn an_emptied_newest_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (store, newest) = (folder.path().into(), folder.path().join("000000000002.checkpoint"));
    claim(&store).await.save(&at(1)).await.unwrap();
    fs::write(&newest, "").unwrap();
    let message = try_claim(&store).await.unwrap_err().to_string();
    assert_eq!(message, format!("{} is damaged: it is shorter than its header", newest.display()));
}

#[tokio::test]
async fn a_number_that_is_not_kept_is_refused_with_those_that_are() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().into();
    claim(&store).await;
    assert!(store.load(9).await.unwrap_err().to_string().ends_with("has no checkpoint 9; it has [1]"));
}

#[tokio::test]
async fn a_file_or_a_url_is_refused_as_a_folder() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(try_claim(&file.path().into()).await, Err(StateError::Store { .. })));
    let url = CheckpointStore::from("s3://bucket/state");
    assert!(try_claim(&url).await.unwrap_err().to_string().contains("it is a URL"));
    assert!(url.latest().await.unwrap_err().to_string().contains("it is a URL"));
}
