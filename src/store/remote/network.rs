//! A process's threads and clients for requests.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;

use super::client::Client;
use super::settings::Settings;
use crate::error::err;
use crate::parallel::{Process, cores, get_or_try};
use crate::progress::{CANCEL_POLL, Watches};
use crate::{Progress, Result};

/// Each decrypts about a gigabyte a second.
const MOST_THREADS: usize = 16;

/// Leaves most of the usual 1,024 descriptors to the program.
const MOST_REQUESTS: usize = 256;

/// A program that keeps changing its keys would otherwise pile them up.
const MOST_CLIENTS: usize = 64;

/// Threads and connections do not survive a fork, so a child never touches its parent's, not even to drop them.
pub(super) struct Network {
    process: Process,
    runtime: Runtime,
    clients: Mutex<HashMap<Settings, Arc<Client>>>,
    pub(super) requests: Semaphore,
    /// A chain needs no lock, which a fork might find held.
    of_child: OnceLock<Box<Network>>,
}

impl Network {
    pub(super) fn current() -> Result<&'static Self> {
        static FIRST: OnceLock<Box<Network>> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            let network = get_or_try(link, Self::start)?;
            if network.of_child.get().is_none() && !network.process.has_forked() {
                return Ok(network);
            }
            link = &network.of_child;
        }
    }

    fn start() -> Result<Box<Self>> {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores().min(MOST_THREADS)).thread_name("resview-network").enable_all();
        Ok(Box::new(Self {
            process: Process::current(),
            runtime: builder.build()?,
            clients: Mutex::default(),
            requests: Semaphore::new(MOST_REQUESTS),
            of_child: OnceLock::new(),
        }))
    }

    pub(super) fn client(&self, settings: &Settings) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(settings) {
            return Ok(Arc::clone(client));
        }
        if clients.len() == MOST_CLIENTS {
            clients.clear();
        }
        let client = Arc::new(Client::new(settings)?);
        clients.insert(settings.clone(), Arc::clone(&client));
        Ok(client)
    }

    pub(super) fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (send, outcome) = mpsc::sync_channel(1);
        let abort = self.runtime.spawn(async move { _ = send.send(work.await) }).abort_handle();
        Task { outcome: Mutex::new(outcome), abort }
    }
}

/// Work on the network's threads. Dropping it stops the work.
#[derive(Debug)]
pub(super) struct Task<T> {
    /// The lock only makes a task `Sync`.
    outcome: Mutex<mpsc::Receiver<T>>,
    abort: AbortHandle,
}

impl<T> Task<T> {
    /// Gives up `grace` after `progress`, or one that this thread watches, is found cancelled.
    pub(super) fn wait(mut self, progress: &Progress, grace: Duration) -> Result<T> {
        let outcome = self.outcome.get_mut().unwrap_or_else(PoisonError::into_inner);
        let mut cancelled_at = None;
        loop {
            if let Err(cancelled) = progress.advance(0).and_then(|()| Watches::check())
                && cancelled_at.get_or_insert_with(Instant::now).elapsed() >= grace
            {
                return Err(cancelled);
            }
            match outcome.recv_timeout(CANCEL_POLL) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(err!(InvalidArgument, "the request broke down; check the URL and the storage options"));
                }
            }
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.abort();
    }
}
