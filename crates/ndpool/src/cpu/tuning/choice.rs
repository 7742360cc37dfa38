//! The loops and rules among which the scheduler chooses.

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A loop, or a rule that gives some kind of call a faster path. `explain` shows those that a plan takes.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Choice { $($(#[$doc])* $name,)* }

        impl Choice {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

choices! {
    /// Small windows, with all taps in registers.
    Stencil,
    /// Small windows along the innermost axis, edges included, by tables of shuffles.
    Shuffled,
    /// Small strided windows of a few channels, with a vector for each pixel.
    Pixels,
    /// Small windows of a stride from 3 on along the innermost axis, transposed in registers.
    Gathered,
    /// A stencil with 3 or 5 taps of stride 1 along one axis, whose open windows stay in registers.
    Rolling,
    /// The same, for a shuffled stencil.
    RollingShuffled,
    /// Small windows of stride 1 along rows that keep their length, which are joined into one line.
    JoinedRows,
    /// Van Herk's method for equal windows of stride 1 and up to 32 cells, which need no list.
    Blocks,
    /// Windows of stride 1 along the innermost axis, from runs of 2, 4 and 8 cells that shuffles make.
    Doubling,
    /// Van Herk's method, for any windows, with vectors across their axis.
    VanHerk,
    /// The same for long windows of stride 1 along the innermost axis, on runs of as many cells as a vector has.
    VanHerkAlong,
    /// A long window along the innermost axis, wrapped into rows that are then reduced.
    Wrapped,
    /// One window in each of many planes, or many along a line, by a batched horizontal reduction.
    Horizontal,
    /// Many windows along one long line, which is cut into stretches that each get a lane.
    Stacked,
    /// Long windows along a row of narrow cells, from runs of 4, 16 and 64 cells in buffers.
    BufferedDoubling,
    /// The gradient of long windows: a sum for each stretch of cells that lie in the same windows, which is then copied.
    Fill,
    /// A footprint by its runs of taps, each of which is one or two entries of a table.
    Chords,
    /// Gives the borders of a large padded plane passes of their own, so that its interior is read in place.
    Borders,
    /// Transposes the tile, so that planes fill the lanes where rows are too short to.
    Transpose,
    /// A quantile of up to 25 taps.
    SortingNetwork,
    /// A quantile of up to a thousand taps, by a sorting network that neighbouring windows share.
    SharedNetwork,
    /// A quantile of up to 255 taps, a bit at a time.
    Bisection,
    /// A quantile of up to 255 taps and stride 1, in windows that are kept sorted as they slide.
    Insertion,
    /// A mode of few taps, each of which counts its equals.
    Vote,
    /// A rank among the cells of one window at a time, by selection or sorting.
    Selection,
    /// A rank in windows that overlap much, by a histogram that slides over a tile.
    SlidingHistogram,
    /// A quantile of bytes in 2-D, by a histogram for each column.
    ColumnHistograms,
    /// An argmax by comparing a window's taps, instead of packing each cell with its index.
    DirectArgmax,
    /// The same, an axis at a time.
    SeparableArgmax,
    /// The argmax of long contiguous windows, from the plain maximum of each block of cells.
    RunArgmax,
    /// The gradient of an argmax by a stencil in which each cell asks its windows, instead of by a scatter.
    Collect,
    /// The same, an axis at a time.
    SeparableCollect,
    /// A stencil that sums and divides.
    FusedMean,
    /// A stencil that squares, sums and takes the root.
    FusedNorm,
    /// A stencil that takes the maximum of half floats as they are.
    HalfMax,
    /// A stencil that widens half floats, sums, divides and narrows in registers.
    HalfMean,
    /// Likewise for bytes, where windows overlap little.
    ByteMean,
    /// Up to 128 bytes are summed, and divided, in lanes of two bytes.
    NarrowSum,
    /// Van Herk's loop converts the cells that it loads, which spares a buffer.
    ConvertingScan,
    /// It makes results of its states of several floats, which spares storing those.
    FinishingScan,
    /// It reads such states from any rows, which spares transposing them.
    GatheringScan,
    /// Van Herk's loop skips the rows that a mask hides whole.
    RowMask,
    /// One map divides by a count and fills in empty windows.
    CountedMean,
    /// Small fractional windows come straight from their cells, not out of all those of stride 1.
    DirectFractional,
    /// A quantile or mode of unsigned cells flips their signs in registers.
    UnsignedKeys,
    /// A pyramid of means by factors of 1 and 2, with small integers summed as integers.
    Halving,
    /// Keeps the rows of a transposed tile from being a power of two apart, where they would share a few cache sets.
    Stagger,
    /// Fetches the next tile while this one is computed.
    Prefetch,
    /// Times a few loads, to learn whether an array of middling size is out of the cache and so worth prefetching.
    CacheProbe,
    /// Writes a large result with non-temporal stores, so that its lines are not read first.
    NonTemporal,
}
