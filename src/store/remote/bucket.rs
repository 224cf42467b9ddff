//! Requests that outlast passing faults.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::list::{PaginatedListOptions, PaginatedListResult};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt, PutMode, PutPayload};

use super::client::{Client, Offer};
use super::fault::Fault;
use super::network::{Network, Task};
use super::settings::Settings;
use super::spans::Excerpt;
use crate::error::err;
use crate::resource::list_for;
use crate::store::Expected;
use crate::{Progress, Result};

/// Until a store has answered once, a fault is more likely a wrong endpoint than a passing one.
const RETRY_TIME_AT_FIRST: Duration = Duration::from_secs(3);

/// For this long after a request has run out of time, new ones get one attempt, until any succeeds. A batch may need
/// hundreds, and its error would otherwise wait for them all.
const DOWN_MILLISECONDS: u64 = 500;

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// An attempt fails once the server has been silent for as long as it may be retried, within these bounds.
const SILENCE: Range<Duration> = Duration::from_secs(2)..Duration::from_secs(10);

/// Nothing shows how far a put has come, so it gets the time that this rate needs.
const SLOWEST_BYTES_PER_SECOND: u64 = 32 << 10;

/// How long a request that tidies up, or whose outcome matters, may go on after a cancellation.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// The requests of one read that are in flight at once.
const RANGES_AT_ONCE: usize = 32;

/// A bucket or a web server. It holds nothing that a fork would break.
#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub(super) settings: Arc<Settings>,
    pub(super) progress: Progress,
    health: Arc<Health>,
}

/// What the requests of one store tell each other.
#[derive(Debug)]
struct Health {
    made: Instant,
    /// In milliseconds since `made`; 0 while the store works.
    is_down_until: AtomicU64,
}

impl Health {
    fn milliseconds(&self) -> u64 {
        self.made.elapsed().as_millis() as u64
    }
}

impl Bucket {
    pub(super) fn new(settings: Settings, progress: Progress) -> Self {
        let health = Health { made: Instant::now(), is_down_until: 0.into() };
        Self { settings: Arc::new(settings), progress, health: Arc::new(health) }
    }

    pub(super) fn start<T: Send + 'static, F>(&self, work: impl FnOnce(Requests) -> F) -> Result<Task<Result<T, Fault>>>
    where
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        let network = Network::current()?;
        let requests = Requests { bucket: self.clone(), client: network.client(&self.settings)?, network };
        Ok(network.spawn(Box::pin(work(requests))))
    }

    pub(super) fn finish<T>(&self, task: Task<Result<T, Fault>>, grace: Duration) -> Result<T> {
        task.wait(&self.progress, grace)?.map_err(|fault| fault.into_error(&self.settings))
    }

    /// Blocks until some requests are done, have failed for good or are cancelled.
    pub(super) fn run<T: Send + 'static, F>(&self, work: impl FnOnce(Requests) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        self.finish(self.start(work)?, Duration::ZERO)
    }
}

/// A bucket, on the network's threads.
pub(super) struct Requests {
    bucket: Bucket,
    pub(super) client: Arc<Client>,
    network: &'static Network,
}

