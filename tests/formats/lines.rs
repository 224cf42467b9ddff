//! JSON and LIBSVM.

use resview::formats::Format;
use resview::{Bool, Column, DType, LogicalType};

use super::{assert_refused, batch, defaults, gzip, ragged, read, without};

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
    assert_refused("a.jsonl", "[1, 2]", &defaults(), &["line 1", "not an object"]);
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

#[test]
fn json_reads_alike_in_every_layout() {
    let expected = batch([("q", Column::text(["a]},\"", "b"])), ("n", vec![3i64, 1].into())]);
    for text in [
        r#"[{"q":"a]},\"","n":3},{"q":"b","n":1}]"#,
        " [\r\n {\n  \"q\": \"a]},\\\"\",\n  \"n\": 3\n },\n {\"q\": \"b\", \"n\": 1}\n]\n\n",
        "{\n  \"q\": \"a]},\\\"\",\n  \"n\": 3\n}\n{\n  \"q\": \"b\",\n  \"n\": 1\n}\n",
        r#"{"q":{"7":"a]},\"","2":"b"},"n":{"7":3,"2":1}}"#,
    ] {
        assert_eq!(read("a.json", text, &defaults()).0, expected, "{text}");
    }
}

#[test]
fn a_json_array_is_cut_into_chunks_and_must_end() {
    let objects: Vec<String> =
        (0..2500).map(|n| format!("{{\"n\": {n}, \"pad\": \"{}\"}}", "},{".repeat(333))).collect();
    let open = format!("[{}", objects.join(",\n"));
    assert!(read("a.json", format!("{open}]"), &defaults()).0.values::<i64>("n").unwrap().iter().copied().eq(0..2500));
    assert_refused("a.json", &open, &defaults(), &["line 2500", "ends inside the array"]);
    assert_refused("a.json", format!("{open},\n{{\"n\": }}]"), &defaults(), &["line 2501", "invalid JSON"]);
    assert_refused("a.json", "[{\"a\": 1} {\"a\": 2}]", &defaults(), &["comma"]);
    assert_refused("a.json", "[{\"a\": 1}]\n[{\"a\": 2}]", &defaults(), &["line 2", "end of the array"]);
}

#[test]
fn a_table_in_one_object_is_not_one_row() {
    for text in [
        r#"{"a": [1, 2], "b": [3, 4]}"#,
        r#"{"a": {"x": 1, "y": 2}, "b": {"x": 3, "y": 4}}"#,
        r#"{"a": {"1704067200000": 1}}"#,
        r#"{"version": 2, "data": [{"a": 1}]}"#,
        r#"{"0": 1.5, "1": 2.5}"#,
    ] {
        assert_refused("a.json", text, &defaults(), &["records", "--format jsonl"]);
        assert_eq!(read("a.json", text, &defaults().format(Format::JsonLines)).0.rows(), 1);
        assert_eq!(read("a.jsonl", format!("{text}\n"), &defaults()).0.rows(), 1);
    }
}

