//! Every number that only affects speed, and all that is known of particular processors.
//!
//! The figures are fitted to measurements on AMD's Zen 3 to 5 and Intel's Skylake and Sapphire Rapids. Changing one
//! changes no result, beyond the last bits of a float sum.

/// Declares a group of numbers, each with its default.
macro_rules! numbers {
    ($(#[$group_doc:meta])* $group:ident { $($(#[$doc:meta])* $name:ident: $type:ty = $value:expr,)* }) => {
        $(#[$group_doc])*
        #[derive(Clone, Debug)]
        #[allow(missing_docs)]
        pub struct $group { $($(#[$doc])* pub $name: $type,)* }

        impl Default for $group {
            fn default() -> Self {
                Self { $($name: $value,)* }
            }
        }
    };
}

mod choice;
mod costs;
mod kernels;
mod limits;
mod memory;
mod tiles;

pub use choice::Choice;
pub use costs::CostTuning;
pub(crate) use kernels::{
    ALIASING_PITCH, ARGMAX_BLOCK, BAND_ROWS, BUFFER_GAP, DISTANT_ROW_PITCH, FOLLOWED_ROWS, FORMULA_VECTORS,
    HELPER_LINGER, HISTOGRAM_STRIP, KEPT_PLAN_BYTES, KEPT_PLANS, KEPT_SCRATCH, KEPT_SCRATCH_PER_WORKER, MAP_STRETCH,
    NEAR_ROWS, NON_TEMPORAL_STRETCH, PREFETCH_BURST, PREFETCH_DISTANCE, PROBE_DISTANCE, PROBE_LOADS, ROLLING_ROWS,
    ROUND_BYTES, SCATTER_BATCH, SHORT_ARGMAX_RUN, SHORTEST_MEMCPY, WIDE_ROW_PITCH, WIDE_ROW_VECTORS, WRAPPED_CELLS,
    WRAPPED_VECTORS,
};
pub(crate) use limits::LimitTuning;
pub(crate) use memory::MemoryTuning;
pub use tiles::TileTuning;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

/// What the scheduler decides by.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Tuning {
    pub memory: MemoryTuning,
    pub tiles: TileTuning,
    pub costs: CostTuning,
    pub limits: LimitTuning,
    /// These are taken wherever they can do the work, however slowly. It is for tests.
    pub forced: Vec<Choice>,
    /// These are taken only where nothing else can do the work. It is for measuring what one gains.
    pub disabled: Vec<Choice>,
}

thread_local!(static OVERRIDE: RefCell<Option<Arc<Tuning>>> = const { RefCell::new(None) });

impl Tuning {
    /// This thread's override, or else the default.
    pub(crate) fn current() -> Arc<Self> {
        static DEFAULT: LazyLock<Arc<Tuning>> = LazyLock::new(Arc::default);
        OVERRIDE.try_with(|tuning| tuning.borrow().clone()).ok().flatten().unwrap_or_else(|| Arc::clone(&DEFAULT))
    }

    pub(crate) fn set_override(tuning: Option<Self>) {
        OVERRIDE.set(tuning.map(Arc::new));
    }

    pub(crate) fn forces(&self, choice: Choice) -> bool {
        self.forced.contains(&choice)
    }

    pub(crate) fn allows(&self, choice: Choice) -> bool {
        !self.disabled.contains(&choice)
    }

    /// Whether to take a choice that is possible. `pays` is the scheduler's own judgement.
    pub(crate) fn takes(&self, choice: Choice, pays: bool) -> bool {
        self.forces(choice) || (pays && self.allows(choice))
    }

    /// The cycles to reckon with for a choice that is estimated at these.
    pub(crate) fn weigh(&self, choice: Choice, cycles: f32) -> f32 {
        const DECISIVE: f32 = 1e4;
        match (self.forces(choice), self.allows(choice)) {
            (true, _) => -DECISIVE * cycles,
            (_, true) => cycles,
            (_, false) => DECISIVE * cycles,
        }
    }
}
