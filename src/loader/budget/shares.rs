//! The arithmetic of the memory budget, as pure functions.
//!
//! A loader needs its *least* memory: the window, two threads that read, and a batch in the making. What the budget has
//! beyond that buys speed, in this order: more threads, larger jobs, finished batches that wait, and slots to read
//! ahead into.

/// What is read ahead at least, if the budget has room.
pub(super) const READ_AHEAD_BYTES: u64 = 32 << 20;
/// More slots than this ahead would only slow the search for a free one.
const MOST_SLOTS_AHEAD: u64 = 16 << 10;

/// What the data and the options ask for, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Demand {
    /// What stays in memory from start to end.
    pub(super) fixed: u64,
    /// The fewest slots that work, and what each takes. Both are 0 where there are none.
    pub(super) slots: u64,
    pub(super) slot: u64,
    /// A batch of rows of mean size, and the lists that making one needs.
    pub(super) batch: u64,
    pub(super) lists: u64,
    /// What the longest row can add to a batch.
    pub(super) outlier: u64,
    /// The scratch space of a thread that reads.
    pub(super) thread: u64,
}

/// What would be fastest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wishes {
    pub(super) gatherers: u64,
    pub(super) readers: u64,
    pub(super) job_bytes: u64,
    pub(super) most_steps_per_job: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shares {
    pub(super) gatherers: u64,
    pub(super) readers: u64,
    pub(super) steps_per_job: u64,
    /// What finished batches may take while they wait. Unused buffers may take as much, and one job more.
    pub(super) ready: u64,
    pub(super) slots: u64,
}

impl Demand {
    /// A job's batches are in the making, and as much lies in unused buffers. With slots, rows that found none are
    /// read into a third share.
    fn copies_of_a_job(&self) -> u64 {
        if self.slots > 0 { 3 } else { 2 }
    }

    pub(super) fn window(&self) -> u64 {
        self.fixed.saturating_add(self.slots.saturating_mul(self.slot))
    }

    /// The smallest budget that works.
    pub(super) fn least(&self) -> u64 {
        let job = self.batch.saturating_add(self.lists).saturating_mul(self.copies_of_a_job());
        [self.window(), job, self.outlier, 2 * self.thread].into_iter().fold(0, u64::saturating_add)
    }

    /// `budget` is at least [`least`](Self::least).
    pub(super) fn share_out(&self, budget: u64, wishes: Wishes) -> Shares {
        let mut spare = Spare(budget.saturating_sub(self.least()));

        let for_threads = spare.0 / 4;
        let gatherers = 1 + spare.buy(wishes.gatherers - 1, self.thread, for_threads / 2);
        let left = for_threads - (gatherers - 1) * self.thread;
        let readers = wishes.readers.min(1) + spare.buy(wishes.readers.saturating_sub(1), self.thread, left);

        let wished_steps = ((wishes.job_bytes + self.batch / 2) / self.batch).clamp(1, wishes.most_steps_per_job);
        let step_price = self.batch.saturating_mul(self.copies_of_a_job());
        // Each gatherer is to have jobs of that size finished and under way.
        let steps_per_job = 1 + spare.buy(wished_steps - 1, step_price, spare.0 / (2 * gatherers + 2));
        let job = (steps_per_job * self.batch).saturating_add(self.lists);

        // Slots have the first claim on what is left, and each byte for a waiting batch is needed twice.
        let for_slots = if self.slots > 0 { READ_AHEAD_BYTES } else { 0 };
        let for_ready = (spare.0.saturating_sub(for_slots) / 3).max(spare.0 / 8);
        let ready = spare.buy(job.saturating_mul(2 * gatherers + 1), 2, 2 * for_ready);

        // A second set of slots lets the next epoch start before this one has ended.
        let ahead = READ_AHEAD_BYTES.saturating_add(job.saturating_mul(4)).saturating_add(self.outlier);
        let wished_slots = ahead.checked_div(self.slot).map_or(0, |ahead| self.slots + ahead.min(MOST_SLOTS_AHEAD));
        let slots = self.slots + spare.buy(wished_slots, self.slot, spare.0);
        Shares { gatherers, readers, steps_per_job, ready, slots }
    }
}

