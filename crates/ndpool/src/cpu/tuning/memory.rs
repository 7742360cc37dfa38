//! Caches, prefetching and threads. Sizes are in bytes.

use std::time::Duration;

/// How many bytes ahead a loop prefetches, if it goes through its arrays in order and does that for itself.
pub(crate) const PREFETCH_DISTANCE: usize = 4 << 10;
/// The most distant rows that the hardware's prefetcher follows at once.
pub(crate) const FOLLOWED_ROWS: usize = 24;
/// So rows of at least this many vectors are read in bands of [`BAND_ROWS`].
pub(crate) const WIDE_ROW_VECTORS: usize = 16;
pub(crate) const BAND_ROWS: usize = 16;

numbers! {
    /// When memory is worth prefetching or bypassing, and work worth sharing.
    MemoryTuning {
        /// An array of this size is taken to be out of the cache.
        streamed: usize = 14 << 20,
        /// glibc maps new pages for each array of this size, and may reuse its heap for smaller ones.
        freshly_mapped: usize = 32 << 20,
        /// A list of this size that is freed with its run often has new pages too, since glibc gives back the top of its heap.
        freshly_listed: usize = 4 << 20,
        /// A smaller array than this is taken to be in the cache. Between the two, a probe tells: prefetching can make a
        /// pass several times as fast if an array is out of the cache, and costs up to half as much again if it is in.
        smallest_prefetched: usize = 512 << 10,
        /// Shorter contiguous runs are not prefetched.
        shortest_prefetched_run: usize = 256,
        /// A larger tile, if prefetched, would push the one before it out of the cache.
        largest_prefetched_tile: usize = 512 << 10,
        /// Whether to prefetch into the nearest cache, not the second. That saves up to a sixth on Zen 5, and takes up to 1.7
        /// times as long on Zen 4.
        prefetch_nearest: bool = is_zen_5(),
        /// A load from the last cache takes 10 to 30 ns, and one from memory 100 or more.
        slow_load: Duration = Duration::from_nanos(55),
        /// The tiles between two probes of an array that was in the cache, since it may be so only in part.
        tiles_per_probe: usize = 16,

        /// Whether non-temporal stores pay at all. They do on AMD's processors, and gain nothing on Sapphire Rapids.
        non_temporal: bool = is_amd(),
        /// A smaller result, or one of a pass that moves less in all, is better left in the cache for its reader.
        smallest_non_temporal: usize = 12 << 20,
        smallest_non_temporal_pass: usize = 24 << 20,
        /// A pass that takes more cycles than this for each byte of its result has time to spare for ordinary stores.
        non_temporal_cycles: f32 = 2.0,
        /// The ends of each run fill no whole line, and so are stored as usual.
        shortest_non_temporal_run: usize = 2048,

        /// A run of fewer contiguous cells is not worth reading or writing in place.
        short_run: usize = 16,
        /// A run of this many cells is worth a loop of its own, if they share one cell of another operand.
        long_run: usize = 64,
        /// Rows of up to this many cells are read whole, as one run, even if the windows leave out their last few.
        short_row: usize = 64,

        /// The factor on a pass that reads an array from memory out of order. Hardware prefetches only ordered reads,
        /// and prefetching by software does not make up for that.
        disorder: f32 = 2.0,
        /// Runs of channels of this size stream well in any order.
        page: usize = 4096,

        /// What a thread moves to or from memory in a cycle.
        bytes_per_cycle: f32 = 16.0,
        /// What a map takes for each vector that it loads or stores.
        mapped_vector_cycles: f32 = 1.5,
        /// The least work that is worth waking a thread for.
        cycles_per_thread: f32 = 20_000.0,
        /// What it takes to start a pass, beside its steps.
        pass_cycles: f32 = 1000.0,
    }
}

/// Whether the processor is a Zen 5 or a later Zen. VP2INTERSECT tells those from the earlier ones.
fn is_zen_5() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_amd() && is_x86_feature_detected!("avx512vp2intersect");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// AMD is the only maker to have SSE4a.
fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
