//! How much of a card is left for other programs, which may start at any time and do not wait.

use crate::Options;

const GIB: u64 = 1 << 30;

/// The bytes of a card that stay free, if a proof can do without them.
#[derive(Clone, Copy)]
pub(super) struct Reserve {
    /// What points leave. They are cheap to give: a 32 GiB sector is as fast in 15 GiB as in 23.
    /// The most that is left is enough for another prover of such sectors.
    pub from_points: usize,
    /// What the workspace leaves, which costs speed. It is enough for one of Filecoin's tree
    /// builders, whose contexts grow with the size of the card.
    pub from_workspace: usize,
    /// What points leave where the card is not to be shared out, or the prover is small.
    pub least: usize,
    /// A prover that holds less than this is small: others would gain little by its memory.
    pub small: usize,
}

impl Reserve {
    /// Whoever sets a limit has shared out the card already, and urgent work must not wait.
    pub fn of(card_bytes: u64, options: &Options) -> Self {
        let part = |divisor: u64, most: u64| (card_bytes / divisor).min(most) as usize;
        let least = part(16, GIB);
        let is_shared = options.memory_limit.is_none() && !options.urgent;
        Self {
            from_points: if is_shared { part(3, 8 * GIB) } else { least },
            from_workspace: if is_shared { part(8, 3 * GIB) } else { 0 },
            least,
            small: part(8, GIB),
        }
    }
}