struct Spare(u64);

impl Spare {
    /// Up to `wished` things, for at most `limit` of the spare bytes.
    fn buy(&mut self, wished: u64, price: u64, limit: u64) -> u64 {
        let count = limit.checked_div(price).map_or(wished, |affordable| affordable.min(wished));
        self.0 -= count * price;
        count
    }
}

/// A budget from `least` up that is enough, where a larger budget raises what is needed by less than itself.
pub(super) fn enough_budget(mut budget: u64, least_under: impl Fn(u64) -> u64) -> u64 {
    while least_under(budget) > budget {
        budget = least_under(budget);
    }
    budget
}

/// The most lanes that one rank draws from over an epoch's steps before the last, of at least `step_rows` rows each.
///
/// The lanes below any lane are at most `log2(lanes)` residue classes of positions, and each class is within one of its
/// fair share of a global batch. So each end of a rank's part strays less than that many entries from its fair place.
pub(super) fn lanes_of_one_rank(lanes: u64, world_size: u64, step_rows: u64) -> u64 {
    let stray = (u64::from(lanes.ilog2()) * lanes).div_ceil(step_rows);
    (lanes.div_ceil(world_size) + 2 * stray + 2).min(lanes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const WISHES: Wishes = Wishes { gatherers: 16, readers: 16, job_bytes: MIB, most_steps_per_job: 256 };

    fn spent(demand: &Demand, shares: Shares) -> u64 {
        let job = shares.steps_per_job * demand.batch + demand.lists;
        let threads = (shares.gatherers + shares.readers) * demand.thread;
        let window = demand.fixed + shares.slots * demand.slot;
        window + demand.copies_of_a_job() * job + 2 * shares.ready + demand.outlier + threads
    }

    #[test]
    fn the_shares_never_pass_the_budget() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut size = |bits: u32| rng.u64(1..=u64::MAX) >> (64 - rng.u32(1..=bits));
        for round in 0..20_000 {
            let (slots, slot) = if round % 2 == 0 { (1 + size(9), 1 + size(22)) } else { (0, 0) };
            let (batch, thread) = (1 + size(28), 1 + size(20));
            let demand = Demand { fixed: size(28), slots, slot, batch, lists: size(20), outlier: size(28), thread };
            let budget = demand.least() + size(32);
            let shares = demand.share_out(budget, WISHES);
            assert!(spent(&demand, shares) <= budget, "{demand:?} {budget} {shares:?}");
            assert!(shares.slots >= slots && shares.gatherers.min(shares.readers).min(shares.steps_per_job) >= 1);
        }
    }

    #[test]
    fn the_default_budget_grants_every_wish_for_ordinary_rows() {
        let demand = Demand { slots: 257, slot: MIB + 4096, batch: 64 << 10, thread: 256 << 10, ..Demand::default() };
        let shares = demand.share_out(512 * MIB, WISHES);
        assert_eq!((shares.gatherers, shares.readers, shares.steps_per_job, shares.ready), (16, 16, 16, 33 * MIB));
        assert!(shares.slots > 257 + 64);
    }

    #[test]
    fn the_budget_that_is_named_allows_for_the_larger_window_that_it_brings() {
        let least_under = |budget: u64| 100 * MIB + (1 << (budget / 2).ilog2());
        assert_eq!(enough_budget(least_under(64 * MIB), least_under), 164 * MIB);
    }

    #[test]
    fn a_rank_needs_its_share_of_the_lanes_and_a_few_more() {
        assert_eq!([1, 8, 256].map(|ranks| lanes_of_one_rank(256, ranks, 256 * ranks)), [256, 36, 5]);
    }
}