#[test]
fn nan_is_missing_except_among_numbers() {
    let rows = [r#"{"t": NaN, "b": NaN, "l": NaN, "n": NaN}"#, r#"{"t": "NaN", "b": true, "l": [1], "n": 2}"#];
    // With the padding, the second row is in another chunk.
    for padding in [1, 1 << 20] {
        let found = read("a.jsonl", rows.join(&"\n".repeat(padding)), &defaults()).0;
        assert_eq!(found.column("t").unwrap(), &without(0, Column::text(["", "NaN"])));
        assert_eq!(found.column("b").unwrap(), &without(0, vec![Bool::FALSE, Bool::TRUE]));
        assert_eq!(found.column("l").unwrap(), &without(0, ragged(&[&[], &[1i64]])));
        assert!(found.column("n").unwrap().is_valid(0) && found.values::<f64>("n").unwrap()[0].is_nan());
    }
}

#[test]
fn a_key_of_mixed_kinds_can_be_kept_as_text() {
    let rows = [r#"{"c": [{"text": "what"}]}"#, r#"{"c": "hi"}"#];
    for padding in [1, 1 << 20] {
        let text = rows.join(&"\n".repeat(padding));
        assert_refused("a.jsonl", &text, &defaults(), &[&format!("line {}, column \"c\"", padding + 1), "--text"]);
        let found = read("a.jsonl", text, &defaults().text(["c"])).0;
        assert_eq!(found, batch([("c", Column::text([r#"[{"text": "what"}]"#, "hi"]))]));
    }
}

#[test]
fn half_an_emoji_becomes_the_replacement_character() {
    let (rows, notices) =
        read("a.jsonl", r#"{"t": "\ud83d\uDE00 \ud83d\ud83d\ude00 \uDE00 \\ud83d \ud55c\ud83d"}"#, &defaults());
    assert_eq!(rows, batch([("t", Column::text(["😀 \u{fffd}😀 \u{fffd} \\ud83d 한\u{fffd}"]))]));
    assert!(notices.contains("line 1") && notices.contains("U+FFFD"));
}

#[test]
fn keys_that_few_rows_share_are_refused() {
    let text: String = (0..5000).map(|key| format!("{{\"k{key}\": 1}}\n")).collect();
    assert_refused("a.jsonl", &text, &defaults(), &["lack more than", "--columns"]);
    assert_eq!(read("a.jsonl", text, &defaults().columns(["k7"])).0.rows(), 5000);
}

#[test]
fn nested_objects_share_one_limit_of_keys() {
    let wide = (0..130_000).map(|key| format!("\"{key}\":1")).collect::<Vec<_>>().join(",");
    let text = format!("{{\"a\": {{{wide}}}, \"b\": {{{wide}}}, \"c\": {{\"d\": 1}}}}\n");
    assert_refused("a.jsonl", text, &defaults(), &["column \"b\"", "limit of 250000", "--text"]);
}

fn indices(rows: &[&[u32]], width: u64) -> Column {
    ragged(rows).with_logical_type(LogicalType::SparseIndices(width)).unwrap()
}

#[test]
fn libsvm_with_comments_queries_and_empty_rows() {
    let text = "# header\n+1 qid:3 1:0.5 4:-2e3 # why\r\n\n-1 qid:3\n0.25\tqid:4  2:1 \n";
    let expected = batch([
        ("label", vec![1.0, -1.0, 0.25].into()),
        ("indices", indices(&[&[1, 4], &[], &[2]], 5)),
        ("values", ragged(&[&[0.5, -2000.0], &[], &[1.0]])),
        ("qid", vec![3i64, 3, 4].into()),
    ]);
    assert_eq!(read("train", text, &defaults()).0, expected);
    assert_eq!(read("train.txt.gz", gzip(text), &defaults()).0, expected);
    let narrow = read("train", text, &defaults().cast("values", DType::F32).width(9).index_base(1)).0;
    assert_eq!(narrow.column("indices").unwrap(), &indices(&[&[0, 3], &[], &[1]], 9));
    assert_eq!(narrow.column("values").unwrap(), &ragged(&[&[0.5f32, -2000.0], &[], &[1.0]]));
}

#[test]
fn libsvm_indices_are_stored_as_written() {
    for (text, expected) in [("1 0:1 3:2\n", &[0, 3][..]), ("1 3:2\n", &[3])] {
        assert_eq!(read("a.svm", text, &defaults()).0.column("indices").unwrap(), &indices(&[expected], 4));
    }
}

#[test]
fn a_weight_after_a_label_is_not_a_feature() {
    let text = "1:0.5 3:2\n0 4:1\n";
    assert_refused("a.svm", text, &defaults(), &["line 1", "--weights", "--no-weights"]);
    let weighted = read("a.svm", text, &defaults().weights(true)).0;
    assert_eq!(weighted.values::<f64>("label").unwrap()[..], [1.0, 0.0]);
    assert_eq!(weighted.values::<f64>("weight").unwrap()[..], [0.5, 1.0]);
    assert_eq!(weighted.values::<u32>("indices").unwrap()[..], [3, 4]);
    for (text, options) in [(text.to_owned(), defaults().weights(false)), (format!(" {text}"), defaults())] {
        assert_eq!(read("a.svm", text, &options).0.values::<u32>("indices").unwrap()[..], [1, 3, 4]);
    }
}

#[test]
fn libsvm_with_several_labels_and_wide_indices() {
    let rows = read("a.svm", "1,2 5000000000:1\n3 1:1\n", &defaults()).0;
    assert_eq!(rows.column("label").unwrap(), &ragged(&[&[1.0, 2.0], &[3.0]]));
    assert_eq!(rows.values::<u64>("indices").unwrap()[..], [5_000_000_000, 1]);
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
