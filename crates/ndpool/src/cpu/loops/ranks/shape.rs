//! The windows and the tiles of the [tracking](super::tracking) loop.

use super::planes::plane_extents;
use crate::array::PerAxis;
use crate::cpu::tile::scratch::allocated;
use crate::geometry::{Axis, Footprint, cell_shape, product};
use crate::ir::Pass;

/// The windows of a line whose cells are counted at once.
pub(crate) const LANES: usize = 32;
/// The most windows along any side of a tile.
pub(crate) const LONGEST_LINE: usize = 512;
/// The most cells of a tile with its padding, whose buckets must be numbered in 15 bits, and the most along one side.
const MOST_CELLS: usize = (1 << 21) - 256;
const LONGEST_KERNEL: usize = 1 << 14;

/// How to tell whether a tap of the kernel is one of the window's.
pub(crate) enum Form {
    Box,
    /// A disk or a ball has the taps whose squared distance from the middle one is at most this.
    Round(u16),
    Other(Footprint),
}

impl Form {
    fn of(footprint: Footprint) -> Self {
        let kernel = footprint.shape();
        if footprint.area() == footprint.taps() {
            return Self::Box;
        }
        let squared =
            |place| (0..kernel.len()).map(|dim| footprint.tap(place, dim).abs_diff(kernel[dim] / 2).pow(2)).sum();
        let most: usize = footprint.places().map(squared).max().unwrap_or(0);
        let is_whole = kernel.iter().all(|side| side % 2 == 1 && side / 2 >= most.isqrt());
        // The search adds up distances of up to one more than the radius, in 16 bits.
        let fits = kernel.len() * (most.isqrt() + 1).pow(2) <= u16::MAX.into();
        let is_round =
            is_whole && fits && (0..footprint.taps()).all(|place| footprint.has(place) || squared(place) > most);
        if is_round { Self::Round(most as u16) } else { Self::Other(footprint) }
    }
}

/// The tiles of a pass, each of whose planes is laid out with its padding in a *grid*.
pub(crate) struct Grid {
    /// The windows of a tile along each dim of the pass.
    pub extents: Vec<usize>,
    /// For each pooled dim, the taps of the kernel and the cells of the grid.
    pub kernel: PerAxis<usize>,
    pub sides: PerAxis<usize>,
}

impl Grid {
    /// A larger tile has less halo to sort, and a smaller one fewer cells to pass over that are not a window's.
    pub fn new(axes: &[Axis], dims: &[usize]) -> Option<Self> {
        let kernel: PerAxis<usize> = dims.iter().map(|&dim| axes[dim].unit_kernel()).collect::<Option<_>>()?;
        let (last, least) = (dims[dims.len() - 1], if dims.len() == 2 { LANES } else { LANES / 4 });
        // The halo is a larger share of a volume, and so are the cells of other windows.
        let times = if dims.len() == 2 { 2 } else { 1 };
        let mut wanted: PerAxis<usize> = kernel.iter().map(|side| (times * side).clamp(least, LONGEST_LINE)).collect();
        wanted[dims.len() - 1] = wanted[dims.len() - 1].next_multiple_of(LANES);
        let mut extents = plane_extents(axes, dims, &wanted);
        let line = extents[last].next_multiple_of(LANES);
        extents[last] = line.min(axes[last].count);
        let side = |(&dim, kernel): (&usize, &usize)| {
            (if dim == last { line } else { extents[dim] }).saturating_add(kernel - 1)
        };
        let sides: PerAxis<usize> = dims.iter().zip(&kernel).map(side).collect();
        let fits = product(sides.iter().copied()) <= MOST_CELLS && kernel.iter().all(|&side| side <= LONGEST_KERNEL);
        // Listing the taps of a kernel that is nearly all padding would take longer than the call.
        let is_used = product(kernel.iter().copied()) / 16 <= product(cell_shape(axes));
        (fits && is_used).then_some(Self { extents, kernel, sides })
    }

    pub fn cells(&self) -> usize {
        self.sides.iter().product()
    }
}

pub(crate) struct Shape {
    pub grid: Grid,
    pub form: Form,
    /// The offsets in the grid of a window's cells, from its corner. Then those that the window before it along the first dim
    /// lacks, and those that the next lacks.
    pub all: Vec<u32>,
    pub entering: Vec<u32>,
    pub leaving: Vec<u32>,
}

impl Shape {
    pub fn new(pass: &Pass, dims: &[usize], grid: Grid) -> Self {
        let footprint = match &pass.footprint {
            Some(footprint) => footprint.arranged(dims.iter().copied().map(Some)),
            None => Footprint::new(grid.kernel.to_vec(), 0..grid.kernel.iter().product()),
        };
        let offset =
            |place| (0..dims.len()).fold(0, |outer, dim| outer * grid.sides[dim] + footprint.tap(place, dim)) as u32;
        let all = footprint.places().map(offset).collect();
        let [entering, leaving] = [1, -1].map(|step| footprint.lacking_neighbour(0, step).map(offset).collect());
        Self { grid, form: Form::of(footprint), all, entering, leaving }
    }

    pub fn bytes(&self) -> usize {
        allocated(&self.all) + allocated(&self.entering) + allocated(&self.leaving)
    }
}
