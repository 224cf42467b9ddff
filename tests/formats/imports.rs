//! What all formats share: finding the files, choosing columns, the cache and progress.

use resview::{Array, Column, DType, Dataset, ErrorKind, Progress};

use super::{Folder, assert_refused, batch, defaults, read};

#[test]
fn an_import_is_skipped_until_a_source_or_an_option_changes() {
    let folder = Folder::new();
    let is_skipped = |options| folder.import(&["parts"], &options).unwrap().was_skipped();
    folder.put("parts/1.csv", "a\n1\n");
    assert_eq!(
        [is_skipped(defaults()), is_skipped(defaults()), is_skipped(defaults().force(true))],
        [false, true, false]
    );
    folder.put("parts/README.md", "notes");
    assert!(is_skipped(defaults()));
    folder.put("parts/2.csv", "a\n2\n");
    assert!(!is_skipped(defaults()));
    folder.put("parts/1.csv", "a\n3\n");
    assert_eq!(folder.rows(&["parts"], &defaults()), batch([("a", vec![3i64, 2].into())]));
    assert!(!is_skipped(defaults().cast("a", DType::U8)));
}

#[test]
fn a_touched_source_is_compared_by_its_bytes_or_imported_again() {
    let long_text = format!("n\n{}", "12\n".repeat(200_000)).into_bytes();
    let idx = [&[0, 0, 8, 1, 0, 8, 0, 0][..], &[b'2'; 8 << 16]].concat();
    let header = br#"{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    let tensors = [&(header.len() as u64).to_le_bytes()[..], header, b"2"].concat();
    for (name, mut bytes, is_compared) in [
        ("a.csv", long_text, true),
        ("a.idx", idx, true),
        ("a.safetensors", tensors, true),
        ("a.png", b"12\n".into(), false),
    ] {
        let folder = Folder::new();
        let is_skipped_after_writing = |bytes: &[u8]| {
            folder.put(name, bytes);
            folder.import(&[name], &defaults()).unwrap().was_skipped()
        };
        assert!(!is_skipped_after_writing(&bytes));
        assert!(folder.import(&[name], &defaults()).unwrap().was_skipped());
        assert_eq!(is_skipped_after_writing(&bytes), is_compared, "{name}");
        *bytes.iter_mut().rfind(|byte| **byte == b'2').unwrap() = b'3';
        assert!(!is_skipped_after_writing(&bytes), "{name}");
    }
}

#[test]
fn a_failed_import_leaves_the_old_dataset() {
    let folder = Folder::new();
    folder.put("a.csv", "a,b\n1,2\n");
    let before = folder.rows(&["a.csv"], &defaults());
    folder.put("a.csv", "a,b\n1,2\n1,2\n3\n");
    folder.refusal(&["a.csv"], &defaults());
    assert_eq!(Dataset::open(folder.path("out.resv")).unwrap().read(..).unwrap(), before);
}

#[test]
fn progress_counts_the_sources_and_can_cancel() {
    let (folder, progress) = (Folder::new(), Progress::new());
    folder.put("a.csv", "a\n1\n");
    folder.import(&["a.csv"], &defaults().progress(&progress)).unwrap();
    assert_eq!((progress.done(), progress.total()), (4, 4));
    progress.cancel();
    assert_eq!(folder.refusal(&["a.csv"], &defaults().force(true).progress(&progress)).kind(), ErrorKind::Cancelled);
}

#[test]
fn columns_are_picked_stacked_and_cast() {
    let text = "id,f0,f1,f2,y\n9,1,2.5,3,0\n8,4,5,6,1\n";
    let matrix = Column::new(Array::from(vec![1f32, 2.5, 3.0, 4.0, 5.0, 6.0]).reshape(&[2, 3]).unwrap()).unwrap();
    let expected = batch([("y", vec![0u8, 1].into()), ("x", matrix)]);
    for members in [&["f0", "f1", "f2"][..], &["f*"], &["f0..f2"]] {
        let options = defaults().stack("x", members.iter().copied()).columns(["y", "x"]);
        assert_eq!(read("a.csv", text, &options.cast("x", DType::F32).cast("y", DType::U8)).0, expected);
    }
    assert_refused("a.csv", text, &defaults().columns(["z"]), &["no column is named \"z\"", "\"f0\""]);
    assert_refused("a.csv", "a,b\n9007199254740993,0.5\n", &defaults().stack("x", ["*"]), &["column \"a\"", "--cast"]);
    assert_refused("a.csv", "a,b\n1,\n2,3\n", &defaults().stack("x", ["*"]), &["column \"b\"", "--cast"]);
}

#[test]
fn columns_and_arrays_are_renamed() {
    let swapped = defaults().rename("a", "b").rename("b", "a").cast("a", DType::U8);
    assert_eq!(read("a.csv", "a,b\n1,2\n", &swapped).0, batch([("b", vec![1u8].into()), ("a", vec![2i64].into())]));
    assert_refused("a.csv", "a,b\n1,2\n", &defaults().rename("a", "b"), &["--rename", "\"b\""]);
    let sparse = read("a.svm", "1 3:1\n", &defaults().rename("indices", "i")).0;
    assert_eq!(sparse.column("i").unwrap().logical_type(), &resview::LogicalType::SparseIndices(4));
    let folder = Folder::new();
    folder.put("a.safetensors", super::binary::safetensors(0));
    let imported = folder.import(&["a.safetensors"], &defaults().rename("w", "weight")).unwrap();
    assert_eq!(imported.dataset().array("weight").unwrap().shape(), [1, 2]);
}

#[test]
fn what_cannot_be_imported_is_named() {
    assert_refused("a.parquet", "version https://git-lfs.github.com/spec/v1\n", &defaults(), &["Git LFS"]);
    assert_refused("a.dat", [1, 0, 0, 200], &defaults(), &["--format"]);
    let folder = Folder::new();
    folder.put("a.csv", "a\n1\n");
    folder.put("b.jsonl", "{\"a\": 1}\n");
    assert_eq!(folder.refusal(&["a.csv", "b.jsonl"], &defaults()).kind(), ErrorKind::Ambiguous);
    assert_eq!(folder.refusal(&["none.csv"], &defaults()).kind(), ErrorKind::Io);
    assert!(folder.refusal(&["a.csv"], &defaults().index_base(0)).to_string().contains("--index-base"));
}
