//! The threads behind a loader, and who waits for whom.

mod exchange;
mod gatherer;
mod job;
mod pipeline;
mod planner;

pub(super) use pipeline::Pipeline;
