//! Where a step finds or leaves a tile's values.

use crate::ir::Array;

/// Where a step finds or leaves a tile's values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Location {
    pub storage: Storage,
    /// The bytes of a value.
    pub size: usize,
    /// A bit for each dim along which there is a value for each of the tile's windows, and not for each of its cells.
    pub pooled: u32,
    /// The dim that lies outermost. Any but 0 moves the dims before it inside, where they fill the vectors' lanes.
    pub transposed_at: usize,
    /// From this dim on, a buffer has one value that stands for all.
    pub broadcast_from: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Storage {
    /// An array from an offset, with strides. Both count bytes.
    Array(Array, isize, Vec<isize>),
    /// One of the thread's buffers, in which the values are dense.
    Buffer(usize),
}

impl Location {
    pub const CELLS: u32 = 0;
    pub const WINDOWS: u32 = u32::MAX;

    pub fn new(storage: Storage, size: usize, pooled: u32) -> Self {
        Self { storage, size, pooled, transposed_at: 0, broadcast_from: usize::MAX }
    }

    pub fn is_pooled(&self, dim: usize) -> bool {
        self.pooled >> dim & 1 == 1
    }
}

/// The dims of a tile in memory order: from `transposed_at` on, and then from 0.
pub(crate) fn dim_order(rank: usize, transposed_at: usize) -> impl DoubleEndedIterator<Item = usize> {
    (transposed_at..rank).chain(0..transposed_at)
}
