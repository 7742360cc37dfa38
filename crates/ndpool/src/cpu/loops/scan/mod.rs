//! A *scan* reduces windows of any size along one dim.
//!
//! All of these loops but [one](prefixes) run [van Herk's kernel](kernel). They differ in how they arrange the cells to fill its vectors.

pub(crate) mod across;
pub(crate) mod buffered_doubling;
pub(crate) mod fill;
pub(crate) mod horizontal;
pub(crate) mod kernel;
mod pivot_sums;
pub(crate) mod prefixes;
pub(crate) mod records;
pub(crate) mod stacked;
pub(crate) mod step;
mod van_herk;
pub(crate) mod wrapped;

use super::fold::stages::AxisLoop;
use crate::cpu::numbers::dispatch::with_real;
use crate::cpu::numbers::stored::Stored;
use crate::cpu::reducers::folding::Combine;
use crate::cpu::simd::{Isa, Widths};
use crate::cpu::tuning::Choice;
use crate::geometry::Axis;
use crate::op::{Formula, MAX_FIELDS, Parameters, with_state};
use kernel::{Ends, ScanArgs, VanHerk};
use records::FormulaScan;
use std::sync::Arc;
use step::{Lines, Scanner};

macro_rules! list_loops {
    ($($each:ty),* $(,)?) => {
        pub(crate) const CHOICES: &[Choice] = &[$(<$each>::CHOICE),*];

        pub(crate) fn scans_of_monoid<M: Combine>(isa: Isa) -> Vec<Arc<dyn ScanLoop>> {
            [$(<$each>::compile::<M>(isa).map(|each| Arc::new(each) as _)),*].into_iter().flatten().collect()
        }

        pub(crate) fn scans_of_records(isa: Isa, merge: &Formula) -> Vec<Arc<dyn ScanLoop>> {
            let of_moments = prefixes::PrefixesLoop::of_moments(isa, merge).map(|each| Arc::new(each) as _);
            [$(<$each>::OF_RECORDS.map(|each| Arc::new(each) as _),)* of_moments].into_iter().flatten().collect()
        }
    };
}

// Each has a `CHOICE`, a `compile` for a monoid, and its form `OF_RECORDS`. The last two are `None` where it cannot serve.
list_loops![
    across::VanHerkLoop,
    buffered_doubling::BufferedDoublingLoop,
    wrapped::WrappedLoop,
    horizontal::HorizontalLoop,
    fill::FillLoop,
    stacked::StackedLoop,
    prefixes::PrefixesLoop,
];

pub(crate) trait ScanLoop: AxisLoop {
    /// The bytes of each of its two spare buffers, for a tile whose cells take `states` bytes as states.
    fn spare_bytes(&self, _axis: &Axis, _states: usize) -> usize {
        0
    }

    /// # Safety
    /// The lines are valid, start at the tile's first cell and first result, and lie as the loop [needs](Traits::needs).
    unsafe fn run(&self, scanner: &mut Scanner<'_>, lines: Lines);
}

/// Van Herk's kernel for one type of cell.
#[derive(Clone)]
pub(crate) struct Scan {
    pub kernels: Widths<ScanArgs>,
    /// The bytes of a cell that it reads, and of a result.
    pub src_size: usize,
    pub dst_size: usize,
    /// The cells that it takes side by side, at its best.
    pub strip: usize,
    /// If it is a scan of formulas.
    pub ends: Option<Ends>,
}

impl Scan {
    /// For cells of type `C`.
    pub fn new<M: Combine, C: Stored<M::Lane>>(isa: Isa) -> Self {
        let kernels = Widths::new::<VanHerk<M, C>>(isa);
        let dst_size = size_of::<M::Lane>();
        Self { strip: 4 * kernels.lanes(), kernels, src_size: size_of::<C>(), dst_size, ends: None }
    }

    /// For states that merge by this formula.
    pub fn of_formula(isa: Isa, merge: &Formula) -> Self {
        let kernels = with_state!(merge, S => with_real!(merge.float, R => Widths::new::<FormulaScan<S, R>>(isa)));
        let size = merge.result_type().size();
        Self { strip: 4 * kernels.lanes(), kernels, src_size: size, dst_size: size, ends: Some(Ends::default()) }
    }

    /// This scan of formulas, for floats whose states it makes itself.
    pub fn of_cells(&self, skips_nan: bool) -> Self {
        let ends = self.ends.map(|ends| Ends { reads_cells: true, skips_nan, ..ends });
        Self { src_size: self.src_size / MAX_FIELDS, ends, ..self.clone() }
    }

    /// This scan of formulas, storing the result of each state.
    pub fn finishing(&self, parameters: Parameters) -> Self {
        let ends = self.ends.map(|ends| Ends { finishes: true, parameters, ..ends });
        Self { dst_size: self.dst_size / MAX_FIELDS, ends, ..self.clone() }
    }
}
