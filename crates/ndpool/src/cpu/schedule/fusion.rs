//! The rules that give a fold one stencil, which also does the work of the maps before and after it.

use super::Scheduler;
use super::loops::{Algorithm, Schedule};
use super::maps::{MapTree, Substitute, dtype_of};
use super::steps::{Constant, Location};
use super::taps::{SecondOperand, Taps};
use crate::array::DType;
use crate::cpu::kernel::compiled::{Reducer, Stencils};
use crate::cpu::kernel::loops::folding::{Combine, Folding};
use crate::cpu::kernel::loops::map::Map;
use crate::cpu::kernel::maps::powers::ShareOf;
use crate::cpu::kernel::numbers::dispatch::{with_real, with_type};
use crate::cpu::kernel::numbers::order::HalfFloat;
use crate::cpu::kernel::numbers::real::{Real, float_bits};
use crate::cpu::kernel::reducers::folds::{HalfMax, Mean, Norm};
use crate::cpu::kernel::reducers::half_mean::{HalfMean, MAX_HALF_TAPS};
use crate::cpu::kernel::reducers::monoids::{Max, Sum};
use crate::cpu::simd::Isa;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product};
use crate::ir::{Expr, Leaf, Pass, Table};
use crate::op::{Function, Monoid, Power, Tree, Type};
use half::{bf16, f16};

/// A stencil that takes the place of a monoid and of the maps around it.
struct Fused {
    rule: Choice,
    stencils: Stencils,
    constant: Constant,
    /// The monoid alone.
    monoid: Reducer,
    /// Whether the monoid may pool other dims first.
    follows: bool,
}

impl Fused {
    fn new<F: Folding, M: Combine<Lane = F::Lane>>(rule: Choice, isa: Isa, constant: Constant) -> Self {
        let follows = !F::ENTERS && matches!(constant, Constant::Bits(_));
        Self { rule, stencils: Stencils::folding::<F>(isa), constant, monoid: Reducer::new::<M>(isa), follows }
    }

    /// Whether it can be the last loop of a schedule.
    fn can_end(&self, schedule: &Schedule) -> bool {
        let [before @ .., last] = &schedule.stages[..] else { return false };
        let counts_cells = !matches!(last.algorithm, Algorithm::Blocks | Algorithm::Doubling | Algorithm::JoinedRows);
        last.is_stencil()
            && (self.follows || before.is_empty())
            && (counts_cells || matches!(self.constant, Constant::Bits(_)))
    }
}

pub(super) fn is_state(expr: &Expr) -> bool {
    matches!(expr, Tree::Leaf(Leaf::State(..)))
}

/// The first part of an expression for which `read` gives something, if no other part reads the state.
pub(super) fn only_reader<T>(expr: &Expr, read: &impl Fn(&Expr) -> Option<T>) -> Option<(T, Expr)> {
    let reads_state = |expr: &Expr| expr.leaves().iter().any(|leaf| matches!(leaf, Leaf::State(..)));
    match (read(expr), expr) {
        (Some(found), _) => Some((found, expr.clone())),
        (None, Tree::Apply(_, first, second)) if !second.as_deref().is_some_and(reads_state) => {
            only_reader(first, read)
        }
        _ => None,
    }
}

/// What a quotient divides, and its divisor if that is the same for all windows or the number of their cells.
pub(super) fn quotient<'a>(expr: &'a Expr, axes: &[Axis]) -> Option<(&'a Expr, Option<i128>)> {
    let Tree::Apply(Function::Divide, dividend, Some(divisor)) = expr else { return None };
    match &**divisor {
        Tree::Leaf(Leaf::Integer(divisor, _)) => Some((dividend, Some(*divisor))),
        Tree::Leaf(Leaf::Table(Table::Cells { axes: own, padding: false, footprint: None }, _)) if own == axes => {
            Some((dividend, None))
        }
        _ => None,
    }
}

/// What a gradient divides by a constant before it sums, and that constant, if the division can as well come after.
/// The sum may then overflow, so the pass must be one that is done again if it does.
fn deferred_quotient<'a>(pass: &Pass, values: &'a Expr) -> Option<(&'a Expr, i128)> {
    let (dividend, divisor) = quotient(values, &pass.axes)?;
    let is_small = dividend.leaves()[0].ty() == DType::F16.into();
    Some((dividend, divisor?)).filter(|_| is_small || pass.detects.is_some())
}

