//! Turns each function of an expression into a compiled map.

use super::Scheduler;
use crate::array::{DType, Scalar};
use crate::cpu::maps::convert::{
    Cast, Divide, DivideEach, DivideEachExactly, DivideExactly, FiniteOr, Minus, Narrow, NarrowHalf, NarrowWrapping,
    Plus, Positive, RealToExact, Scale, Unshrink, Weigh, Widen, WidenExactly, WidenHalf, WidenWrapping, Within,
    WithinWide,
};
use crate::cpu::maps::indices::Uniform;
use crate::cpu::maps::keys::{IntegerMidpoint, QuantileWeight, RealMidpoint};
use crate::cpu::maps::masking::{IsKept, IsNumber, Keep, KeepEnough, KeepOrZero, MeanOfEnough, SkipNan};
use crate::cpu::maps::order::{Pack, ShortIndex, UnpackByte, UnpackCell, UnpackPosition};
use crate::cpu::maps::powers::{
    Any, Chain, Checked, Exactly, Expectation, Magnitude, Raise, RaiseByP, Root, RootByP, Share, Slope, Times,
};
use crate::cpu::numbers::cell::Boolean;
use crate::cpu::numbers::dispatch::{with_bits, with_float, with_integer, with_real, with_type};
use crate::cpu::numbers::record::WideRecord;
use crate::cpu::numbers::unbounded::Unbounded;
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::Choice;
use crate::ir::{Expr, FractionalDim, Leaf, Pass, Store, View};
use crate::op::{Function, Indexed, Power, Rounding, Tree, Type};
use half::{bf16, f16};

/// One map divides by a count and fills in empty windows.
pub(crate) const COUNTED_MEAN: Choice = Choice("CountedMean");

/// An expression whose functions are compiled. It may hold values in other forms than the program's, of the same size.
pub(crate) type MapTree = Tree<Leaf, Map>;

/// A value for each window, and where it goes.
pub(crate) struct Sink {
    pub value: MapTree,
    pub view: View,
}

/// All that a pass stores.
pub(crate) struct Sinks {
    pub list: Vec<Sink>,
    /// As [`Pass::fractional`].
    pub fractional: Option<Vec<FractionalDim>>,
}

impl Sinks {
    /// Stores each field of a state as it is.
    pub fn of_state(views: impl IntoIterator<Item = View>) -> Self {
        let sink = |(field, view): (usize, View)| Sink { value: Leaf::State(field, view.ty).into(), view };
        Self { list: views.into_iter().enumerate().map(sink).collect(), fractional: None }
    }
}

/// Gives the compiled form of some parts of an expression, in place of the usual one.
pub(crate) type Substitute<'a> = &'a dyn Fn(&Expr) -> Option<MapTree>;

/// Runs `$body` with `$type` naming the accumulator of a [`Type`].
macro_rules! with_accumulator {
    ($ty:expr, $type:ident => $body:expr) => {
        match $ty {
            Type::Cell(dtype) => with_real!(dtype, $type => $body),
            _ => {
                type $type = Unbounded;
                $body
            }
        }
    };
}

/// Runs `$body` with `$type` naming an exponent: one of the whole numbers listed, which have faster forms, or any.
macro_rules! with_exponent {
    ($exponent:expr, [$($whole:literal),*], $type:ident => $body:expr) => {
        match $exponent {
            $(exponent if exponent == f64::from($whole) => { type $type = Exactly<$whole>; $body })*
            _ => { type $type = Any; $body }
        }
    };
}

macro_rules! with_count {
    ($dtype:expr, $type:ident => $body:expr) => { with_type!($dtype, $type => $body; U8 u8, F32 f32, F64 f64) };
}

/// Runs `$body` with the types of an indexed value's key and cell.
macro_rules! with_key {
    ($indexed:expr, $key:ident, $cell:ident => $body:expr) => {
        if $indexed.long {
            type $key = i128;
            with_type!($indexed.cell, $cell => $body)
        } else {
            type $key = i64;
            with_type!($indexed.cell, $cell => $body; Bool Boolean, U8 u8, U16 u16, U32 u32, I8 i8, I16 i16, I32 i32,
                F16 f16, BF16 bf16, F32 f32)
        }
    };
}

