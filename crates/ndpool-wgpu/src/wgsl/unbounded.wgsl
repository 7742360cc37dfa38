// Powers overflow and underflow long before their roots do, and there is no wider float to turn to. So a sum of powers
// is kept as its largest base, `top`, and a factor, and only ratios of bases are ever raised.

const LARGEST = 3.4028234e38f;

// For floats that are not negative. NaN exceeds all.
fn exceeds(a: F, b: F) -> B { return bitcast<U>(a) > bitcast<U>(b); }

// `x / large`. A GPU may divide by a reciprocal, which must be a normal number.
fn over(x: F, large: F) -> F {
    let huge = exceeds(large, F(1e30));
    return select(x, x * 0.0625, huge) / select(large, large * 0.0625, huge);
}

// `small / large`, and 1 if they are equal.
fn ratio(small: F, large: F) -> F { return select(F(1.0), min(over(small, large), F(1.0)), exceeds(large, small)); }

fn raised(x: F, exponent: f32) -> F { return select(exp2(log2(x) * exponent), x, is_zero(x) | (x == F(1.0))); }
fn logarithm(x: F) -> F { return select(log(x), F(0.0), is_zero(x)); }

// `top * factor`, unless `top` is 0, infinite or NaN, and so is the result itself.
fn times_top(top: F, factor: F) -> F { return select(top, top * factor, is_finite(top) & !is_zero(top)); }

// A slope, which is 0 in a window of zeros, and NaN in one whose result is not finite.
fn slope_of(top: F, value: F) -> F { return select(select(nan(value), value, is_finite(top)), F(0.0), is_zero(top)); }

// The top of such a slope. That of a window without one must not scale those of the others.
fn inverse_top(top: F) -> F { return select(top, F(LARGEST), is_zero(top) | !is_finite(top)); }

// A cell times 2^-64. `zero` is 0, which the compiler must not know, or it could move the factor out of a sum.
fn shrink(cell: F, zero: u32) -> F { return bitcast<F>(bitcast<U>(cell * 0x1p-64f) ^ U(zero)); }

// Its inverse. A float that only rounding took past the largest, by up to 64 in its last place, becomes the largest.
fn unshrink(x: F) -> F {
    let largest = F(0x1.fffffep63f);
    return select(x, clamp(x, -largest, largest), magnitude_bits(x) < U(0x5f800040u)) * 0x1p64f;
}

// The power of two below a magnitude, as far as that and its inverse are normal floats, or 0. And that inverse.
fn power_of_two(x: F) -> F {
    return select(bitcast<F>(clamp(bitcast<U>(x) & U(INFINITY), U(1u << 23u), U(253u << 23u))), F(0.0), is_zero(x));
}
fn inverse_power_of_two(x: F) -> F { return bitcast<F>(U(254u << 23u) - bitcast<U>(x)); }
