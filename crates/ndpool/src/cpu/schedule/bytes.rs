//! Sums and means of few bytes. A pass sums those as `f32`s, but lanes of two bytes hold them too, and are twice as many.

use super::Scheduler;
use super::folds::Merged;
use super::fusion::{is_state, only_reader, quotient};
use super::loops::{Algorithm, Schedule, Stage};
use super::maps::MapTree;
use super::steps::{Constant, Location};
use crate::array::DType;
use crate::cpu::kernel::compiled::{Reducer, Stencils};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::maps::convert::{NarrowMean, Widen, WidenByte};
use crate::cpu::kernel::numbers::byte_divisor::{ByteDivisor, NARROW_CELLS};
use crate::cpu::kernel::reducers::byte_mean::{ByteMean, pixels_in_block};
use crate::cpu::kernel::reducers::monoids::Sum;
use crate::cpu::simd::{Compiled, SimdLevel};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, cell_shape, dense_strides, product, window_shape};
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Function, Tree, Type};

/// If this is the state's mean as a byte: its divisor, or 0 for the number of each window's cells.
fn byte_mean(expr: &Expr, axes: &[Axis]) -> Option<usize> {
    let Tree::Apply(Function::Convert(Type::Cell(DType::U8)), mean, _) = expr else { return None };
    // A smaller divisor could take a mean out of a byte's range.
    let suits = |divisor: &usize| (product(axes.iter().map(Axis::max_cells)).max(2)..=NARROW_CELLS).contains(divisor);
    match quotient(mean, axes).filter(|(sum, _)| is_state(sum))? {
        (_, Some(divisor)) => usize::try_from(divisor).ok().filter(suits),
        (_, None) => Some(0),
    }
}

impl Scheduler<'_> {
    /// Schedules a pass whose one field is the sum of these bytes, if they are few enough. Returns whether it did.
    pub(super) fn sum_bytes(&mut self, pass: &Pass, bytes: &Expr) -> bool {
        product(pass.axes.iter().map(Axis::max_cells)) <= NARROW_CELLS
            && (self.byte_mean(pass, bytes) || self.narrow_sum(pass, bytes))
    }

    /// Pools with one stencil from bytes to bytes, if that is faster. Returns whether it did.
    fn byte_mean(&mut self, pass: &Pass, bytes: &Expr) -> bool {
        let (axes, (most_reads, shortest_row)) = (&pass.axes, self.tuning.limits.byte_mean);
        let dims: Vec<usize> = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).collect();
        let ([store], Some(&last), None) = (&pass.stores[..], dims.last(), &pass.footprint) else { return false };
        let Some((divisor, mean)) = only_reader(&store.written(), &|expr| byte_mean(expr, axes)) else { return false };
        let (channels, windows) = (product(cell_shape(&axes[last + 1..])), product(window_shape(axes)) as f32);
        let taps = windows * product(axes.iter().map(Axis::max_cells)) as f32;
        let is_dense = !matches!(bytes, Tree::Leaf(Leaf::Load(view)) if view.strides[last..] != dense_strides(&cell_shape(&axes[last..])));
        let pays = self.isa.level() != SimdLevel::Baseline
            && is_dense
            && axes[last]
                .sliding()
                .is_some_and(|own| pixels_in_block(channels, own.stride.saturating_mul(channels)) > 0)
            && axes[last].count * channels >= shortest_row
            && taps <= most_reads * product(cell_shape(axes)) as f32;
        if axes.iter().any(|axis| axis.sliding().is_none()) || !self.tuning.takes(Choice::ByteMean, pays) {
            return false;
        }
        let kernel = Compiled::widest::<ByteMean>(self.isa);
        let stage = Stage { dims: dims.into_iter().collect(), algorithm: Algorithm::Stencil, transposed: false };
        let cycles = self.tuning.costs.indexed_stencil.of(taps / kernel.lanes as f32);
        let (schedule, stencils) = (
            Schedule { transposed_at: 0, stages: vec![stage], cycles },
            Stencils::of_kernels(1, kernel.for_any_run().into()),
        );
        let sinks = self.sinks(pass, &|expr| (*expr == mean).then(|| Leaf::State(0, DType::U8.into()).into()));
        let cells = self.compile(bytes);
        let mut writer = self.writer(axes, &self.demands(axes, &schedule, cells.is_in_place(), 1, 1, &sinks));
        let cells = writer.load(&cells, Location::CELLS, 1);
        let action = writer.stencil(&schedule.stages[0], &stencils, Constant::Bits(divisor as i64), |_| 0, None);
        let means = writer.pool(action, cells, None, &schedule.stages[0], 1);
        self.rules.push(Choice::ByteMean);
        self.push(writer.finish(vec![means], &sinks));
        true
    }

    /// Pools with the loops of any sum, on `i16`s. Returns whether it did.
    fn narrow_sum(&mut self, pass: &Pass, bytes: &Expr) -> bool {
        if !self.tuning.allows(Choice::NarrowSum) {
            return false;
        }
        let (isa, ty) = (self.isa, Type::Cell(DType::I16));
        let sinks = self.sinks(pass, &|expr| {
            let map = match byte_mean(expr, &pass.axes) {
                Some(divisor @ 1..) => Map::new::<NarrowMean>(isa).integer(ByteDivisor::new(divisor).bits()),
                _ => is_state(expr).then(|| Map::new::<Widen<i16, f32>>(isa))?,
            };
            Some(MapTree::from(Leaf::State(0, ty)).apply(map))
        });
        let field =
            Merged::new(self.compile(bytes).apply(Map::new::<WidenByte>(isa)), ty, Reducer::new::<Sum<i16>>(isa));
        self.rules.push(Choice::NarrowSum);
        match &pass.footprint {
            Some(footprint) => self.footprint_fold(&pass.axes, footprint, &[field], &sinks),
            None => self.split_fold(&pass.axes, &[field], &sinks),
        }
        true
    }
}
