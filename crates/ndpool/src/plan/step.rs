//! What a plan comes down to: sweeps, each of which runs the same steps on every tile of an array.

use super::field::Field;
use super::ladder::Ladder;
use super::route::{Method, ScanMethod};
use super::tiling::Tiling;
use crate::geometry::{Axis, Segments};
use crate::kernel::keys::Question;
use crate::kernel::listed::{Decoder, ListedKernel};
use crate::kernel::map::Map;
use crate::kernel::monoid::Reducer;
use crate::kernel::ranks::RanksArgs;
use crate::kernel::select::Selector;
use crate::kernel::shuffled::Group;
use crate::kernel::slide::SlideArgs;
use crate::kernel::stencil::Stencils;
use crate::kernel::transpose::Copier;
use crate::simd::{Bypass, Compiled, Widths};
use std::fmt;
use std::ops::Range;

/// Goes over an array once. Its *cells* are what it reads and its *windows* what it writes, also in a backward pass.
pub(crate) struct Sweep {
    /// Tells a thread whether the tables that it has are this sweep's.
    pub id: u64,
    pub axes: Vec<Axis>,
    pub tiling: Tiling,
    pub steps: Vec<Step>,
    /// The bytes of each of a thread's buffers.
    pub buffers: Vec<usize>,
    /// About how long it takes on one thread.
    pub cycles: f32,
    /// The arrays that may be worth fetching ahead.
    pub streams: Vec<Stream>,
    pub totals: Option<Totals>,
}

pub(crate) struct Stream {
    pub place: Place,
    /// Whether it is too large to be in cache. If not, a run finds out whether it is.
    pub large: bool,
}

/// Sums that every tile adds to. The tiles are divided into a fixed number of groups, each with a zeroed copy of its
/// own, so that the order of the additions does not depend on the threads.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub array: Array,
    pub groups: usize,
    pub bytes: usize,
}

/// The arrays of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Array {
    Input,
    /// The result, or in a backward pass the gradient that is asked for.
    Output,
    /// Which cell each window chose: as indices, or as bytes.
    Picks,
    Weights,
    Mask,
    /// The gradient of the result.
    Upstream,
    /// What one sweep leaves for later ones.
    Temporary(usize),
}

/// Where a tile's block of cells is.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub home: Home,
    /// The bytes of a cell.
    pub size: usize,
    /// A bit for each dim along which the block has the tile's windows, not its cells.
    pub pooled: u32,
    pub turn: usize,
    /// From this dim on, a buffer has one cell that stands for all.
    pub flat: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Home {
    /// An array from an offset, with strides. Both count bytes.
    Array(Array, isize, Vec<isize>),
    /// One of the thread's buffers, in which the block is dense.
    Buffer(usize),
}

impl Place {
    pub fn new(home: Home, size: usize, pooled: u32) -> Self {
        Self { home, size, pooled, turn: 0, flat: usize::MAX }
    }

    pub const CELLS: u32 = 0;
    pub const WINDOWS: u32 = u32::MAX;

    pub fn is_pooled(&self, dim: usize) -> bool {
        self.pooled >> dim & 1 == 1
    }
}

pub(crate) struct Step {
    pub action: Action,
    pub from: Option<Place>,
    pub with: Option<Place>,
    pub to: Place,
    pub also: Option<Place>,
}

pub(crate) enum Action {
    Copy(Copier),
    /// Copies a buffer to long runs of an array that is too large to stay in cache.
    Bypass(Bypass),
    /// Brings a table up to date, and tells the next map its offset.
    Field(Field),
    Map(Map),
    Stencil(Box<StencilStep>),
    Scan(Box<ScanStep>),
    /// Zeroes the result, and moves each cell to where its pick says.
    Scatter(Moves),
    /// Reads each result from where its pick says, anywhere in the input.
    Gather(Moves),
    Select(Selector, Selection),
    Ranks(RanksStep),
}

pub(crate) struct StencilStep {
    pub stencils: Stencils,
    /// The slowest in the order of the taps first.
    pub dims: Vec<StencilDim>,
    /// The dim after those, if its windows share their work.
    pub slide: Option<SlideDim>,
    /// The dim after all those, if it is shuffled.
    pub line: Option<ShuffledDim>,
    pub constant: Constant,
}

