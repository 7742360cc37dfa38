// The sum of huge cells can overflow where their mean does not, so a sum of cells times 2^-64 is kept beside it.
// That scaling works on the bits, since a compiler may move a factor out of a sum.
struct Acc { sum: F, shrunk: F }

const SHIFT = 64u << 23u;

fn with_magnitude(x: F, bits: U) -> F {
    return select(x, bitcast<F>((bitcast<U>(x) & U(SIGN)) | bits), is_finite(x));
}

fn shrink(cell: F) -> F { return with_magnitude(cell, max(magnitude_bits(cell), U(SHIFT)) - U(SHIFT)); }

// A mean that only rounding took past the largest float, by up to 64 in its last place, gets that float.
fn unshrink(mean: F) -> F {
    let bits = select(magnitude_bits(mean) + U(SHIFT), U(0u), is_zero(mean));
    return with_magnitude(mean, select(min(bits, U(INFINITY - 1u)), U(INFINITY), bits >= U(INFINITY + 64u)));
}

fn nothing() -> Acc { return Acc(F(0.0), F(0.0)); }
fn term(cell: F) -> Acc { return Acc(cell, shrink(cell)); }
fn merge(a: Acc, b: Acc) -> Acc { return Acc(a.sum + b.sum, a.shrunk + b.shrunk); }

fn mean(acc: Acc, divisor: f32) -> F {
    let plain = acc.sum / divisor;
    return select(unshrink(acc.shrunk / divisor), plain, is_finite(plain));
}
