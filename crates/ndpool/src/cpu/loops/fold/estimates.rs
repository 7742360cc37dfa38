//! What the estimates of all stages share: the lines and vectors of some windows, and the work between two loops.

use super::search::Search;
use super::stages::Line;
use crate::cpu::tile::copy::TRANSPOSE;
use crate::cpu::tuning::Cost;
use crate::geometry::{Axis, cell_shape, product, window_shape};

/// The factor on transposing results back together with their tap indices.
const TRANSPOSE_WITH_INDICES: f32 = 1.5;
/// The bytes of a usual tile. Stages are chosen before their tiles are, and count their calls by this.
const USUAL_TILE: f32 = 49152.0;
/// The bytes that a transposed tile grows to, in order to have a window for each of its lanes.
const LARGEST_TRANSPOSED_TILE: f32 = 460_000.0;
/// For starting a stage on a tile.
const STAGE_START: f32 = 300.0;
/// For each vector of results that a stage hands to the next through a buffer.
const HANDING_ON: f32 = 1.1;
/// For such a vector if the array is out of the cache, since a later stage does not work while the first waits for memory.
const HANDING_ON_STREAMED: f32 = 2.0;

impl Search<'_> {
    /// The lines along a dim of a block that has this shape, and is transposed at a dim unless that is 0.
    pub fn line(&self, shape: &[usize], dim: usize, transposed_at: usize) -> Line<'_> {
        let (row, rows) = self.transposed_rows(&shape[..transposed_at]);
        Line {
            axis: &self.axes[dim],
            inner: cells(&shape[dim + 1..]).saturating_mul(row),
            lines: cells(&shape[transposed_at..dim]).saturating_mul(rows),
        }
    }

    /// How many planes of an `outer` shape a transposed tile has side by side, and in how many such rows they all come.
    /// A tile of large windows has room for only a few.
    fn transposed_rows(&self, outer: &[usize]) -> (usize, usize) {
        let planes = cells(outer).max(1);
        // Planes that are windows of an outer dim share their halo.
        let (before, after) = self.axes.split_at(outer.len());
        let own_cells = before.iter().map(|axis| axis.len.div_ceil(axis.count));
        let window = product(own_cells.chain(after.iter().map(Axis::max_cells)).chain([self.size]));
        let fitting = (LARGEST_TRANSPOSED_TILE as usize / window.max(1)).max(1);
        let row = if fitting < 4 * self.lanes { planes.min(1 << fitting.ilog2()) } else { planes };
        (row, planes.div_ceil(row))
    }

    /// About how many tiles there will be.
    pub fn tiles(&self) -> f32 {
        (self.bytes() as f32 / USUAL_TILE).max(1.0)
    }

    /// About how many of some lines one tile has, and so how many share a call of a kernel.
    pub fn lines_in_tile(&self, line: &Line<'_>) -> f32 {
        (line.lines as f32 / self.tiles()).max(1.0)
    }

    /// The cycles of handing so many results from one stage to the next.
    pub fn handing_on(&self, results: f32) -> f32 {
        let each = if self.bytes() < self.tuning.memory.streamed { HANDING_ON } else { HANDING_ON_STREAMED };
        each * results / self.widths.widest() as f32
    }

    /// The cost of starting one stage on all tiles.
    pub fn starting(&self) -> Cost {
        Cost { penalty: 0, cycles: STAGE_START * self.tiles() }
    }

    fn bytes(&self) -> usize {
        product(self.axes.iter().map(|axis| axis.len.max(axis.count)).chain([self.size]))
    }

    /// The cost of transposing the cells, and of transposing back the results and their tap indices.
    pub fn round_trip(&self, transposed_at: usize) -> Cost {
        if transposed_at == 0 {
            return Cost::default();
        }
        let back = self.transposing(&window_shape(self.axes), transposed_at, true);
        self.transposing(&cell_shape(self.axes), transposed_at, false) + back.times(TRANSPOSE_WITH_INDICES)
    }

    /// The cost of transposing a block of this shape, or of transposing it `back`.
    pub fn transposing(&self, shape: &[usize], transposed_at: usize, back: bool) -> Cost {
        let (row, rows) = self.transposed_rows(&shape[..transposed_at]);
        let rest = cells(&shape[transposed_at..]);
        let (read, write) = if back { (row, rest) } else { (rest, row) };
        if rest == 1 {
            Cost::default()
        } else {
            self.tuning.cost(TRANSPOSE, rows as f32 * self.copier.estimate(read, write).0 * self.disorder())
                + self.starting()
        }
    }

    /// How much slower a loop is for not reading in order.
    pub fn disorder(&self) -> f32 {
        if self.minds_order && self.bytes() >= self.tuning.memory.streamed { self.tuning.memory.disorder } else { 1.0 }
    }

    /// The vectors that cover some cells.
    pub fn vectors(&self, cells: usize) -> f32 {
        self.widths.vectors(cells) as f32
    }

    /// The vectors that cover some cells, two at a time.
    pub fn pairs(&self, cells: usize) -> f32 {
        2.0 * self.widths.vectors(cells).div_ceil(2) as f32
    }

    /// The cells at each position along a dim, if no dim inside it is pooled.
    pub fn inner(&self, dim: usize) -> usize {
        product(self.axes[dim + 1..].iter().map(|axis| axis.len))
    }

    /// The lines along a dim, once all outer dims are pooled.
    pub fn lines(&self, dim: usize) -> f32 {
        product(self.axes[..dim].iter().map(|axis| axis.count)) as f32
    }

    /// The most taps that a window has along some dims together.
    pub fn taps(&self, dims: &[usize]) -> f32 {
        product(dims.iter().map(|&dim| self.axes[dim].max_cells())) as f32
    }
}

pub(crate) fn cells(shape: &[usize]) -> usize {
    product(shape.iter().copied())
}
