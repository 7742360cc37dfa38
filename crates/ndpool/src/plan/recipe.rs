//! Chooses what a reduction computes in, and the maps that lead there and back.

use super::dims::Dim;
use super::field::Field;
use crate::element::DType;
use crate::kernel::convert::*;
use crate::kernel::map::Map;
use crate::kernel::monoid::{Max, Min, Reducer, Sum};
use crate::kernel::order::*;
use crate::kernel::with_type;
use crate::reduction::{Formula, Reduction};
use crate::simd::Isa;
use half::{bf16, f16};

/// A map, and its second operand if it has one.
#[derive(Clone)]
pub(super) struct Stage {
    pub map: Map,
    pub with: Option<Field>,
}

impl From<Map> for Stage {
    fn from(map: Map) -> Self {
        Self { map, with: None }
    }
}

/// What happens to cells between the input and the output.
pub(super) struct Recipe {
    pub before: Vec<Stage>,
    pub reducer: Reducer,
    pub after: Vec<Stage>,
    /// Makes the indices out of what the reducer gives.
    pub indices: Option<Stage>,
}

impl Recipe {
    fn plain(reducer: Reducer) -> Self {
        Self { before: vec![], reducer, after: vec![], indices: None }
    }

    fn before(mut self, stage: impl Into<Stage>) -> Self {
        self.before.push(stage.into());
        self
    }

    fn after(mut self, stage: impl Into<Stage>) -> Self {
        self.after.push(stage.into());
        self
    }
}

/// All that a recipe depends on.
pub(super) struct Order<'a> {
    pub formula: &'a Formula,
    pub dims: &'a [Dim],
    pub input: DType,
    pub output: DType,
    pub isa: Isa,
}

