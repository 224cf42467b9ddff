//! Reading a dataset in order, a page at a time, ahead of the consumer.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use super::reader::Dataset;
use super::resident::{MappedSpan, ResidentPages};
use crate::error::err;
use crate::file::IO_THREADS;
use crate::parallel::{Job, Prefetch, PrefetchLimits, cores};
use crate::resource::Pool;
use crate::store::Reuse;
use crate::table::{Access, Fetch, PageRest, read_batch};
use crate::{Batch, Host, Result, Space};

/// Rows that lie in no pages come in batches of about this size, and are measured so many at a time.
const DERIVED_PAGE_BYTES: usize = 4 << 20;
const ROWS_PER_MEASURE: u64 = 32 << 10;

/// How to scan a dataset.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    rows: (Bound<u64>, Bound<u64>),
    memory_budget: usize,
    has_own_budget: bool,
    pin_cache: Option<u64>,
    threads: usize,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            rows: (Bound::Unbounded, Bound::Unbounded),
            memory_budget: 512 << 20,
            has_own_budget: false,
            pin_cache: None,
            threads: cores().clamp(IO_THREADS, 16),
        }
    }
}

impl ScanOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Scans only these rows. Default: all.
    #[must_use]
    pub fn rows(self, rows: impl RangeBounds<u64>) -> Self {
        Self { rows: (rows.start_bound().cloned(), rows.end_bound().cloned()), ..self }
    }

    /// The most bytes that the scan holds in buffers or keeps mapped; batches that the caller holds do not count. It
    /// must have room for a page. Default: 512 MiB.
    #[must_use]
    pub fn memory_budget(self, memory_budget: usize) -> Self {
        Self { memory_budget, has_own_budget: true, ..self }
    }

    /// For a scan to a device, the most bytes of the page cache that the process may have pinned; 0 turns pinning off.
    /// The default is [a loader's](crate::loader::LoaderOptions::pin_cache).
    #[must_use]
    pub fn pin_cache(self, bytes: u64) -> Self {
        Self { pin_cache: Some(bytes), ..self }
    }

    #[cfg(feature = "cuda")]
    pub(super) fn pin_rule(&self, wanted_bytes: u64) -> crate::upload::PinRule {
        let memory_budget = self.has_own_budget.then_some(self.memory_budget as u64);
        crate::upload::PinRule { pin_cache: self.pin_cache, memory_budget, wanted_bytes }
    }

    /// The threads that read and verify. Default: one for each core, from 8 to 16, since most wait for the disk.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: threads.clamp(1, 256), ..self }
    }

    /// Half the budget is in flight and half may lie unused, so that a steady scan neither frees nor allocates.
    pub(crate) fn idle_bytes(&self) -> usize {
        self.memory_budget / 2
    }
}

/// The pages of a dataset, in order. It ends after an error, and stops its threads when dropped.
pub struct Scan<S: Space = Host>(Prefetch<Batch<S>>);

impl<S: Space> Iterator for Scan<S> {
    type Item = Result<Batch<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl<S: Space> fmt::Debug for Scan<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}

impl Dataset {
    /// Yields the rows a page at a time, read and verified ahead on worker threads.
    ///
    /// ```
    /// use resview::dataset::ScanOptions;
    /// # use resview::{Batch, Column, Dataset, Writer};
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("train.resv");
    /// # let mut writer = Writer::create(&path)?;
    /// # writer.write(&Batch::new([("count", Column::from(vec![2u64; 1000]))])?)?;
    /// # writer.finish()?;
    ///
    /// let mut total = 0;
    /// for page in Dataset::open(&path)?.scan(&ScanOptions::new().memory_budget(64 << 20))? {
    ///     total += page?.values::<u64>("count")?.iter().sum::<u64>();
    /// }
    /// assert_eq!(total, 2000);
    /// # Ok::<(), resview::Error>(())
    /// ```
    pub fn scan(&self, options: &ScanOptions) -> Result<Scan> {
        let pool = Pool::host(options.idle_bytes());
        let read = Arc::new(move |dataset: &Self, rows, access| dataset.read_page(rows, access, &pool));
        self.scan_into(options, PageSink { access: Access::Borrow, read })
    }

    pub(super) fn read_page(&self, rows: Range<u64>, access: Access, pool: &Pool) -> Result<Batch> {
        let mut allocate = self.allocator(pool, self.file_of(rows.start))?;
        read_batch(&**self.table(), &[rows], &mut Fetch::new(access, Reuse::Once, self.scratch()), &mut allocate)
    }

