//! Chooses the instruction set.

use crate::array::{Result, invalid};
use std::fmt;
use std::sync::LazyLock;

/// An instruction set that the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SimdLevel {
    /// What every processor of the target has: SSE2 on x86-64, and plain scalar code elsewhere.
    Baseline,
    /// Arm's 128-bit vectors.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL: Skylake servers, Zen 4, and later.
    Avx512,
}

impl SimdLevel {
    const WIDEST_FIRST: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Baseline];

    /// The levels that this processor has, widest first.
    #[doc(hidden)]
    pub fn supported() -> impl Iterator<Item = Self> {
        Self::WIDEST_FIRST.into_iter().filter(|level| level.is_supported())
    }

    fn is_supported(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Self::Baseline => true,
            Self::Neon => cfg!(target_arch = "aarch64"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("popcnt"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                Self::Avx2.is_supported() && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl")
            }
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }
}

impl fmt::Display for SimdLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Baseline => "baseline",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}

/// The instruction set in use: the one that `NDPOOL_SIMD` names, or else the widest that the processor has.
///
/// It is an error, here and in every pooling call, if that variable names none that the processor has.
pub fn simd_level() -> Result<SimdLevel> {
    static LEVEL: LazyLock<Result<SimdLevel>> = LazyLock::new(|| {
        let wanted = std::env::var("NDPOOL_SIMD").unwrap_or_default().trim().to_lowercase();
        SimdLevel::supported().find(|level| wanted.is_empty() || level.to_string() == wanted).ok_or_else(|| {
            let names: Vec<String> = SimdLevel::supported().map(|level| level.to_string()).collect();
            invalid!("NDPOOL_SIMD is {wanted:?}, but this processor has {}", names.join(", "))
        })
    });
    LEVEL.clone()
}

/// A level that has passed the processor check.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(SimdLevel);

impl Isa {
    /// The bytes of its widest vector.
    pub fn vector_bytes(self) -> usize {
        match self.level() {
            SimdLevel::Avx512 => 64,
            SimdLevel::Avx2 => 32,
            _ => 16,
        }
    }

    pub fn new(level: SimdLevel) -> Result<Self> {
        if level.is_supported() { Ok(Self(level)) } else { Err(invalid!("this processor does not have {level}")) }
    }

    pub fn level(self) -> SimdLevel {
        self.0
    }
}
