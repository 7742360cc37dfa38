//! The loops, one file for each shape. They know pointers and byte strides, not options or threads.
//!
//! | loop | what it does |
//! |---|---|
//! | [`stencil`] | reduces a short list of taps, over any number of axes at once |
//! | [`scan`] | reduces any windows of one axis, in a time that does not depend on their size |
//! | [`transpose`] | swaps two axes, so that the others can run on whole vectors |
//! | [`map`] | converts cells on their way in and out |

pub(crate) mod convert;
pub(crate) mod map;
pub(crate) mod monoid;
pub(crate) mod order;
pub(crate) mod scan;
pub(crate) mod stencil;
pub(crate) mod transpose;

/// One level of a loop nest. Strides are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub len: usize,
    pub from: isize,
    pub to: isize,
    pub with: isize,
}

impl Loop {
    pub const ONCE: Self = Self { len: 1, from: 0, to: 0, with: 0 };
}

/// Where a loop reads, where it writes, and where it reads a second operand if it has one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub from: *const u8,
    pub to: *mut u8,
    pub with: *const u8,
}

impl Cursor {
    pub fn new(from: *const u8, to: *mut u8) -> Self {
        Self { from, to, with: std::ptr::null() }
    }

    #[inline(always)]
    pub fn advanced(self, along: &Loop, steps: usize) -> Self {
        let steps = steps as isize;
        Self {
            from: self.from.wrapping_offset(along.from.wrapping_mul(steps)),
            to: self.to.wrapping_offset(along.to.wrapping_mul(steps)),
            with: self.with.wrapping_offset(along.with.wrapping_mul(steps)),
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

pub(crate) use with_type;
