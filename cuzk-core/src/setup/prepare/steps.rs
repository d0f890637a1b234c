//! Counts the steps of a derivation, skips those that an earlier run finished, and reports progress.

use super::partial::Partial;
use crate::error::Result;
use crate::setup::options::Progress;

pub(super) struct Steps<'a> {
    pub partial: &'a Partial,
    progress: &'a Progress,
    next: u64,
    done: u64,
    total: u64,
}

impl<'a> Steps<'a> {
    /// `total` is the work of all the steps to come.
    pub fn new(partial: &'a Partial, progress: &'a Progress, total: u64) -> Self {
        Self { partial, progress, next: 0, done: 0, total }
    }

    /// Runs `count` steps that are `work` in all. While one is computed, the one before it is
    /// stored and the one after it is loaded, so none may load what another of them stores.
    pub fn run<T: Send>(
        &mut self,
        count: usize,
        work: u64,
        load: impl Fn(usize) -> Result<T> + Sync,
        compute: impl Fn(T) -> Result<Vec<u8>> + Sync,
        store: impl Fn(usize, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let Self { partial, progress, next, done, total } = *self;
        let finished = partial.steps_done.saturating_sub(next).min(count as u64) as usize;
        let report =
            |steps: usize| progress.report(done + work * steps as u64 / count as u64, total);
        let load = |index: usize| (index < count).then(|| load(index)).transpose();
        let finish = |index: usize, points: Vec<u8>| {
            store(index, &points)?;
            partial.record(next + index as u64 + 1).map(|()| report(index + 1))
        };
        // A listener times the work from the first report, so that must be where it goes on.
        if finished < count {
            report(finished);
        }
        let mut input = load(finished)?;
        let mut output = None;
        for index in finished..=count {
            let (computed, loaded) = rayon::join(
                || input.map(&compute).transpose(),
                || {
                    output.map_or(Ok(()), |points| finish(index - 1, points))?;
                    load(index + 1)
                },
            );
            input = loaded?;
            output = computed?;
        }
        self.next += count as u64;
        self.done += work;
        Ok(())
    }
}
