//! The fields of a state, in the forms in which the CPU merges them.

use super::reducer::Reducer;
use crate::array::DType;
use crate::cpu::loops::argmax::runs::RunArgmaxStep;
use crate::cpu::loops::scan::Scan;
use crate::cpu::maps::order::{Flip, FlipToBoolean, RankHalf, UnrankHalf};
use crate::cpu::numbers::dispatch::{with_bits, with_real, with_type};
use crate::cpu::numbers::unbounded::Unbounded;
use crate::cpu::reducers::monoids::{Max, Min, Sum};
use crate::cpu::schedule::Scheduler;
use crate::cpu::schedule::maps::{MapTree, Sinks};
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::Choice;
use crate::ir::{Expr, Leaf, Pass};
use crate::op::{Function, Monoid, Tree, Type};
use half::{bf16, f16};

/// Van Herk's loop converts the cells that it loads, which spares a buffer.
pub(crate) const CONVERTING_SCAN: Choice = Choice("ConvertingScan");

/// One field of a state, in the form in which the CPU merges it.
#[derive(Clone)]
pub(crate) struct Field {
    pub cells: MapTree,
    /// A type of the size of that form.
    pub ty: Type,
    pub reducer: Reducer,
    /// A scan that can do the work of the last maps of `cells`, and the cells that it reads.
    pub converting: Option<(Scan, MapTree)>,
    /// For an argmax, a step that makes the keys and pools the last dim, and the cells that it reads.
    pub runs: Option<(RunArgmaxStep, MapTree)>,
}

impl Field {
    pub fn new(cells: MapTree, ty: Type, reducer: Reducer) -> Self {
        Self { cells, ty, reducer, converting: None, runs: None }
    }

    /// The bytes of what a tile holds for each cell.
    pub fn size(&self) -> usize {
        self.runs.as_ref().map_or(self.reducer.size, |(step, _)| step.indexed.cell.size())
    }

    /// Whether its cells go through a buffer before they are pooled.
    pub fn is_buffered(&self) -> bool {
        !self.runs.as_ref().map_or(&self.cells, |(_, cells)| cells).is_in_place()
    }
}

impl Scheduler<'_> {
    /// The fields of a fold, and the sinks of their merged values.
    pub fn fields(&mut self, pass: &Pass, fields: &[(Expr, Monoid)]) -> (Vec<Field>, Sinks) {
        let (fields, restoring): (Vec<Field>, Vec<Option<Map>>) =
            fields.iter().map(|(values, monoid)| self.field(values, monoid)).unzip();
        let sinks = self.sinks(pass, &|expr| match expr {
            Tree::Leaf(leaf @ Leaf::State(field, _)) => {
                Some(MapTree::from(leaf.clone()).apply(restoring[*field].clone()))
            }
            _ => None,
        });
        (fields, sinks)
    }

    /// The loops that sum values of a type.
    pub(crate) fn summing(&self, ty: Type) -> Reducer {
        match ty {
            Type::Cell(dtype) => {
                with_type!(dtype, T => Reducer::new::<Sum<T>>(self.isa); U8 u8, I64 i64, U64 i64, F32 f32, F64 f64)
            }
            Type::I128 => Reducer::new::<Sum<i128>>(self.isa),
            _ => Reducer::new::<Sum<Unbounded>>(self.isa),
        }
    }

    /// A field, and the map that restores its merged values if they have another form.
    ///
    /// Few kernels serve all types: a minimum or an unsigned maximum of integers is a maximum after flipping bits.
    fn field(&mut self, values: &Expr, monoid: &Monoid) -> (Field, Option<Map>) {
        let isa = self.isa;
        let ty = values.ty();
        let cells = self.compile(values);
        let reverse = -i128::from(*monoid == Monoid::Min);
        let (reducer, before, after) = match (monoid, ty) {
            (Monoid::Sum, _) => (self.summing(ty), None, None),
            (Monoid::Formula(merge), _) => (Reducer::of_formula(isa, merge), None, None),
            (Monoid::Max, Type::Cell(real)) if ty.is_real() => {
                (with_real!(real, R => Reducer::new::<Max<R>>(isa)), None, None)
            }
            (Monoid::Min, Type::Cell(real)) if ty.is_real() => {
                (with_real!(real, R => Reducer::new::<Min<R>>(isa)), None, None)
            }
            (_, Type::Cell(half)) if half.is_float() => {
                let rank = with_type!(half, T => Map::new::<RankHalf<T>>(isa); F16 f16, BF16 bf16).integer(reverse);
                (Reducer::new::<Max<i16>>(isa), Some(rank), Some(Map::new::<UnrankHalf>(isa).integer(reverse)))
            }
            _ => {
                // The lane of one byte is unsigned, and the others are signed.
                let other_signedness = matches!(ty, Type::Cell(DType::I8 | DType::U16 | DType::U32 | DType::U64));
                let bits = reverse ^ i128::from(other_signedness) << (8 * ty.size() - 1);
                let flip = (bits != 0).then(|| with_bits!(ty.size(), L => Map::new::<Flip<L>>(isa)).integer(bits));
                let boolean = (ty == DType::Bool.into()).then(|| Map::new::<FlipToBoolean>(isa).integer(reverse));
                (with_bits!(ty.size(), L => Reducer::new::<Max<L>>(isa)), flip.clone(), boolean.or(flip))
            }
        };
        let converting = self.converting_scan(values, &reducer);
        let converting = converting.map(|(scan, cells)| (scan, self.compile(cells)));
        (Field { cells: cells.apply(before), ty, reducer, converting, runs: None }, after)
    }

    /// A scan that makes these values from their cells as it loads those, and the cells.
    fn converting_scan<'a>(&self, values: &'a Expr, reducer: &Reducer) -> Option<(Scan, &'a Expr)> {
        let Tree::Apply(function, cells, second) = values else { return None };
        match (function, &**cells, second.as_deref()) {
            (Function::Convert(Type::Cell(DType::F32)), Tree::Leaf(half), _) if !reducer.idempotent => {
                match half.ty() {
                    Type::Cell(DType::F16) => Some((Scan::new::<Sum<f32>, f16>(self.isa), cells)),
                    Type::Cell(DType::BF16) => Some((Scan::new::<Sum<f32>, bf16>(self.isa), cells)),
                    _ => None,
                }
            }
            (Function::Formula(of_cell), _, None) if of_cell.state.is_some() => {
                Some((reducer.scan.of_cells(false), cells))
            }
            (
                Function::Keep(_),
                Tree::Apply(Function::Formula(of_cell), cells, None),
                Some(Tree::Apply(Function::IsNumber(_), tested, _)),
            ) => {
                let same = of_cell.state.is_some() && **cells == (**tested).clone().convert(of_cell.float);
                same.then(|| (reducer.scan.of_cells(true), &**cells))
            }
            _ => None,
        }
    }
}
