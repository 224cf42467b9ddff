//! Which files of a folder are its data. Folders from other tools' own writers are tested in python/tests.

use resview::{Column, ErrorKind};

use super::{Folder, batch, defaults, without};

#[test]
fn a_split_must_be_chosen() {
    let folder = Folder::new();
    folder.put("d/train/0.csv", "a,b\n1,2\n");
    folder.put("d/test/0.csv", "a,b\n3,4\n");
    for source in ["d", "d/*/*.csv"] {
        assert_eq!(folder.refusal(&[source], &defaults()).kind(), ErrorKind::Ambiguous);
        assert_eq!(folder.rows(&[source], &defaults().split("test").columns(["a"])), batch([("a", vec![3i64].into())]));
    }
}

#[test]
fn partitions_are_columns_in_every_format_of_text() {
    for (extension, content) in [("csv", "label,b\n1,2\n"), ("jsonl", "{\"label\": 1}\n"), ("svm", "1 3:1\n")] {
        let folder = Folder::new();
        folder.put(&format!("d/year=2020/city=a%2Fb/0.{extension}"), content);
        folder.put(&format!("d/year=__HIVE_DEFAULT_PARTITION__/city=c/0.{extension}"), content);
        let rows = folder.rows(&["d"], &defaults());
        assert_eq!(rows.column("year").unwrap(), &without(1, vec![2020i64, 0]));
        assert_eq!(rows.column("city").unwrap(), &Column::text(["a/b", "c"]));
    }
}
