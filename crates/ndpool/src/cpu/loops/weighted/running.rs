//! SciPy's running mean, with vectors across its lines.
//!
//! ```text
//! sum = src[0] + ... + src[kernel - 1]
//! for each window: dst[window] = sum / kernel; sum += src[window + kernel] - src[window]
//! ```
//!
//! Its rounding errors pile up along a line, which is why no other loop subtracts.

use crate::cpu::bounds::Reach;
use crate::cpu::reducers::unroll::each_vector;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::simd::{Kernel, Preconditions, Vector, Widths};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::pass::Tiling;
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{cell_shape, product, window_shape};
use crate::ir::{Operation, Pass};

/// For each vector, most of it for the division.
const VECTOR: f32 = 6.0;
/// The vectors of lines that run side by side.
const LINES: usize = 4;
/// Those of a tile.
const FEWEST_CELLS: usize = 4096;

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let &Operation::RunningMean { ref cells, dim } = &pass.operation else { return None };
    let axes = &pass.axes;
    let kernels = Widths::new::<RunningMean>(scheduler.isa);
    let (lanes, size) = (kernels.lanes(), size_of::<f64>());
    let shape = cell_shape(axes);
    let [outer, inner] = [&shape[..dim], &shape[dim + 1..]].map(|lens| product(lens.iter().copied()));
    let transposed_at = if inner < (LINES * lanes).min(outer) { dim } else { 0 };
    // A tile has whole lines, and enough of them to be worth starting.
    let fewest = if transposed_at == 0 { 2 * LINES * lanes } else { LINES * lanes };
    let mut wanted = fewest.max(FEWEST_CELLS / shape[dim]);
    let mut extents = window_shape(axes);
    for other in (0..axes.len()).rev().filter(|&other| other != dim) {
        extents[other] = extents[other].min(wanted);
        wanted = wanted.div_ceil(extents[other]);
    }
    let cycles = VECTOR * product(shape) as f32 / lanes as f32;
    let (cells, sinks) = (scheduler.compile(cells), scheduler.sinks(pass, &|_| None));
    let mut writer = Writer::new(axes.clone(), Tiling::new(axes, extents), cycles, scheduler);
    let src = writer.load(&cells, Location::CELLS, size);
    let src = writer.transpose(src, transposed_at);
    let dst = writer.block(size, 1 << dim, transposed_at);
    writer.push(Box::new(RunningStep { dim, kernels }), src, None, &dst, None);
    scheduler.push(writer.finish(vec![dst], &sinks));
    Some(())
}

struct RunningStep {
    dim: usize,
    kernels: Widths<RunningArgs>,
}

impl Action for RunningStep {
    fn name(&self) -> Choice {
        Choice("RunningMean")
    }

    fn dims(&self) -> Vec<usize> {
        vec![self.dim]
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let along = walk.loops[self.dim];
        let kernel = tile.pass.axes[self.dim].extent();
        let mut nest = Nest::default();
        walk.nest(&mut nest, Some(self.dim));
        let run = nest.pop_if(|run| [run.src, run.dst] == [size_of::<f64>() as isize; 2]);
        let cost = VectorCost { lanes: self.kernels.lanes(), cycles: along.len + kernel };
        nest.for_each_piece(
            walk.at,
            [Loop::ONCE, Loop::ONCE, run],
            cost,
            &mut workspace.checkpoint,
            |at, [.., run]| {
                // SAFETY: the kernel fits the run, and the verifier has seen that all windows are whole.
                unsafe { self.kernels.fitting(run.len).call(&RunningArgs { at, along, run, kernel }) }
            },
        );
    }
}

/// Valid if the run is contiguous and fills a vector, at each result and at each cell of their windows.
struct RunningArgs {
    at: Cursor,
    along: Loop,
    run: Loop,
    kernel: usize,
}

impl Preconditions for RunningArgs {
    fn check(&self, lanes: usize) {
        let Self { at, along, run, kernel } = *self;
        assert!(run.len >= lanes, "{} cells do not fill {lanes} lanes", run.len);
        Reach::of(at.src).along(along.len + kernel - 1, along.src).along(run.len, run.src).assert_granted("a line");
        Reach::of(at.dst).along(along.len, along.dst).along(run.len, run.dst).assert_granted("a line's means");
    }
}

struct RunningMean;

impl Kernel for RunningMean {
    type Lane = f64;
    type Args = RunningArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = f64>>(args: &RunningArgs) {
        let RunningArgs { at, along, run, kernel } = *args;
        let mut x = 0;
        while x < run.len {
            // Vectors that would not fit in the run are moved back, and do some lines again.
            let mut lines = [at; LINES];
            each_vector!(line < LINES, {
                lines[line] = at.advanced(&run, (x + line * V::LANES).min(run.len - V::LANES))
            });
            // SAFETY: the vectors lie in the run, and each window has `kernel` cells from its own number on.
            unsafe {
                let mut sums = [V::splat(0.0); LINES];
                let divisor = V::splat(kernel as f64);
                for cell in 0..kernel {
                    each_vector!(line < LINES, {
                        sums[line] = sums[line].add(V::load(lines[line].advanced(&along, cell).src))
                    });
                }
                for window in 0..along.len {
                    each_vector!(line < LINES, {
                        if window > 0 {
                            let leaves = lines[line].advanced(&along, window - 1);
                            let change = V::load(leaves.advanced(&along, kernel).src).sub(V::load(leaves.src));
                            sums[line] = sums[line].add(change);
                        }
                        sums[line].div(divisor).store(lines[line].advanced(&along, window).dst);
                    });
                }
            }
            x += LINES * V::LANES;
        }
    }
}
