//! Schedules a sum over area bins: a loop for each pooled dim, from the outermost in.

use super::Scheduler;
use super::folds::Merged;
use super::maps::Sinks;
use super::steps::{Action, Location};
use super::tiling::Demands;
use crate::array::DType;
use crate::cpu::kernel::loops::area::SumAreas;
use crate::cpu::simd::{Compiled, Widths};
use crate::geometry::{Axis, product, window_shape};
use crate::op::Type;

impl Scheduler<'_> {
    pub(super) fn area_fold(&mut self, axes: &[Axis], fields: &[Merged], sinks: &Sinks) {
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
        let mut writer =
            self.writer(axes, &Demands { lanes, transposed_at, ..Demands::plain(size * fields.len(), cycles) });
        let state = fields.iter().map(|field| {
            let mut block = writer.load(&field.cells, Location::CELLS, size);
            for dim in pooled() {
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
