//! The gradient of a padding mode: adds each padded cell to its source, as an `f64`.

use crate::array::{DType, Scalar};
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::tiling::{Demands, Tiler};
use crate::cpu::schedule::writer::Writer;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::Tile;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::location::Location;
use crate::cpu::tile::nest::{Nest, VectorCost};
use crate::cpu::tile::padding::{PadStep, PaddedDim, each_box};
use crate::cpu::tile::scratch::Workspace;
use crate::cpu::tile::step::{Action, Walk};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Run, cell_shape, product};
use crate::ir::{Operation, Padded, Pass};

/// For each padded cell.
const EACH_CELL: f32 = 2.7;

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::Unpad { source, extensions } = &pass.operation else { return None };
    let size = size_of::<f64>();
    let sinks = scheduler.sinks(pass, &|_| None);
    let axes: Vec<Axis> = pass.axes.iter().map(|axis| Axis::identity(axis.count)).collect();
    let demands = Demands::plain(size, EACH_CELL * product(cell_shape(&pass.axes)) as f32);
    let tiling = Tiler { axes: &axes, demands: &demands, tuning: scheduler.tuning }.contiguous();
    let mut writer = Writer::new(axes, tiling, demands.cycles, scheduler);
    let padded = Padded { view: source.clone(), extensions: extensions.clone(), constant: Scalar::Integer(0) };
    let (src, step) = writer.through_extensions(&padded, cell_shape(&pass.axes), Location::WINDOWS);
    let dst = writer.block(size, Location::WINDOWS, 0);
    writer.push(Box::new(UnpadStep(step)), src, None, &dst, None);
    scheduler.push(writer.finish(vec![dst], &sinks));
    Some(())
}

/// Its input is at the first padded cell of each extended dim, and has reals.
struct UnpadStep(PadStep);

impl Action for UnpadStep {
    fn name(&self) -> Choice {
        Choice("Unpad")
    }

    unsafe fn run(&self, tile: &Tile<'_>, walk: &mut Walk<'_>, workspace: &mut Workspace) {
        let Self(step) = self;
        let mut nest = Nest::default();
        walk.loops.iter().for_each(|level| nest.push(Loop::new(level.len, 0, level.dst)));
        let sums = nest.pop_if(|run| run.dst == size_of::<f64>() as isize).len;
        // SAFETY: these are the tile's sums, and zeroed bytes are 0.
        nest.for_each(walk.at, |at| unsafe { at.dst.cast::<f64>().write_bytes(0, sums) });

        let runs = |&PaddedDim { dim, extension, len: padded, stride: src }: &PaddedDim, dst: isize| {
            let low = tile.windows[dim].start as isize;
            let high = tile.windows[dim].end as isize;
            extension.runs(0..padded).filter_map(move |Run { position, len, source, step }| {
                // The part of the run whose sources are the tile's.
                let first = source? as isize;
                let len = len as isize;
                let (start, end) = match step {
                    1 => (low - first, high - first),
                    -1 => (first - high + 1, first - low + 1),
                    _ => (0, if (low..high).contains(&first) { len } else { 0 }),
                };
                let start = start.max(0);
                let end = end.min(len);
                let moves = (Some((position as isize + start) * src), (first + start * step - low) * dst);
                (start < end).then(|| (Loop::new((end - start) as usize, src, step * dst), moves))
            })
        };
        let real = if step.copier.size == size_of::<f32>() { DType::F32 } else { DType::F64 };
        each_box(walk, &step.dims, walk.at, &runs, &mut |at, walk| {
            let mut nest = Nest::default();
            walk.nest(&mut nest, None);
            let loops = [Loop::ONCE, Loop::ONCE, nest.pop()];
            let cost = VectorCost { lanes: 1, cycles: 1 };
            nest.for_each_piece(at, loops, cost, &mut workspace.checkpoint, |at, [.., run]| {
                // SAFETY: each run lies inside the padded axis, and its sources inside the tile.
                unsafe { with_real!(real, R => add::<R>(at, run)) }
            });
        });
    }
}

/// Adds each real of a run to its sum.
///
/// # Safety
/// Both are valid and aligned throughout the run.
unsafe fn add<R: Copy + Into<f64>>(at: Cursor, run: Loop) {
    let contiguous = Loop::new(run.len, size_of::<R>() as isize, size_of::<f64>() as isize);
    let add = |run: Loop| {
        for at in (0..run.len).map(|cell| at.advanced(&run, cell)) {
            // SAFETY: the caller vouches for both sides of the run.
            unsafe { *at.dst.cast::<f64>() += at.src.cast::<R>().read().into() };
        }
    };
    // With constant strides, the compiler makes vector code of it.
    if run.strides() == contiguous.strides() { add(contiguous) } else { add(run) }
}
