//! A file system with neither hard links nor `RENAME_NOREPLACE`, as many mounts of object stores are.

use std::path::PathBuf;

use resview::dataset::{CommitOptions, commit};
use resview::{ErrorKind, Writer};

use super::{act_if_child, assert_success, child, injecting, run};
use crate::common::{scratch, write};
use crate::rows::{assert_holds, batch, hidden_in, part};

#[test]
fn files_and_parts_are_written_and_an_append_is_refused_at_the_start() {
    act_if_child(|_, root| {
        write(&root.join("file.resv"), &batch(0..5), 1024);
        let receipt = part(&root.join("data"), 0..7);
        std::fs::write(root.join("receipt"), receipt.to_string())?;
        let appended = Writer::append(root.join("data")).map(drop);
        let committed = commit(root.join("data"), &[receipt], &CommitOptions::new()).map(drop);
        for error in [appended.unwrap_err(), committed.unwrap_err()] {
            assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("hard links"), "{error:?}");
        }
        Ok(())
    });
    for refusal in ["EPERM", "EOPNOTSUPP", "ENOSYS"] {
        let root = scratch();
        let no_links = format!("inject=link,linkat:error={refusal}");
        assert_success(&run(&mut child(&injecting(&["inject=renameat2:error=EINVAL", &no_links]), "", root.path())));
        assert_holds(&root.path().join("file.resv"), 0..5);
        assert_eq!(hidden_in(root.path()), [] as [PathBuf; 0]);
        let receipt = std::fs::read_to_string(root.path().join("receipt")).unwrap();
        commit(root.path().join("data"), &[receipt.parse().unwrap()], &CommitOptions::new()).unwrap();
        assert_holds(&root.path().join("data"), 0..7);
    }
}
