//! The vector operations that the kernels use.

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

    /// The lane that has the lowest of these bits.
    #[inline(always)]
    fn with_bits(bits: i64) -> Self {
        let shift = if cfg!(target_endian = "big") { 128 - 8 * size_of::<Self>() } else { 0 };
        // SAFETY: no lane is larger than this, and any bits are valid in one.
        unsafe { std::mem::transmute_copy(&(i128::from(bits) << shift)) }
    }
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
    /// Whether its loops are worth their widest unrolling, which takes long to compile. Single lanes and x86's 16 bytes are
    /// not: on all but old processors, they get only runs that are too short for a wider vector.
    const UNROLLS: bool = Self::LANES > 1 && !(cfg!(target_arch = "x86_64") && Self::BYTES == 16);

    /// Whether [`max_ignoring_nan`](Self::max_ignoring_nan) keeps NaN all the same.
    const KEEPS_NAN: bool = false;

    unsafe fn splat(lane: Self::Lane) -> Self;
    unsafe fn load(src: *const u8) -> Self;
    unsafe fn store(self, dst: *mut u8);
    /// Loads block `i` from `i * stride` bytes past `src`.
    unsafe fn load_blocks(src: *const u8, stride: isize) -> Self;
    /// Stores block `i` at `i * stride` bytes past `dst`.
    unsafe fn store_blocks(self, dst: *mut u8, stride: isize);

    /// For lanes of 4 or 8 bytes: loads a byte into the low bits of each.
    #[inline(always)]
    unsafe fn load_bytes(src: *const u8) -> Self {
        let mut lanes = [Self::Lane::ZERO; 16];
        // SAFETY: the caller vouches for a byte for each lane, and there are at most sixteen.
        unsafe {
            (0..Self::LANES).for_each(|lane| lanes[lane] = Lane::with_bits(src.add(lane).read().into()));
            Self::load(lanes.as_ptr().cast())
        }
    }

    /// For lanes of 4 or 8 bytes: stores the lowest byte of each.
    #[inline(always)]
    unsafe fn store_bytes(self, dst: *mut u8) {
        let size = size_of::<Self::Lane>();
        let bytes = (&raw const self).cast::<u8>();
        let lowest = if cfg!(target_endian = "big") { size - 1 } else { 0 };
        // SAFETY: the caller vouches for a byte for each lane.
        (0..Self::LANES).for_each(|lane| unsafe { dst.add(lane).write(*bytes.add(lane * size + lowest)) });
    }

    /// For `f32`: the values of the bytes that [`load_bytes`](Self::load_bytes) gave.
    #[inline(always)]
    fn bytes_to_floats(self) -> Self {
        // The lowest bit of this float is worth 1, so adding a byte to its bits adds it to its value.
        // SAFETY: there is a vector already.
        let base = unsafe { Self::splat(Lane::with_bits(8_388_608f32.to_bits().into())) };
        self.add_bits(base).sub(base)
    }

    /// Converts as many `f16`s to `f32`s as the vector has room for, or back if `NARROW`. Returns whether the
    /// instruction set can: compilers do not find that instruction by themselves.
    #[inline(always)]
    unsafe fn convert_halves<const NARROW: bool>(_src: *const u8, _dst: *mut u8) -> bool {
        false
    }

    /// For all but `i32`.
    fn add(self, other: Self) -> Self;
    /// Adds lanes as integers. Those of fewer than 4 bytes must not overflow.
    fn add_bits(self, other: Self) -> Self;
    /// Integers wrap.
    fn sub(self, other: Self) -> Self;
    /// For floats.
    fn mul(self, other: Self) -> Self;
    /// For floats: rounds once or twice, whichever is faster.
    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        self.add(a.mul(b))
    }
    /// For floats.
    fn div(self, other: Self) -> Self;
    /// For floats.
    fn sqrt(self) -> Self;
    /// NaN if either is. The result waits least for `self`, which should be the accumulator.
    fn max(self, other: Self) -> Self;
    /// Like `max`.
    fn min(self, other: Self) -> Self;
    /// For integers: the lower and the higher of each pair of lanes.
    #[inline(always)]
    fn sorted(self, other: Self) -> [Self; 2] {
        [self.min(other), self.max(other)]
    }
    /// For `i16`: the same, with the lanes taken as unsigned.
    #[inline(always)]
    fn sorted_unsigned(self, other: Self) -> [Self; 2] {
        // SAFETY: there is a vector already.
        let sign = unsafe { Self::splat(Self::Lane::LOWEST) };
        let [low, high] = self.xor(sign).sorted(other.xor(sign));
        [low.xor(sign), high.xor(sign)]
    }

    /// For floats: [`max`](Self::max) in one instruction, which may lose a NaN.
    fn max_ignoring_nan(self, other: Self) -> Self;
    /// Like `max_ignoring_nan`.
    fn min_ignoring_nan(self, other: Self) -> Self;
    /// For `i16`: turns the bits of a half float into those of an integer in the same order, and back.
    fn flip_negative(self) -> Self;

    /// For integers: all ones in the lanes that are equal, and 0 in the others.
    fn same(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;

    /// For floats: `self > other`.
    fn exceeds(self, other: Self) -> Self::Mask;
    /// For lanes of 4 or 8 bytes: whether their bits are the same.
    fn equals(self, other: Self) -> Self::Mask;
    /// For lanes of 4 or 8 bytes whose bits are integers in the range of `i32`: whether `0 <= self < end`.
    fn within(self, end: Self) -> Self::Mask;
    /// For floats.
    fn is_nan(self) -> Self::Mask;
    fn either(a: Self::Mask, b: Self::Mask) -> Self::Mask;
    fn any(mask: Self::Mask) -> bool;
    /// The highest bit of each byte, that of the first lowest.
    #[inline(always)]
    fn high_bits(self) -> u64 {
        let bytes = (&raw const self).cast::<u8>();
        // SAFETY: those are its own bytes.
        (0..Self::BYTES).fold(0, |bits, at| bits | u64::from(unsafe { *bytes.add(at) } >> 7) << at)
    }
    /// For floats: `self` where the mask is set, else `other`.
    fn select(self, mask: Self::Mask, other: Self) -> Self;

    /// The bytes of each block that `indices` name, or 0 for an index of 128. The baseline has no instruction for it.
    #[inline(always)]
    fn shuffle_bytes(self, indices: Self) -> Self {
        let mut bytes = [0u8; 16];
        let mut shuffled = [0u8; 16];
        assert!(Self::BYTES <= bytes.len());
        // SAFETY: both arrays have room for a vector.
        unsafe {
            self.store(bytes.as_mut_ptr());
            indices.store(shuffled.as_mut_ptr());
            Self::load(shuffled.map(|index| bytes.get(usize::from(index)).copied().unwrap_or(0)).as_ptr())
        }
    }
    /// The even lanes of `self` and the odd lanes of `other`, each in its place.
    fn interleave(self, other: Self) -> Self;
    /// The even lanes, then the odd lanes.
    fn deinterleave(self) -> Self;
    /// Within each block, alternates the lanes of `self` and `other`: their low halves, and their high halves.
    fn zip(self, other: Self) -> [Self; 2];
}

