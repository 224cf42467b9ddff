//! A file on its way into a store.

use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Result;

pub(crate) type NewFile = Box<dyn Draft>;

/// A file that appears whole or not at all. Dropping it before it has its name leaves nothing behind.
pub(crate) trait Draft: Write + Debug + Send + Sync {
    /// What errors name.
    fn target(&self) -> &Path;

    /// Where it will lie, whatever becomes of the working directory.
    fn destination(&self) -> &Path;

    /// A local directory for the writer's temporary files.
    fn scratch_directory(&self) -> PathBuf;

    /// Writes all the contents, in a way that leaves [`claim_name`](Self::claim_name) atomic.
    fn write_whole(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.write_all(bytes)?)
    }

    /// Does the slow step of publishing ahead, so that the caller can still back out after it. No write may follow.
    fn sync(&mut self) -> Result<()>;

    /// Takes the place of whatever has the name.
    fn take_name(&mut self) -> Result<()>;

    /// Takes the name unless that exists: then the answer is `false`. After an error it may have the name all the same.
    fn claim_name(&mut self) -> Result<bool>;

    /// Makes the name that was taken durable.
    fn sync_name(&self) -> Result<()>;

    fn publish(&mut self) -> Result<()> {
        self.take_name()?;
        self.sync_name()
    }

    /// An empty draft for the same place.
    fn successor(&self) -> Result<NewFile>;

    /// A local file with all that has been written. The draft can then only be dropped.
    fn local_copy(&mut self) -> Result<&Path>;

    /// Lets a draft that is not local give up its [`local_copy`](Self::local_copy) once that passes this size.
    fn limit_local_copy(&mut self, _bytes: u64) {}
}
