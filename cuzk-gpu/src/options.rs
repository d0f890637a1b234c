//! What a caller may choose when it opens a card.

use std::path::PathBuf;

/// How a backend uses its card. The default shares it with other programs, and needs no tuning.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The most device memory to use, in bytes, the driver's own share included. Without
    /// it, up to a third of the card is left for other programs.
    pub memory_limit: Option<u64>,
    /// Lets this backend's kernels overtake another's on the same card, where the driver can.
    /// It never gives its memory up to others.
    pub urgent: bool,
    /// A folder for compiled OpenCL kernels. Without one, or if it cannot be written, they are
    /// compiled at each start.
    pub kernel_cache: Option<PathBuf>,
    /// Makes OpenCL use its portable field arithmetic on NVIDIA cards too.
    pub portable_arithmetic: bool,
    /// The largest buffer, in bytes, if less than the device allows.
    pub max_allocation: Option<u64>,
    /// The most points of a query in one buffer; longer vectors are halved too. By default, as
    /// many as fit.
    pub chunk_points: Option<usize>,
    /// Keeps no points, no witness and at most half of a second vector on the card, even where there is room.
    pub force_streaming: bool,
    /// How many times, up to 6, a bucket's points are added in affine pairs before the rest is
    /// summed. By default, what is cheapest on this card.
    pub pair_rounds: Option<usize>,
}
