//! The forward pass of the reductions that pick one cell: `max`, `min`, the maximum norm, and `stochastic` in training.

use super::{Cook, PickFormat, Recipe, in_floats};
use crate::element::DType;
use crate::geometry::Placement;
use crate::kernel::convert::Truth;
use crate::kernel::fold::HalfMax;
use crate::kernel::map::Map;
use crate::kernel::monoid::{Max, Min, Reducer};
use crate::kernel::order::*;
use crate::kernel::picks::{Best, Lottery, TagToIndex, Uniform};
use crate::kernel::powers::Magnitude;
use crate::kernel::real::Real;
use crate::kernel::relay::{BestOfBest, Relay};
use crate::kernel::stencil::{Stencil, Stencils};
use crate::kernel::with_type;
use crate::plan::builder::{Fused, fits_a_tile};
use crate::plan::field::Field;
use crate::plan::flow::Source;
use crate::plan::route::product;
use crate::plan::step::{Array, Constant};
use crate::plan::taps::{Operand, Taps};
use crate::reduction::Reduction;
use half::{bf16, f16};
use std::cmp::Reverse;

/// Comparing taps is faster than packing keys up to this many in a window, or this many along all its axes together.
const FEW_TAPS: usize = 27;
const FEW_RELAYED: usize = 22;

