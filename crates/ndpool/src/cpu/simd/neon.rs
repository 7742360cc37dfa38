//! Arm's 128-bit vectors.

use super::vector::{Kind, Lane, Vector, bits, by_size, float, methods, repeated};
use std::arch::aarch64::*;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub(super) struct Quad<T>(uint8x16_t, PhantomData<T>);

bits!(uint8x16_t: int16x8_t, uint16x8_t, int32x4_t, int64x2_t, uint32x4_t, uint64x2_t, float32x4_t, float64x2_t);

#[inline(always)]
fn quad<T>(bits: uint8x16_t) -> Quad<T> {
    Quad(bits, PhantomData)
}

/// Applies an integer intrinsic to two vectors.
macro_rules! integer {
    ($intrinsic:ident, $a:expr, $b:expr) => {
        $intrinsic(Bits::from_bits($a.0), Bits::from_bits($b.0)).bits()
    };
}

/// Applies the one of four intrinsics that suits the size of the lanes.
macro_rules! sized {
    ($bytes:ident, $halves:ident, $words:ident, $doubles:ident; $a:expr, $b:expr) => {
        quad::<T>(by_size!(
            $bytes($a.0, $b.0),
            integer!($halves, $a, $b),
            integer!($words, $a, $b),
            integer!($doubles, $a, $b),
        ))
    };
}

impl<T: Lane> Vector for Quad<T> {
    type Lane = T;
    type Mask = uint8x16_t;
    const LANES: usize = 16 / size_of::<T>();
    const KEEPS_NAN: bool = true;

