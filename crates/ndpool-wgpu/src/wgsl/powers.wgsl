// With `t` a cell's base over `top`, the largest: the sums of `t^p`, of `t`, and of `t^p * log(t)`.
struct Acc { top: F, powers: F, bases: F, logs: F }

fn nothing() -> Acc { return Acc(F(0.0), F(0.0), F(0.0), F(0.0)); }
fn lift(cell: F) -> Acc { return Acc(base(cell), F(1.0), F(1.0), F(0.0)); }

fn either(a: Acc, b: Acc, second: B) -> Acc {
    return Acc(
        select(a.top, b.top, second),
        select(a.powers, b.powers, second),
        select(a.bases, b.bases, second),
        select(a.logs, b.logs, second),
    );
}

fn merge(a: Acc, b: Acc) -> Acc {
    let high = either(a, b, exceeds(b.top, a.top));
    let low = either(b, a, exceeds(b.top, a.top));
    let t = ratio(low.top, high.top);
    let scale = power(t, p());
    let logs = select(scale * (low.logs + low.powers * log(t)), F(0.0), is_zero(scale));
    return Acc(high.top, high.powers + scale * low.powers, high.bases + t * low.bases, high.logs + logs);
}

// `top * factor`, unless `top` is 0, infinite or NaN, and so is the result itself.
fn result(acc: Acc, factor: F) -> F {
    return select(acc.top, acc.top * factor, is_finite(acc.top) & !is_zero(acc.top));
}

// A gradient, which is 0 in a window of zeros, and NaN in one whose result is not finite.
fn gradient(acc: Acc, value: F) -> F {
    return select(select(nan(value), value, is_finite(acc.top)), F(0.0), is_zero(acc.top));
}

// The norm over `top`.
fn root(acc: Acc, divisor: f32) -> F { return power(acc.powers / divisor, inverse_p()); }

// A cell's gradient is this times `t^(p - 1)`.
fn slope(acc: Acc, divisor: f32) -> F { return root(acc, divisor) / acc.powers; }

fn derivative_by_p(acc: Acc, divisor: f32) -> F {
    let factor = (acc.logs / acc.powers - log(acc.powers / divisor) * inverse_p()) * inverse_p();
    return acc.top * root(acc, divisor) * factor;
}
