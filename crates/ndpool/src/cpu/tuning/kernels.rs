//! The numbers that are compiled into kernels and the executor, and so cannot be overridden.
//!
//! Those that bound a sum's rounding error, or count registers, are part of their loop and stand beside it.

/// About how many cache lines the prefetcher asks for at a time.
pub(crate) const PREFETCH_BURST: usize = 16;
/// The loads of a cache probe, and at most how many bytes each is from one that has just found its page.
pub(crate) const PROBE_LOADS: usize = 8;
pub(crate) const PROBE_DISTANCE: usize = 1024;
/// The cells of a map, and the lines of a non-temporal copy, between two ticks of the prefetcher.
pub(crate) const MAP_STRETCH: usize = 256;
pub(crate) const NON_TEMPORAL_STRETCH: usize = 32;
/// A run of this many bytes is copied by `memcpy`.
pub(crate) const SHORTEST_MEMCPY: usize = 16;
/// A transpose follows its input if the rows on both sides are at most this many bytes apart.
pub(crate) const NEAR_ROWS: isize = 1024;

/// Van Herk's loop and an argmax read rows of this many vectors, this many bytes apart, in bands of as many rows as the
/// hardware's prefetcher can follow.
pub(crate) const WIDE_ROW_VECTORS: usize = 16;
pub(crate) const WIDE_ROW_PITCH: isize = 1024;
pub(crate) const BAND_ROWS: usize = 16;
/// It prefetches along each row if there are more rows than this, this many bytes apart.
pub(crate) const FOLLOWED_ROWS: usize = 24;
pub(crate) const DISTANT_ROW_PITCH: isize = 2048;
/// A long window is wrapped into rows until fewer cells are left than this, or than this many vectors if a horizontal
/// reduction can finish it.
pub(crate) const WRAPPED_CELLS: usize = 16;
pub(crate) const WRAPPED_VECTORS: usize = 16;

/// The groups of a rolling shuffled stencil alternate over about this many rows, which stay in the nearest cache.
pub(crate) const ROLLING_ROWS: usize = 32;
/// Rows that are a multiple of this many bytes apart share its sets, so that only a quarter as many do.
pub(crate) const ALIASING_PITCH: isize = 2048;
/// The bytes that each round of buffered doubling works in: together they stay in the nearest cache.
pub(crate) const ROUND_BYTES: usize = 8192;
/// The windows across a strip of column histograms, likewise.
pub(crate) const HISTOGRAM_STRIP: usize = 64;
/// The vectors that each instruction of a formula is applied to, which share the cost of decoding it.
pub(crate) const FORMULA_VECTORS: usize = 8;
/// The indices that a scatter decodes before it stores to any.
pub(crate) const SCATTER_BATCH: usize = 4;
/// How many bytes ahead a loop prefetches, if it goes through its arrays in order and does that for itself.
pub(crate) const PREFETCH_DISTANCE: usize = 4 << 10;

/// The bytes of scratch that a thread keeps between calls, and more for each worker: about the buffers of a usual tile.
pub(crate) const KEPT_SCRATCH: usize = 4 << 20;
pub(crate) const KEPT_SCRATCH_PER_WORKER: usize = 128 << 10;
/// The gap after each buffer, which keeps a load from one from looking like a store to the next.
pub(crate) const BUFFER_GAP: usize = 1024;
/// How long a helper thread stays awake after its job. Calls often follow each other, and waking takes as long as
/// pooling a few megabytes does.
pub(crate) const HELPER_LINGER: std::time::Duration = std::time::Duration::from_micros(200);
/// The plans that a thread keeps: enough for the distinct pooling calls of a large network.
pub(crate) const KEPT_PLANS: usize = 64;
/// The bytes that those may hold. Only large footprints come near it, and pooling by one takes far longer than planning.
pub(crate) const KEPT_PLAN_BYTES: usize = 16 << 20;

/// The bytes of a long run that share one maximum. Only the block with the highest is read again, for its argmax.
pub(crate) const ARGMAX_BLOCK: usize = 4096;
/// A run of fewer `f64`s is searched one cell at a time, since setting up the vectors would take longer.
pub(crate) const SHORT_ARGMAX_RUN: usize = 64;
