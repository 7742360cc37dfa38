// Compilers of shaders may assume that no float is NaN or infinite, so every such question is put to the bits.

const NOTHING = 0xffffffffu;
const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN_RANK = 0x7fffffffi;

fn magnitude_bits(x: F) -> U { return bitcast<U>(x) & U(~SIGN); }
fn magnitude(x: F) -> F { return bitcast<F>(magnitude_bits(x)); }
fn negated(x: F) -> F { return bitcast<F>(bitcast<U>(x) ^ U(SIGN)); }
fn is_zero(x: F) -> B { return magnitude_bits(x) == U(0u); }
fn is_nan(x: F) -> B { return magnitude_bits(x) > U(INFINITY); }
fn is_finite(x: F) -> B { return magnitude_bits(x) < U(INFINITY); }
fn is_positive(x: F) -> B { return bitcast<U>(x) - U(1u) < U(INFINITY); }

// A NaN. It takes an argument because WGSL has no constant for one.
fn nan(any_float: F) -> F { return bitcast<F>(bitcast<U>(any_float) | U(0x7fc00000u)); }

// An integer in the order of the floats, with -0 just below +0, and NaN above all.
fn rank(x: F) -> I { return select(reflected(bitcast<I>(x)), I(NAN_RANK), is_nan(x)); }
fn unrank(key: I) -> F { return bitcast<F>(reflected(key)); }
fn reflected(bits: I) -> I { return bits ^ ((bits >> U(31u)) & I(NAN_RANK)); }

// A cheaper integer in that order, for where NaNs need not be equal. Those with a sign wrap round to the top.
const LOWEST_KEY = -0x7fffffffi - 1i;
fn key_of(x: F) -> I { return bitcast<I>(bitcast<U>(reflected(bitcast<I>(x))) - U(0x7fffffu)); }
fn of_key(key: I) -> F { return unrank(bitcast<I>(bitcast<U>(key) + U(0x7fffffu))); }

// Whether one rank and index is the argmax of two: the first of equal cells, and the last of NaNs.
fn beats(key: I, index: U, other_key: I, other_index: U) -> B {
    let wins_a_tie = (index < other_index) != (key == I(NAN_RANK));
    return select(level(key) > level(other_key), wins_a_tie, level(key) == level(other_key));
}

// Zeros of both signs are equal.
fn level(key: I) -> I { return select(key, I(0), key == I(-1)); }

// The gradient of `abs` at `x`, times `gradient`.
fn through_abs(x: F, gradient: F) -> F {
    return select(select(gradient, -gradient, rank(x) < I(0)), F(0.0), is_zero(x));
}

// Rounds to the digits of an f16, halves to even, because a driver's conversion may round towards zero.
fn nearest_half(x: F) -> F {
    let bits = magnitude_bits(x);
    let rounded = (bits + U(0xfffu) + ((bits >> U(13u)) & U(1u))) & U(~0x1fffu);
    let bounded = select(rounded, U(INFINITY), rounded >= U(0x47800000u));
    let subnormal = bits < U(0x38800000u);
    return select(bitcast<F>(bounded | (bitcast<U>(x) & U(SIGN))), x, subnormal | is_nan(x));
}
