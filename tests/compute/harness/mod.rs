//! Runs seeded cases on several back ends, judges each outcome, and prints a table.
//!
//! `RESVIEW_SEED` changes every input. `RESVIEW_CASE` runs the one case with that name, and `RESVIEW_ONE_IN=n` about
//! one case in `n`, for slow checkers.

#[macro_use]
pub mod numbers;
mod backend;
mod guarded;
mod judge;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use backend::Backend;
use fastrand::Rng;
pub use guarded::{Guarded, POISON, Room};
use judge::Outcome;
pub use judge::{Expected, Written};
use resview::Result;
use resview::compute::{Cpu, InstructionSet};

/// Defines two tests for each function that takes a [`Harness`]: one for the host's back ends and one for the GPU.
macro_rules! suites {
    ($($suite:ident),+) => {$(
        mod $suite {
            #[test]
            fn on_cpu() {
                $crate::harness::Harness::on_cpu(module_path!()).run(super::$suite);
            }

            #[cfg(feature = "cuda")]
            #[test]
            #[ignore = "needs a CUDA device"]
            fn on_gpu() {
                let _shared = $crate::gpu::share();
                $crate::harness::Harness::on_gpu(module_path!()).run(super::$suite);
            }
        }
    )+};
}

/// Nothing, one, each side of every vector, word, row, tile and block width, and 1,000.
pub fn sizes() -> impl Iterator<Item = usize> {
    let widths = (2..=13).map(|power| 1 << power).chain([1536, 6144, 12_288]);
    widths.flat_map(|width| [width - 1, width, width + 1]).chain([0, 1, 2, 1000])
}

/// Enough bytes for two threads, and for more blocks than a kernel looks back over at once.
pub const LARGE_BYTES: usize = (9 << 19) + 48;

/// One call of the crate, with its inputs.
pub trait Operation {
    fn run<B: Backend>(&self, backend: &B, out: &mut Guarded<B::Space>) -> Result<Written>;
}

pub struct Case<O> {
    pub operation: O,
    pub room: Room,
    pub expected: Expected,
}

enum Contestant {
    Host(Cpu),
    #[cfg(feature = "cuda")]
    Device(resview::cuda::Stream),
    /// An instruction set that this processor lacks.
    Absent,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    skipped: usize,
    failed: usize,
}

pub struct Harness {
    test: String,
    seed: u64,
    only: Option<String>,
    one_in: u64,
    contestants: Vec<(String, Contestant)>,
    /// By operation and contestant.
    tallies: BTreeMap<(String, usize), Tally>,
    failures: Vec<String>,
}

impl Harness {
    pub fn on_cpu(module: &str) -> Self {
        let mut contestants = Vec::new();
        for &set in InstructionSet::ALL {
            let cpu = Cpu::new().instruction_set(set).map(|cpu| cpu.threads(1));
            contestants.push((format!("{set:?}"), cpu.map_or(Contestant::Absent, Contestant::Host)));
        }
        contestants.push(("3 threads".into(), Contestant::Host(Cpu::new().threads(3))));
        Self::new(format!("{module}::on_cpu"), contestants)
    }

    /// The host runs too, since the device must match its bits and its error messages.
    #[cfg(feature = "cuda")]
    pub fn on_gpu(module: &str) -> Self {
        let default = resview::cuda::Stream::default_of(crate::gpu::device());
        let contestants = vec![
            ("host".into(), Contestant::Host(Cpu::new())),
            ("own stream".into(), Contestant::Device(crate::gpu::stream())),
            ("default stream".into(), Contestant::Device(default)),
        ];
        Self::new(format!("{module}::on_gpu"), contestants)
    }

