//! A directory dataset of format 1, which every release must read the same. Its files are never made afresh.
//!
//! Manifest 1 holds part 0. Manifest 2 replaces that with parts 1 and 2, and is the base of manifest 3, which adds part 3.

use std::fs;
use std::path::{Path, PathBuf};

use resview::dataset::{CommitOptions, Field, Part, Schema, VacuumOptions, commit, vacuum};
use resview::{Batch, Bool, Column, DType, Dataset, LogicalType};

use crate::common::{MODES, open, scratch};
use crate::rows::{append_batch, files_in};

const ID: &str = "33ef23208042370122d7c8dc728e2098";

fn pinned() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/format-1")
}

fn rows() -> Batch {
    let label = Column::from(vec![10i32, 11, 12, 0, 14])
        .with_validity([1, 1, 1, 0, 1].map(|flag| Bool::from(flag == 1)).to_vec());
    Batch::new([("label", label.unwrap()), ("text", Column::text(["a", "", "été", "d", "e"]))]).unwrap()
}

fn copy(folders: &[&str]) -> tempfile::TempDir {
    let root = scratch();
    for folder in folders {
        fs::create_dir(root.path().join(folder)).unwrap();
        for file in files_in(&pinned().join(folder)) {
            fs::copy(&file, root.path().join(file.strip_prefix(pinned()).unwrap())).unwrap();
        }
    }
    root
}

#[test]
fn it_reads_the_same() {
    let label = Field::new("label", DType::I32).with_nullable(0).with_metadata("unit", "class");
    let text = Field::new("text", DType::U8).with_depth(1).with_logical_type(LogicalType::Text);
    let schema = Schema::new([label, text]).unwrap();
    // A file system that holds sources may lack direct I/O.
    let root = copy(&["parts", "manifests"]);
    for mode in MODES {
        let dataset = open(root.path(), mode).unwrap();
        dataset.verify().unwrap();
        assert_eq!((&dataset.id().to_string()[..], dataset.schema()), (ID, &schema));
        assert_eq!(dataset.read(..).unwrap(), rows());
        assert_eq!(dataset.array("mean").unwrap().view::<f32>().unwrap()[..], [2.0, 0.5]);
        let metadata = [("part", "3"), ("source", "pinned")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(dataset.metadata().unwrap(), metadata.into());
    }
}

#[test]
fn its_receipts_still_commit_to_the_same_bytes() {
    let receipts = [
        "resv-part-1:00000000000000000000000000000000:c77b6525b71cba3b336eb7dfff0df9db:1",
        "resv-part-1:00000000000000000000000000000001:6cc36c61a5a74e35c392e93e97d5a88e:2",
        "resv-part-1:00000000000000000000000000000002:1acb87cd271665634af943e1676f9215:1",
        "resv-part-1:00000000000000000000000000000003:dc02b1e520066cf1328a61650fda09ee:2",
    ];
    let (root, parts) = (copy(&["parts"]), receipts.map(|receipt| receipt.parse::<Part>().unwrap()));
    commit(root.path(), &parts[..1], &CommitOptions::new()).unwrap();
    commit(root.path(), &parts[1..3], &CommitOptions::new().replace(true)).unwrap();
    assert_eq!(commit(root.path(), &parts[3..], &CommitOptions::new()).unwrap().to_string(), ID);
    // Which manifests become bases is the writer's choice, so the third may differ.
    let first_two =
        |root: &Path| files_in(&root.join("manifests")).into_iter().take(2).map(|file| fs::read(file).unwrap());
    assert_eq!(Vec::from_iter(first_two(root.path())), Vec::from_iter(first_two(&pinned())));
}

#[test]
fn it_can_be_vacuumed_and_appended_to() {
    let root = copy(&["parts", "manifests"]);
    let removed = [format!("parts/{:032}.resv", 0), format!("manifests/{:020}.manifest", 1)];
    assert_eq!(
        vacuum(root.path(), &VacuumOptions::new().grace(std::time::Duration::ZERO)).unwrap().removed(),
        removed.map(|name| root.path().join(name))
    );
    append_batch(root.path(), &rows()).unwrap();
    let dataset = Dataset::open(root.path()).unwrap();
    assert_eq!([dataset.read(..5).unwrap(), dataset.read(5..).unwrap()], [rows(), rows()]);
}

#[test]
fn a_cache_stays_fresh() {
    let root = scratch();
    let (path, source) = (root.path().join("cache.resv"), root.path().join("source.txt"));
    fs::copy(pinned().with_file_name("format-1-cache.resv"), &path).unwrap();
    fs::write(&source, "pinned").unwrap();
    crate::rows::set_modified(&source, std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000));
    for by_content in [false, true] {
        let cache = resview::dataset::Cache::new(&path).sources([&source]).key("v1").by_content(by_content);
        assert_eq!(cache.open_or_build(|_| unreachable!()).unwrap().0.read(..).unwrap(), rows());
    }
}

/// Its note has only the sizes and times of its source, which prove nothing.
#[test]
fn a_cache_with_no_hashes_opens_and_is_built_once_more() {
    let root = scratch();
    let path = root.path().join("cache.resv");
    let source = root.path().join("source.txt");
    fs::copy(pinned().with_file_name("format-1-cache-by-time.resv"), &path).unwrap();
    fs::write(&source, "PINNED").unwrap();
    crate::rows::set_modified(&source, std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000));
    assert_eq!(Dataset::open(&path).unwrap().read(..).unwrap().values::<i64>("n").unwrap()[..], [1, 2, 3]);
    let cache = resview::dataset::Cache::new(&path).sources([&source]).key("v1");
    let built = cache.open_or_build(|writer| writer.write(&rows())).unwrap().1;
    assert_eq!((built, cache.stale().unwrap()), (Some(resview::dataset::Stale::Unrecorded), None));
}
