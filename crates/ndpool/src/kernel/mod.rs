//! The loops, one file for each shape. They know pointers and byte strides, not options or threads.
//!
//! | loop | what it does |
//! |---|---|
//! | [`stencil`] | reduces a short list of taps, over any number of axes at once |
//! | [`shuffled`] | does so along a line too, with its edges, where nothing lies across it to fill a vector |
//! | [`rolling`] | does either with small windows of stride 1 along one more axis, which stay in registers |
//! | [`relay`] | picks along one axis after another, or takes a gradient back that way |
//! | [`blocks`] | reduces windows of stride 1 and a few dozen cells along one axis |
//! | [`doubling`] | does so along a line |
//! | [`scan`] | reduces any windows of one axis, in a time that does not depend on their size |
//! | [`lines`] | reduces a short, contiguous window in each of many planes |
//! | [`transpose`] | swaps two axes, so that the others can run on whole vectors |
//! | [`map`] | converts cells on their way in and out |
//! | [`correlate`] | sums each tap's products with a gradient, for the gradient of weights |
//! | [`listed`] | moves cells to or from positions that the data names |
//! | [`select`] | finds the extremes of fractional windows |
//! | [`ranks`] | finds the medians or modes of large windows |
//! | [`columns`] | does so on vectors, for the medians of an image of bytes |
//! | [`halving`] | adds rows and pairs of cells, for a pyramid of means |
//!
//! The other files hold what these loops are generic over.

// A loop of constant length over an array of vectors is unrolled in every profile, and the array kept in registers.
#![allow(clippy::needless_range_loop)]

pub(crate) mod ahead;
pub(crate) mod blocks;
pub(crate) mod columns;
pub(crate) mod convert;
pub(crate) mod correlate;
pub(crate) mod doubling;
pub(crate) mod fold;
pub(crate) mod halves;
pub(crate) mod halving;
pub(crate) mod keys;
pub(crate) mod lines;
pub(crate) mod listed;
pub(crate) mod map;
pub(crate) mod middle;
pub(crate) mod monoid;
pub(crate) mod order;
pub(crate) mod picks;
pub(crate) mod powers;
pub(crate) mod ranks;
pub(crate) mod real;
pub(crate) mod relay;
pub(crate) mod rolling;
pub(crate) mod scan;
pub(crate) mod select;
pub(crate) mod shuffled;
pub(crate) mod sieve;
pub(crate) mod slide;
pub(crate) mod stencil;
mod tally;
pub(crate) mod total;
pub(crate) mod transpose;
pub(crate) mod unbounded;
pub(crate) mod weigh;

/// One level of a loop nest: its length, and a stride in bytes for each pointer of a [`Cursor`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub len: usize,
    pub from: isize,
    pub to: isize,
    pub with: isize,
    pub also: isize,
}

impl Loop {
    pub const ONCE: Self = Self::new(1, 0, 0);

    pub const fn new(len: usize, from: isize, to: isize) -> Self {
        Self { len, from, to, with: 0, also: 0 }
    }

    #[inline]
    pub fn strides(&self) -> [isize; 4] {
        [self.from, self.to, self.with, self.also]
    }
}

/// Where a loop reads and writes. Some loops also have a second operand, or a second result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub from: *const u8,
    pub to: *mut u8,
    pub with: *const u8,
    pub also: *mut u8,
}

impl Cursor {
    pub fn new(from: *const u8, to: *mut u8) -> Self {
        Self { from, to, with: std::ptr::null(), also: std::ptr::null_mut() }
    }

    #[inline(always)]
    pub fn advanced(self, along: &Loop, steps: usize) -> Self {
        let steps = steps as isize;
        Self {
            from: self.from.wrapping_offset(along.from.wrapping_mul(steps)),
            to: self.to.wrapping_offset(along.to.wrapping_mul(steps)),
            with: self.with.wrapping_offset(along.with.wrapping_mul(steps)),
            also: self.also.wrapping_offset(along.also.wrapping_mul(steps)),
        }
    }
}

/// Runs `$body` with `$type` naming the Rust type that stores a [`DType`](crate::element::DType).
macro_rules! with_type {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::kernel::with_type!($dtype, $type => $body; Bool $crate::kernel::convert::Truth, U8 u8, U16 u16,
            U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($variant:ident $storage:ty),*) => {
        match $dtype {
            $($crate::element::DType::$variant => { type $type = $storage; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("no such kernel for {other}"),
        }
    };
}

/// Like [`with_type`], for a float.
macro_rules! with_float {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::kernel::with_type!($dtype, $type => $body; F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
}

/// Like [`with_type`], for an integer or a bool.
macro_rules! with_whole {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::kernel::with_type!($dtype, $type => $body; Bool $crate::kernel::convert::Truth, U8 u8, U16 u16,
            U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64)
    };
}

/// Runs `$body` with `$type` naming the [integer lane](order::Bits) of `$size` bytes.
macro_rules! with_bits {
    ($size:expr, $type:ident => $body:expr) => {
        $crate::kernel::with_bits!($size, $type => $body; 1 u8, 2 i16, 4 i32, 8 i64, 16 i128)
    };
    ($size:expr, $type:ident => $body:expr; $($bytes:literal $lane:ty),*) => {
        match $size {
            $($bytes => { type $type = $lane; $body })*
            other => unreachable!("no lane has {other} bytes"),
        }
    };
}

pub(crate) use {with_bits, with_float, with_type, with_whole};
