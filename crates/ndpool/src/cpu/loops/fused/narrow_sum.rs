//! Sums and means of few bytes. A pass sums those as `f32`s, but lanes of two bytes hold them too, and are twice as many.

use crate::array::DType;
use crate::cpu::loops::fold::field::Field;
use crate::cpu::loops::fold::reducer::Reducer;
use crate::cpu::maps::convert::{NarrowMean, Widen, WidenByte};
use crate::cpu::numbers::byte_divisor::{ByteDivisor, NARROW_CELLS};
use crate::cpu::reducers::monoids::Sum;
use crate::cpu::schedule::maps::MapTree;
use crate::cpu::schedule::patterns::{is_state, quotient};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product};
use crate::ir::{Expr, Leaf, Operation, Pass};
use crate::op::{Function, Monoid, Tree, Type};

const NARROW_SUM: Choice = Choice("NarrowSum");

pub(crate) const METHOD: Method = Method { choices: &[NARROW_SUM], write };

/// The bytes that a pass sums, if that is all that it merges and their sums fit in two bytes.
pub(crate) fn summed_bytes(pass: &Pass) -> Option<&Expr> {
    let Operation::Fold(fields) = &pass.operation else { return None };
    let [(Tree::Apply(Function::Convert(Type::Cell(DType::F32)), bytes, None), Monoid::Sum)] = &fields[..] else {
        return None;
    };
    let are_few = product(pass.axes.iter().map(Axis::max_cells)) <= NARROW_CELLS;
    (bytes.ty() == DType::U8.into() && are_few).then_some(bytes)
}

/// If this is the state's mean as a byte: its divisor, or 0 for the number of each window's cells.
pub(crate) fn byte_divisor(expr: &Expr, axes: &[Axis]) -> Option<usize> {
    let Tree::Apply(Function::Convert(Type::Cell(DType::U8)), mean, _) = expr else { return None };
    // A smaller divisor could take a mean out of a byte's range.
    let suits = |divisor: &usize| (product(axes.iter().map(Axis::max_cells)).max(2)..=NARROW_CELLS).contains(divisor);
    match quotient(mean, axes).filter(|(sum, _)| is_state(sum))? {
        (_, Some(divisor)) => usize::try_from(divisor).ok().filter(suits),
        (_, None) => Some(0),
    }
}

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let bytes = summed_bytes(pass)?;
    let isa = scheduler.isa;
    let ty = Type::Cell(DType::I16);
    let sinks = scheduler.sinks(pass, &|expr| {
        let map = match byte_divisor(expr, &pass.axes) {
            Some(divisor @ 1..) => Map::new::<NarrowMean>(isa).integer(ByteDivisor::new(divisor).bits()),
            _ => is_state(expr).then(|| Map::new::<Widen<i16, f32>>(isa))?,
        };
        Some(MapTree::from(Leaf::State(0, ty)).apply(map))
    });
    let field =
        Field::new(scheduler.compile(bytes).apply(Map::new::<WidenByte>(isa)), ty, Reducer::new::<Sum<i16>>(isa));
    scheduler.rules.push(NARROW_SUM);
    scheduler.fold(pass, &[field], &sinks);
    Some(())
}