    methods! {
        unsafe [fn splat(lane: T) -> Self] { quad(vdupq_n_s64(repeated(lane)).bits()) }
        unsafe [fn load(src: *const u8) -> Self] { quad(vld1q_u8(src)) }
        unsafe [fn store(self, dst: *mut u8)] { vst1q_u8(dst, self.0) }
        unsafe [fn load_blocks(src: *const u8, _: isize) -> Self] { Self::load(src) }
        unsafe [fn store_blocks(self, dst: *mut u8, _: isize)] { self.store(dst) }

        [fn add(self, other: Self) -> Self] {
            quad(match T::KIND {
                Kind::U8 => vaddq_u8(self.0, other.0),
                Kind::I16 => integer!(vaddq_s16, self, other),
                Kind::I64 => integer!(vaddq_s64, self, other),
                _ => float!(vaddq_f32, vaddq_f64; self.0, other.0),
            })
        }
        [fn add_bits(self, other: Self) -> Self] { sized!(vaddq_u8, vaddq_s16, vaddq_s32, vaddq_s64; self, other) }
        [fn sub(self, other: Self) -> Self] {
            match T::KIND {
                Kind::F32 | Kind::F64 => quad(float!(vsubq_f32, vsubq_f64; self.0, other.0)),
                _ => sized!(vsubq_u8, vsubq_s16, vsubq_s32, vsubq_s64; self, other),
            }
        }
        [fn div(self, other: Self) -> Self] { quad(float!(vdivq_f32, vdivq_f64; self.0, other.0)) }
        [fn sqrt(self) -> Self] { quad(float!(vsqrtq_f32, vsqrtq_f64; self.0)) }
        [fn mul(self, other: Self) -> Self] { quad(float!(vmulq_f32, vmulq_f64; self.0, other.0)) }
        [fn add_product(self, a: Self, b: Self) -> Self] { quad(float!(vfmaq_f32, vfmaq_f64; self.0, a.0, b.0)) }
        [fn max(self, other: Self) -> Self] {
            quad(match T::KIND {
                Kind::U8 => vmaxq_u8(self.0, other.0),
                Kind::I16 => integer!(vmaxq_s16, self, other),
                Kind::I32 => integer!(vmaxq_s32, self, other),
                Kind::I64 => self.select(integer!(vcgtq_s64, self, other), other).0,
                _ => float!(vmaxq_f32, vmaxq_f64; self.0, other.0),
            })
        }
        [fn min(self, other: Self) -> Self] {
            quad(match T::KIND {
                Kind::U8 => vminq_u8(self.0, other.0),
                Kind::I16 => integer!(vminq_s16, self, other),
                Kind::I32 => integer!(vminq_s32, self, other),
                Kind::I64 => other.select(integer!(vcgtq_s64, self, other), self).0,
                _ => float!(vminq_f32, vminq_f64; self.0, other.0),
            })
        }
        [fn max_ignoring_nan(self, other: Self) -> Self] { self.max(other) }
        [fn min_ignoring_nan(self, other: Self) -> Self] { self.min(other) }
        [fn flip_negative(self) -> Self] {
            quad(veorq_u8(self.0, vandq_s16(vshrq_n_s16::<15>(Bits::from_bits(self.0)), vdupq_n_s16(i16::MAX)).bits()))
        }

        [fn same(self, other: Self) -> Self] { sized!(vceqq_u8, vceqq_s16, vceqq_s32, vceqq_s64; self, other) }
        [fn and(self, other: Self) -> Self] { quad(vandq_u8(self.0, other.0)) }
        [fn xor(self, other: Self) -> Self] { quad(veorq_u8(self.0, other.0)) }

        [fn exceeds(self, other: Self) -> uint8x16_t] { float!(vcgtq_f32, vcgtq_f64; self.0, other.0) }
        [fn equals(self, other: Self) -> uint8x16_t] {
            if size_of::<T>() == 4 { integer!(vceqq_s32, self, other) } else { integer!(vceqq_s64, self, other) }
        }
        [fn within(self, end: Self) -> uint8x16_t] {
            if size_of::<T>() == 4 { integer!(vcltq_u32, self, end) } else { integer!(vcltq_u64, self, end) }
        }
        [fn any(mask: uint8x16_t) -> bool] { vmaxvq_u32(Bits::from_bits(mask)) != 0 }
        [fn high_bits(self) -> u64] {
            let places = vreinterpretq_s8_u64(vdupq_n_u64(0x0706_0504_0302_0100));
            let bits = vshlq_u8(vshrq_n_u8::<7>(self.0), places);
            u64::from(vaddv_u8(vget_low_u8(bits))) | u64::from(vaddv_u8(vget_high_u8(bits))) << 8
        }
        [fn is_nan(self) -> uint8x16_t] { vmvnq_u8(float!(vceqq_f32, vceqq_f64; self.0, self.0)) }
        [fn either(a: uint8x16_t, b: uint8x16_t) -> uint8x16_t] { vorrq_u8(a, b) }
        [fn select(self, mask: uint8x16_t, other: Self) -> Self] { quad(vbslq_u8(mask, self.0, other.0)) }

        [fn shuffle_bytes(self, indices: Self) -> Self] { quad(vqtbl1q_u8(self.0, indices.0)) }
        [fn interleave(self, other: Self) -> Self] {
            let ones = quad::<T>(vdupq_n_u8(0xFF));
            let zeros = quad::<T>(vdupq_n_u8(0));
            self.select(ones.zip(zeros)[0].0, other)
        }
        [fn deinterleave(self) -> Self] {
            let even = sized!(vuzp1q_u8, vuzp1q_s16, vuzp1q_s32, vuzp1q_s64; self, self);
            let odd = sized!(vuzp2q_u8, vuzp2q_s16, vuzp2q_s32, vuzp2q_s64; self, self);
            quad(vcombine_u8(vget_low_u8(even.0), vget_low_u8(odd.0)))
        }
        [fn zip(self, other: Self) -> [Self; 2]] {
            [
                sized!(vzip1q_u8, vzip1q_s16, vzip1q_s32, vzip1q_s64; self, other),
                sized!(vzip2q_u8, vzip2q_s16, vzip2q_s32, vzip2q_s64; self, other),
            ]
        }
    }
}
