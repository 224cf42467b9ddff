//! What an import or an export decided or changed, for the user to see.

use std::fmt::Display;

const MAX_NOTICES: usize = 50;

#[derive(Clone, Debug, Default)]
pub(super) struct Notices {
    kept: Vec<String>,
    dropped: usize,
}

impl Notices {
    /// An [`Error`](crate::Error) makes a notice that names its file, line and column.
    pub(super) fn add(&mut self, notice: impl Display) {
        if self.kept.len() < MAX_NOTICES { self.kept.push(notice.to_string()) } else { self.dropped += 1 }
    }

    pub(super) fn into_lines(mut self) -> Vec<String> {
        self.kept.extend((self.dropped > 0).then(|| format!("and {} more notices", self.dropped)));
        self.kept
    }
}
