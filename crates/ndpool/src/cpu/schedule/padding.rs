//! Passes with a padding mode. A tile that may have padding is copied first, so a large plane's borders get passes of
//! their own, and its interior is read in place.

use super::Scheduler;
use super::maps::dtype_of;
use super::steps::{Action, Location, PaddingStep};
use super::tiling::{Demands, Tiler};
use super::writer::{Access, Block, Writer};
use crate::array::Scalar;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Extension, cell_shape, product};
use crate::ir::{Padded, Pass, View};
use std::ops::Range;

impl Scheduler<'_> {
    /// Schedules the interior and each border on its own, if that is faster. Returns whether it did.
    pub(super) fn borders(&mut self, pass: &Pass) -> bool {
        let Some(extensions) = pass.extensions() else { return false };
        let interior = |(dim, extension): (usize, &Option<Extension>)| {
            Some((dim, (*extension)?.unpadded(&pass.axes[dim]).interior()))
        };
        let interiors: Vec<(usize, Range<usize>)> = extensions.iter().enumerate().filter_map(interior).collect();
        // The share of the cells that the borders read.
        let bordering = |(dim, interior): &(usize, Range<usize>)| {
            let axis = &pass.axes[*dim];
            2.0 * axis.max_cells_with_halo((axis.count - interior.len()).div_ceil(2).max(1)) as f32 / axis.len as f32
        };
        let (share, cells) = self.tuning.limits.borders;
        let pays = interiors.iter().map(bordering).sum::<f32>() <= share
            && product(cell_shape(&pass.axes)) >= cells
            && pass.footprint.is_none();
        if interiors.iter().any(|(_, interior)| interior.is_empty()) || !self.tuning.takes(Choice::Borders, pays) {
            return false;
        }
        let (mut rest, mut borders) = (pass.clone(), Vec::new());
        for (dim, interior) in interiors {
            let ends = [0..interior.start, interior.end..rest.axes[dim].count];
            borders.extend(ends.into_iter().filter(|end| !end.is_empty()).map(|end| rest.part(dim, end)));
            rest = rest.part(dim, interior);
        }
        self.rules.push(Choice::Borders);
        // The borders come last, when their results' lines are known to be mapped and may still be in the cache.
        [&rest].into_iter().chain(&borders).for_each(|part| self.operation(part));
        true
    }

    pub(super) fn unpad(&mut self, pass: &Pass, source: &View, extensions: &[Option<Extension>]) {
        let (size, sinks) = (size_of::<f64>(), self.sinks(pass, &|_| None));
        let axes: Vec<Axis> = pass.axes.iter().map(|axis| Axis::identity(axis.count)).collect();
        let demands = Demands::plain(size, self.tuning.costs.unpad * product(cell_shape(&pass.axes)) as f32);
        let tiling = Tiler { axes: &axes, demands: &demands, tuning: self.tuning }.contiguous();
        let mut writer = Writer::new(axes, tiling, demands.cycles, self.isa, self.tuning);
        let padded = Padded { view: source.clone(), extensions: extensions.into(), constant: Scalar::Integer(0) };
        let (src, step) = writer.through_extensions(&padded, cell_shape(&pass.axes));
        let dst = writer.block(size, Location::WINDOWS, 0);
        writer.push(Action::Unpad(step), src, None, &dst, None);
        self.push(writer.finish(vec![dst], &sinks));
    }
}

impl Writer<'_> {
    /// Copies a tile's padded cells into a buffer.
    pub(super) fn pad(&mut self, padded: &Padded) -> Block {
        let (src, step) = self.through_extensions(padded, padded.source_shape(&cell_shape(&self.pass.axes)));
        let dst = self.block(padded.view.ty.size(), Location::CELLS, 0);
        self.pass.cycles += self.array_bytes(&dst.location) as f32 / self.tuning.memory.bytes_per_cycle;
        self.push(Action::Pad(step), src, None, &dst, None);
        dst
    }

    /// For a view of this shape: its block, which does not move along the extended dims, and the step that does.
    fn through_extensions(
        &mut self,
        Padded { view, extensions, constant }: &Padded,
        shape: Vec<usize>,
    ) -> (Block, PaddingStep) {
        let (size, mut still) = (view.ty.size(), view.clone());
        let dims = extensions.iter().enumerate().filter_map(|(dim, extension)| {
            Some((dim, (*extension)?, shape[dim], std::mem::take(&mut still.strides[dim]) * size as isize))
        });
        let step =
            PaddingStep { dims: dims.collect(), constant: constant.bits(dtype_of(view.ty)), copier: self.copier(size) };
        self.accesses.push(Access { view: view.clone(), shape, writes: false });
        (Block::in_array(&still, Location::CELLS), step)
    }
}