impl Order<'_> {
    pub fn values(&self) -> Recipe {
        match self.formula.reduction {
            Reduction::Max | Reduction::Min => self.extreme(),
            Reduction::Sum | Reduction::Mean => self.total(),
        }
    }

    pub fn values_and_indices(&self) -> Recipe {
        let last: isize = self.dims.iter().map(|dim| (dim.axis.len as isize - 1) * dim.place).sum();
        if self.input.size() <= 4 && last as i64 <= i64::LAST {
            with_type!(self.input, T => self.keyed::<T, i64>(); Bool Truth, U8 u8, U16 u16, U32 u32, I8 i8, I16 i16,
                I32 i32, F16 f16, BF16 bf16, F32 f32)
        } else {
            with_type!(self.input, T => self.keyed::<T, i128>())
        }
    }

    /// All ones for a minimum, which is the maximum in the reversed order.
    fn reverse(&self) -> i128 {
        -i128::from(self.formula.reduction == Reduction::Min)
    }

    fn keyed<T: Ranked, K: Key>(&self) -> Recipe {
        let (isa, reverse) = (self.isa, self.reverse());
        let pack = Stage { map: Map::new::<Pack<T, K>>(isa).integer(reverse), with: Some(Field::Places) };
        let keys = Recipe::plain(Reducer::new::<Max<K>>(isa)).before(pack);
        let values = keys.after(Map::new::<UnpackCell<K, T>>(isa).integer(reverse));
        Recipe { indices: Some(Map::new::<UnpackPosition<K>>(isa).into()), ..values }
    }

    fn extreme(&self) -> Recipe {
        let (isa, reverse) = (self.isa, self.reverse());
        match self.input {
            DType::F32 if reverse == 0 => Recipe::plain(Reducer::new::<Max<f32>>(isa)),
            DType::F64 if reverse == 0 => Recipe::plain(Reducer::new::<Max<f64>>(isa)),
            DType::F32 => Recipe::plain(Reducer::new::<Min<f32>>(isa)),
            DType::F64 => Recipe::plain(Reducer::new::<Min<f64>>(isa)),
            DType::F16 => self.half_extreme::<f16>(),
            DType::BF16 => self.half_extreme::<bf16>(),
            DType::Bool => {
                let bytes = Recipe { after: vec![], ..self.integer_extreme::<u8>(false) };
                bytes.after(Map::new::<FlipToTruth>(isa).integer(reverse))
            }
            DType::U8 | DType::I8 => self.integer_extreme::<u8>(self.input == DType::I8),
            DType::U16 | DType::I16 => self.integer_extreme::<i16>(self.input == DType::U16),
            DType::U32 | DType::I32 => self.integer_extreme::<i32>(self.input == DType::U32),
            DType::U64 | DType::I64 => self.integer_extreme::<i64>(self.input == DType::U64),
        }
    }

    fn half_extreme<T: HalfFloat>(&self) -> Recipe {
        Recipe::plain(Reducer::new::<Max<i16>>(self.isa))
            .before(Map::new::<RankHalf<T>>(self.isa).integer(self.reverse()))
            .after(Map::new::<UnrankHalf>(self.isa).integer(self.reverse()))
    }

    fn integer_extreme<L: Bits>(&self, other_signedness: bool) -> Recipe {
        let recipe = Recipe::plain(Reducer::new::<Max<L>>(self.isa));
        let bits = self.reverse() ^ i128::from(other_signedness) << (8 * size_of::<L>() - 1);
        let flip = Map::new::<Flip<L>>(self.isa).integer(bits);
        if bits == 0 { recipe } else { recipe.before(flip.clone()).after(flip) }
    }

    fn total(&self) -> Recipe {
        let Self { input, output, isa, .. } = *self;
        if input.is_float() {
            let wide = input == DType::F64 || output == DType::F64;
            return if wide { self.real_total::<f64>(DType::F64) } else { self.real_total::<f32>(DType::F32) };
        }
        // Below these bounds a float holds every integer sum, and a quotient never rounds across a half.
        let cells: f64 = self.dims.iter().map(|dim| dim.axis.max_cells() as f64).product();
        let bound = cells * (1u128 << (8 * input.size())) as f64;
        if bound < f64::from(1 << 22) && output != DType::F64 {
            return self.real_total::<f32>(DType::F32);
        }
        if bound < (1i64 << 51) as f64 || output.is_float() {
            return self.real_total::<f64>(DType::F64);
        }
        macro_rules! with_whole {
            ($type:ident => $body:expr) => {
                with_type!(input, $type => $body; Bool Truth, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64)
            };
        }
        let Some(divisor) = self.divisor() else {
            let sum = Recipe::plain(Reducer::new::<Sum<i64>>(isa));
            return if input.size() == 8 {
                sum
            } else {
                sum.before(with_whole!(T => Map::new::<WidenWrapping<T>>(isa)))
            };
        };
        let sum =
            Recipe::plain(Reducer::new::<Sum<i128>>(isa)).before(with_whole!(T => Map::new::<WidenExactly<T>>(isa)));
        sum.after(match divisor {
            Divisor::Same(divisor) => with_whole!(T => Map::new::<DivideExactly<T>>(isa)).integer(divisor).into(),
            Divisor::Each(field) => {
                Stage { map: with_whole!(T => Map::new::<DivideEachExactly<T>>(isa)), with: Some(field) }
            }
        })
    }

    fn real_total<R: Real>(&self, lane: DType) -> Recipe {
        let isa = self.isa;
        let mut recipe = Recipe::plain(Reducer::new::<Sum<R>>(isa));
        if self.input != lane {
            recipe = recipe.before(with_type!(self.input, T => Map::new::<Widen<T, R>>(isa)));
        }
        recipe.after.extend(self.division::<R>());
        if self.output != lane {
            recipe = recipe.after(with_type!(self.output, T => Map::new::<Narrow<R, T>>(isa)));
        }
        recipe
    }

    fn division<R: Real>(&self) -> Option<Stage> {
        Some(match self.divisor()? {
            Divisor::Same(divisor) if divisor.unsigned_abs().is_power_of_two() => {
                Map::new::<Scale<R>>(self.isa).real(1.0 / divisor as f64).into()
            }
            Divisor::Same(divisor) => Map::new::<Divide<R>>(self.isa).real(divisor as f64).into(),
            Divisor::Each(field) => Stage { map: Map::new::<DivideEach<R>>(self.isa), with: Some(field) },
        })
    }

    fn divisor(&self) -> Option<Divisor> {
        if self.formula.reduction != Reduction::Mean {
            return None;
        }
        if let Some(divisor) = self.formula.divisor_override {
            return Some(Divisor::Same(divisor.into()));
        }
        let count_include_pad = self.formula.count_include_pad == Some(true);
        let same = self.dims.iter().try_fold(1i128, |product, Dim { axis, .. }| {
            // If the windows at both ends have all their taps, so do those between.
            let kernel = axis.sliding()?.kernel;
            let whole = |window| axis.divisor(window, count_include_pad) == kernel;
            (whole(0) && whole(axis.count - 1)).then(|| product.saturating_mul(kernel as i128))
        });
        Some(same.map_or(Divisor::Each(Field::Divisors { count_include_pad }), Divisor::Same))
    }
}

enum Divisor {
    Same(i128),
    Each(Field),
}