impl Cook<'_> {
    pub(super) fn extreme(&mut self) {
        let pyramid = matches!(self.problem.geometry.placement, Placement::Pyramid(_));
        let plain = self.problem.input_type.is_float() && !pyramid && !self.has_holes();
        if self.job.picks.is_some() && plain && in_floats!(self.is_wide() || self.has_long_tags(), self.best()) {
            return;
        }
        let half = matches!(self.problem.input_type, DType::F16 | DType::BF16);
        if half && self.job.picks.is_none() && self.formula.reduction == Reduction::Max {
            let infinity = if self.problem.input_type == DType::F16 {
                <f16 as HalfFloat>::INFINITY
            } else {
                <bf16 as HalfFloat>::INFINITY
            };
            let fused = Fused::new::<HalfMax, Max<i16>>(self.isa, Constant::Bits((i16::MAX - infinity).into()));
            if self.fuse(&fused, &self.axes(), &self.input(), &self.sink(Array::Output)) {
                return;
            }
        }
        self.reduce(|cook, _| {
            if cook.formula.is_max_norm() {
                in_floats!(cook.is_wide(), cook.max_norm())
            } else {
                cook.search(cook.problem.input_type)
            }
        });
    }

    pub(super) fn lottery(&mut self) {
        in_floats!(self.is_wide() || self.has_long_tags(), self.draw());
    }

    fn last_tag(&self) -> f64 {
        self.dims.iter().map(|dim| (dim.axis.extent() - 1) as f64 * dim.place as f64).sum()
    }

    pub(super) fn has_long_tags(&self) -> bool {
        self.last_tag() > f64::from(i32::MAX)
    }

    /// Picks by comparing taps, if they are few. Returns whether it did.
    fn best<R: Real>(&mut self) -> bool {
        let (isa, axes) = (self.isa, self.axes());
        let (first, later) = if self.formula.reduction == Reduction::Min {
            (Stencils::new::<Best<R, false>>(isa), Stencils::across::<Relay<BestOfBest<R, false>>>(isa))
        } else {
            (Stencils::new::<Best<R, true>>(isa), Stencils::across::<Relay<BestOfBest<R, true>>>(isa))
        };
        let whole = self.taps_by_index(first);
        let mut legs = whole.apart(&later, |_| 0);
        legs.reverse();
        let kernels =
            || whole.dims.iter().map(|&(dim, _)| axes[dim].sliding().map_or(usize::MAX, |sliding| sliding.kernel));
        let relays =
            kernels().fold(0, usize::saturating_add) <= FEW_RELAYED && fits_a_tile(&axes, size_of::<R>(), true);
        let ways = [(product(kernels()) <= FEW_TAPS).then(|| vec![whole]), relays.then_some(legs)];
        let Some((_, legs)) = self.program.fastest(&axes, ways) else { return false };
        let source = self.real_input::<R>().then(self.formula.is_max_norm().then(|| Map::new::<Magnitude<R>>(isa)));
        self.pick::<R>(&source, &legs, Operand::None);
        true
    }

    fn draw<R: Real>(&mut self) {
        // A part of an array gets the draws that the whole would.
        let starts = self.problem.part.iter().flatten().map(|axis| axis.windows.start as i128);
        let first = starts.zip(self.problem.draw_serials()).map(|(start, serial)| start * serial as i128).sum();
        let positions = Source::from(Field::linear(self.dims.iter().map(|dim| dim.serial)));
        let draws = Operand::Windows(positions.then([Map::new::<Uniform<R>>(self.isa).integer(first)]));
        let taps = self.taps_by_index(Stencils::across::<Stencil<Lottery<R>>>(self.isa));
        self.pick::<R>(&self.real_input::<R>(), &[taps], draws);
    }

    /// A stencil whose taps come in the order of their indices, and are tagged with those less their window's origin.
    pub(super) fn taps_by_index(&self, stencils: Stencils) -> Taps {
        let mut pooled: Vec<usize> = (0..self.dims.len()).filter(|&dim| !self.dims[dim].axis.is_identity()).collect();
        pooled.sort_by_key(|&dim| Reverse(self.dims[dim].place));
        let tag = |dim: usize| (self.dims[dim].axis.step() as i64).wrapping_mul(self.dims[dim].place as i64);
        Taps { stencils, dims: pooled.into_iter().map(|dim| (dim, tag(dim))).collect(), constant: 0 }
    }

    fn pick<R: Real>(&mut self, source: &Source, legs: &[Taps], operand: Operand) {
        let bytes = self.job.picks == Some(PickFormat::Byte);
        let results = self.sink(Array::Output).after(self.narrow::<R>(self.problem.output_type));
        let to_index = (!bytes).then(|| Map::broadcasting::<TagToIndex<R>>(self.isa).with(self.origins()));
        let picks = self.job.picks.map(|_| self.sink(Array::Picks).after(to_index));
        let tags = (if bytes { 1 } else { size_of::<R>() }, picks.as_ref());
        self.program.taps(&self.axes(), source, legs, operand, &results, Some(tags));
    }

    pub(super) fn origins(&self) -> Field {
        Field::Origins(self.dims.iter().map(|dim| (dim.axis.clone(), dim.place)).collect())
    }

    fn max_norm<R: Real>(&self) -> Recipe {
        let (dtype, search) = (self.problem.input_type, self.search(R::DTYPE));
        let magnitudes = Recipe { before: vec![], ..search.clone() }
            .before(self.widen::<R>(dtype))
            .before([Map::new::<Magnitude<R>>(self.isa)]);
        magnitudes.before(search.before).after(self.narrow::<R>(dtype))
    }

    /// All ones for a minimum, which is the maximum in the reversed order.
    fn reverse(&self) -> i128 {
        -i128::from(self.formula.reduction == Reduction::Min)
    }

    fn search(&self, dtype: DType) -> Recipe {
        if self.job.picks.is_none() {
            return self.values(dtype);
        }
        if self.has_short_keys(dtype) {
            with_type!(dtype, T => self.keyed::<T, i64>(); Bool Truth, U8 u8, U16 u16, U32 u32, I8 i8, I16 i16,
                I32 i32, F16 f16, BF16 bf16, F32 f32)
        } else {
            with_type!(dtype, T => self.keyed::<T, i128>())
        }
    }

    /// Whether a cell and its index fit in 64 bits.
    pub(super) fn has_short_keys(&self, dtype: DType) -> bool {
        let last: f64 = self.dims.iter().map(|dim| (dim.axis.len - 1) as f64 * dim.place as f64).sum();
        dtype.size() <= 4 && last <= i64::LAST as f64
    }

    fn keyed<T: Ranked, K: Key>(&self) -> Recipe {
        let (isa, reverse) = (self.isa, self.reverse());
        let pack =
            Map::new::<Pack<T, K>>(isa).integer(reverse).with(Field::linear(self.dims.iter().map(|dim| dim.place)));
        // A filler would tie with a real cell of its value, but no real cell has a lower key than this.
        let holes = self.sieve(size_of::<K>(), K::LOWEST.into());
        let keys = Recipe::plain(Reducer::new::<Max<K>>(isa)).before([pack]).before(holes);
        let picks = match self.job.picks {
            Some(PickFormat::Byte) => Map::broadcasting::<UnpackByte<K>>(isa).with(self.origins()),
            _ => Map::new::<UnpackPosition<K>>(isa).into(),
        };
        Recipe { picks: Some(picks), ..keys.after([Map::new::<UnpackCell<K, T>>(isa).integer(reverse)]) }
    }

    fn values(&self, dtype: DType) -> Recipe {
        let (isa, reverse) = (self.isa, self.reverse());
        match dtype {
            DType::F32 if reverse == 0 => Recipe::plain(Reducer::new::<Max<f32>>(isa)),
            DType::F64 if reverse == 0 => Recipe::plain(Reducer::new::<Max<f64>>(isa)),
            DType::F32 => Recipe::plain(Reducer::new::<Min<f32>>(isa)),
            DType::F64 => Recipe::plain(Reducer::new::<Min<f64>>(isa)),
            DType::F16 => self.half_values::<f16>(),
            DType::BF16 => self.half_values::<bf16>(),
            DType::Bool => {
                let bytes = Recipe { after: vec![], ..self.integer_values::<u8>(false) };
                bytes.after([Map::new::<FlipToTruth>(isa).integer(reverse)])
            }
            DType::U8 | DType::I8 => self.integer_values::<u8>(dtype == DType::I8),
            DType::U16 | DType::I16 => self.integer_values::<i16>(dtype == DType::U16),
            DType::U32 | DType::I32 => self.integer_values::<i32>(dtype == DType::U32),
            DType::U64 | DType::I64 => self.integer_values::<i64>(dtype == DType::U64),
        }
    }

    fn half_values<T: HalfFloat>(&self) -> Recipe {
        Recipe::plain(Reducer::new::<Max<i16>>(self.isa))
            .before([Map::new::<RankHalf<T>>(self.isa).integer(self.reverse())])
            .after([Map::new::<UnrankHalf>(self.isa).integer(self.reverse())])
    }

    fn integer_values<L: Bits>(&self, other_signedness: bool) -> Recipe {
        let bits = self.reverse() ^ i128::from(other_signedness) << (8 * size_of::<L>() - 1);
        let flip = (bits != 0).then(|| Map::new::<Flip<L>>(self.isa).integer(bits));
        Recipe::plain(Reducer::new::<Max<L>>(self.isa)).before(flip.clone()).after(flip)
    }
}
