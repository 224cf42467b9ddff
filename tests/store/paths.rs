//! Symbolic links and URLs as paths.

use std::fs;
use std::path::Path;

use resview::dataset::{Cache, CommitOptions, VacuumOptions, WriteOptions, commit, vacuum};
use resview::{Dataset, ErrorKind, Writer};

use crate::common::{scratch, write};
use crate::rows::{assert_holds, batch, files_in};

#[cfg(unix)]
#[test]
fn a_write_goes_through_links() {
    use std::os::unix::fs::symlink;

    let root = scratch();
    let at = |name: &str| root.path().join(name);
    fs::create_dir(at("disk")).unwrap();
    for (target, link) in [("disk/next", "link"), ("data.resv", "disk/next"), ("loop", "loop")] {
        symlink(target, at(link)).unwrap();
    }
    for numbers in [0..3, 3..9] {
        write(&at("link"), &batch(numbers.clone()), 1024);
        assert_holds(&at("disk/data.resv"), numbers);
    }
    fs::remove_file(at("disk/data.resv")).unwrap();
    let cache = Cache::new(at("link")).sources([root.path()]);
    cache.open_or_build(|writer| writer.write(&batch(0..5))).unwrap();
    assert_holds(&at("disk/data.resv"), 0..5);
    assert_eq!(cache.stale().unwrap(), None);
    assert_eq!(Writer::create(at("loop")).unwrap_err().path(), Some(&*at("loop")));
    assert!(["link", "disk/next", "loop"].iter().all(|link| at(link).is_symlink()));
    assert_eq!(files_in(root.path()).len(), 4);
}

#[test]
fn a_url_that_the_build_cannot_serve_is_no_local_path() {
    let root = scratch();
    let unbuilt: &[&str] = if cfg!(feature = "object-store") { &[] } else { &["s3://bucket/a", "s3:/bucket/a"] };
    for &url in ["hdfs://bucket/a", "hdfs:/bucket/a", "some+thing://a"].iter().chain(unbuilt) {
        let errors = [
            Dataset::open(url).unwrap_err(),
            Writer::create(url).unwrap_err(),
            Writer::append(url).unwrap_err(),
            Writer::create_part(url, &WriteOptions::new()).unwrap_err(),
            commit(url, &[], &CommitOptions::new()).unwrap_err(),
            vacuum(url, &VacuumOptions::new()).unwrap_err(),
            Cache::new(url).open_or_build(|_| unreachable!()).unwrap_err(),
            Cache::new(root.path().join("cache.resv")).sources([url]).stale().unwrap_err(),
        ];
        for error in errors {
            assert_eq!((error.kind(), error.path()), (ErrorKind::Unsupported, Some(Path::new(url))));
        }
    }
    assert!(!Path::new("s3:").exists() && !Path::new("hdfs:").exists());
    #[cfg(unix)]
    for local in ["./s3://bucket/a", "run:/a", "a/b://c"] {
        assert_eq!(Dataset::open(local).unwrap_err().kind(), ErrorKind::Io);
    }
}
