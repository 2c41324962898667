use std::path::Path;

use hybrid_source_state::{Checkpoint, CheckpointStore, StateFile};

use crate::{at, claim, latest};

fn large(byte: u8) -> StateFile {
    StateFile::of_bytes(vec![byte; 2 * StateFile::SMALL].into())
}

fn with(files: &[&StateFile]) -> Checkpoint {
    let mut checkpoint = at(1);
    checkpoint.add_files(files.iter().map(|file| (*file).clone()));
    checkpoint
}

fn beside(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == "state")).collect()
}

#[tokio::test]
async fn a_file_is_written_once_and_deleted_when_no_kept_checkpoint_names_it() {
    let (folder, [lasting, passing]) = (tempfile::tempdir().unwrap(), [1, 2].map(large));
    let store = CheckpointStore::from(folder.path());
    claim(&store).await.save(&with(&[&lasting, &passing])).await.unwrap();
    let first = beside(folder.path());
    assert_eq!(first.len(), 2);

    let mut writer = claim(&store).await;
    for kept in [2, 2, 2, 2, 1] {
        writer.save(&with(&[&lasting])).await.unwrap();
        let names = beside(folder.path());
        assert!(names.len() == kept && names.iter().all(|name| first.contains(name)), "{names:?}");
    }
    let file = latest(&store).await.1.take_files().remove(0).open(folder.path()).await.unwrap();
    assert_eq!(file.read(0..file.size()).unwrap(), lasting.read(0..lasting.size()).unwrap());
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_missing_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let store = CheckpointStore::from(folder.path());
    claim(&store).await.save(&with(&[&large(1)])).await.unwrap();
    let (path, file) = (beside(folder.path()).remove(0), latest(&store).await.1.take_files().remove(0));
    for damage in [|path| std::fs::write(path, "short"), std::fs::remove_file] {
        damage(&path).unwrap();
        let message = file.open(folder.path()).await.unwrap_err().to_string();
        assert!(message.starts_with(&format!("{} is damaged", path.display())), "{message}");
    }
}

#[test]
fn a_checkpoint_as_bytes_has_the_files_that_are_in_memory() {
    let file = large(7);
    let copy = Checkpoint::from_bytes(&with(&[&file]).to_bytes()).unwrap().take_files().remove(0);
    assert_eq!((copy.id(), copy.read(0..2).unwrap()), (file.id(), vec![7, 7].into()));
}
