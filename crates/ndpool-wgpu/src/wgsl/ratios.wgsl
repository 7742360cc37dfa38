// Powers overflow and underflow long before their roots do, and there is no wider float to turn to. So only ratios to
// the largest cell are ever raised.

// What is raised to the power: a cell's magnitude, or with HAS_FLOOR at least FLOOR. NaN stays.
fn base(cell: F) -> F { return magnitude(select(cell, F(FLOOR), is_floored(cell))); }
fn is_floored(cell: F) -> B { return B(HAS_FLOOR) & (rank(cell) < rank(F(FLOOR))); }

fn exceeds(a: F, b: F) -> B { return bitcast<U>(a) > bitcast<U>(b); }

// `small / large`, and 1 if they are equal. A GPU may divide by a reciprocal, which must be a normal number.
fn ratio(small: F, large: F) -> F {
    let quotient = shrunk(small, large) / shrunk(large, large);
    return select(F(1.0), min(quotient, F(1.0)), exceeds(large, small));
}

// A sixteenth of `x`, if `large` is near the end of the range.
fn shrunk(x: F, large: F) -> F { return select(x, x * 0.0625, exceeds(large, F(1e30))); }

fn power(x: F, exponent: f32) -> F {
    // With WHOLE_P the exponent is a constant, so no branch remains.
    if WHOLE_P {
        if exponent == 0.0 { return F(1.0); }
        if exponent == 1.0 { return x; }
        if exponent == 2.0 { return x * x; }
        if exponent == 3.0 { return x * x * x; }
        if exponent == 0.5 { return sqrt(x); }
    }
    return select(exp2(log2(x) * exponent), x, is_zero(x) | (x == F(1.0)));
}
