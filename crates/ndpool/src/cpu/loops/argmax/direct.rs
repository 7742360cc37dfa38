//! Finds an argmax of floats by comparing a window's taps: all at once, or an axis at a time.

use super::separable::{ArgmaxOfArgmax, Separable};
use super::taps::Argmax;
use super::{Positioned, SEPARABLE_TAP, has_long_tap_indices};
use crate::array::DType;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::chain::{SecondOperand, Taps};
use crate::cpu::loops::stencil::plain::can_list_taps;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tuning::Choice;
use crate::geometry::product;
use crate::ir::Pass;
use crate::op::Type;

const DIRECT_ARGMAX: Choice = Choice("DirectArgmax");
const SEPARABLE_ARGMAX: Choice = Choice("SeparableArgmax");

/// Each tile lists them for each of its edges.
const MOST_TAPS: usize = 8192;
/// Rows of so many bytes, with their tap indices, leave the nearest cache before the next axis reads them. The second cannot keep
/// up with vectors of 64 bytes, and a tap then takes this effort.
const SPILLED_ROW: usize = 8192;
const SPILLED_TAP: f32 = 1.35;

pub(crate) const METHOD: Method = Method { choices: &[DIRECT_ARGMAX, SEPARABLE_ARGMAX], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Positioned { indexed, cells, strides } = Positioned::of(pass)?;
    if !indexed.cell.is_float() || pass.stores.iter().any(|store| store.view.ty == Type::Indexed(indexed)) {
        return None;
    }
    let axes = &pass.axes;
    let isa = scheduler.isa;
    let real = if indexed.cell == DType::F64 || has_long_tap_indices(axes, strides) { DType::F64 } else { DType::F32 };
    let (first, later) = with_real!(real, R => if indexed.reversed {
        (Stencils::new::<Argmax<R, false>>(isa), Stencils::across::<Separable<ArgmaxOfArgmax<R, false>>>(isa))
    } else {
        (Stencils::new::<Argmax<R, true>>(isa), Stencils::across::<Separable<ArgmaxOfArgmax<R, true>>>(isa))
    });
    let whole = Taps::by_index(first, axes, strides);
    let row = product(axes.iter().skip_while(|axis| axis.is_identity()).skip(1).map(|axis| axis.count));
    let spills = isa.vector_bytes() == 64 && row.saturating_mul(real.size()) >= SPILLED_ROW;
    let effort = if spills { SPILLED_TAP } else { SEPARABLE_TAP };
    let mut separated = whole.separated(&Stencils { effort, ..later }, |_| 0);
    separated.reverse();
    let taps = || axes.iter().map(|axis| axis.sliding().map_or(axis.max_cells(), |sliding| sliding.kernel));
    let is_listed =
        axes.iter().all(|axis| can_list_taps(axis) && !axis.has_empty_windows()) && product(taps()) <= MOST_TAPS;
    let separates = separated.len() > 1
        && axes.iter().all(|axis| axis.sliding().is_some())
        && taps().fold(0, usize::saturating_add) <= MOST_TAPS
        && scheduler.fits_a_tile(axes, real.size(), true);
    let chains = [is_listed.then(|| (DIRECT_ARGMAX, vec![whole])), separates.then_some((SEPARABLE_ARGMAX, separated))];
    scheduler.cheapest(chains.into_iter().flatten(), |trial, (rule, chain)| {
        trial.rules.push(rule);
        trial.choose_taps(pass, &cells.clone().convert(real), &chain, SecondOperand::None, strides);
        Some(())
    })
}
