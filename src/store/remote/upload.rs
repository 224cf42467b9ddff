//! Writing one object: in a single request if it is small, and else in parts, several of them in flight.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use object_store::multipart::PartId;
use object_store::path::Path as Key;
use object_store::{MultipartId, PutPayload};
use tempfile::NamedTempFile;

use super::bucket::{Bucket, GRACE};
use super::fault::Fault;
use super::network::Task;
use crate::error::{InFile, ensure, err};
use crate::parallel::Process;
use crate::store::draft::Draft;
use crate::store::{Expected, NewFile};
use crate::{Progress, Result};

/// An object has at most 10,000 parts, so their size doubles after each thousand. That reaches S3's largest object.
const FIRST_PART_BYTES: usize = 8 << 20;
const PARTS_PER_DOUBLING: usize = 1000;
const MOST_PARTS: usize = 10_000;

/// So many bytes are in flight, or two parts if that is more.
const BYTES_IN_FLIGHT: usize = 64 << 20;

/// Joining the parts can take a store as long as sending this much for each.
const JOINING_BYTES_PER_PART: usize = 64 << 10;

/// A file's content id lies in this many bytes at its end.
const ENDING_BYTES: usize = 64;

const ABORT_TIME: Duration = Duration::from_secs(4);

/// The local copy is given up at this size, unless the writer asks for more.
const FIRST_COPY_LIMIT: u64 = 32 << 20;

/// It belongs to the process that made it: a forked child can neither write, publish nor abort it.
#[derive(Debug)]
pub(super) struct Upload {
    bucket: Bucket,
    key: Key,
    url: PathBuf,
    shown: PathBuf,
    process: Process,
    /// The bytes that are in no part yet.
    unsent: Vec<u8>,
    written: u64,
    ending: Vec<u8>,
    /// From the first part until the object has its name.
    multipart: Option<MultipartId>,
    in_flight: VecDeque<Task<Result<PartId, Fault>>>,
    parts: Vec<PartId>,
    /// What is in parts cannot be read back before it is published.
    copy: Option<NamedTempFile>,
    copy_limit: u64,
}

impl Upload {
    pub(super) fn new(bucket: &Bucket, key: Key, url: &Path, shown: &Path) -> Self {
        Self {
            bucket: bucket.clone(),
            key,
            url: url.to_owned(),
            shown: shown.to_owned(),
            process: Process::current(),
            unsent: Vec::new(),
            written: 0,
            ending: Vec::new(),
            multipart: None,
            in_flight: VecDeque::new(),
            parts: Vec::new(),
            copy: None,
            copy_limit: FIRST_COPY_LIMIT,
        }
    }

    fn check_process(&self) -> Result<()> {
        let cause = "this writer was started before the process forked; start a new one";
        if self.process.has_forked() { Err(io::Error::other(cause).into()) } else { Ok(()) }
    }

    fn next_part(&self) -> usize {
        self.parts.len() + self.in_flight.len()
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART_BYTES << (self.next_part() / PARTS_PER_DOUBLING)
    }

    fn take(&mut self, bytes: &[u8]) -> Result<usize> {
        self.check_process()?;
        if self.unsent.len() >= self.part_bytes() {
            self.send_part()?;
        }
        if self.multipart.is_some() {
            self.unsent.reserve_exact(self.part_bytes() - self.unsent.len());
        }
        let bytes = &bytes[..bytes.len().min(self.part_bytes() - self.unsent.len())];
        self.unsent.extend_from_slice(bytes);
        self.written += bytes.len() as u64;
        self.ending.extend_from_slice(&bytes[bytes.len().saturating_sub(ENDING_BYTES)..]);
        self.ending.drain(..self.ending.len().saturating_sub(ENDING_BYTES));
        Ok(bytes.len())
    }

    /// Adds the unsent bytes to the local copy. It is seldom needed, so failing to keep it is no error yet.
    fn extend_copy(&mut self) {
        let copy = self.copy.take().filter(|_| self.written <= self.copy_limit);
        let is_first = self.next_part() == 0 && self.written <= self.copy_limit;
        let mut copy = if is_first { temporary_file() } else { copy };
        if copy.as_mut().is_some_and(|copy| copy.write_all(&self.unsent).is_ok()) {
            self.copy = copy;
        }
    }

    fn send_part(&mut self) -> Result<()> {
        let number = self.next_part();
        ensure!(number < MOST_PARTS, Limit, "an object has at most {MOST_PARTS} parts; append several files");
        self.extend_copy();
        let id = match &self.multipart {
            Some(id) => id.clone(),
            None => self.multipart.insert(self.begin()?).clone(),
        };
        self.wait_until_in_flight((BYTES_IN_FLIGHT / self.part_bytes()).max(2) - 1)?;
        let key = self.key.clone();
        let bytes = PutPayload::from(std::mem::take(&mut self.unsent));
        self.in_flight.push_back(self.bucket.start(|requests| async move {
            let cloud = requests.client.cloud()?;
            requests.writing(bytes.content_length(), || cloud.put_part(&key, &id, number, bytes.clone())).await
        })?);
        Ok(())
    }

    fn begin(&self) -> Result<MultipartId> {
        let key = self.key.clone();
        let begin = self.bucket.start(|requests| async move {
            let cloud = requests.client.cloud()?;
            requests.writing(0, || cloud.create_multipart(&key)).await
        })?;
        // Without its id, the upload could not be aborted.
        self.bucket.finish(begin, GRACE)
    }

