//! The gradient of an argmax by stencils in which each cell asks its windows: all at once, or an axis at a time.

use super::separable::{CollectRow, Separable};
use super::taps::Collect;
use super::{SEPARABLE_TAP, has_long_tap_indices, origins};
use crate::cpu::loops::scatter::scatter_cycles;
use crate::cpu::loops::stencil::Stencils;
use crate::cpu::loops::stencil::chain::{SecondOperand, Taps};
use crate::cpu::maps::indices::IndexToTap;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::real::Real;
use crate::cpu::schedule::maps::{MapTree, dtype_of};
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tile::map::Map;
use crate::cpu::tuning::Choice;
use crate::ir::{Expr, IndexFormat, Indices, Operation, Pass};

const COLLECT: Choice = Choice("Collect");
const SEPARABLE_COLLECT: Choice = Choice("SeparableCollect");

/// The effort of a tap, which only compares and adds.
const COLLECTED_TAP: f32 = 0.78;

pub(crate) const METHOD: Method = Method { choices: &[COLLECT, SEPARABLE_COLLECT], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let Operation::ScatterAdd { values, indices, are_extremes } = &pass.operation else { return None };
    with_real!(dtype_of(values.ty()), R => write_in::<R>(scheduler, pass, values, indices, *are_extremes))
}

fn write_in<R: Real>(
    scheduler: &mut Scheduler<'_>,
    pass: &Pass,
    values: &Expr,
    indices: &Indices,
    are_extremes: bool,
) -> Option<()> {
    let axes = &pass.axes;
    if axes.iter().any(|axis| axis.forward().sliding().is_none()) || has_long_tap_indices(axes, &indices.strides) {
        return None;
    }
    let whole = Taps::by_index(
        Stencils { effort: COLLECTED_TAP, ..Stencils::new::<Collect<R>>(scheduler.isa) },
        axes,
        &indices.strides,
    );
    let last_tap = |dim: usize| (axes[dim].forward().extent() as i64 - 1) * indices.strides[dim] as i64;
    let taps_in = |row: &[(usize, i64)]| row.iter().map(|&(dim, _)| last_tap(dim)).sum::<i64>() + 1;
    let of_rows = Stencils { effort: SEPARABLE_TAP, ..Stencils::across::<Separable<CollectRow<R>>>(scheduler.isa) };
    // Only extremes agree on the cell of a row. Users may pass any indices, but not tap indices.
    let separates =
        are_extremes && indices.format == IndexFormat::Tap && scheduler.fits_a_tile(axes, size_of::<R>(), true);
    let separated = separates.then(|| (SEPARABLE_COLLECT, whole.separated(&of_rows, taps_in)));

    let mut taps = MapTree::from(indices.view.clone());
    if indices.format == IndexFormat::Index {
        taps = taps.join(Map::broadcasting::<IndexToTap<R>>(scheduler.isa), origins(axes, &indices.strides));
    }
    let values = scheduler.compile(values);
    let sinks = scheduler.sinks(pass, &|_| None);
    // Listing the taps of a huge window takes time even on trial.
    let scatter_cycles = scatter_cycles(axes);
    scheduler.cheapest([(COLLECT, vec![whole])].into_iter().chain(separated), |trial, (rule, chain)| {
        let is_hopeless = trial.chain_stages(axes, &chain).cost.cycles > HOPELESS * scatter_cycles;
        trial.rules.push(rule);
        trial.tuning.takes(rule, !is_hopeless).then(|| {
            trial.run_taps(axes, &values, &chain, SecondOperand::Cells(taps.clone()), None, &sinks);
        })
    })
}

/// Stencils that take this many times the cycles of a scatter cannot be the cheaper, whatever else their pass does.
const HOPELESS: f32 = 8.0;
