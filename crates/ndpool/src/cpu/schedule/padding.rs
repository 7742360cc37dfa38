//! Passes with a padding mode. A tile that may have padding is copied first, so a large plane's borders get passes of
//! their own, and its interior is read in place.

use super::Scheduler;
use super::maps::dtype_of;
use super::steps::{Action, Location, PaddingStep};
use super::tiling::{Demands, Tiler};
use super::writer::{Access, Block, Writer};
use crate::array::Scalar;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Extension, cell_shape, product, window_shape};
use crate::ir::{Operation, Padded, Pass, View};
use crate::op::{Monoid, Rank};
use std::ops::Range;

impl Scheduler<'_> {
    /// Schedules the interior and each border on its own, if that is faster. Returns whether it did.
    pub(super) fn borders(&mut self, pass: &Pass) -> bool {
        let (Some(extensions), limits) = (pass.extensions(), &self.tuning.limits) else { return false };
        let taps = product(pass.axes.iter().map(Axis::max_cells));
        // Beside the work of these, a copy costs nothing. But only whole windows can share a network.
        let (is_heavy, shares) = match &pass.operation {
            Operation::Rank { kept, rank, .. } if taps > limits.network_taps.0 => {
                (true, kept.is_empty() && *rank != Rank::Mode && taps <= limits.network_taps.1)
            }
            Operation::Fold(fields) => (pass.footprint.is_some() || matches!(fields[0].1, Monoid::Formula(_)), false),
            _ => (false, false),
        };
        let interior = |(dim, axis): (usize, &Axis)| {
            let Some(extension) = extensions.get(dim).copied().flatten() else {
                return Some((dim, axis.interior())).filter(|(_, interior)| shares && interior.len() < axis.count);
            };
            let Range { start, end } = extension.unpadded(axis).interior();
            let row = limits.border_row / pass.stores[0].view.ty.size() / product(window_shape(&pass.axes[dim + 1..]));
            let row = row.min(axis.count / 4);
            let interior = if start > 0 { start.max(row) } else { 0 }..if end < axis.count {
                end.min(axis.count - row)
            } else {
                end
            };
            (!is_heavy || self.tuning.forces(Choice::Borders)).then_some((dim, interior))
        };
        let interiors: Vec<(usize, Range<usize>)> = pass.axes.iter().enumerate().filter_map(interior).collect();
        // The share of the cells that the borders read, had they not been widened.
        let bordering = |(dim, _): &(usize, _)| 2.0 * pass.axes[*dim].extent() as f32 / pass.axes[*dim].len as f32;
        let (share, cells) = limits.borders;
        let pays = interiors.iter().map(bordering).sum::<f32>() <= if shares { limits.network_borders } else { share }
            && product(cell_shape(&pass.axes)) >= cells;
        if interiors.is_empty()
            || interiors.iter().any(|(_, interior)| interior.is_empty())
            || !self.tuning.takes(Choice::Borders, pays)
        {
            return false;
        }
        let (mut rest, mut borders) = (pass.clone(), Vec::new());
        for (dim, interior) in interiors {
            let ends = [0..interior.start, interior.end..rest.axes[dim].count];
            borders.extend(ends.into_iter().filter(|end| !end.is_empty()).map(|end| rest.part(dim, end)));
            // Rows that go through buffers are fastest whole, and so aligned. The borders then overwrite their ends.
            let whole_rows = taps > limits.network_taps.0 && pass.stores.iter().all(|store| !store.adds);
            let extension = extensions.get(dim).copied().flatten().filter(|_| whole_rows);
            rest = rest.part(dim, extension.map_or(interior, |own| own.unpadded(&pass.axes[dim]).interior()));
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
        let (src, step) = writer.through_extensions(&padded, cell_shape(&pass.axes), Location::WINDOWS);
        let dst = writer.block(size, Location::WINDOWS, 0);
        writer.push(Action::Unpad(step), src, None, &dst, None);
        self.push(writer.finish(vec![dst], &sinks));
    }
}

impl Writer<'_> {
    /// Copies a tile of a padded array into a buffer. In a backward pass, that has a value for each window.
    pub(super) fn pad(&mut self, padded: &Padded, pooled: u32) -> Block {
        let shape = if pooled == Location::CELLS { cell_shape(&self.pass.axes) } else { window_shape(&self.pass.axes) };
        let (src, step) = self.through_extensions(padded, padded.source_shape(&shape), pooled);
        let dst = self.block(padded.view.ty.size(), pooled, 0);
        self.pass.cycles += self.array_bytes(&dst.location) as f32 / self.tuning.memory.bytes_per_cycle;
        self.push(Action::Pad(step), src, None, &dst, None);
        dst
    }

    /// For a view of this shape: its block, which does not move along the extended dims, and the step that does.
    fn through_extensions(
        &mut self,
        Padded { view, extensions, constant }: &Padded,
        shape: Vec<usize>,
        pooled: u32,
    ) -> (Block, PaddingStep) {
        let (size, mut still) = (view.ty.size(), view.clone());
        let dims = extensions.iter().enumerate().filter_map(|(dim, extension)| {
            Some((dim, (*extension)?, shape[dim], std::mem::take(&mut still.strides[dim]) * size as isize))
        });
        let step =
            PaddingStep { dims: dims.collect(), constant: constant.bits(dtype_of(view.ty)), copier: self.copier(size) };
        self.accesses.push(Access { view: view.clone(), shape, writes: false });
        (Block::in_array(&still, pooled), step)
    }
}
