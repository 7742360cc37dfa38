//! The size and shape of tiles. Sizes are in bytes, and a *penalty* multiplies the time for each cell.

numbers! {
    /// What the search for a tiling weighs, and when a window is too large for one tile.
    TileTuning {
        /// Above this, a tile starts to fall out of the nearest caches. Its penalty grows as this power of its size.
        comfortable: f32 = 32768.0,
        spill_exponent: f32 = 0.15,
        /// A further penalty above this size, where a tile and its buffers begin to overflow the second level too.
        crowded: f32 = 262_144.0,
        crowded_penalty: f32 = 1.15,
        /// Another on top, above this size.
        overflowing: f32 = 524_288.0,
        overflowing_penalty: f32 = 1.4,
        /// An array up to this size is one tile if its work takes few cycles, since it then gains more from keeping its
        /// tables than from the nearest cache.
        single_tile: f32 = 131_072.0,
        single_tile_cycles: f32 = 40_000.0 / 3.0,
        /// A first loop that reads in place and shrinks a tile by this factor leaves only a share of it in the cache.
        thinning_factor: f32 = 8.0,
        thinned_share: f32 = 0.25,

        /// What it costs to start a tile, a further stage and a contiguous run in it, and to list an adaptive window, as
        /// the bytes that could be pooled in that time.
        tile_cost: f32 = 16384.0,
        stage_cost: f32 = 12288.0,
        run_cost: f32 = 2048.0,
        window_cost: f32 = 256.0,
        /// Past this penalty for starting runs, only a share of it counts: in the cache, and in memory.
        short_runs_from: f32 = 0.5,
        short_runs_in_cache: f32 = 0.25,
        short_runs_in_memory: f32 = 0.5,
        /// The penalty of a tile that is not one stretch of memory.
        scattered: f32 = 1.15,
        /// What a cell of the halo costs beside one of the tile's own: if a stencil reads it in place, and otherwise.
        halo_in_place: f32 = 0.15,
        halo_copied: f32 = 0.7,
        /// A scatter visits its whole halo. Up to this share of the tile, that is worth it for having more tiles.
        free_scatter_halo: f32 = 0.5,
        /// What it costs to start on a row of a transposed tile, in vectors.
        transposed_row_cost: f32 = 0.5,
        /// What it costs to list a plane's fractional windows, in windows.
        fractional_plane_cost: f32 = 300.0,

        /// Tiles should be this many, which is plenty for 64 threads, as far as that leaves each this many cycles.
        enough_tiles: f32 = 96.0,
        cycles_per_tile: f32 = 50_000.0,
        /// The penalty for too few grows as this power of the shortfall.
        shortfall_exponent: f32 = 0.6,
        /// The share of a tile's time for which the other threads wait at the end.
        last_tile_wait: f32 = 0.5,

        /// Transposed rows of at least this many vectors are staggered if their size is a multiple of the pitch. Kernels
        /// take four vectors at a time, so a shorter row would lose more by that than it gains.
        staggered_vectors: usize = 8,
        staggered_pitch: usize = 256,

        /// A window of this size, with its run of channels, is cut into pieces. Those that go through a buffer are smaller.
        largest_window: usize = 256 << 10,
        buffered_piece: usize = 128 << 10,
        /// The run of channels where windows are few and go through a buffer, for which long runs are fastest.
        buffered_channels: usize = 4096,
        /// The run where windows are few and lie in fewer than `few_planes`.
        few_planes_channels: usize = 2048,
        few_planes: usize = 64,
        /// The run elsewhere. Short ones make enough tiles.
        channels: usize = 512,
        /// If windows overlap along several dims so that a tile would outgrow this, one dim gets a pass of its own.
        largest_overlapping_tile: usize = 768 << 10,
        /// So does a dim that shrinks by this factor, inside one that grows and has `grown_position` at each position.
        shrinking_factor: usize = 8,
        grown_position: usize = 48 << 10,

        /// Tiles that need more range are done again alone, up to this share of all and this many. Each is scheduled anew.
        repaired_share: f32 = 0.5,
        most_repaired: usize = 256,
    }
}
