//! Racing a slow request with a second one.
//!
//! A few of a store's answers take many times as long as the others, and a batch waits for the slowest of hundreds. A
//! second try is mostly as quick as any. But if all are slow, more requests make that worse, so races are rationed.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A request is slow once it has taken this many times the usual time for its size.
const SLOW_FACTOR: u32 = 4;
const SHORTEST_HEAD_START: Duration = Duration::from_millis(100);
const USUAL_TIME_AT_FIRST: Duration = Duration::from_millis(250);

/// Each time that it has this many bytes, a request takes about as long again as an empty one.
const BYTES_PER_ROUND_TRIP: u64 = 2 << 20;

/// So many answers earn one race, and so many races can be saved up.
const ANSWERS_PER_RACE: u64 = 16;
const MOST_SAVED_RACES: u64 = 16;

/// How one client's requests have gone.
pub(super) struct Pace {
    /// A moving mean, for an empty request.
    usual_micros: AtomicU64,
    /// Answers that no race has spent.
    credit: AtomicU64,
}

impl Pace {
    pub(super) fn new() -> Self {
        let usual_micros = AtomicU64::new(USUAL_TIME_AT_FIRST.as_micros() as u64);
        Self { usual_micros, credit: AtomicU64::new(4 * ANSWERS_PER_RACE) }
    }

    /// The first success of up to two attempts at reading `bytes`, or else the last failure.
    pub(super) async fn race<T, E, F>(&self, bytes: u64, attempt: impl Fn() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let round_trips = 1.0 + bytes as f64 / BYTES_PER_ROUND_TRIP as f64;
        let timed = || async {
            let start = Instant::now();
            attempt().await.inspect(|_| self.note(start.elapsed().div_f64(round_trips)))
        };
        let mut first = pin!(timed());
        tokio::select! {
            biased;
            outcome = &mut first => return outcome,
            () = self.until_slow(round_trips) => {}
        }
        // Boxed, since few requests need the room.
        let mut second = Box::pin(timed());
        tokio::select! {
            outcome = &mut first => if outcome.is_ok() { outcome } else { second.await },
            outcome = &mut second => if outcome.is_ok() { outcome } else { first.await },
        }
    }

    /// Looks again and again, since the usual time and the credit move meanwhile.
    async fn until_slow(&self, round_trips: f64) {
        let start = Instant::now();
        loop {
            tokio::time::sleep(SHORTEST_HEAD_START).await;
            let usual = Duration::from_micros(self.usual_micros.load(Relaxed)).mul_f64(round_trips);
            let spend = |credit: u64| credit.checked_sub(ANSWERS_PER_RACE);
            if start.elapsed() > usual * SLOW_FACTOR && self.credit.try_update(Relaxed, Relaxed, spend).is_ok() {
                return;
            }
        }
    }

    fn note(&self, time: Duration) {
        self.usual_micros.update(Relaxed, Relaxed, |usual| (15 * usual + time.as_micros() as u64) / 16);
        self.credit.update(Relaxed, Relaxed, |credit| (credit + 1).min(MOST_SAVED_RACES * ANSWERS_PER_RACE));
    }
}
