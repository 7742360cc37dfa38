//! The maps between indices and tap indices, and the random numbers of weighted sampling.

use crate::cpu::numbers::real::Real;
use crate::cpu::tile::map::cellwise;
use crate::op::random_bits;

/// The tap index, and the index, of a window in which no cell was chosen.
pub(crate) const NOTHING: i64 = -1;

cellwise! {
    /// Takes off the index at which the window starts. A negative one belongs to no cell.
    IndexToTap<R: Real>(index: i64, origin: i64, constants) -> R {
        let tap_index = index.wrapping_sub(origin).wrapping_sub(constants.offset);
        R::with_bits(if index >= 0 && (0..=i32::MAX.into()).contains(&tap_index) { tap_index } else { NOTHING })
    }

    /// The random number in `(0, 1]` of an output's position, which counts from the integer constant.
    Uniform<R: Real>(position: i64, _: (), constants) -> R {
        let position = position.wrapping_add(constants.offset).wrapping_add(constants.integer as i64);
        R::of(1u8) - R::fraction(random_bits(constants.seed, position as u64))
    }

    /// Adds the index at which the window starts.
    TapToIndex<R: Real>(tap_index: R, origin: i64, constants) -> i64 {
        if tap_index.bits() == NOTHING { NOTHING } else { tap_index.bits().wrapping_add(origin).wrapping_add(constants.offset) }
    }
}