    pub(crate) fn scan_into<S: Space>(&self, options: &ScanOptions, sink: PageSink<S>) -> Result<Scan<S>> {
        let rows = self.resolve(options.rows)?;
        let threads = options.threads.min((rows.end - rows.start) as usize);
        let limits = PrefetchLimits {
            threads,
            bytes: options.memory_budget - options.idle_bytes(),
            jobs: (2 * options.threads).max(32),
        };
        let resident = ResidentPages::new(limits.bytes);
        let jobs = PageJobs {
            dataset: self.clone(),
            rows,
            budget: options.memory_budget,
            sink,
            resident,
            measured: VecDeque::new(),
        };
        Prefetch::start(limits, jobs).map(Scan)
    }
}

/// How a worker makes a batch of some rows.
pub(crate) struct PageSink<S: Space> {
    /// For rows that lie in a page.
    pub(crate) access: Access,
    pub(crate) read: Arc<ReadPage<S>>,
}

type ReadPage<S> = dyn Fn(&Dataset, Range<u64>, Access) -> Result<Batch<S>> + Send + Sync;

struct PageJobs<S: Space> {
    dataset: Dataset,
    /// Those still to do.
    rows: Range<u64>,
    budget: usize,
    sink: PageSink<S>,
    resident: ResidentPages,
    /// The bytes of each of the next rows, if those lie in no pages.
    measured: VecDeque<u64>,
}

impl<S: Space> PageJobs<S> {
    fn next_job(&mut self) -> Result<Job<Batch<S>>> {
        match self.dataset.table().page_at(self.rows.start)? {
            Some(page) => self.job_for_page(&page),
            None => self.job_for_rows(),
        }
    }

    fn job_for_rows(&mut self) -> Result<Job<Batch<S>>> {
        let start = self.rows.start;
        if self.measured.is_empty() {
            let rows = start..self.rows.end.min(start + ROWS_PER_MEASURE);
            let mut fetch = Fetch::new(Access::Copy, Reuse::Again, self.dataset.scratch());
            self.measured.extend(self.dataset.table().measure(&[rows], &mut fetch)?.iter().map(|size| size.bytes));
        }
        let cap = DERIVED_PAGE_BYTES.min(self.budget / 8) as u64;
        let mut bytes = 0u64;
        while let Some(more) = self.measured.pop_front_if(|more| bytes == 0 || bytes.saturating_add(*more) <= cap) {
            bytes += more;
            self.rows.start += 1;
        }
        if bytes > self.budget as u64 {
            let error = err!(Limit, "row {start} takes {bytes} bytes, more than the memory budget of {}", self.budget);
            return Err(error.in_file(self.dataset.path()));
        }
        Ok(self.job(start..self.rows.start, Access::Copy, Pool::capacity_for(bytes as usize), Vec::new()))
    }

    fn job_for_page(&mut self, page: &PageRest) -> Result<Job<Batch<S>>> {
        let rows = self.rows.start..self.rows.end.min(page.end);
        self.rows.start = rows.end;
        if page.bytes > self.budget {
            let error =
                err!(Limit, "the page takes {} bytes, more than the memory budget of {}", page.bytes, self.budget);
            return Err(error.in_page(page.number).in_file(page.file.path()));
        }
        let access = self.sink.access;
        let lends_views = access == Access::Borrow && self.dataset.lends_views();
        // The kernel maps whole folios, up to 2 MiB, so a sparse selection of columns brings in what lies between.
        let extent = page.span.start as usize..page.span.end as usize;
        let (held, stale) = match lends_views.then(|| page.file.mapped()).flatten() {
            Some(mapped) => (extent.len() + page.compressed_bytes, self.resident.admit(mapped.resource(), extent)),
            None => (Pool::capacity_for(page.bytes), Vec::new()),
        };
        // Stored bytes wait beside what they decode to.
        let decoding = page.compressed_bytes.min((page.span.end - page.span.start) as usize);
        Ok(self.job(rows, access, held + decoding, stale))
    }

    fn job(&self, rows: Range<u64>, access: Access, held: usize, stale: Vec<MappedSpan>) -> Job<Batch<S>> {
        let dataset = self.dataset.clone();
        let read = Arc::clone(&self.sink.read);
        let run = move || {
            stale.into_iter().for_each(|span| span.release());
            read(&dataset, rows, access)
        };
        Job { bytes: held, run: Box::new(run) }
    }
}

impl<S: Space> Iterator for PageJobs<S> {
    type Item = Result<Job<Batch<S>>>;

    fn next(&mut self) -> Option<Self::Item> {
        let job = (!self.rows.is_empty()).then(|| self.next_job())?;
        if job.is_err() {
            self.rows = 0..0;
        }
        Some(job)
    }
}
