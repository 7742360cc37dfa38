//! What is known of the processor: its caches, its memory and its threads. A loop's own numbers stand in its file.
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
mod cost;
mod memory;
mod tiles;

pub use choice::Choice;
pub(crate) use cost::{Cost, Linear, cheapest};
pub(crate) use memory::{BAND_ROWS, FOLLOWED_ROWS, MemoryTuning, PREFETCH_DISTANCE, WIDE_ROW_VECTORS};
pub(crate) use tiles::TileTuning;

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

/// What the scheduler decides by.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Tuning {
    pub memory: MemoryTuning,
    pub tiles: TileTuning,
    /// The choices to take wherever they can do the work, however slowly, as tests need.
    pub forced: Vec<Choice>,
    /// The choices to take only where nothing else can do the work, in order to measure what they gain.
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

    /// The cost of a choice that is estimated at these cycles.
    pub(crate) fn cost(&self, choice: Choice, cycles: f32) -> Cost {
        Cost { penalty: i32::from(!self.allows(choice)) - i32::from(self.forces(choice)), cycles }
    }
}
