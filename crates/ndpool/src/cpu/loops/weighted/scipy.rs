//! The order in which `scipy.ndimage` sums the taps of a kernel: along one dim, and in all at once.

use super::orders::{Listing, pair_up};
use super::table::{STRIP, Sweep, TableLoop};
use crate::array::{PerAxis, Result};
use crate::cpu::schedule::tiling::Demands;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::scratch::{StepCache, Workspace};
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{WeightedCell, WindowTable, product, window_shape};
use crate::ir::{Operation, Pass, Summation, Sums, Weights};

/// For each tap and vector.
const TAP: f32 = 0.8;

/// Puts the taps of a kernel of one dim, whose cells rise evenly, in the order of `correlate1d`.
///
/// If the kernel is odd, and its halves mirror each other with the same signs or opposite ones, that is the middle tap and
/// then the pairs from the outermost in. Otherwise it is the last tap, and then the others.
pub(super) fn list_as_scipy(taps: &mut [WeightedCell]) -> Listing {
    let mirror = pair_up(taps, f64::EPSILON);
    if mirror == 0.0 {
        taps.rotate_right(1);
    }
    // Only this zero changes no first product, not even in its sign.
    Listing { zero: -0.0, mirror }
}

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Weigh { sums: Sums { fields, summation: Summation::Scipy(_), .. }, weights } = &pass.operation
    else {
        return None;
    };
    let of = TableLoop::listed(scheduler.isa);
    let (lanes, size) = (of.kernels.lanes(), of.size());
    let cells = scheduler.compile(&fields[0]);
    let sinks = scheduler.sinks(pass, &|_| None);
    let cycles = TAP * product(window_shape(&pass.axes).into_iter().chain([weights.shape[0]])) as f32 / lanes as f32;
    // Rows must be long enough to fill strips.
    let last = pass.axes.len() - 1;
    let grain = Some((last, 4 * STRIP * lanes));
    let mut writer = scheduler.writer(&pass.axes, &Demands { lanes, grain, ..Demands::plain(size, cycles) });
    let src = writer.load(&cells, Location::CELLS, size);
    let dst = writer.block(size, Location::WINDOWS, 0);
    writer.push(Box::new(DenseStep { weights: weights.clone(), of }), src, None, &dst, None);
    scheduler.push(writer.finish(vec![dst], &sinks));
    Some(())
}

/// Sums whole windows as `correlate` does: from 0, row-major, and without the taps whose weights are all but 0.
struct DenseStep {
    weights: Weights,
    of: TableLoop,
}

impl Action for DenseStep {
    fn name(&self) -> Choice {
        Choice("WeighTable")
    }

    fn dims(&self) -> Vec<usize> {
        self.weights.tap_strides.iter().enumerate().filter_map(|(dim, stride)| stride.map(|_| dim)).collect()
    }

    fn reserve(&self, cache: &mut StepCache) -> Result<()> {
        cache.lists::<WindowTable>().make_room(1, self.weights.shape[0])
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Weights { view, shape: [taps, _], tap_strides, .. } = &self.weights;
        // For each pooled dim, what a tap adds to a tap's number, how many there are, and the bytes between them.
        let mut dims: PerAxis<(usize, usize, isize)> = PerAxis::new();
        for (dim, stride) in tap_strides.iter().enumerate() {
            let (Some(stride), Some(sliding)) = (stride, tile.pass.axes[dim].sliding()) else { continue };
            dims.push((*stride as usize, sliding.kernel, walk.loops[dim].src));
        }
        // A table's cells are not negative, so they count bytes from the lowest address.
        let lowest: isize = dims.iter().map(|&(_, kernel, bytes)| ((kernel - 1) as isize * bytes).min(0)).sum();
        let tap = |tap: usize| {
            let offset: isize =
                dims.iter().map(|&(stride, kernel, bytes)| (tap / stride % kernel) as isize * bytes).sum();
            // SAFETY: the verifier has seen that the view has an `f64` for each tap.
            let weight = unsafe {
                *tile.shared.start(view.array).cast::<f64>().offset(view.offset + tap as isize * view.strides[0])
            };
            WeightedCell { cell: (offset - lowest) as usize, weight }
        };
        let Workspace { caches, prefetcher, checkpoint, .. } = workspace;
        let table: &mut WindowTable = caches[walk.number].lists();
        table.truncate(0);
        table.push_listed((0..*taps).map(tap).filter(|tap| tap.weight.abs() > f64::EPSILON));
        let mut nest = Nest::default();
        walk.nest(&mut nest, None);
        let (along, listing) = (Loop::new(1, 1, 0), Listing { zero: 0.0, mirror: 0.0 });
        let at = Cursor::new(walk.at.src.wrapping_offset(lowest), walk.at.dst);
        // SAFETY: the verifier has seen that all windows are whole, so that each tap is one of the tile's cells.
        unsafe { Sweep { of: &self.of, table, along, listing, prefetcher, checkpoint }.run(at, nest) }
    }
}