/// A vector that can take any lanes from two others, and touch only some lanes in memory. Sets of lanes are bits.
pub(crate) trait Permute: Vector {
    /// The other lanes are 0.
    unsafe fn load_some(src: *const u8, lanes: u64) -> Self;
    unsafe fn store_some(self, dst: *mut u8, lanes: u64);
    /// The lanes of `self`, and counting on those of `second`, that `indices` name.
    fn permute_two(self, second: Self, indices: Self) -> Self;
    /// These lanes of `self`, and the rest of `other`.
    fn only(self, lanes: u64, other: Self) -> Self;
}

/// A vector that does all that in about a cycle, and more. Only AVX-512 has one.
pub(crate) trait Shuffle: Permute {
    /// As [`load_bytes`](Vector::load_bytes).
    unsafe fn load_some_bytes(src: *const u8, lanes: u64) -> Self;
    /// As [`store_bytes`](Vector::store_bytes).
    unsafe fn store_some_bytes(self, dst: *mut u8, lanes: u64);
    /// The indices `first`, `first + 1` and so on.
    unsafe fn counting_from(first: usize) -> Self;
    /// The lanes of `self` that `indices` name.
    fn permute(self, indices: Self) -> Self;
}

/// The bits of `lane`, repeated to fill 64.
#[inline(always)]
pub(super) fn repeated<T: Lane>(lane: T) -> i64 {
    // SAFETY: lanes have no padding, and the array has at least eight bytes.
    unsafe { std::mem::transmute_copy(&[lane; 8]) }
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

/// Runs the one of four expressions that suits the size of the lanes.
macro_rules! by_size {
    ($bytes:expr, $halves:expr, $words:expr, $doubles:expr $(,)?) => {
        match size_of::<T>() {
            1 => $bytes,
            2 => $halves,
            4 => $words,
            _ => $doubles,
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

pub(super) use {bits, by_size, float, methods};
