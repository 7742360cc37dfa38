//! The vector operations that the kernels use, and their meaning, given by the vector of one lane.

/// Names a lane type, so that one `impl` for each register can `match` its way to the instruction.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
    /// Wider than any vector's lane.
    Wide,
}

/// A type that kernels compute in. Other element types are mapped to one of these on the way in.
pub(crate) trait Lane: Copy + PartialOrd + 'static {
    const KIND: Kind;
    const ZERO: Self;
    const LOWEST: Self;
    const HIGHEST: Self;
    const IS_FLOAT: bool = matches!(Self::KIND, Kind::F32 | Kind::F64);
    const HAS_VECTORS: bool = !matches!(Self::KIND, Kind::Wide);

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! lanes {
    ($plus:ident $minus:ident $times:ident $lowest:ident $highest:ident: $($type:ident $kind:ident),*) => {$(
        impl Lane for $type {
            const KIND: Kind = Kind::$kind;
            const ZERO: Self = 0 as $type;
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;

            #[inline(always)]
            fn plus(self, other: Self) -> Self { self.$plus(other) }
            #[inline(always)]
            fn minus(self, other: Self) -> Self { self.$minus(other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { self.$times(other) }
        }
    )*};
}

use std::ops::{Add, Mul, Sub};
lanes!(wrapping_add wrapping_sub wrapping_mul MIN MAX: u8 U8, i16 I16, i32 I32, i64 I64, i128 Wide);
lanes!(add sub mul NEG_INFINITY INFINITY: f32 F32, f64 F64);

/// A register of lanes.
///
/// Making one is `unsafe` because the processor must have its instructions, and pointers must be valid (though not
/// aligned) for the lanes that are touched. Having one is then proof enough for the other methods.
pub(crate) trait Vector: Copy {
    type Lane: Lane;
    type Mask: Copy;
    const LANES: usize;
    /// The lanes in a block: the 128 bits within which shuffles are cheap everywhere.
    const BLOCK: usize = 16 / size_of::<Self::Lane>();
    const BYTES: usize = Self::LANES * size_of::<Self::Lane>();

    unsafe fn splat(lane: Self::Lane) -> Self;
    unsafe fn load(from: *const u8) -> Self;
    unsafe fn store(self, to: *mut u8);
    /// Loads block `i` from `i * stride` bytes past `from`.
    unsafe fn load_blocks(from: *const u8, stride: isize) -> Self;
    /// Stores block `i` at `i * stride` bytes past `to`.
    unsafe fn store_blocks(self, to: *mut u8, stride: isize);

    /// For floats and `i64`.
    fn add(self, other: Self) -> Self;
    /// For floats.
    fn sub(self, other: Self) -> Self;
    /// For floats.
    fn mul(self, other: Self) -> Self;
    /// NaN if either is. The result waits least for `self`, which should be the accumulator.
    fn max(self, other: Self) -> Self;
    /// Like `max`, for floats.
    fn min(self, other: Self) -> Self;

    /// For floats: `self > other`.
    fn exceeds(self, other: Self) -> Self::Mask;
    /// For floats.
    fn equals(self, other: Self) -> Self::Mask;
    /// For floats.
    fn is_nan(self) -> Self::Mask;
    fn either(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    /// For floats: `self` where the mask is set, else `other`.
    fn select(self, mask: Self::Mask, other: Self) -> Self;

    /// The even lanes of `self` and the odd lanes of `other`, each in its place.
    fn weave(self, other: Self) -> Self;
    /// The even lanes, then the odd lanes.
    fn unweave(self) -> Self;
    /// Within each block, alternates the lanes of `self` and `other`: their low halves, and their high halves.
    fn zip(self, other: Self) -> [Self; 2];
}

/// The bits of `lane`, repeated to fill 64.
#[inline(always)]
pub(super) fn repeated<T: Lane>(lane: T) -> i64 {
    // SAFETY: lanes have no padding, and the array has at least eight bytes.
    unsafe { std::mem::transmute_copy(&[lane; 8]) }
}

/// The vector of one lane.
#[derive(Clone, Copy)]
pub(super) struct One<T>(T);

impl<T: Lane> Vector for One<T> {
    type Lane = T;
    type Mask = bool;
    const LANES: usize = 1;
    const BLOCK: usize = 1;

    #[inline(always)]
    unsafe fn splat(lane: T) -> Self {
        Self(lane)
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller vouches for one lane at `from`.
        Self(unsafe { from.cast::<T>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller vouches for one lane at `to`.
        unsafe { to.cast::<T>().write_unaligned(self.0) }
    }

    #[inline(always)]
    unsafe fn load_blocks(from: *const u8, _: isize) -> Self {
        // SAFETY: the one block is the one lane.
        unsafe { Self::load(from) }
    }

    #[inline(always)]
    unsafe fn store_blocks(self, to: *mut u8, _: isize) {
        // SAFETY: the one block is the one lane.
        unsafe { self.store(to) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.plus(other.0))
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
    fn exceeds(self, other: Self) -> bool {
        self.0 > other.0
    }

    #[inline(always)]
    fn equals(self, other: Self) -> bool {
        self.0 == other.0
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
    fn weave(self, _: Self) -> Self {
        self
    }

    #[inline(always)]
    fn unweave(self) -> Self {
        self
    }

    #[inline(always)]
    fn zip(self, other: Self) -> [Self; 2] {
        [self, other]
    }
}

/// Defines [`Vector`]'s methods from their intrinsics, with the boilerplate that they all share.
macro_rules! methods {
    ($($($unsafe:ident)? [$($signature:tt)*] $body:block)*) => {$(
        #[inline(always)]
        $($unsafe)? $($signature)* {
            // SAFETY: a vector exists only where the processor has its instructions, and the callers of the unsafe
            // methods vouch for their pointers, as `Vector` demands.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}

/// Applies a float intrinsic, in its `f32` or `f64` form, to registers that hold the lanes as bits.
macro_rules! float {
    ($single:expr, $double:expr; $($register:expr),*) => {
        match T::KIND {
            Kind::F32 => Bits::bits($single($(Bits::from_bits($register)),*)),
            Kind::F64 => Bits::bits($double($(Bits::from_bits($register)),*)),
            _ => unreachable!("only floats have this operation"),
        }
    };
}

/// Declares `Bits`, which views typed registers as the integer one.
macro_rules! bits {
    ($integer:ty: $($typed:ty),*) => {
        trait Bits {
            fn bits(self) -> $integer;
            fn from_bits(bits: $integer) -> Self;
        }
        $(impl Bits for $typed {
            #[inline(always)]
            fn bits(self) -> $integer {
                // SAFETY: registers of one size, in which any bits are valid.
                unsafe { std::mem::transmute::<$typed, $integer>(self) }
            }
            #[inline(always)]
            fn from_bits(bits: $integer) -> Self {
                // SAFETY: registers of one size, in which any bits are valid.
                unsafe { std::mem::transmute::<$integer, $typed>(bits) }
            }
        })*
    };
}

pub(super) use {bits, float, methods};
