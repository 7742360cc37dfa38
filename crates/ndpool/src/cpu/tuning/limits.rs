//! The sizes from which or up to which a loop is worth trying.

numbers! {
    /// Bounds on where the scheduler offers a loop. They count cells, unless they say otherwise.
    LimitTuning {
        /// Comparing taps is faster than packing indices up to this many in a window, or along all its axes together.
        direct_argmax_taps: usize = 27,
        separable_argmax_taps: usize = 22,
        /// The first of those for windows that share few cells, where channels fill at least so many bytes.
        disjoint_argmax: (usize, usize) = (8192, 64),
        /// From this many contiguous cells on, it is faster to find their maximum first. The second is for `f64`s, whose
        /// keys of 16 bytes no vector holds.
        argmax_run: (usize, usize) = (64, 8),

        /// A stencil takes a call for each adaptive window, and every tile looks through their list. So there must be few
        /// windows, and each call must be shared: by many channels, by many small planes, or by many equal windows.
        most_listed_windows: usize = 256,
        sharing_channels: usize = 512,
        sharing_planes: usize = 64,
        small_plane: usize = 1024,
        sharing_windows: usize = 8,
        /// The most cells in a shuffled line whose windows do not repeat, and so each need their part of a table.
        most_irregular: usize = 2048,
        /// Runs of channels of this many bytes stream well in any order.
        page: usize = 4096,

        /// A shared network is built for more taps than the first and up to the second.
        network_taps: (usize, usize) = (9, 1100),
        /// Building it is repaid by this many windows for each tap, or by this many in all.
        network_windows: (usize, usize) = (32, 1 << 14),
        /// Its slots must stay in the second-level cache.
        network_slots: usize = 4096,
        /// A masked window of more bytes than this gets a histogram. Its keys take two bytes each, and a selection would copy them.
        masked_selection: usize = 1 << 20,
        /// Chords are tried unless padding makes an axis more than this many times as long.
        chord_padding: usize = 4,
        /// Borders get their own passes if they read at most this share of the cells, of which there are this many.
        borders: (f32, usize) = (0.1, 1 << 17),
        /// That share for a quantile whose padding takes no part, so that only its interior can share a network.
        network_borders: f32 = 0.7,
        /// The bytes of results across a border of the last dim: a whole vector, which also keeps the interior aligned.
        border_row: usize = 64,

        /// Tiles that need more range are done again alone, up to this share of all and this many. Each is scheduled anew.
        repaired_tiles: (f32, usize) = (0.5, 256),

        /// The longest rows that are joined, since a tile must have them whole.
        joined_row: usize = 4096,

        /// The vectors that a window needs to be wrapped.
        wrapped_vectors: f32 = 4.0,
        /// A horizontal reduction of long windows takes four planes at a time, which a tile has only if they are this short.
        horizontal_plane: usize = 8192,
        /// A line is stacked if it has this many windows for each tap.
        stacked_windows: usize = 16,
        /// The bytes of the widest lane for buffered doubling. Wider ones are cheap to transpose, and van Herk's method
        /// then reads each cell fewer times.
        doubling_lane: usize = 2,
        /// Half floats are summed in registers if each is read at most this often. Otherwise it is faster to convert each
        /// once, and share work between windows.
        half_mean_reads: f32 = 6.0,
        /// Likewise for bytes, if their rows have at least this many results.
        byte_mean: (f32, usize) = (2.5, 96),
        /// A pyramid's rows must be this long for the halving loop. Shorter ones are better transposed.
        halving_row: usize = 48,
    }
}