impl Scheduler<'_> {
    /// Schedules a fold of one field by the first rule that suits it. Returns whether one did.
    pub(super) fn fuse(&mut self, pass: &Pass, values: &Expr, monoid: &Monoid) -> bool {
        let [store] = &pass.stores[..] else { return false };
        let stored = &store.written();
        match (monoid, values.ty()) {
            (Monoid::Max, Type::Cell(half @ (DType::F16 | DType::BF16))) => {
                let infinity = with_type!(half, T => <T as HalfFloat>::INFINITY; F16 f16, BF16 bf16);
                let nans = Constant::Bits((i16::MAX - infinity).into());
                self.fused(pass, values, &Fused::new::<HalfMax, Max<i16>>(Choice::HalfMax, self.isa, nans), &|_| None)
            }
            (Monoid::Sum, ty @ Type::Cell(real)) if ty.is_real() => with_real!(real, R => {
                self.half_mean(pass, values, stored) || self.fused_mean::<R>(pass, values, stored) || self.fused_norm::<R>(pass, values, stored)
            }),
            _ => false,
        }
    }

    fn fused_mean<R: Real>(&mut self, pass: &Pass, values: &Expr, stored: &Expr) -> bool {
        let (isa, state) = (self.isa, MapTree::from(Leaf::State(0, R::DTYPE.into())));
        let fused = |divisor: Option<i128>| {
            let constant =
                divisor.map_or(Constant::Cells, |divisor| Constant::Bits(float_bits(divisor as f64, size_of::<R>())));
            Fused::new::<Mean<R>, Sum<R>>(Choice::FusedMean, isa, constant)
        };
        if let Some((cells, divisor)) = deferred_quotient(pass, values) {
            return self.fused(pass, cells, &fused(Some(divisor)), &|_| None);
        }
        // A sum of integers has maps on both sides anyway.
        let of_floats = dtype_of(values.leaves()[0].ty()).is_float();
        let mean =
            |expr: &Expr| quotient(expr, &pass.axes).filter(|(sum, _)| is_state(sum)).map(|(_, divisor)| divisor);
        only_reader(stored, &mean).filter(|_| of_floats).is_some_and(|(divisor, mean)| {
            self.fused(pass, values, &fused(divisor), &|expr| (*expr == mean).then(|| state.clone()))
        })
    }

    fn fused_norm<R: Real>(&mut self, pass: &Pass, values: &Expr, stored: &Expr) -> bool {
        let Tree::Apply(Function::Raise(Power { exponent: 2.0, floor: None }, _), cells, _) = values else {
            return false;
        };
        let (isa, norm) = (self.isa, MapTree::from(Leaf::State(0, R::DTYPE.into())));
        // The root itself, or its slope times a gradient, which is that gradient over the root.
        let root = |expr: &Expr| match expr {
            Tree::Apply(Function::Root(2.0, _), sum, _) if is_state(sum) => Some(None),
            Tree::Apply(Function::Multiply, slope, Some(upstream)) => match &**slope {
                Tree::Apply(Function::RootSlope(2.0), sum, _) if is_state(sum) => Some(Some((**upstream).clone())),
                _ => None,
            },
            _ => None,
        };
        let Some((upstream, root)) = only_reader(stored, &root) else { return false };
        let value = match upstream {
            Some(upstream) => norm.join(Map::new::<ShareOf<R>>(isa), self.compile(&upstream)),
            None => norm,
        };
        let fused = Fused::new::<Norm<R>, Sum<R>>(Choice::FusedNorm, isa, Constant::Bits(0));
        self.fused(pass, cells, &fused, &|expr| (*expr == root).then(|| value.clone()))
    }

    /// Pools with a fused stencil, if that can be the last loop of one pass. Returns whether it did.
    fn fused(&mut self, pass: &Pass, cells: &Expr, fused: &Fused, substitute: Substitute<'_>) -> bool {
        let (axes, monoid, buffered) = (&pass.axes, &fused.monoid, !cells.is_in_place());
        let schedules = [true, false].map(|minds_order| self.separable(axes, monoid, minds_order));
        // A scan that converts its own cells saves more than a fused last loop does.
        let fits = self.fits_a_tile(axes, monoid.size, buffered) && !(buffered && schedules[0].starts_with_van_herk());
        let alone = schedules.iter().find(|schedule| schedule.stages.len() == 1 && fused.can_end(schedule));
        let chosen = alone.or(schedules.first().filter(|schedule| fits && fused.can_end(schedule)));
        let Some(schedule) = chosen.filter(|_| self.tuning.allows(fused.rule)) else { return false };

        let (cells, sinks) = (self.compile(cells), self.sinks(pass, substitute));
        let (last, before) = schedule.stages.split_last().expect("it has a last loop");
        let mut writer = self
            .writer(axes, &self.demands(axes, schedule, !buffered, monoid.size, fused.stencils.across.lanes(), &sinks));
        let mut block = writer.load(&cells, Location::CELLS, monoid.size);
        for stage in before {
            block = writer.reduce(block, None, (stage, schedule.transposed_at), monoid, None);
        }
        let block = writer.fit(block, last, schedule.transposed_at);
        let action = writer.stencil(last, &fused.stencils, fused.constant, |_| 0, None);
        let block = writer.pool(action, block, None, last, monoid.size);
        self.rules.push(fused.rule);
        self.push(writer.finish(vec![block], &sinks));
        true
    }

    /// Pools small windows of many channels from half floats straight to half floats. Returns whether it did.
    fn half_mean(&mut self, pass: &Pass, values: &Expr, stored: &Expr) -> bool {
        let (axes, limits) = (&pass.axes, &self.tuning.limits);
        let (widened, before) = deferred_quotient(pass, values).unwrap_or((values, 1));
        let Tree::Apply(Function::Convert(Type::Cell(DType::F32)), cells, _) = widened else { return false };
        let Type::Cell(half @ (DType::F16 | DType::BF16)) = cells.ty() else { return false };
        // The stencil's constant is its divisor, or 0 for the number of its taps.
        let narrowed = |expr: &Expr| match expr {
            Tree::Apply(Function::Convert(to), mean, _) if *to == cells.ty() => match quotient(mean, axes) {
                Some((sum, divisor)) if is_state(sum) && before == 1 => i64::try_from(divisor.unwrap_or(0)).ok(),
                _ => i64::try_from(before).ok().filter(|_| is_state(mean)),
            },
            _ => None,
        };
        let Some((constant, narrowed)) = only_reader(stored, &narrowed) else { return false };

        let stencils = with_type!(half, T => Stencils::across::<HalfMean<T>>(self.isa); F16 f16, BF16 bf16);
        let reads =
            axes.iter().map(|axis| axis.count as f32 * axis.max_cells() as f32 / axis.len.max(axis.count) as f32);
        let channels = axes.last().filter(|axis| axis.is_identity()).map_or(1, |axis| axis.len);
        let regular = axes.iter().all(|axis| axis.stencil_taps().is_some());
        let listed = axes.iter().all(|axis| axis.stencil_taps().is_some() || axis.count <= limits.most_listed_windows);
        let pays = reads.product::<f32>() <= limits.half_mean_reads
            && ((listed && channels >= limits.sharing_channels) || (regular && channels >= stencils.across.lanes()));
        if product(axes.iter().map(Axis::max_cells)) > MAX_HALF_TAPS || !self.tuning.takes(Choice::HalfMean, pays) {
            return false;
        }
        let dims = (0..axes.len()).filter(|&dim| !axes[dim].is_identity()).map(|dim| (dim, 0)).collect();
        let taps = Taps { stencils: Stencils { size: half.size(), ..stencils }, dims, constant, footprint: None };
        let sinks = self.sinks(pass, &|expr| (*expr == narrowed).then(|| Leaf::State(0, half.into()).into()));
        let cells = self.compile(cells);
        self.rules.push(Choice::HalfMean);
        self.run_taps(axes, &cells, &[taps], SecondOperand::None, None, &sinks);
        true
    }
}
