//! Macros that go from a type as a value to a type parameter.

/// Runs `$body` with `$type` naming the Rust type that stores a [`DType`](crate::array::DType).
macro_rules! with_type {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_type!($dtype, $type => $body; Bool $crate::cpu::numbers::cell::Boolean, U8 u8, U16 u16,
            U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($variant:ident $storage:ty),*) => {
        match $dtype {
            $($crate::array::DType::$variant => { type $type = $storage; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("no such kernel for {other}"),
        }
    };
}

/// Like [`with_type`], for a float.
macro_rules! with_float {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_type!($dtype, $type => $body; F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
}

/// Like [`with_type`], for an integer or a bool.
macro_rules! with_integer {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_type!($dtype, $type => $body; Bool $crate::cpu::numbers::cell::Boolean, U8 u8, U16 u16,
            U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64)
    };
}

/// Runs `$body` with `$type` naming the [integer lane](super::order::Bits) of `$size` bytes.
macro_rules! with_bits {
    ($size:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_bits!($size, $type => $body; 1 u8, 2 i16, 4 i32, 8 i64, 16 i128)
    };
    ($size:expr, $type:ident => $body:expr; $($bytes:literal $lane:ty),*) => {
        match $size {
            $($bytes => { type $type = $lane; $body })*
            other => unreachable!("no lane has {other} bytes"),
        }
    };
}

/// Like [`with_bits`], for a value that is only moved, and so may be a wide record too.
macro_rules! with_size {
    ($size:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_bits!($size, $type => $body; 1 u8, 2 i16, 4 i32, 8 i64, 16 i128,
            32 $crate::cpu::numbers::record::WideRecord)
    };
}

/// Like [`with_type`], for `f32` or `f64`.
macro_rules! with_real {
    ($dtype:expr, $type:ident => $body:expr) => {
        $crate::cpu::numbers::dispatch::with_type!($dtype, $type => $body; F32 f32, F64 f64)
    };
}

pub(crate) use {with_bits, with_float, with_integer, with_real, with_size, with_type};
