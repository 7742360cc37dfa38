//! The numbers that only affect speed. They are fitted to counts of instructions, not to times on a GPU.

/// So many neighbouring loads fill a memory transaction.
pub(super) const COALESCED: usize = 8;
/// So many threads keep a large GPU busy.
pub(super) const BUSY: usize = 1 << 17;

/// One thread takes this many taps without a loop, so that the arithmetic of their positions folds into constants.
pub(super) const SOLO_TAPS: usize = 32;
/// The most taps for one thread. It bounds the error of a sum, and how long a dispatch runs.
pub(super) const THREAD_TAPS: usize = 64;
/// The loads that a thread has in flight in a loop.
pub(super) const BATCH: usize = 8;

/// A block has up to so many outputs along each of so many of the innermost dims.
pub(super) const BLOCK_SIDE: usize = 8;
pub(super) const BLOCKED_DIMS: usize = 4;
/// Its most loads, and the most words in the accumulators of its outputs. More would take too many registers.
pub(super) const BLOCK_LOADS: usize = 40;
pub(super) const BLOCK_WORDS: usize = 64;

/// What things take, in instructions.
pub(super) struct Cost;

impl Cost {
    /// For a thread to find its outputs.
    pub const THREAD: usize = 20;
    /// For a load, or the coordinate of some.
    pub const LOAD: usize = 3;
    /// For making a word of an accumulator from a cell, and merging it.
    pub const WORD: usize = 4;
    /// For keeping a word between two dispatches. It is what a GPU could execute while those bytes travel.
    pub const KEPT_WORD: usize = 24;
}
