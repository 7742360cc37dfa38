// The largest `rank` and its index: the first of equal cells, and the last of NaNs.
struct Acc { key: I, index: U }

fn nothing() -> Acc { return Acc(I(-NAN_RANK), U(NOTHING)); }

// Zeros of both signs are equal.
fn level(acc: Acc) -> I { return select(acc.key, I(0), acc.key == I(-1)); }

fn merge(a: Acc, b: Acc) -> Acc {
    let wins_a_tie = (b.index < a.index) != (b.key == I(NAN_RANK));
    let wins = select(level(b) > level(a), wins_a_tie, level(b) == level(a));
    return Acc(select(a.key, b.key, wins), select(a.index, b.index, wins));
}
