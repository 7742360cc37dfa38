//! Estimates of each loop's time. They are in cycles, and for each vector, unless they say otherwise.

/// A time that grows with some count.
#[derive(Clone, Copy, Debug)]
pub struct Linear {
    each: f32,
    fixed: f32,
}

impl Linear {
    pub(crate) fn of(self, count: f32) -> f32 {
        self.each * count + self.fixed
    }
}

const fn linear(each: f32, fixed: f32) -> Linear {
    Linear { each, fixed }
}

numbers! {
    /// The estimates by which loops are chosen.
    CostTuning {
        /// The factor on a pass that reads an array from memory out of order. Hardware prefetches only ordered reads,
        /// and prefetching by software does not make up for that.
        disorder: f32 = 2.0,

        /// By taps.
        stencil: Linear = linear(1.25, 1.0),
        /// For each line.
        stencil_start: f32 = 4.0,
        /// For each pixel, by taps.
        pixel: Linear = linear(0.75, 0.5),
        /// By the vectors of cells that are transposed.
        gathered: Linear = linear(2.5, 3.0),
        /// The factor for a stride of 2 along the run, which takes two loads.
        strided_load: f32 = 1.5,
        /// By taps, where each has an index or a weight.
        indexed_stencil: Linear = linear(2.0, 2.0),
        /// The factor on a tap that also loads the tap index of an earlier axis.
        separable_tap: f32 = 1.75,

        /// The factor on all the costs of a shuffled stencil.
        shuffled: f32 = 0.75,
        shuffled_load: f32 = 1.5,
        /// By shuffles.
        shuffle: Linear = linear(1.25, 2.5),
        /// The factor on shuffles that are repeated for each tap.
        shuffle_per_tap: f32 = 1.5,
        /// A line of this many groups of windows is read out of order, since the groups alternate over a few rows.
        disordered_groups: std::ops::Range<usize> = 2..16,

        /// By the taps of other axes, and for each open window.
        rolling: Linear = linear(1.25, 1.0),
        rolling_shuffled: Linear = linear(1.25, 1.5),
        open_window: f32 = 0.5,
        /// By taps.
        joined_rows: Linear = linear(1.25, 1.0),
        /// By steps.
        doubling: Linear = linear(1.0, 3.5),
        /// For each cell and for each window.
        blocks: (f32, f32) = (3.0, 4.5),

        /// For each load or store, and for starting on a strip of four vectors of one window.
        van_herk: (f32, f32) = (1.5, 15.0),
        /// Along a line: for each vector, by its lanes; for each cell of a vector at an edge; and for each pivot.
        van_herk_along: (Linear, f32, f32) = (linear(1.25, 7.0), 6.0, 50.0),
        /// For each window, by its vectors.
        wrapped: Linear = linear(1.5, 60.0),
        horizontal: Linear = linear(1.5, 8.0),
        /// For each vector of a window's first chain.
        horizontal_chain: f32 = 0.5,
        /// The factor on all that a stacked line does, and the cost of transposing a cell or a window of it.
        stacked: (f32, f32) = (1.5, 3.0),
        /// For each line, by taps.
        stacked_start: Linear = linear(10.0, 1000.0),
        /// For finding a stretch of a fill, for each line of that, and for each vector that it writes.
        fill: (f32, f32, f32) = (100.0, 20.0, 4.0),
        /// For each vector of cells whose argmax is found by their maximum.
        run_argmax: f32 = 6.0,
        /// The factor on all that buffered doubling does, the cost of a round, and that of copying a line in.
        buffered_doubling: f32 = 0.5,
        doubling_round: f32 = 6.0,
        doubling_copy: f32 = 2.5,

        /// For each cell, where a side is too short for vectors.
        scalar_transpose: f32 = 1.5,
        /// For each row of a patch, if the loads gather it and if the stores scatter it.
        vector_transpose: (f32, f32) = (3.0, 4.0),
        /// The factor on transposing results back together with their tap indices.
        transpose_with_indices: f32 = 1.5,

        /// A table of chords, by its parts, in taps of a window. It has more entries than there are windows.
        chord_table: Linear = linear(1.25, 2.0),
        /// For each padded cell whose gradient is added to its source's.
        unpad: f32 = 2.0,

        /// For all the loops over area bins.
        area: f32 = 6.0,
        /// For a cell of an image that regions are pooled from, and for a bin.
        regions: (f32, f32) = (4.0, 50.0),

        /// For each index.
        scatter: f32 = 6.0,
        gather: f32 = 4.0,

        /// For an exchange or an input of a shared network.
        exchange: f32 = 2.5,
        /// For each tap, and for each window.
        selection: (f32, f32) = (10.0, 60.0),
        /// For sorting a cell that is no byte, for a window, and for a cell that enters one and later leaves it.
        sliding_histogram: (f32, f32, f32) = (50.0, 35.0, 20.0),
        /// For each vector of a histogram: for a cell, and for a window.
        column_histograms: (f32, f32) = (6.0, 4.0),
        /// How often each of these goes over its taps, in effect. It is once more for so many taps, from this many times.
        vote_rounds: (usize, usize) = (4, 1),
        network_rounds: (usize, usize) = (12, 1),
        /// The most for the median of a small square, whose neighbours share their sorted columns.
        square_rounds: usize = 2,
        /// Likewise for each key that enters a sorted window, if keys have up to four bytes and if they have more.
        insertion_rounds: (f32, f32) = (1.1, 2.0),
        /// Likewise for each byte of a key.
        bisection_rounds: usize = 10,
    }
}
