//! What a schedule comes down to: passes, each of which runs the same steps on every tile.

use super::chords::Chords;
use super::doubling::BufferedDoubling;
use super::loops::{Algorithm, ScanAlgorithm};
use super::tiling::Tiling;
use crate::array::Error;
use crate::cpu::kernel::compiled::{Reducer, Scan, Stencils};
use crate::cpu::kernel::loops::area::AreaArgs;
use crate::cpu::kernel::loops::fractional::FractionalKernels;
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::loops::ranks::network::{NetworkArgs, Slot};
use crate::cpu::kernel::loops::ranks::planes::RanksArgs;
use crate::cpu::kernel::loops::ranks::query::RankQuery;
use crate::cpu::kernel::loops::ranks::sides::Outline;
use crate::cpu::kernel::loops::run_argmax::RunArgs;
use crate::cpu::kernel::loops::scatter::{Decoder, ScatterKernel};
use crate::cpu::kernel::loops::shuffled::Group;
use crate::cpu::kernel::loops::slide::SlideArgs;
use crate::cpu::kernel::loops::transpose::Copier;
use crate::cpu::simd::{Compiled, NonTemporal, Widths};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Extension, Footprint, Segments};
use crate::ir::{Array, Detects, FractionalDim, Table};
use crate::op::Indexed;
use std::ops::Range;

/// Goes over some arrays once, a tile at a time.
pub(crate) struct TiledPass {
    /// Tells a thread whether the tables that it has are this pass's.
    pub id: u64,
    pub axes: Vec<Axis>,
    pub tiling: Tiling,
    pub steps: Vec<Step>,
    /// The bytes of each of a thread's buffers.
    pub buffers: Vec<usize>,
    /// About how long it takes on one thread.
    pub cycles: f32,
    /// The arrays whose next tile is prefetched.
    pub streams: Vec<Stream>,
    pub totals: Option<Totals>,
    /// These two are as in [`Pass`](crate::ir::Pass).
    pub detects: Option<Detects>,
    pub refusal: Option<Error>,
    /// The choices that were made for it, beside those that its steps show.
    pub rules: Vec<Choice>,
}

pub(crate) struct Stream {
    pub location: Location,
    /// Whether it is prefetched only while a probe finds it out of the cache.
    pub probed: bool,
}

/// Sums that every tile adds to. The tiles are divided into a fixed number of groups, each with a zeroed copy of its
/// own, so that the order of the additions does not depend on the threads.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub array: Array,
    pub groups: usize,
    pub bytes: usize,
}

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

pub(crate) struct Step {
    pub action: Action,
    pub src: Option<Location>,
    pub src2: Option<Location>,
    pub dst: Location,
    pub dst2: Option<Location>,
}

pub(crate) enum Action {
    Copy(Copier),
    /// Copies a buffer to an array, past the caches.
    NonTemporal(NonTemporal),
    /// Fills in a table, and tells the next map what to add to its entries.
    Table(Table),
    Map(Map),
    Stencil(Box<StencilStep>),
    Scan(Box<ScanStep>),
    /// Zeroes the result, and moves each value to where its index says.
    Scatter(Scatter),
    /// Reads each result from where its index says, anywhere in the input.
    Gather(Scatter),
    Fractional(FractionalKernels, Vec<FractionalDim>),
    Ranks(RanksStep),
    Network(Box<NetworkStep>),
    Chords(Box<ChordsStep>),
    /// Sums the area bins of this dim.
    Areas(usize, Widths<AreaArgs>),
    RunArgmax(RunArgmaxStep),
    /// Copies each padded cell from its source.
    Pad(PaddingStep),
    /// Adds each padded cell to its source, as an `f64`.
    Unpad(PaddingStep),
}

/// Pools the last dim, from plain cells into keys.
#[derive(Clone)]
pub(crate) struct RunArgmaxStep {
    pub kernel: Compiled<RunArgs>,
    pub indexed: Indexed,
    /// What a step along each dim adds to an index.
    pub index_strides: Vec<isize>,
}

/// An extended dim with its extension, and the length and the stride in bytes of the array that is read.
pub(crate) type PaddedDim = (usize, Extension, usize, isize);

pub(crate) struct PaddingStep {
    pub dims: Vec<PaddedDim>,
    /// The bits of constant padding.
    pub constant: i128,
    pub copier: Copier,
}