impl Requests {
    /// Makes attempts until one succeeds, a fault is lasting or the time is up.
    async fn retried<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let Bucket { settings, health, .. } = &self.bucket;
        let is_down = health.milliseconds() < health.is_down_until.load(Relaxed);
        let (mut first_attempt, mut first_fault) = (None, None);
        let mut pause = FIRST_PAUSE;
        loop {
            let permit = self.network.requests.acquire().await;
            let first_attempt = *first_attempt.get_or_insert_with(Instant::now);
            let authorised = Fault::noting_refusals(self.in_time(self.client.authorise())).await;
            let outcome = match authorised {
                Ok(()) => attempt().await,
                Err(fault) => Err(fault.in_credentials()),
            };
            drop(permit);
            if outcome.as_ref().err().is_none_or(|fault| fault.status().is_some()) {
                self.client.has_answered.store(true, Relaxed);
            }
            if !outcome.as_ref().is_err_and(Fault::may_pass) {
                health.is_down_until.store(0, Relaxed);
                return outcome;
            }
            let left = if self.client.has_answered.load(Relaxed) {
                // On a slow link, one attempt can outlast the time for retries.
                settings.retry_time.saturating_sub(first_fault.get_or_insert_with(Instant::now).elapsed())
            } else {
                settings.retry_time.min(RETRY_TIME_AT_FIRST).saturating_sub(first_attempt.elapsed())
            };
            if left.is_zero() || (is_down && health.is_down_until.load(Relaxed) > 0) {
                health.is_down_until.store(health.milliseconds() + DOWN_MILLISECONDS, Relaxed);
                return outcome;
            }
            tokio::time::sleep(jittered(pause).min(left)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// A request that changes nothing, for about this many bytes.
    async fn reading<T, F>(&self, bytes: u64, attempt: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.retried(|| self.client.pace.race(bytes, || Fault::noting_refusals(attempt()))).await
    }

    /// A request that takes as long as sending this many bytes, and does no harm if it is repeated.
    pub(super) async fn writing<T, F>(&self, bytes: usize, attempt: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let limit = self.silence() + Duration::from_secs(bytes as u64 / SLOWEST_BYTES_PER_SECOND);
        let in_time = || async { Ok(tokio::time::timeout(limit, attempt()).await.map_err(|_| Fault::timed_out())??) };
        self.retried(|| Fault::noting_refusals(in_time())).await
    }

    fn silence(&self) -> Duration {
        self.bucket.settings.retry_time.clamp(SILENCE.start, SILENCE.end)
    }

    async fn in_time<T, E: Into<Fault>>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T, Fault> {
        tokio::time::timeout(self.silence(), step).await.map_err(|_| Fault::timed_out())?.map_err(E::into)
    }

    /// One attempt at a range, or at all of an object. `check` sees the object's description before its bytes come.
    async fn get_once(
        &self,
        key: &Key,
        range: Option<Range<u64>>,
        check: &(impl Fn(&ObjectMeta) -> Result<()> + Sync),
    ) -> Result<(ObjectMeta, Vec<u8>), Fault> {
        let answer = self.in_time(self.client.objects.get_opts(key, GetOptions::new().with_range(range))).await?;
        let description = answer.meta.clone();
        check(&description).map_err(Fault::Lasting)?;
        let len = (answer.range.end - answer.range.start) as usize;
        let mut bytes = list_for(len).map_err(Fault::Lasting)?;
        let mut body = answer.into_stream();
        while bytes.len() <= len
            && let Some(chunk) = self.in_time(body.try_next()).await?
        {
            bytes.extend_from_slice(&chunk);
        }
        if bytes.len() == len { Ok((description, bytes)) } else { Err(Fault::Garbled) }
    }

    pub(super) async fn get_whole(&self, key: &Key, check_size: fn(usize) -> Result<()>) -> Result<Vec<u8>, Fault> {
        let check = |description: &ObjectMeta| check_size(description.size as usize);
        Ok(self.reading(0, || self.get_once(key, None, &check)).await?.1)
    }

    /// Fails with `Changed` if the object is gone, or its size or version is not as expected.
    pub(super) async fn get_ranges(
        &self,
        key: &Key,
        ranges: Vec<Range<u64>>,
        expected: &Expected,
    ) -> Result<Vec<Excerpt>, Fault> {
        let replaced = || err!(Changed, "this object was replaced or cut while it was in use");
        let check = |found: &ObjectMeta| {
            let has_size = expected.bytes.is_none_or(|bytes| bytes == found.size);
            let has_version = expected.version.as_ref().zip(version_of(found)).is_none_or(|(old, new)| *old == new);
            if has_size && has_version { Ok(()) } else { Err(replaced()) }
        };
        let get = |range: Range<u64>| async move {
            match self.reading(range.end - range.start, || self.get_once(key, Some(range.clone()), &check)).await {
                Ok((_, bytes)) => Ok(Excerpt { start: range.start, bytes }),
                Err(fault) if fault.status() == Some(416) => Err(Fault::Lasting(replaced())),
                Err(fault) if fault.is_missing_object() => Err(Fault::Lasting(err!(
                    Changed,
                    "this object has vanished: it was vacuumed, removed or never copied"
                ))),
                Err(fault) => Err(fault),
            }
        };
        stream::iter(ranges).map(get).buffer_unordered(RANGES_AT_ONCE).try_collect().await
    }

    /// Asks for a byte, since the refusal of a HEAD request gives no reason.
    pub(super) async fn describe(&self, key: &Key) -> Result<ObjectMeta, Fault> {
        match self.reading(0, || self.get_once(key, Some(0..1), &|_| Ok(()))).await {
            // An empty object has no such byte, which servers tell in several ways.
            Err(fault) if fault.status() == Some(416) || matches!(fault, Fault::Lasting(_)) => {
                let description = self.reading(0, || self.in_time(self.client.objects.head(key))).await?;
                if description.size == 0 { Ok(description) } else { Err(fault) }
            }
            outcome => Ok(outcome?.0),
        }
    }

    /// One page of what lies below a directory.
    pub(super) async fn list(
        &self,
        directory: &Key,
        options: PaginatedListOptions,
    ) -> Result<PaginatedListResult, Fault> {
        let cloud = self.client.cloud()?;
        let prefix = (!directory.is_root()).then(|| format!("{directory}/"));
        self.reading(0, || self.in_time(cloud.list_paginated(prefix.as_deref(), options.clone()))).await
    }

    /// The page that a web server shows for a directory. `None` if it shows none, or this is no web server.
    pub(super) async fn index_page(&self, directory: &Key) -> Result<Option<String>, Fault> {
        let Offer::Web(web) = &self.client.offer else { return Ok(None) };
        let invalid = || Fault::Lasting(err!(InvalidArgument, "this is no valid URL"));
        let mut url = reqwest::Url::parse(&self.bucket.settings.origin).map_err(|_| invalid())?;
        url.path_segments_mut().map_err(|()| invalid())?.clear().extend(directory.parts()).push("");
        let get = || async {
            let mut request = HttpRequest::new(HttpRequestBody::empty());
            *request.uri_mut() = url.as_str().parse().map_err(|_| invalid())?;
            let answer = web.execute(request).await.map_err(|error| Fault::of(&error))?;
            if !answer.status().is_success() {
                return Err(Fault::of(&std::fmt::Error));
            }
            answer.into_body().bytes().await.map_err(|error| Fault::of(&error))
        };
        match self.reading(0, || self.in_time(get())).await {
            Ok(page) => Ok(Some(String::from_utf8_lossy(&page).into_owned())),
            Err(fault) if fault.status() == Some(404) => Ok(None),
            Err(fault) if matches!(fault.status(), Some(400 | 403 | 405)) => Err(Fault::Lasting(err!(
                Unsupported,
                "the server does not list this directory; turn on its index pages, or serve the dataset as one file"
            ))),
            Err(fault) => Err(fault),
        }
    }

    pub(super) async fn put(&self, key: &Key, bytes: &PutPayload) -> Result<(), Fault> {
        self.writing(bytes.content_length(), || self.client.objects.put(key, bytes.clone())).await.map(drop)
    }

    /// `false` if the name is taken, which an attempt of this very call may have done.
    pub(super) async fn put_new(&self, key: &Key, bytes: &PutPayload) -> Result<bool, Fault> {
        let put = || self.client.objects.put_opts(key, bytes.clone(), PutMode::Create.into());
        match self.writing(bytes.content_length(), put).await {
            Err(fault) if fault.is_name_taken() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) async fn delete(&self, key: &Key) -> Result<(), Fault> {
        match self.writing(0, || self.client.objects.delete(key)).await {
            Err(fault) if fault.is_missing_object() => Ok(()),
            outcome => outcome,
        }
    }
}

/// Listings and headers spell one tag differently.
pub(super) fn version_of(description: &ObjectMeta) -> Option<String> {
    description.e_tag.as_ref().map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned())
}

/// From half of `pause` to all of it, so that those who failed together do not come back together.
fn jittered(pause: Duration) -> Duration {
    let random = RandomState::new().hash_one(std::process::id());
    pause.mul_f64(0.5 + 0.5 * random as f64 / u64::MAX as f64)
}
