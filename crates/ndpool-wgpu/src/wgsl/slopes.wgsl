// What windows give a cell `x` that they all hold: `slope * (x / top)^degree - offset`. `top` is the least of theirs.
struct Acc { top: F, slope: F, offset: F }

fn nothing() -> Acc { return Acc(F(3.4028234e38), F(0.0), F(0.0)); }

fn merge(a: Acc, b: Acc) -> Acc {
    let second = exceeds(a.top, b.top);
    let top = select(a.top, b.top, second);
    let rest = at(Acc(select(b.top, a.top, second), select(b.slope, a.slope, second), F(0.0)), top);
    return Acc(top, select(a.slope, b.slope, second) + rest, a.offset + b.offset);
}

fn at(acc: Acc, x: F) -> F {
    return select(acc.slope * power(ratio(x, acc.top), degree()), F(0.0), is_zero(acc.slope)) - acc.offset;
}

fn gradient(acc: Acc, cell: F) -> F {
    return select(through_abs(cell, at(acc, base(cell))), F(0.0), is_floored(cell));
}
