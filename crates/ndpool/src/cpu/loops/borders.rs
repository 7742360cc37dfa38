//! A tile that may have padding is copied first. So a large plane's borders can get passes of their own, and its interior
//! is then read in place. Some loops of ranks take only whole windows, which is another reason to.

use super::ranks::gains_by_whole_windows;
use super::stencil::plain::MAX_TAPS;
use crate::cpu::schedule::{Method, Scheduler};
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, Extension, cell_shape, product, window_shape};
use crate::ir::Pass;
use std::ops::Range;

pub(crate) const BORDERS: Choice = Choice("Borders");

/// Of fewer cells, it takes longer to plan the borders than they can save.
const FEWEST_CELLS: usize = 1 << 17;
/// The least share of the windows that the interior must keep, unless such a loop can take it. Narrow passes are slower
/// than their estimates.
const LEAST_INTERIOR: f32 = 0.8;
/// The bytes of results across a border of the last dim: a whole vector, which also keeps the interior aligned.
const BORDER_ROW: usize = 64;

pub(crate) const METHOD: Method = Method { choices: &[BORDERS], write };

fn write(scheduler: &mut Scheduler<'_>, pass: &Pass) -> Option<()> {
    let extensions = pass.extensions()?;
    let extension = |dim: usize| extensions.get(dim).copied().flatten();
    let interiors: Vec<(usize, Range<usize>)> =
        (0..pass.axes.len()).filter_map(|dim| Some((dim, interior(pass, dim, extension(dim))?))).collect();
    if interiors.is_empty() || interiors.iter().any(|(_, interior)| interior.is_empty()) {
        return None;
    }
    let kept = interiors.iter().map(|(dim, interior)| interior.len() as f32 / pass.axes[*dim].count as f32);
    let gains = kept.product::<f32>() >= LEAST_INTERIOR || gains_by_whole_windows(pass);
    if !scheduler.tuning.takes(BORDERS, gains && product(cell_shape(&pass.axes)) >= FEWEST_CELLS) {
        return None;
    }
    // Rows that go through buffers are fastest whole, and so aligned. The borders then overwrite their ends.
    let whole_rows =
        product(pass.axes.iter().map(Axis::max_cells)) > MAX_TAPS && pass.stores.iter().all(|store| !store.adds);
    let mut rest = pass.clone();
    let mut borders = Vec::new();
    for (dim, interior) in interiors {
        let ends = [0..interior.start, interior.end..rest.axes[dim].count];
        borders.extend(ends.into_iter().filter(|end| !end.is_empty()).map(|end| rest.part(dim, end)));
        let whole = extension(dim).filter(|_| whole_rows).map(|own| own.unpadded(&pass.axes[dim]).interior());
        rest = rest.part(dim, whole.unwrap_or(interior));
    }
    scheduler.rules.push(BORDERS);
    // The borders come last, when their results' lines are known to be mapped and may still be in the cache.
    for part in [&rest].into_iter().chain(&borders) {
        scheduler.pass_without(part, &[BORDERS]);
    }
    Some(())
}

/// The windows along a dim that are left without their borders, if it is worth cutting those off.
fn interior(pass: &Pass, dim: usize, extension: Option<Extension>) -> Option<Range<usize>> {
    let axis = &pass.axes[dim];
    let Some(extension) = extension else {
        return Some(axis.interior()).filter(|interior| interior.len() < axis.count && gains_by_whole_windows(pass));
    };
    let Range { start, end } = extension.unpadded(axis).interior();
    let row = BORDER_ROW / pass.stores[0].view.ty.size() / product(window_shape(&pass.axes[dim + 1..]));
    let row = row.min(axis.count / 4);
    let start = if start > 0 { start.max(row) } else { 0 };
    let end = if end < axis.count { end.min(axis.count - row) } else { end };
    Some(start..end)
}
