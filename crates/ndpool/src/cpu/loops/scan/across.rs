//! Van Herk's kernel as it is: the dims inside the pooled one fill its vectors.

use super::ScanLoop;
use super::step::{Lines, Scanner};
use crate::cpu::loops::fold::search::Search;
use crate::cpu::loops::fold::stages::{AxisLoop, Line, Traits};
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::Isa;
use crate::cpu::tuning::Choice;
use crate::geometry::Axis;

/// For each load or store.
const ACCESS: f32 = 1.5;
/// For starting on a strip of four vectors of one window.
const STRIP_START: f32 = 18.0;
/// Each merge waits for the one before, so fewer vectors side by side than this take no less time.
const FEWEST_VECTORS: f32 = 1.6;

/// Van Herk's method, for any windows, with vectors across their axis.
pub(crate) struct VanHerkLoop;

impl VanHerkLoop {
    pub const CHOICE: Choice = Choice("VanHerk");
    pub const OF_RECORDS: Option<Self> = Some(Self);

    #[allow(clippy::extra_unused_type_parameters)]
    pub fn compile<M: Combine>(_: Isa) -> Option<Self> {
        Some(Self)
    }
}

impl AxisLoop for VanHerkLoop {
    fn choice(&self) -> Choice {
        Self::CHOICE
    }

    fn traits(&self) -> Traits {
        Traits { is_scan: true, converts: true, finishes: true, ..Traits::default() }
    }

    fn along(&self, search: &Search<'_>, line: &Line<'_>) -> Option<f32> {
        Some(van_herk_cycles(search, line.axis, line.inner))
    }
}

impl ScanLoop for VanHerkLoop {
    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines) {
        // SAFETY: the lines start at the tile's first cell and first result.
        unsafe { scanner.van_herk(lines, scanner.windows) }
    }
}

/// The cycles for one line of an axis, which has `inner` contiguous cells at each position.
pub(crate) fn van_herk_cycles(search: &Search<'_>, axis: &Axis, inner: usize) -> f32 {
    let windows = axis.count as f32;
    let reads = (windows * axis.usual_cells()).min(2.0 * axis.len as f32 + windows);
    let vectors = search.vectors(inner);
    let strips = windows * (vectors / 4.0).ceil();
    // Starting takes no longer for a slow merge, though the search multiplies all of this by its effort.
    ACCESS * (reads + windows) * vectors.max(FEWEST_VECTORS) + STRIP_START * strips / search.effort
}
