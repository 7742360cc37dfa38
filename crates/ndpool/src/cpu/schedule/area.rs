//! Schedules a sum over area bins: a loop for each pooled dim, from the outermost in.

use super::Scheduler;
use super::folds::Merged;
use super::maps::{MapTree, Sinks};
use super::steps::{Action, Location};
use super::tiling::Demands;
use crate::array::DType;
use crate::cpu::kernel::loops::area::SumAreas;
use crate::cpu::simd::{Compiled, Widths};
use crate::geometry::{Axis, product, window_shape};
use crate::op::Type;

impl Scheduler<'_> {
    /// `bytes` are the cells of the only field before they are converted, if they are `u8`s.
    pub(super) fn area_fold(&mut self, axes: &[Axis], fields: &[Merged], bytes: Option<MapTree>, sinks: &Sinks) {
        let bin = product(axes.iter().map(Axis::max_cells).chain(fields.iter().map(Merged::size).take(1)));
        if bin <= self.tuning.tiles.largest_area_bin {
            return self.tiled_area_fold(axes, fields, bytes, sinks);
        }
        // A tile has whole bins, so plain sums first make these short.
        let apart = |axis: &Axis| axis.in_two_sums().unwrap_or_else(|| [Axis::identity(axis.len), axis.clone()]).into();
        let (plain, weighted): (Vec<Axis>, Vec<Axis>) = axes.iter().map(apart).unzip::<Axis, Axis, _, _>();
        let (fields, states, merging) = self.through_states(&plain, fields);
        self.split_fold(&plain, &fields, &states);
        self.tiled_area_fold(&weighted, &merging, None, sinks);
    }

    fn tiled_area_fold(&mut self, axes: &[Axis], fields: &[Merged], bytes: Option<MapTree>, sinks: &Sinks) {
        let kernels = match fields[0].ty {
            Type::Cell(DType::F32) => Widths::new::<SumAreas<f32>>(self.isa),
            Type::Cell(DType::F64) => Widths::new::<SumAreas<f64>>(self.isa),
            Type::Cell(DType::I64) => Compiled::one_lane::<SumAreas<i64>>().into(),
            Type::I128 => Compiled::one_lane::<SumAreas<i128>>().into(),
            other => unreachable!("no sum over area bins is kept in {other}"),
        };
        let (size, lanes) = (fields[0].ty.size(), kernels.lanes());
        assert!(fields.iter().all(|field| field.ty == fields[0].ty), "the fields of a sum have one type");
        let pooled = || (0..axes.len()).filter(|&dim| !axes[dim].is_identity());
        // From the first dim that has too few cells inside it on, the outer dims fill the lanes.
        let inside = |dim: usize| product(axes[dim + 1..].iter().map(|axis| axis.len));
        let transposed_at =
            pooled().find(|&dim| inside(dim) < lanes.min(product(window_shape(&axes[..dim])))).unwrap_or(0);
        let cycles =
            self.tuning.costs.area * product(axes.iter().map(|axis| axis.len.max(axis.count))) as f32 / lanes as f32;
        // The first loop reads bytes as they are, if an `f32` holds its sums exactly.
        let first = pooled().next().expect("area bins are pooled");
        let bytes = bytes.filter(|_| {
            fields[0].ty.is_real()
                && (transposed_at == 0 || first < transposed_at)
                && axes[first].areas().bin < 1 << (f32::MANTISSA_DIGITS - u8::BITS)
        });
        let held = match bytes {
            Some(_) => size.min(1 + size.saturating_mul(axes[first].count) / axes[first].len),
            None => size * fields.len(),
        };
        let mut writer = self.writer(axes, &Demands { lanes, transposed_at, ..Demands::plain(held, cycles) });
        let state = fields.iter().map(|field| {
            let mut block = writer.load(bytes.as_ref().unwrap_or(&field.cells), Location::CELLS, size);
            if bytes.is_some() {
                let sums = writer.block(size_of::<f32>(), block.location.pooled | 1 << first, 0);
                writer.push(
                    Action::Areas(first, Widths::new::<SumAreas<f32, true>>(self.isa)),
                    block,
                    None,
                    &sums,
                    None,
                );
                block = sums;
                if let Some(widen) = self.convert(DType::F32.into(), field.ty) {
                    let wide = writer.block(size, block.location.pooled, 0);
                    writer.push(Action::Map(widen), block, None, &wide, None);
                    block = wide;
                }
            }
            for dim in pooled().skip(usize::from(bytes.is_some())) {
                block = writer.transpose(block, if dim < transposed_at { 0 } else { transposed_at });
                let dst = writer.block(size, block.location.pooled | 1 << dim, block.location.transposed_at);
                writer.push(Action::Areas(dim, kernels.clone()), block, None, &dst, None);
                block = dst;
            }
            block
        });
        let state = state.collect();
        self.push(writer.finish(state, sinks));
    }
}
