//! Who may use the files that are written. The children set their umask, and may give up root's powers.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use resview::Writer;
use resview::dataset::Cache;

use super::{act_if_child, assert_success, child, run};
use crate::common::{scratch, write};
use crate::rows::{append, batch, files_in, hidden_in};

const UMASK: [&str; 4] = ["sh", "-c", "umask 022 && exec \"$@\"", "sh"];

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

#[test]
fn a_replaced_file_keeps_its_mode_and_a_new_one_follows_its_sources() {
    act_if_child(|_, root| {
        let path = root.join("data.resv");
        let cache = Cache::new(&path).force(true);
        write(&path, &batch(0..1), 1024);
        for mode in [0o600, 0o640, 0o666, 0o444] {
            set_mode(&path, mode);
            let writer = Writer::create(&path)?;
            assert_eq!(mode_of(&hidden_in(root)[0]), mode);
            writer.finish()?;
            cache.open_or_build(|_| Ok(()))?;
            assert_eq!(mode_of(&path), mode);
        }
        let writer = Writer::create(&path)?;
        set_mode(&path, 0o600);
        writer.finish()?;
        assert_eq!(mode_of(&path), 0o600);

        let folder = root.join("folder");
        fs::create_dir(&folder)?;
        ["a", "b"].iter().try_for_each(|name| fs::write(folder.join(name), ""))?;
        for [of_folder, of_file, wanted] in [
            [0o755, 0o600, 0o600],
            [0o755, 0o640, 0o640],
            [0o755, 0o444, 0o644],
            [0o755, 0o666, 0o644],
            [0o700, 0o644, 0o600],
            [0o750, 0o644, 0o640],
        ] {
            fs::remove_file(&path)?;
            set_mode(&folder, of_folder);
            set_mode(&folder.join("a"), of_file);
            Cache::new(&path).sources([&folder]).open_or_build(|_| Ok(()))?;
            assert_eq!(mode_of(&path), wanted, "{of_folder:o} {of_file:o}");
        }

        let directory = root.join("directory");
        append(&directory, 0..1)?;
        files_in(&directory).iter().for_each(|file| set_mode(file, 0o600));
        append(&directory, 1..2)?;
        let stored = ["parts", "manifests"].map(|holder| files_in(&directory.join(holder))).concat();
        assert_eq!(Vec::from_iter(stored.iter().map(|file| mode_of(file))), [0o600; 4]);
        Ok(())
    });
    assert_success(&run(&mut child(&UMASK, "", scratch().path())));
}

#[test]
fn the_group_is_kept_or_else_loses_its_rights() {
    const TEAM: u32 = 4242;
    act_if_child(|_, root| {
        write(&root.join("old.resv"), &batch(0..1), 1024);
        Cache::new(root.join("new.resv")).sources([root.join("source")]).open_or_build(|_| Ok(())).map(drop)
    });
    let outsider = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    for (wrapper, wanted) in [(&[][..], (0o640, true)), (&outsider, (0o600, false))] {
        let root = scratch();
        for path in ["old.resv", "source"].map(|name| root.path().join(name)) {
            fs::write(&path, "").unwrap();
            set_mode(&path, 0o640);
            if chown(&path, None, Some(TEAM)).is_err() {
                return eprintln!("skipped: only root can give a file to any group");
            }
        }
        assert_success(&run(&mut child(&[wrapper, &UMASK].concat(), "", root.path())));
        for path in ["old.resv", "new.resv"].map(|name| root.path().join(name)) {
            assert_eq!((mode_of(&path), fs::metadata(&path).unwrap().gid() == TEAM), wanted, "{path:?}");
        }
    }
}
