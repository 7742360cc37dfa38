//! Medians and modes.

use super::{Cook, in_floats};
use crate::element::DType;
use crate::kernel::convert::{Plus, Scale, Truth};
use crate::kernel::keys::*;
use crate::kernel::map::Map;
use crate::kernel::middle::{MAX_COUNTED, MAX_SORTED, Middle as MiddleKernel};
use crate::kernel::order::{Bits, Flip, FlipToTruth, Key, Pack, Ranked, UnpackPosition};
use crate::kernel::real::Real;
use crate::kernel::stencil::Stencils;
use crate::kernel::{with_bits, with_type, with_whole};
use crate::plan::dims::Dim;
use crate::plan::field::Field;
use crate::plan::flow::{Sink, Source};
use crate::plan::route::product;
use crate::plan::step::Array;
use crate::plan::taps::{Operand, Taps};
use crate::reduction::{Middle, Reduction};
use half::{bf16, f16};

impl Cook<'_> {
    pub(super) fn ranked(&mut self) {
        let (dtype, isa, sink) = (self.problem.input_type, self.isa, self.sink(Array::Output));
        if !self.has_two_middles() {
            return self.select(self.formula.middle == Some(Middle::Upper), sink);
        }
        let (view, lower) = self.program.temporary(&self.output_shape(), dtype.size());
        self.select(false, Sink::new(view));
        let midpoint = match dtype {
            DType::F64 => Map::new::<RealMidpoint<f64, f64>>(isa),
            _ if dtype.is_float() => {
                with_type!(dtype, T => Map::new::<RealMidpoint<T, f32>>(isa); F16 f16, BF16 bf16, F32 f32)
            }
            _ => with_whole!(dtype, T => Map::new::<WholeMidpoint<T>>(isa)),
        };
        self.select(true, sink.after([midpoint.with(lower)]));
    }

    /// Whether some result is the mean of two different cells.
    fn has_two_middles(&self) -> bool {
        let odd = |dim: &Dim| dim.axis.interior().len() == dim.axis.count && dim.axis.max_cells() % 2 == 1;
        self.formula.middle == Some(Middle::Midpoint) && (self.has_holes() || !self.dims.iter().all(odd))
    }

    /// Finds one cell's value in each window.
    fn select(&mut self, upper: bool, sink: Sink) {
        let (dtype, isa) = (self.problem.input_type, self.isa);
        macro_rules! keyed {
            ($cell:ty, $key:ty) => {
                (Some(Map::new::<ToKey<$cell, $key>>(isa)), Some(Map::new::<FromKey<$key, $cell>>(isa)))
            };
        }
        let (to_keys, from_keys) = match dtype {
            DType::F16 => keyed!(f16, i16),
            DType::BF16 => keyed!(bf16, i16),
            DType::F32 => keyed!(f32, i32),
            DType::F64 => keyed!(f64, i64),
            // Integers have no key to spare for holes, and so take wider ones.
            _ if self.has_holes() => match dtype.size() {
                1 => with_type!(dtype, T => keyed!(T, i16); Bool Truth, U8 u8, I8 i8),
                2 => with_type!(dtype, T => keyed!(T, i32); U16 u16, I16 i16),
                4 => with_type!(dtype, T => keyed!(T, i64); U32 u32, I32 i32),
                _ => with_type!(dtype, T => keyed!(T, i128); U64 u64, I64 i64),
            },
            DType::Bool => (Some(Map::new::<FlipToTruth>(isa)), None),
            DType::U8 | DType::I16 | DType::I32 | DType::I64 => (None, None),
            _ => {
                // Label maps are mostly unsigned, and flipping them would take as long as the voting.
                let question = Question { resigned: true, ..self.question(upper) };
                if question.mode
                    && with_bits!(dtype.size(), K => self.on_vectors::<K>(&self.raw_input(), question, &sink))
                {
                    return;
                }
                let flip = with_bits!(dtype.size(), K => Map::new::<Flip<K>>(isa)).integer(1 << (8 * dtype.size() - 1));
                (Some(flip.clone()), Some(flip))
            }
        };
        let size = to_keys.as_ref().map_or(dtype.size(), |map| map.to_size);
        let (keys, sink) = (self.raw_input().then(to_keys), sink.after(from_keys));
        with_bits!(size, K => self.among::<K>(keys, upper, &sink));
    }

    fn question(&self, upper: bool) -> Question {
        let (mode, nans) = (self.formula.reduction == Reduction::Mode, self.problem.input_type.is_float());
        Question { mode, upper, holes: self.has_holes(), nans, resigned: false }
    }

    fn among<K: Bits>(&mut self, keys: Source, upper: bool, sink: &Sink) {
        let (keys, question) = (keys.then(self.sieve(size_of::<K>(), K::LOWEST.into())), self.question(upper));
        if !self.on_vectors::<K>(&keys, question, sink) {
            self.program.rank::<K>(&self.axes(), &keys, question, sink);
        }
    }

    /// Pools keys with a stencil, if the windows are small enough for that to be fastest. Returns whether it did.
    fn on_vectors<K: Bits>(&mut self, keys: &Source, question: Question, sink: &Sink) -> bool {
        let axes = self.axes();
        let cells = product(axes.iter().map(|axis| axis.max_cells()));
        // How many times the stencil goes over its taps, in effect.
        let rounds = match cells {
            _ if question.mode => cells / 4 + 1,
            ..=MAX_SORTED => cells / 8 + 2,
            _ => 10 * size_of::<K>(),
        };
        let stencils = Stencils { effort: rounds as f32, ..Stencils::across::<MiddleKernel<K>>(self.isa) };
        let taps = Taps { constant: question.to_bits(), ..self.taps_by_index(stencils) };
        let (_, otherwise) = self.program.rank_method(&axes, size_of::<K>(), question);
        let fastest = cells == 1
            || (cells <= MAX_COUNTED && self.program.route(&axes, std::slice::from_ref(&taps)).cycles < otherwise);
        if fastest {
            self.program.taps(&axes, keys, &[taps], Operand::None, sink, None);
        }
        fastest
    }

    /// Finds the middle cells again, with their positions in their keys, and sends the gradient there.
    pub(super) fn median_gradient(&mut self) {
        in_floats!(self.is_wide(), self.middle_gradient());
    }

    fn middle_gradient<R: Real + Ranked>(&mut self) {
        let (mut upstream, mut sink) = (self.upstream::<R>(), self.input_gradient::<R>());
        if self.has_two_middles() {
            upstream = upstream.then([Map::new::<Scale<R>>(self.isa).real(0.5)]);
            let ((view, half), picks) =
                (self.program.temporary(&self.input_shape(), size_of::<R>()), self.locate::<R>(true));
            self.follow::<R>(&upstream, picks, &Sink::new(view));
            sink = sink.after([Map::new::<Plus<R>>(self.isa).with(half)]);
        }
        let picks = self.locate::<R>(self.formula.middle == Some(Middle::Upper));
        self.follow::<R>(&upstream, picks, &sink);
    }

    /// The index of a middle cell of each window.
    fn locate<R: Real + Ranked>(&mut self, upper: bool) -> Source {
        let (view, picks) = self.program.temporary(&self.output_shape(), size_of::<i64>());
        let sink = Sink::new(view).after(self.unless_empty(size_of::<i64>(), -1));
        if self.has_short_keys(R::DTYPE) {
            self.locate_as::<R, i64>(upper, sink);
        } else {
            self.locate_as::<f64, i128>(upper, sink);
        }
        picks
    }

    /// `R` fills the high half of a key, where NaNs are looked for.
    fn locate_as<R: Real + Ranked, K: Key>(&mut self, upper: bool, sink: Sink) {
        let pack = Map::new::<Pack<R, K>>(self.isa).with(Field::linear(self.dims.iter().map(|dim| dim.place)));
        let keys = self.raw_input().then(self.widen::<R>(self.problem.input_type)).then([pack]);
        self.among::<K>(keys, upper, &sink.after([Map::new::<UnpackPosition<K>>(self.isa)]));
    }
}
