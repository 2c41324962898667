use hybrid_source_testkit::s3::Folder;

#[tokio::test]
#[ignore = "needs SeaweedFS"]
async fn a_folder_holds_its_own_objects_under_their_literal_names() {
    let (folder, other) = (Folder::new(), Folder::new());
    folder.put("day=1/a+b %41.txt", "first");
    folder.put("b", "second");
    assert_eq!(folder.list(), ["b", "day=1/a+b %41.txt"]);
    assert_eq!(folder.get("day=1/a+b %41.txt"), b"first");
    assert_eq!(other.list(), [""; 0]);
    folder.delete("b");
    assert_eq!(folder.list(), ["day=1/a+b %41.txt"]);
}
