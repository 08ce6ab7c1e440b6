//! A run's own copy of what is stored of its job. With that it can end the job without reading it.

use crate::model::journal::Journal;
use crate::store::JobUpdate;

/// The most bytes to copy. A larger job is read again at its end, which bounds the memory of a run
/// and the size of a commit that ends many.
pub(super) const LARGEST: usize = 64 * 1024;

#[derive(Clone, Default)]
pub(super) struct Mirror {
    pub journal: Vec<u8>,
    checkpoints: Vec<Vec<u8>>,
}

impl Mirror {
    /// `None` if these are too large.
    pub fn of(checkpoints: &[Vec<u8>]) -> Option<Self> {
        is_small(checkpoints).then(|| Self { journal: Vec::new(), checkpoints: checkpoints.into() })
    }

    /// As it will be once `update` has committed, or `None` if that is too large.
    pub fn after(mut self, update: &JobUpdate) -> Option<Self> {
        let new = update.checkpoints.iter().map(|(_, checkpoint)| checkpoint);
        if !is_small(self.checkpoints.iter().chain(new).chain([&update.journal])) {
            return None;
        }
        for (position, checkpoint) in &update.checkpoints {
            // A gap before this position means that the run has missed a write, so its copy is
            // given up.
            self.checkpoints.get(..*position as usize)?;
            self.checkpoints.truncate(*position as usize);
            self.checkpoints.push(checkpoint.clone());
        }
        Some(Self { journal: update.journal.clone(), ..self })
    }

    pub fn read(&self) -> Option<Journal> {
        let journal = Journal::decode(&self.journal, &self.checkpoints).ok()?;
        journal.check_whole().ok().map(|()| journal)
    }
}

fn is_small<'a>(parts: impl IntoIterator<Item = &'a Vec<u8>>) -> bool {
    parts.into_iter().map(Vec::len).sum::<usize>() <= LARGEST
}