    fn new(path: String, contestants: Vec<(String, Contestant)>) -> Self {
        let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
        Self {
            test: path.trim_start_matches("compute::").into(),
            seed: number("RESVIEW_SEED", 0),
            only: std::env::var("RESVIEW_CASE").ok(),
            one_in: number("RESVIEW_ONE_IN", 1),
            contestants,
            tallies: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    /// Runs a suite, prints its table, and panics if any case failed or none ran.
    pub fn run(mut self, suite: fn(&mut Self)) {
        suite(&mut self);
        let mut table = format!("{:<34}{:<16}{:>8}{:>8}{:>8}\n", self.test, "back end", "passed", "skipped", "failed");
        for ((operation, contestant), Tally { passed, skipped, failed }) in &self.tallies {
            let name = &self.contestants[*contestant].0;
            writeln!(table, "  {operation:<32}{name:<16}{passed:>8}{skipped:>8}{failed:>8}").unwrap();
        }
        println!("\n{table}");
        let shown = &self.failures[..self.failures.len().min(8)];
        assert!(shown.is_empty(), "{} failures, first of all:\n{}", self.failures.len(), shown.join("\n"));
        assert!(self.only.is_some() || self.tallies.values().any(|tally| tally.passed > 0), "no case ran");
    }

    /// Runs one case on every back end. The first word of its name is the operation, and the name seeds its inputs.
    pub fn check<O: Operation>(&mut self, name: String, make: impl FnOnce(&mut Rng) -> Case<O>) {
        let mut rng = self.generator(&name);
        let is_drawn = rng.u64(..self.one_in) == 0;
        let is_wanted = self.only.as_ref().map_or(is_drawn, |only| *only == name);
        let verdicts = if is_wanted { self.verdicts(&make(&mut self.generator(&name))) } else { Vec::new() };
        self.record(&name, verdicts);
    }

    /// Runs a case whose operation is wrong on purpose. It passes where the judge objects with these words.
    pub fn must_catch<O: Operation>(&mut self, name: &str, objection: &str, make: impl FnOnce(&mut Rng) -> Case<O>) {
        let turn = |verdict| match verdict {
            Err::<(), String>(reason) if reason.contains(objection) => Ok(()),
            other => Err(format!("the judge should have said {objection:?}, but said {other:?}")),
        };
        let verdicts = self.verdicts(&make(&mut self.generator(name)));
        self.record(name, verdicts.into_iter().map(|verdict| verdict.map(turn)).collect());
    }

    fn generator(&self, name: &str) -> Rng {
        Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), self.seed))
    }

    /// One for each contestant: `None` if it skipped the case.
    fn verdicts<O: Operation>(&self, case: &Case<O>) -> Vec<Option<Result<(), String>>> {
        let mut approved: Option<Outcome> = None;
        let judge = |(_, contestant): &(String, Contestant)| {
            let attempt = catch_unwind(AssertUnwindSafe(|| match contestant {
                Contestant::Host(cpu) => Outcome::of(case, cpu),
                #[cfg(feature = "cuda")]
                Contestant::Device(stream) => Outcome::of(case, stream),
                Contestant::Absent => None,
            }));
            let Ok(outcome) = attempt else { return Some(Err("it panicked".into())) };
            let outcome = outcome?;
            let verdict = outcome.judge(case.room, &case.expected, approved.as_ref());
            if verdict.is_ok() {
                approved.get_or_insert(outcome);
            }
            Some(verdict)
        };
        self.contestants.iter().map(judge).collect()
    }

    fn record(&mut self, name: &str, verdicts: Vec<Option<Result<(), String>>>) {
        let operation = name.split(' ').next().unwrap();
        for (index, (contestant, _)) in self.contestants.iter().enumerate() {
            let tally = self.tallies.entry((operation.into(), index)).or_default();
            match verdicts.get(index).and_then(Option::as_ref) {
                None => tally.skipped += 1,
                Some(Ok(())) => tally.passed += 1,
                Some(Err(reason)) => {
                    tally.failed += 1;
                    let Self { seed, test, .. } = self;
                    let settings = format!("RESVIEW_SEED={seed} RESVIEW_CASE='{name}'");
                    let command = format!("cargo test --test compute {test} -- --include-ignored");
                    self.failures.push(format!("{contestant}: {reason}\n    {settings} {command}"));
                }
            }
        }
    }
}

#[test]
fn a_failure_prints_what_reproduces_it() {
    let mut harness = Harness::on_cpu("compute::some_suite");
    harness.record("copy_if u8 len=3", vec![Some(Err("it is wrong".into()))]);
    let message = catch_unwind(AssertUnwindSafe(|| harness.run(|_| {}))).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("Portable: it is wrong"), "{message}");
    assert!(message.contains("RESVIEW_CASE='copy_if u8 len=3' cargo test --test compute some_suite::on_cpu"));
}
