//! The types that an array's cells can have.

use half::{bf16, f16};
use std::fmt;

/// A type that can be pooled: `bool`, the integers of 8 to 64 bits, [`f16`], [`bf16`], `f32` and `f64`.
pub trait Element: Copy + Send + Sync + 'static + Sealed {
    #[doc(hidden)]
    const DTYPE: DType;
}

pub trait Sealed {}

macro_rules! elements {
    ($($variant:ident $type:ident $name:literal,)*) => {
        /// An element type as a value, for front ends that learn it at run time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs)]
        pub enum DType { $($variant,)* }

        impl DType {
            /// The size of one cell, in bytes.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$type>(),)* }
            }

            /// Its name in NumPy and PyTorch.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Every type.
            pub const ALL: [Self; 13] = [$(Self::$variant,)*];
        }

        $(impl Sealed for $type {}
        impl Element for $type { const DTYPE: DType = DType::$variant; })*
    };
}

elements! {
    Bool bool "bool",
    U8 u8 "uint8",
    U16 u16 "uint16",
    U32 u32 "uint32",
    U64 u64 "uint64",
    I8 i8 "int8",
    I16 i16 "int16",
    I32 i32 "int32",
    I64 i64 "int64",
    F16 f16 "float16",
    BF16 bf16 "bfloat16",
    F32 f32 "float32",
    F64 f64 "float64",
}

impl DType {
    /// Whether this is one of the four floating-point types.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub(crate) const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
