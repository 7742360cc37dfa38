//! The size and shape of tiles. Sizes are in bytes, and a *penalty* multiplies the time for each cell.

numbers! {
    /// What the search for a tiling weighs, and when a window is too large for one tile.
    TileTuning {
        /// Above this, a tile starts to fall out of the nearest caches. Its penalty grows as this power of its size.
        comfortable: f32 = 32768.0,
        spill_exponent: f32 = 0.15,
        /// Further penalties above these sizes, where a tile and its buffers overflow the second level too.
        spills: [(f32, f32); 2] = [(262_144.0, 1.15), (524_288.0, 1.4)],
        /// An array up to this size is one tile if its work takes fewer cycles than this, since it then gains more from
        /// keeping its tables than from the nearest cache.
        single_tile: (f32, f32) = (131_072.0, 40_000.0 / 3.0),
        /// A first loop that reads in place and shrinks a tile by this factor leaves only this share of it in the cache.
        thinning: (f32, f32) = (8.0, 0.25),

        /// What it costs to start a tile, to start a contiguous run in it, and to list an adaptive window, as the bytes
        /// that could be pooled in that time.
        tile_cost: f32 = 16384.0,
        run_cost: f32 = 2048.0,
        window_cost: f32 = 256.0,
        /// Past this penalty for starting runs, only a share of it counts: in the cache, and in memory.
        short_runs_from: f32 = 0.5,
        short_runs_share: (f32, f32) = (0.25, 0.5),
        /// The penalty of a tile that is not one stretch of memory.
        scattered: f32 = 1.15,
        /// What a cell of the halo costs beside one of the tile's own: if a stencil reads it in place, and otherwise.
        halo_cost: (f32, f32) = (0.15, 0.7),
        /// A scatter visits its whole halo. Up to this share of the tile, that is worth it for having more tiles.
        free_scatter_halo: f32 = 0.5,
        /// What it costs to start on a row of a transposed tile, in vectors.
        transposed_row_cost: f32 = 0.5,
        /// What it costs to list a plane's fractional windows, in windows.
        fractional_plane_cost: f32 = 300.0,

        /// Tiles should be this many, which is plenty for 64 threads, as far as that leaves each this many cycles.
        enough_tiles: f32 = 96.0,
        cycles_per_tile: f32 = 40_000.0,
        /// The penalty for too few grows as this power of the shortfall.
        shortfall_exponent: f32 = 0.6,
        /// The share of a tile's time for which the other threads wait at the end.
        last_tile_wait: f32 = 0.5,

        /// Transposed rows of at least this many vectors are staggered if their size is a multiple of this.
        stagger: (usize, usize) = (4, 256),
        /// The run of channels that a tile keeps where a scatter must be cut between channels.
        scatter_run: usize = 512,
        /// A scatter takes whole planes unless it has fewer indices than one for this many results.
        sparse_scatter: usize = 32,

        /// A window of this size, with its run of channels, is cut into pieces. Those that go through a buffer are smaller.
        largest_window: usize = 256 << 10,
        buffered_piece: usize = 128 << 10,
        /// Area bins above this size take two passes. Below it their one loop is faster, though its tile is large.
        largest_area_bin: usize = 4 << 20,
        /// That run of channels: for few windows through a buffer, for few windows in few planes, and otherwise. Long runs are
        /// fastest if a tile is copied first, and short ones make enough tiles.
        channel_runs: [usize; 3] = [4096, 2048, 512],
        few_planes: usize = 64,
        /// If windows overlap along several dims so that a tile would outgrow this, one dim gets a pass of its own.
        largest_overlapping_tile: usize = 768 << 10,
        /// So does a dim that shrinks by this factor, inside one that grows and has this much at each position.
        shrinks_first: (usize, usize) = (8, 48 << 10),

        /// The cells of a pyramid's source that go through its first levels together. Their states then stay in the
        /// second-level cache.
        pyramid_block: usize = 256 << 10,
        /// States that stand for this many cells each are few enough to keep whole.
        few_states: usize = 32,
    }
}