/// A sorting network for as many neighbouring windows along `dim` as it has results.
pub(crate) struct NetworkStep {
    pub dim: usize,
    pub kernels: Widths<NetworkArgs>,
    pub query: RankQuery,
    /// For each input, its tap along each dim, counted in the first window.
    pub inputs: Vec<Vec<usize>>,
    /// These two are as in [`NetworkArgs`].
    pub exchanges: Vec<[Slot; 4]>,
    pub results: Vec<[Slot; 2]>,
    /// How many slots those name, and their buffer.
    pub slots: usize,
    pub room: usize,
}

pub(crate) struct ChordsStep {
    pub chords: Chords,
    /// It merges the parts of tables and windows.
    pub stencil: StencilStep,
    /// As [`Reducer::fill`], for the padding.
    pub fill: unsafe fn(*mut u8, usize),
    pub copier: Copier,
    /// The buffer of the tables, and the bytes from one to the next.
    pub room: usize,
    pub pitch: usize,
}

pub(crate) struct StencilStep {
    pub algorithm: Algorithm,
    pub stencils: Stencils,
    /// The slowest in the order of the taps first.
    pub dims: Vec<StencilDim>,
    /// It has a dim for each of those. A box has none.
    pub footprint: Option<Footprint>,
    /// The most taps that are listed at once: of the first dim, of the first two, and so on.
    pub listed_taps: usize,
    /// The dim after those, if its windows share their work.
    pub slide: Option<SlideDim>,
    /// The dim after all those, if it is shuffled.
    pub line: Option<ShuffledDim>,
    pub constant: Constant,
}

impl StencilStep {
    /// The dim that must be one contiguous line, with all that lies inside.
    pub fn contiguous_dim(&self) -> Option<usize> {
        self.pooled_dims().last().filter(|_| self.algorithm.takes_a_line())
    }

    pub fn pooled_dims(&self) -> impl Iterator<Item = usize> {
        let last = self.slide.iter().map(|slide| slide.dim).chain(self.line.iter().map(|line| line.dim));
        self.dims.iter().map(|each| each.dim).chain(last)
    }
}

pub(crate) struct StencilDim {
    pub dim: usize,
    pub segments: Segments,
    /// What one tap along this dim adds to a tap index.
    pub tap_index: i64,
}

pub(crate) struct SlideDim {
    pub dim: usize,
    pub kernels: Widths<SlideArgs>,
    /// The buffer in which some of those work.
    pub room: usize,
}

pub(crate) struct ShuffledDim {
    pub dim: usize,
    /// For each range of windows that is the [first with its pattern](Axis::first_alike) among the tiles.
    pub groups: Vec<(Range<usize>, Vec<Group>)>,
}

/// What a stencil is told, beside its taps.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    /// A lane with these bits.
    Bits(i64),
    /// A float: the number of each window's cells.
    Cells,
}

pub(crate) struct ScanStep {
    pub dim: usize,
    pub algorithm: ScanAlgorithm,
    /// The scan that reads the step's input, which may convert it. The reducer's own reads what that leaves.
    pub first: Scan,
    pub reducer: Reducer,
    /// For values of the input, and of the result.
    pub copiers: [Copier; 2],
    pub doubling: Option<BufferedDoubling>,
    /// The buffers in which some algorithms work.
    pub spare: [usize; 2],
    /// That in which a scan of formulas keeps the states of the windows that it has begun.
    pub room: usize,
}

pub(crate) struct RanksStep {
    pub choice: Choice,
    pub kernel: Compiled<RanksArgs>,
    pub query: RankQuery,
    /// The pooled dims, in the kernel's order.
    pub dims: Vec<usize>,
    /// As in [`RanksArgs`].
    pub outline: Option<Outline>,
    /// The most cells that a tile has along those, and the buffer in which the kernel has room for that.
    pub plane: usize,
    pub room: usize,
}

/// How indices name the cells of a dense array, the *target*.
pub(crate) struct Scatter {
    pub kernel: ScatterKernel,
    pub decoder: Decoder,
    /// The target's strides, and its number of cells.
    pub strides: Vec<isize>,
    pub len: usize,
    /// For each dim, the windows from whose origins indices count, or `None` if they count from 0.
    pub origins: Vec<Option<Axis>>,
    /// The dims in the order that they are walked.
    pub order: Vec<usize>,
    /// Whether an index that names no cell stops the run.
    pub strict: bool,
}