impl StencilStep {
    /// The dim that must be one contiguous line, with all that lies inside.
    pub fn contiguous_dim(&self) -> Option<usize> {
        let doubled = self.slide.as_ref().filter(|slide| slide.method == Method::Doubling);
        self.line.as_ref().map(|line| line.dim).or(doubled.map(|slide| slide.dim))
    }
}

pub(crate) struct SlideDim {
    pub dim: usize,
    pub method: Method,
    pub kernels: Widths<SlideArgs>,
}

/// What a stencil is told, beside its taps.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    /// A lane with these bits.
    Bits(i64),
    /// A float: the number of each window's real cells.
    Cells,
}

pub(crate) struct ShuffledDim {
    pub dim: usize,
    /// For each range of windows that is the [first of its kind](Axis::first_alike) among the tiles.
    pub groups: Vec<(Range<usize>, Vec<Group>)>,
}

pub(crate) struct StencilDim {
    pub dim: usize,
    pub segments: Segments,
    /// What one tap along this dim adds to a tag.
    pub tag: i64,
}

pub(crate) struct ScanStep {
    pub dim: usize,
    pub method: ScanMethod,
    pub reducer: Reducer,
    pub copier: Copier,
    pub ladder: Option<Ladder>,
    /// The buffers in which some methods work.
    pub spare: [usize; 2],
}

pub(crate) struct RanksStep {
    pub method: RankMethod,
    pub kernel: Compiled<RanksArgs>,
    pub question: Question,
    /// The pooled dims, in the kernel's order.
    pub dims: Vec<usize>,
    /// The most cells that a tile has along those, and the buffer in which the kernel has room for that.
    pub plane: usize,
    pub room: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RankMethod {
    Gather,
    Tally,
    /// With histograms of this many bytes.
    Columns(usize),
}

/// How picks name the cells of a dense array, the *target*.
pub(crate) struct Moves {
    pub kernel: ListedKernel,
    pub decoder: Decoder,
    /// The target's strides, and its number of cells.
    pub strides: Vec<isize>,
    pub len: usize,
    /// For each dim, the windows from whose origins picks count, or `None` if they count from 0.
    pub origins: Vec<Option<Axis>>,
    /// The dims in the order that they are walked.
    pub order: Vec<usize>,
    /// Whether an index that names no cell stops the run.
    pub strict: bool,
}

/// Where each plane's fractional windows are in a block that has all the windows of stride 1.
#[derive(Clone)]
pub(crate) struct Selection {
    pub dims: Vec<SelectDim>,
    /// The length of one plane's list of starts.
    pub starts: usize,
}

#[derive(Clone)]
pub(crate) enum SelectDim {
    /// What a step along it adds to the number of the plane.
    Planes(usize),
    /// Its part of a plane's list of starts.
    Windows(Range<usize>),
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tiles of {:?}:", self.tiling.len(), self.tiling.extents)?;
        self.steps.iter().try_for_each(|step| match &step.action {
            Action::Copy(_) if step.from.as_ref().is_some_and(|from| from.turn != step.to.turn) => {
                write!(f, " Turn({})", step.to.turn)
            }
            Action::Copy(_) => write!(f, " Copy"),
            Action::Bypass(_) => write!(f, " Bypass"),
            Action::Field(_) => write!(f, " Field"),
            Action::Map(_) => write!(f, " Map"),
            Action::Stencil(stencil) => {
                let (slide, line) = (stencil.slide.as_ref(), stencil.line.as_ref());
                let last = slide.map(|slide| slide.dim).into_iter().chain(line.map(|line| line.dim));
                let dims: Vec<usize> = stencil.dims.iter().map(|each| each.dim).chain(last).collect();
                match (slide, line) {
                    (None, None) => write!(f, " Stencil{dims:?}"),
                    (None, Some(_)) => write!(f, " Shuffled{dims:?}"),
                    (Some(slide), _) => write!(f, " {:?}{dims:?}", slide.method),
                }
            }
            Action::Scan(scan) => write!(f, " {:?}[{}]", scan.method, scan.dim),
            Action::Scatter(_) => write!(f, " Scatter"),
            Action::Gather(_) => write!(f, " Gather"),
            Action::Select(..) => write!(f, " Select"),
            Action::Ranks(ranks) => write!(f, " Ranks by {:?}", ranks.method),
        })
    }
}
