//! Passes that follow indices: the gradient of an argmax, and unpooling with its gradient.

pub(crate) mod kernel;
pub(crate) mod step;

use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::maps::dtype_of;
use crate::cpu::schedule::tiling::{Demands, Tiler};
use crate::cpu::schedule::writer::{Block, Writer};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::location::Location;
use crate::geometry::{Axis, Rule, cell_shape, product, window_shape};
use crate::ir::{Expr, Indices, Operation, Pass, View};
use crate::op::Tree;
use kernel::{Add, ScatterKernel, move_cells, put_and_get};
use step::Scatter;

/// For each index.
const SCATTERED: f32 = 9.7;
const GATHERED: f32 = 4.0;
/// For each result, which starts as 0.
const CLEARED: f32 = 0.07;
/// The bytes of channels that a tile keeps where a scatter must be cut between channels.
const CHANNEL_RUN: usize = 512;
/// A scatter takes whole planes unless it has fewer indices than one for this many results.
const SPARSE: usize = 32;

pub(crate) const METHOD: Method = Method { choices: &[], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    match &pass.operation {
        Operation::ScatterAdd { values, indices, .. } => {
            scheduler.scatter(
                pass,
                values,
                indices,
                with_real!(dtype_of(values.ty()), R => move_cells::<Add<R>>),
                false,
            );
        }
        Operation::Scatter { values, indices } => {
            scheduler.scatter(pass, values, indices, put_and_get(values.ty().size()).0, true);
        }
        Operation::Gather { source, indices } => scheduler.gather(pass, source, indices),
        _ => return None,
    }
    Some(())
}

pub(crate) fn scatter_cycles(axes: &[Axis]) -> f32 {
    SCATTERED * product(cell_shape(axes)) as f32 + CLEARED * product(window_shape(axes)) as f32
}

impl Scheduler<'_> {
    /// Moves each value to the window that its index names. If it is `strict`, an index that names none stops the run.
    fn scatter(&mut self, pass: &Pass, values: &Expr, indices: &Indices, kernel: ScatterKernel, strict: bool) {
        let axes = &pass.axes;
        let size = values.ty().size();
        let sinks = self.sinks(pass, &|_| None);
        let demands = Demands { scatters: true, ..Demands::plain(size, scatter_cycles(axes)) };
        // A tile that is part of a plane would look at all the plane's indices, which is slow unless they are few.
        let many = product(cell_shape(axes)) >= product(window_shape(axes)) / SPARSE;
        let planes = many && axes.iter().any(|axis| axis.rule == Rule::Anywhere);
        let tiler = Tiler { axes, demands: &demands, tuning: self.tuning };
        let tiling = if planes {
            tiler.planes(matches!(sinks.list[0].value, Tree::Leaf(_)), CHANNEL_RUN)
        } else {
            tiler.contiguous()
        };
        let gapped = planes && tiling.extents.last() < axes.last().map(|axis| &axis.count);

        let values = self.compile(values);
        let mut writer = Writer::new(axes.clone(), tiling, demands.cycles, self);
        let values = writer.load(&values, Location::CELLS, size);
        let listed = writer.load(&indices.view.clone().into(), Location::CELLS, 0);
        // Indices count in the result's own strides, which a buffer has only if the tile has no gaps.
        let dst = if gapped {
            writer.in_place(&sinks.list[0].view, Location::WINDOWS, true)
        } else {
            writer.block(size, Location::WINDOWS, 0)
        };
        writer.push(Box::new(Scatter::new(kernel, axes, indices, strict)), values, Some(listed), &dst, None);
        self.push(if gapped { writer.into_pass() } else { writer.finish(vec![dst], &sinks) });
    }

    /// Reads each result from where its index says in `source`.
    fn gather(&mut self, pass: &Pass, source: &View, indices: &Indices) {
        let size = source.ty.size();
        let sinks = self.sinks(pass, &|_| None);
        let axes: Vec<Axis> = pass.axes.iter().map(|axis| Axis::identity(axis.count)).collect();
        let demands = Demands::plain(size, GATHERED * product(window_shape(&axes)) as f32);
        let tiling = Tiler { axes: &axes, demands: &demands, tuning: self.tuning }.contiguous();
        let mut writer = Writer::new(axes, tiling, demands.cycles, self);
        let whole = Block::in_array(&View { strides: vec![0; pass.axes.len()], ..source.clone() }, Location::CELLS);
        let listed = writer.load(&indices.view.clone().into(), Location::WINDOWS, 0);
        let dst = writer.block(size, Location::WINDOWS, 0);
        let forward = pass.axes.iter().map(Axis::backward).collect::<Vec<_>>();
        writer.push(
            Box::new(Scatter::gathering(put_and_get(size).1, &forward, indices)),
            whole,
            Some(listed),
            &dst,
            None,
        );
        self.push(writer.finish(vec![dst], &sinks));
    }
}