/// The element type of a value that has one.
pub(crate) fn dtype_of(ty: Type) -> DType {
    let Type::Cell(dtype) = ty else { unreachable!("the verifier has seen that {ty} is an element type") };
    dtype
}

/// The bits of the value that [`Function::Keep`] fills in.
fn filler_bits(ty: Type, filler: Scalar) -> i128 {
    match ty {
        Type::Cell(dtype) => filler.bits(dtype),
        Type::Indexed(_) => i128::MIN >> (128 - 8 * ty.size()),
        Type::I128 | Type::Unbounded | Type::Record(_) => 0,
    }
}

impl Scheduler<'_> {
    pub(crate) fn compile(&mut self, expr: &Expr) -> MapTree {
        self.compile_with(expr, &|_| None)
    }

    pub(crate) fn sinks(&mut self, pass: &Pass, substitute: Substitute<'_>) -> Sinks {
        let sink =
            |store: &Store| Sink { value: self.compile_with(&store.written(), substitute), view: store.view.clone() };
        Sinks { list: pass.stores.iter().map(sink).collect(), fractional: pass.fractional.clone() }
    }

    fn compile_with(&mut self, expr: &Expr, substitute: Substitute<'_>) -> MapTree {
        if let Some(tree) = substitute(expr) {
            return tree;
        }
        let (function, mut first, second) = match expr {
            Tree::Leaf(leaf) => return leaf.clone().into(),
            Tree::Apply(function, first, second) => (function, &**first, second.as_deref()),
        };
        let map = match (function, second) {
            (Function::Convert(to), _) => {
                return self.compile_with(first, substitute).apply(self.convert(first.ty(), *to));
            }
            (_, Some(&Tree::Leaf(Leaf::Integer(divisor, _)))) => {
                return self.compile_with(first, substitute).apply(self.division(function, first.ty(), divisor));
            }
            _ => match self.counted_mean(expr).filter(|_| substitute(first).is_none()) {
                Some((map, sum)) => {
                    self.rules.push(COUNTED_MEAN);
                    first = sum;
                    map
                }
                None => self.map(function, first.ty(), second.map(Expr::ty)),
            },
        };
        let first = self.compile_with(first, substitute);
        let Some(second) = second else { return first.apply(map) };
        // A table is written in the size that its map wants, but indices from an array may have to be shortened.
        let shortens = matches!(second, Tree::Leaf(Leaf::Load(view)) if view.ty.size() > map.src2_size);
        first.join(map, self.compile_with(second, substitute).apply(shortens.then(|| Map::new::<ShortIndex>(self.isa))))
    }

    /// The map, unless the two types have the same bits.
    pub(crate) fn convert(&self, from: Type, to: Type) -> Option<Map> {
        let isa = self.isa;
        let dtype = match from {
            _ if from == to => return None,
            Type::I128 => return Some(Map::new::<NarrowWrapping>(isa)),
            _ => dtype_of(from),
        };
        Some(match (dtype, to) {
            (DType::F16, Type::Cell(DType::F32)) => Map::new::<WidenHalf>(isa),
            (DType::F32, Type::Cell(DType::F16)) => Map::new::<NarrowHalf>(isa),
            (_, Type::Cell(real)) if to.is_real() => {
                with_real!(real, R => with_type!(dtype, T => Map::new::<Widen<T, R>>(isa)))
            }
            (_, Type::Cell(cell)) if from.is_real() => {
                with_real!(dtype, R => with_type!(cell, T => Map::new::<Narrow<R, T>>(isa)))
            }
            (_, Type::I128) if from.is_real() => with_real!(dtype, R => Map::new::<RealToExact<R>>(isa)),
            (_, Type::I128) => with_integer!(dtype, T => Map::new::<WidenExactly<T>>(isa)),
            _ if from.size() == to.size() => return None,
            _ => with_integer!(dtype, T => Map::new::<WidenWrapping<T>>(isa)),
        })
    }

    /// A division by a constant.
    fn division(&self, function: &Function, ty: Type, divisor: i128) -> Map {
        match *function {
            Function::DivideRounding(to) => {
                with_integer!(to, T => Map::new::<DivideExactly<T>>(self.isa)).integer(divisor)
            }
            _ if divisor.unsigned_abs().is_power_of_two() => self.map(&Function::Scale(1.0 / divisor as f64), ty, None),
            _ => with_accumulator!(ty, A => Map::new::<Divide<A>>(self.isa)).real(divisor as f64),
        }
    }

    /// For a sum over its count where that is enough: one map that does both, and the sum.
    fn counted_mean<'a>(&self, expr: &'a Expr) -> Option<(Map, &'a Expr)> {
        let Tree::Apply(Function::KeepEnough(least, filler), mean, Some(counts)) = expr else { return None };
        let Tree::Apply(Function::Divide, sum, Some(divisors)) = &**mean else { return None };
        let ty = sum.ty();
        (ty.is_real() && **divisors == (**counts).clone().convert(ty) && self.tuning.allows(COUNTED_MEAN)).then(|| {
            let map = with_real!(dtype_of(ty), R => with_count!(dtype_of(counts.ty()), C => Map::new::<MeanOfEnough<R, C>>(self.isa)));
            (map.integer(filler_bits(ty, *filler)).real(*least as f64), &**sum)
        })
    }

    /// The map that keeps a value of this size, or else gives these bits.
    pub(crate) fn keep(&self, size: usize, bits: i128) -> Map {
        if size == size_of::<WideRecord>() {
            return Map::broadcasting::<KeepOrZero<WideRecord>>(self.isa);
        }
        with_bits!(size, T => Map::broadcasting::<Keep<T>>(self.isa)).integer(bits)
    }

    /// The map of a function whose operands have the types `a` and `b`.
    pub(crate) fn map(&self, function: &Function, a: Type, b: Option<Type>) -> Map {
        let isa = self.isa;
        let of_power = |map: Map, power: &Power| map.real(power.exponent).floor(power.floor);
        let reverse = |indexed: &Indexed| -i128::from(indexed.reversed);
        match (function, a) {
            (&Function::Within(least, most), Type::I128) => Map::new::<WithinWide>(isa).bounds(least, most),
            (&Function::Within(least, most), _) => Map::new::<Within>(isa).bounds(least, most),
            (Function::Positive, _) => with_real!(dtype_of(a), R => Map::new::<Positive<R>>(isa)),
            (&Function::Cast(to), _) => with_type!(to, T => Map::new::<Cast<T>>(isa); U8 u8, U16 u16, U32 u32, U64 u64,
                I8 i8, I16 i16, I32 i32, I64 i64, F32 f32),
            (Function::Weigh, _) => with_real!(dtype_of(a), R => Map::broadcasting::<Weigh<R>>(isa)),
            (Function::Magnitude, _) => with_real!(dtype_of(a), R => Map::new::<Magnitude<R>>(isa)),
            (Function::Add, _) => with_real!(dtype_of(a), R => Map::new::<Plus<R>>(isa)),
            (Function::Subtract, _) => with_real!(dtype_of(a), R => Map::new::<Minus<R>>(isa)),
            (Function::Multiply, _) => with_accumulator!(a, A => Map::new::<Times<A>>(isa)),
            (Function::Divide, _) => with_accumulator!(a, A => Map::broadcasting::<DivideEach<A>>(isa)),
            (Function::Scale(factor), _) => with_accumulator!(a, A => Map::new::<Scale<A>>(isa)).real(*factor),
            (Function::DivideRounding(to), _) => with_integer!(*to, T => Map::new::<DivideEachExactly<T>>(isa)),
            (Function::Midpoint, _) => match dtype_of(a) {
                DType::F64 => Map::new::<RealMidpoint<f64, f64>>(isa),
                dtype if dtype.is_float() => {
                    with_type!(dtype, T => Map::new::<RealMidpoint<T, f32>>(isa); F16 f16, BF16 bf16, F32 f32)
                }
                dtype => with_integer!(dtype, T => Map::new::<IntegerMidpoint<T>>(isa)),
            },
            (Function::Weight(quantile), _) => {
                Map::new::<QuantileWeight>(isa).real(quantile.q).integer((quantile.rounding == Rounding::Up).into())
            }
            (Function::Unshrink, _) => with_real!(dtype_of(a), R => Map::new::<Unshrink<R>>(isa)),
            (Function::FiniteOr, _) => with_real!(dtype_of(a), R => Map::new::<FiniteOr<R>>(isa)),

            (Function::Raise(power, to), _) => of_power(
                with_accumulator!(*to, A => with_exponent!(power.exponent, [1, 2, 3], P => Map::new::<Raise<A, P>>(isa))),
                power,
            ),
            (Function::RaiseByExponent(power, to), _) => {
                of_power(with_accumulator!(*to, A => Map::new::<RaiseByP<A>>(isa)), power)
            }
            (Function::RaiseSlope(power), _) => of_power(
                with_accumulator!(a, A => with_exponent!(power.exponent, [1, 2, 3], P => Map::new::<Chain<A, P>>(isa))),
                power,
            ),
            (&Function::Root(p, _), _) => {
                with_accumulator!(a, A => with_exponent!(p, [1, 2], P => Map::new::<Checked<Root<A, P>>>(isa))).real(p)
            }
            (&Function::RootSlope(p), _) => {
                with_accumulator!(a, A => with_exponent!(p, [1, 2], P => Map::new::<Checked<Slope<A, P>>>(isa))).real(p)
            }
            (&Function::RootByExponent(p, _), _) => {
                with_accumulator!(a, A => Map::new::<Checked<RootByP<A>>>(isa)).real(p)
            }
            (Function::Ratio(_), _) => with_accumulator!(a, A => Map::new::<Checked<Expectation<A>>>(isa)),
            (Function::Share, _) => with_accumulator!(b.unwrap_or(a), A => Map::new::<Share<A>>(isa)),

            (Function::WithIndex(indexed), _) => {
                with_key!(indexed, K, T => Map::new::<Pack<T, K>>(isa)).integer(reverse(indexed))
            }
            (Function::CellOf, Type::Indexed(indexed)) => {
                with_key!(indexed, K, T => Map::new::<UnpackCell<K, T>>(isa)).integer(reverse(&indexed))
            }
            (Function::IndexOf, _) => with_bits!(a.size(), K => Map::new::<UnpackPosition<K>>(isa); 8 i64, 16 i128),
            (Function::TapOf, _) => with_bits!(a.size(), K => Map::broadcasting::<UnpackByte<K>>(isa); 8 i64, 16 i128),
            (Function::Uniform(to, first), _) => {
                with_real!(*to, R => Map::new::<Uniform<R>>(isa)).integer((*first).into())
            }

            (Function::Keep(filler), _) => self.keep(a.size(), filler_bits(a, *filler)),
            (Function::KeepEnough(least, filler), _) => {
                let counts = dtype_of(b.unwrap_or(a));
                let map = with_count!(counts, C => with_bits!(a.size(), T => Map::new::<KeepEnough<T, C>>(isa)));
                map.integer(filler_bits(a, *filler)).real(*least as f64)
            }
            (Function::ReplaceNan(filler), _) => {
                with_float!(dtype_of(a), T => Map::new::<SkipNan<T>>(isa)).real(*filler)
            }
            (Function::IsNumber(to), _) => {
                with_count!(*to, C => with_float!(dtype_of(a), T => Map::new::<IsNumber<T, C>>(isa)))
            }
            (Function::IsKept(to), _) => {
                with_count!(dtype_of(a), K => with_count!(*to, C => Map::new::<IsKept<K, C>>(isa)))
            }
            (Function::Formula(formula), _) => Map::formula(isa, formula),
            (Function::Convert(_) | Function::CellOf, _) => {
                unreachable!("{function} is not compiled here, or not of {a}")
            }
        }
    }
}
