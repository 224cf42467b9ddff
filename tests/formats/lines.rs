//! JSON Lines and LIBSVM.

use resview::{Column, DType, LogicalType};

use super::{Folder, assert_refused, batch, defaults, gzip, ragged, read, without};

#[test]
fn json_lists_objects_and_absent_keys() {
    let text = "{\"id\": 9007199254740993, \"user\": {\"zip\": \"01234\"}, \"t\": [1, 2]}\r\n\r\n\
                {\"t\": [], \"id\": 2, \"score\": 1e-3}";
    let expected = batch([
        ("id", vec![(1i64 << 53) + 1, 2].into()),
        ("user.zip", without(1, Column::text(["01234", ""]))),
        ("t", ragged(&[&[1i64, 2], &[]])),
        ("score", without(0, vec![0.0, 0.001])),
    ]);
    assert_eq!(read("a.jsonl", text, &defaults()).0, expected);
    assert_eq!(read("a.json.gz", gzip(format!("\u{feff}{text}")), &defaults()).0, expected);
}

#[test]
fn json_keys_and_types_come_from_the_whole_file() {
    let usual = format!("{{\"a\": 1, \"b\": null, \"c\": [], \"pad\": \"{}\"}}\n", "x".repeat(1000)).repeat(1200);
    let rows = read("a.jsonl", usual.clone() + r#"{"a": 0.5, "b": [true], "c": ["x"], "d": 4}"#, &defaults()).0;
    let schema = resview::dataset::Schema::of(&rows).unwrap().to_string();
    assert_eq!(schema, "{a: f64, b: list<bool>?, c: list<text>, pad: text?, d: i64?}");
    assert_eq!(rows.values::<f64>("a").unwrap()[1199..], [1.0, 0.5]);
    assert_refused("a.jsonl", usual + r#"{"a": [1]}"#, &defaults(), &["line 1201, column \"a\"", "--columns"]);
}

#[test]
fn bad_json_is_reported_with_its_line() {
    assert_refused("a.jsonl", "{\"a\": 1}\n{\"a\": }\n", &defaults(), &["line 2", "character 7"]);
    assert_refused("a.jsonl", "[{\"a\": 1}]", &defaults(), &["line 1", "one whole object on each line"]);
    assert_refused("a.jsonl", "{\"a\": 1, \"a\": 2}", &defaults(), &["line 1, column \"a\"", "twice"]);
    assert_refused(
        "a.jsonl",
        "{\"t\": [1]}\n{\"t\": [65536]}",
        &defaults().cast("t", DType::U16),
        &["line 2, column \"t\""],
    );
    assert_refused("a.jsonl", format!("{{\"a\": {}{}}}", "[".repeat(40), "]".repeat(40)), &defaults(), &["limit"]);
    assert_refused("a.jsonl", format!("{{\"a\": {}", "[".repeat(100_000)), &defaults(), &["line 1"]);
}

fn indices(rows: &[&[u32]], width: u64) -> Column {
    ragged(rows).with_logical_type(LogicalType::SparseIndices(width)).unwrap()
}

#[test]
fn libsvm_with_comments_queries_and_empty_rows() {
    let text = "# header\n+1 qid:3 1:0.5 4:-2e3 # why\r\n\n-1 qid:3\n0.25\tqid:4  2:1 \n";
    let expected = batch([
        ("label", vec![1.0, -1.0, 0.25].into()),
        ("indices", indices(&[&[0, 3], &[], &[1]], 4)),
        ("values", ragged(&[&[0.5, -2000.0], &[], &[1.0]])),
        ("qid", vec![3i64, 3, 4].into()),
    ]);
    assert_eq!(read("train", text, &defaults()).0, expected);
    assert_eq!(read("train.txt.gz", gzip(text), &defaults()).0, expected);
    let narrow = read("train", text, &defaults().cast("values", DType::F32).width(9).index_base(0)).0;
    assert_eq!(narrow.column("indices").unwrap(), &indices(&[&[1, 4], &[], &[2]], 9));
    assert_eq!(narrow.column("values").unwrap(), &ragged(&[&[0.5f32, -2000.0], &[], &[1.0]]));
}

#[test]
fn the_index_base_is_decided_once_and_recorded() {
    let folder = Folder::new();
    folder.put("1.svm", "1 1:1 2:1\n");
    folder.put("2.svm", "1 0:1\n");
    for (names, base, expected) in
        [(&["1.svm"][..], "1", indices(&[&[0, 1]], 2)), (&["1.svm", "2.svm"], "0", indices(&[&[1, 2], &[0]], 3))]
    {
        let dataset = folder.import(names, &defaults()).unwrap().into_dataset();
        assert_eq!(dataset.metadata().unwrap()["libsvm.index_base"], base);
        assert_eq!(dataset.read(..).unwrap().column("indices").unwrap(), &expected);
    }
}

#[test]
fn libsvm_with_several_labels_and_wide_indices() {
    let rows = read("a.svm", "1,2 5000000000:1\n3 1:1\n", &defaults()).0;
    assert_eq!(rows.column("label").unwrap(), &ragged(&[&[1.0, 2.0], &[3.0]]));
    assert_eq!(rows.values::<u64>("indices").unwrap()[..], [4_999_999_999, 0]);
}

#[test]
fn bad_libsvm_is_reported_with_its_line() {
    assert_refused("a.svm", "1 1:1\n1 2:x\n", &defaults(), &["line 2, column \"values\"", "\"x\""]);
    assert_refused("a.svm", "1 1:1\n1 2:1.5.1 3:1\n", &defaults(), &["line 2, column \"values\"", "\"1.5.1\""]);
    assert_refused("a.svm", "1 1:1\ncat 2:1\n", &defaults(), &["line 2, column \"label\""]);
    assert_refused("a.svm", "1 1:1 -2:1\n", &defaults(), &["line 1", "index:value"]);
    assert_refused("a.svm", "1 2:1 1:1 2:3\n", &defaults(), &["index 2 appears twice"]);
    assert_refused("a.svm", "1 0:1\n", &defaults().index_base(1), &["line 1", "--index-base"]);
    assert_refused("a.svm", "1 1:1 4:1\n", &defaults().width(3), &["line 1", "--width 3"]);
}
