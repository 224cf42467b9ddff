//! The log of a Delta table, with a NUL between its commits. The rows are those of the files that a plain replay leaves.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use resview::formats::ImportOptions;
use serde_json::{Value, json};

use super::imported::rows_of;
use super::parquet_footer::parquet_of;

/// The one row of each has its position here.
const FILES: [&str; 3] = ["a", "b", "c"];

pub fn seeds() -> Vec<Vec<u8>> {
    let table = |kind: &str| {
        let schema = json!({"fields": [{"name": "k", "type": kind}]}).to_string();
        let protocol = json!({"protocol": {"minReaderVersion": 3, "readerFeatures": ["timestampNtz"]}});
        format!("{protocol}\n{}", json!({"metaData": {"schemaString": schema, "partitionColumns": ["k"]}}))
    };
    let add = |path, value| json!({"add": {"path": path, "modificationTime": 7, "partitionValues": {"k": value}}});
    let remove = json!({"remove": {"path": "a", "deletionVector": null}});
    let log = |(kind, value)| {
        format!("{}\n{}\0{}\n{remove}\0{}", table(kind), add("a", value), add("b", ""), add("c", value))
    };
    [("short", "12"), ("timestamp", "2020-01-02 03:04:05"), ("decimal(3,1)", "1.5")].map(log).map(Vec::from).into()
}

pub fn check(log: &[u8]) -> bool {
    static CONTENTS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| [0, 1, 2].map(parquet_of));
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in FILES.iter().zip(&*CONTENTS) {
        std::fs::write(directory.path().join(name), contents).unwrap();
    }
    let log_folder = directory.path().join("_delta_log");
    std::fs::create_dir(&log_folder).unwrap();
    let commits: Vec<&[u8]> = log.split(|&byte| byte == 0).take(8).collect();
    for (version, commit) in commits.iter().enumerate() {
        std::fs::write(log_folder.join(format!("{version:020}.json")), commit).unwrap();
    }
    let Some(rows) = rows_of(directory.path(), &ImportOptions::new()) else { return false };

    let mut live = BTreeSet::new();
    for action in commits.iter().flat_map(|commit| serde_json::Deserializer::from_slice(commit).into_iter()) {
        let action: Value = action.unwrap();
        live.extend(action["add"]["path"].as_str().map(str::to_owned));
        live.retain(|path| action["remove"]["path"] != **path || !action["remove"]["deletionVector"].is_null());
        // A path has other spellings, which a plain replay does not know.
        let mut paths = ["add", "remove"].iter().filter_map(|kind| action[kind]["path"].as_str());
        if paths.any(|path| path.contains(['%', '/'])) {
            return true;
        }
    }
    let mut found: Vec<&str> = rows.values::<i64>("n").unwrap().iter().map(|&file| FILES[file as usize]).collect();
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(&live));
    true
}
