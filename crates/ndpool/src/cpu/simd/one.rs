//! The vector of one lane, which gives each operation its meaning.

use super::vector::{Kind, Lane, Vector, repeated};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct One<T>(pub T);

impl<T: Lane> One<T> {
    #[inline(always)]
    fn bitwise(self, other: Self, function: fn(i128, i128) -> i128) -> Self {
        let mut a = 0i128;
        let mut b = 0i128;
        // SAFETY: no lane is larger than these, and any bits are valid in one.
        unsafe {
            (&raw mut a).cast::<T>().write(self.0);
            (&raw mut b).cast::<T>().write(other.0);
            Self(std::mem::transmute_copy(&function(a, b)))
        }
    }

    /// For floats. A quotient or a root that is rounded twice, to `f64` and then to `f32`, is still the nearest.
    #[inline(always)]
    fn in_f64(self, other: Self, function: fn(f64, f64) -> f64) -> Self {
        let [a, b] = [repeated(self.0) as u64, repeated(other.0) as u64];
        Self(T::with_bits(match T::KIND {
            Kind::F32 => {
                (function(f32::from_bits(a as u32).into(), f32::from_bits(b as u32).into()) as f32).to_bits().into()
            }
            _ => function(f64::from_bits(a), f64::from_bits(b)).to_bits() as i64,
        }))
    }
}

impl<T: Lane> Vector for One<T> {
    type Lane = T;
    type Mask = bool;
    const LANES: usize = 1;
    const BLOCK: usize = 1;
    const KEEPS_NAN: bool = true;

    #[inline(always)]
    unsafe fn splat(lane: T) -> Self {
        Self(lane)
    }

    #[inline(always)]
    unsafe fn load(src: *const u8) -> Self {
        // SAFETY: the caller vouches for one lane at `src`.
        Self(unsafe { src.cast::<T>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, dst: *mut u8) {
        // SAFETY: the caller vouches for one lane at `dst`.
        unsafe { dst.cast::<T>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn load_blocks(src: *const u8, _: isize) -> Self {
        // SAFETY: the one block is the one lane.
        unsafe { Self::load(src) }
    }

    #[inline(always)]
    unsafe fn store_blocks(self, dst: *mut u8, _: isize) {
        // SAFETY: the one block is the one lane.
        unsafe { self.store(dst) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.plus(other.0))
    }

    #[inline(always)]
    fn add_bits(self, other: Self) -> Self {
        Self(T::with_bits(repeated(self.0).wrapping_add(repeated(other.0))))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0.minus(other.0))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(self.0.times(other.0))
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        // Two steps, so that the comparison of values is one instruction and not a branch that data would fool.
        let larger = if other.0 > self.0 { other } else { self };
        if other.is_nan() { other } else { larger }
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        let smaller = if other.0 < self.0 { other } else { self };
        if other.is_nan() { other } else { smaller }
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        self.in_f64(other, |a, b| a / b)
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        self.in_f64(self, |a, _| a.sqrt())
    }

    #[inline(always)]
    fn max_ignoring_nan(self, other: Self) -> Self {
        self.max(other)
    }

    #[inline(always)]
    fn min_ignoring_nan(self, other: Self) -> Self {
        self.min(other)
    }

    #[inline(always)]
    fn flip_negative(self) -> Self {
        let bits = repeated(self.0) as i16;
        Self(T::with_bits((bits ^ (bits >> 15 & i16::MAX)).into()))
    }

    #[inline(always)]
    fn same(self, other: Self) -> Self {
        Self(T::with_bits(-i64::from(self.0 == other.0)))
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        self.bitwise(other, |a, b| a & b)
    }

    #[inline(always)]
    fn xor(self, other: Self) -> Self {
        self.bitwise(other, |a, b| a ^ b)
    }

    #[inline(always)]
    fn any(mask: bool) -> bool {
        mask
    }

    #[inline(always)]
    fn exceeds(self, other: Self) -> bool {
        self.0 > other.0
    }

    #[inline(always)]
    fn equals(self, other: Self) -> bool {
        repeated(self.0) == repeated(other.0)
    }

    #[inline(always)]
    fn within(self, end: Self) -> bool {
        (repeated(self.0) as u32) < repeated(end.0) as u32
    }

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.0.partial_cmp(&self.0).is_none()
    }

    #[inline(always)]
    fn either(a: bool, b: bool) -> bool {
        a | b
    }

    #[inline(always)]
    fn select(self, mask: bool, other: Self) -> Self {
        std::hint::select_unpredictable(mask, self, other)
    }

    #[inline(always)]
    fn interleave(self, _: Self) -> Self {
        self
    }

    #[inline(always)]
    fn deinterleave(self) -> Self {
        self
    }

    #[inline(always)]
    fn zip(self, other: Self) -> [Self; 2] {
        [self, other]
    }
}
