//! From picked rows to finished batches: drawing, assembling, confirming and transforming.

use std::collections::VecDeque;

use super::destination::{Assembler, Assemblers};
use super::host::on_host;
use crate::loader::budget::Allowance;
use crate::loader::source::Source;
use crate::loader::window::{Picks, Window};
use crate::store::Reuse;
use crate::table::Access;
use crate::{Batch, ErrorKind, Host, Result, Space};

/// What some batches that are made together have in common.
pub(in crate::loader) struct Round<'a> {
    pub(in crate::loader) source: &'a Source,
    pub(in crate::loader) window: &'a Window,
    /// For rows that are read one by one.
    pub(in crate::loader) threads: usize,
    /// What a transform's seed follows from.
    pub(in crate::loader) seed: u64,
    pub(in crate::loader) labels: &'a [u64],
}

/// One thread's assemblers.
pub(in crate::loader) struct BatchMaker<S: Space> {
    assembler: Box<dyn Assembler<S>>,
    /// Makes what a transform is given.
    before_transform: Option<Box<dyn Assembler<Host>>>,
}

impl<S: Space> BatchMaker<S> {
    pub(in crate::loader) fn new(source: &Source, assemblers: &Assemblers<S>, batch_bytes: usize) -> Result<Self> {
        let before_transform = source.transform.as_ref().map(|_| (on_host().open)(batch_bytes, 1)());
        Ok(Self { assembler: assemblers()?, before_transform: before_transform.transpose()? })
    }

    /// Fills `batches`, which is empty, up to the first that fails or overdraws the allowance.
    pub(in crate::loader) fn make<'p>(
        &mut self,
        round: &Round<'_>,
        picks: impl Iterator<Item = Result<Picks<'p>>> + Clone,
        allowance: &mut Allowance<'_>,
        batches: &mut VecDeque<Batch<S>>,
    ) -> Result<()> {
        let Some((transform, host)) = round.source.transform.as_ref().zip(self.before_transform.as_mut()) else {
            return assemble_all(round, picks, &mut *self.assembler, allowance, batches);
        };
        let mut plain = VecDeque::new();
        let assembled = assemble_all(round, picks, &mut **host, allowance, &mut plain);
        let adopted = plain.into_iter().try_for_each(|batch| {
            self.assembler.adopt(transform.run(batch, round.seed, round.labels.iter().copied())?, allowance)
        });
        self.assembler.finish(batches).and(adopted).and(assembled)
    }
}

fn assemble_all<'p, S: Space>(
    round: &Round<'_>,
    picks: impl Iterator<Item = Result<Picks<'p>>> + Clone,
    assembler: &mut dyn Assembler<S>,
    allowance: &mut Allowance<'_>,
    batches: &mut VecDeque<Batch<S>>,
) -> Result<()> {
    let window = round.window.for_now();
    match assemble_from(&window, round, picks.clone(), assembler, allowance, batches) {
        Err(error) if error.kind() == ErrorKind::Checksum && round.window.falls_back_from(&window) => {
            assemble_from(&Window::Table, round, picks, assembler, allowance, batches)
        }
        outcome => outcome,
    }
}

fn assemble_from<'p, S: Space>(
    window: &Window,
    round: &Round<'_>,
    picks: impl Iterator<Item = Result<Picks<'p>>> + Clone,
    assembler: &mut dyn Assembler<S>,
    allowance: &mut Allowance<'_>,
    batches: &mut VecDeque<Batch<S>>,
) -> Result<()> {
    let source = round.source;
    let access = if matches!(window, Window::Table) { Access::Scatter } else { Access::Copy };
    let mut fetch = source.fetch(access, Reuse::Again).threads(round.threads);
    let outcome = fetch.confirmed(|fetch| {
        batches.clear();
        let mut start_all = || {
            for picks in picks.clone() {
                window.draw(source, &picks?, fetch, allowance, |draw, allowance| {
                    assembler.add(&source.selection, draw, allowance)
                })?;
                if allowance.is_overdrawn {
                    break;
                }
            }
            Ok(())
        };
        let started = start_all();
        assembler.finish(batches).and(started)
    });
    source.count(fetch.tally);
    outcome
}
