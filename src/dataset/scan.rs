//! Reading a dataset in order, a page at a time, ahead of the consumer.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, Weak};

use super::Dataset;
use super::reader::PageRows;
use crate::error::err;
use crate::file::{Access, IO_THREADS};
use crate::parallel::{Job, Prefetch, PrefetchLimits, cores};
use crate::resource::Pool;
use crate::{Batch, Host, MmapResource, Resource, Result, Space};

/// How to scan a dataset.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    rows: (Bound<u64>, Bound<u64>),
    memory_budget: usize,
    threads: usize,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            rows: (Bound::Unbounded, Bound::Unbounded),
            memory_budget: 512 << 20,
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
        Self { memory_budget, ..self }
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
        self.scan_into(
            options,
            Destination { pool: Pool::host(options.idle_bytes()), must_copy: false, deliver: Arc::new(Ok) },
        )
    }

    pub(crate) fn scan_into<S: Space>(&self, options: &ScanOptions, destination: Destination<S>) -> Result<Scan<S>> {
        let rows = self.resolve(options.rows)?;
        let threads = options.threads.min((rows.end - rows.start) as usize);
        let limits = PrefetchLimits {
            threads,
            bytes: options.memory_budget - options.idle_bytes(),
            jobs: (2 * options.threads).max(32),
        };
        let resident = Resident { limit: limits.bytes, spans: VecDeque::new(), bytes: 0, has_overflowed: false };
        let jobs = PageJobs { dataset: self.clone(), rows, budget: options.memory_budget, destination, resident };
        Prefetch::start(limits, jobs).map(Scan)
    }
}

/// Where pages are read to, and what a worker does with each.
pub(crate) struct Destination<S: Space> {
    pub(crate) pool: Pool,
    /// Whether warm pages too must be copied into the pool's buffers.
    pub(crate) must_copy: bool,
    pub(crate) deliver: Arc<dyn Fn(Batch) -> Result<Batch<S>> + Send + Sync>,
}

struct PageJobs<S: Space> {
    dataset: Dataset,
    /// Those still to do.
    rows: Range<u64>,
    budget: usize,
    destination: Destination<S>,
    resident: Resident,
}

impl<S: Space> PageJobs<S> {
    fn next_job(&mut self) -> Result<Job<Batch<S>>> {
        let PageRows { file, page, rows } = self.dataset.first_page_of(self.rows.clone())?;
        self.rows.start += rows.len() as u64;
        let plan = file.plan_page(page, self.dataset.columns())?;
        let (bytes, budget) = (plan.bytes(), self.budget);
        if bytes > budget {
            let error = err!(Limit, "the page takes {bytes} bytes, more than the memory budget of {budget}");
            return Err(error.in_page(plan.page.number).in_file(file.path()));
        }
        let access = match file.bulk_access(plan.main_span()) {
            Access::Mapped if self.destination.must_copy => Access::Buffered,
            access => access,
        };
        let mapping = file.mapped_resource().filter(|_| access == Access::Mapped);
        // The kernel maps whole folios, up to 2 MiB, so a sparse selection of columns brings in what lies between.
        let extent = plan.spans.first().map_or(0, |span| span.start as usize)
            ..plan.spans.last().map_or(0, |span| span.end as usize);
        let held = if mapping.is_some() { extent.len() } else { Pool::capacity_for(bytes) };
        let stale =
            self.resident.admit(MappedSpan { mapping: mapping.map_or_else(Weak::new, Arc::downgrade), extent, held });
        let (dataset, pool, deliver) =
            (self.dataset.clone(), self.destination.pool.clone(), self.destination.deliver.clone());
        let run = move || {
            stale.into_iter().for_each(MappedSpan::release);
            deliver(match rows.len() == plan.page.len() {
                true => file.read_page(&plan, dataset.columns(), access, &pool)?,
                false => file.read_rows(&plan.page, dataset.columns(), rows, access, &pool)?,
            })
        };
        Ok(Job { bytes: held, run: Box::new(run) })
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

/// The most recent spans that the scan has read. Mapped pages count as resident until they are given back.
struct Resident {
    limit: usize,
    /// Oldest first. Spans that were copied are here too, so that they push mapped ones out.
    spans: VecDeque<MappedSpan>,
    bytes: usize,
    has_overflowed: bool,
}

struct MappedSpan {
    mapping: Weak<MmapResource>,
    extent: Range<usize>,
    /// Its share of the budget.
    held: usize,
}

impl MappedSpan {
    fn release(self) {
        if let Some(mapping) = self.mapping.upgrade() {
            mapping.release_pages(self.extent);
        }
    }
}

impl Resident {
    /// Notes a page, and returns the older ones that must go when its job starts.
    fn admit(&mut self, span: MappedSpan) -> Vec<MappedSpan> {
        self.bytes += span.held;
        self.spans.push_back(span);
        let mut stale: Vec<MappedSpan> = Vec::new();
        // Each release interrupts the consumer's core to flush its TLB, so several pages go at once.
        if self.excess() <= self.limit / 4 {
            return stale;
        }
        while self.excess() > 0
            && let Some(oldest) = self.spans.pop_front()
        {
            self.bytes -= oldest.held;
            self.has_overflowed = true;
            match stale.last_mut() {
                Some(last) if last.mapping.ptr_eq(&oldest.mapping) && last.extent.end <= oldest.extent.start => {
                    last.extent.end = oldest.extent.end;
                }
                _ => stale.push(oldest),
            }
        }
        stale
    }

    /// The bytes beyond what can be in flight and two more pages: one that is given back while the consumer still reads
    /// it would be faulted in again, and stay.
    fn excess(&self) -> usize {
        let oldest: usize = self.spans.iter().take(2).map(|span| span.held).sum();
        (self.bytes - oldest).saturating_sub(self.limit)
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        // Data that fits the budget stays mapped for the next scan.
        if self.has_overflowed {
            self.spans.drain(..).for_each(MappedSpan::release);
        }
    }
}