    fn wait_until_in_flight(&mut self, most: usize) -> Result<()> {
        while self.in_flight.len() > most
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.parts.push(self.bucket.finish(oldest, Duration::ZERO)?);
        }
        Ok(())
    }

    fn send_rest(&mut self) -> Result<()> {
        self.check_process()?;
        if self.multipart.is_some() && !self.unsent.is_empty() {
            self.send_part()?;
        }
        self.wait_until_in_flight(0)
    }

    fn join_parts(&mut self, id: MultipartId) -> Result<()> {
        let key = self.key.clone();
        let parts = self.parts.clone();
        let ending = self.ending.clone();
        let len = self.written;
        let join = self.bucket.start(|requests| async move {
            let cloud = requests.client.cloud()?;
            let join = || cloud.complete_multipart(&key, &id, parts.clone());
            let Err(fault) = requests.writing(parts.len() * JOINING_BYTES_PER_PART, join).await else { return Ok(()) };
            if !fault.is_missing_object() {
                return Err(fault);
            }
            // The upload is gone. An attempt whose answer was lost may have completed it.
            let expected = Expected { bytes: Some(len), ..Expected::default() };
            let found =
                requests.get_ranges(&key, Vec::from_iter(Some(len - ending.len() as u64..len)), &expected).await;
            if found.is_ok_and(|found| found[0].bytes == ending) {
                return Ok(());
            }
            Err(Fault::Lasting(err!(Changed, "the upload was aborted by someone else, or by a rule of the bucket")))
        })?;
        self.bucket.finish(join, GRACE)?;
        self.multipart = None;
        Ok(())
    }

    fn put(&mut self) -> Result<()> {
        self.send_rest()?;
        if let Some(id) = self.multipart.clone() {
            return self.join_parts(id);
        }
        let key = self.key.clone();
        let bytes = PutPayload::from(std::mem::take(&mut self.unsent));
        self.bucket.finish(self.bucket.start(|requests| async move { requests.put(&key, &bytes).await })?, GRACE)
    }

    fn put_new(&mut self) -> Result<bool> {
        self.send_rest()?;
        let key = self.key.clone();
        if self.multipart.is_some() {
            // Parts cannot be joined on a condition. Only files with random names come this way.
            let is_free = self.bucket.run(|requests| async move {
                requests
                    .describe(&key)
                    .await
                    .map(|_| false)
                    .or_else(|fault| fault.is_missing_object().then_some(true).ok_or(fault))
            })?;
            return if is_free { self.put().map(|()| true) } else { Ok(false) };
        }
        let bytes = std::mem::take(&mut self.unsent);
        let claim = self.bucket.start(|requests| async move {
            if requests.put_new(&key, &bytes.clone().into()).await? {
                return Ok(true);
            }
            // An attempt whose answer was lost may have taken the name.
            match requests.get_whole(&key, |_| Ok(())).await {
                Err(fault) if fault.is_missing_object() => Ok(false),
                found => Ok(found? == bytes),
            }
        })?;
        self.bucket.finish(claim, GRACE)
    }

    fn abort(&self, id: MultipartId) -> Result<()> {
        let key = self.key.clone();
        let abort = self.bucket.start(|requests| async move {
            let cloud = requests.client.cloud()?;
            requests.writing(0, || cloud.abort_multipart(&key, &id)).await
        })?;
        wait_briefly(abort, ABORT_TIME).map(drop)
    }
}

/// A drop cannot be cancelled, so it waits only so long.
fn wait_briefly<T>(task: Task<T>, limit: Duration) -> Result<T> {
    let impatient = Progress::new();
    impatient.cancel();
    task.wait(&impatient, limit)
}

fn temporary_file() -> Option<NamedTempFile> {
    tempfile::Builder::new().prefix("resview-upload-").tempfile().ok()
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.take(bytes).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn target(&self) -> &Path {
        &self.shown
    }

    fn destination(&self) -> &Path {
        &self.url
    }

    fn scratch_directory(&self) -> PathBuf {
        std::env::temp_dir()
    }

    fn write_whole(&mut self, bytes: &[u8]) -> Result<()> {
        self.unsent = bytes.to_vec();
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.copy_limit = 0;
        self.send_rest().in_file(&self.shown)
    }

    fn take_name(&mut self) -> Result<()> {
        self.put().in_file(&self.shown)
    }

    fn claim_name(&mut self) -> Result<bool> {
        self.put_new().in_file(&self.shown)
    }

    fn sync_name(&self) -> Result<()> {
        Ok(())
    }

    fn successor(&self) -> Result<NewFile> {
        let mut next = Self::new(&self.bucket, self.key.clone(), &self.url, &self.shown);
        next.copy_limit = self.copy_limit;
        Ok(Box::new(next))
    }

    fn local_copy(&mut self) -> Result<&Path> {
        self.copy_limit = u64::MAX;
        self.extend_copy();
        self.copy.as_ref().map(NamedTempFile::path).ok_or_else(|| {
            let cause = "a column needs another type, and the rows that were sent cannot be written again";
            let advice =
                "give the first rows their types, write rows before arrays, or make room in the temporary directory";
            err!(SchemaMismatch, "{cause}; {advice}").in_file(&self.shown)
        })
    }

    fn limit_local_copy(&mut self, bytes: u64) {
        self.copy_limit = bytes;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.process.has_forked() {
            return std::mem::forget((std::mem::take(&mut self.in_flight), self.copy.take()));
        }
        // A part that arrives after the abort may be kept, and paid for.
        let start = Instant::now();
        self.in_flight.drain(..).for_each(|part| drop(wait_briefly(part, GRACE.saturating_sub(start.elapsed()))));
        if let Some(id) = self.multipart.take() {
            let _ = self.abort(id);
        }
    }
}
