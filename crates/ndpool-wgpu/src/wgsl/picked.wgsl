// The sum of the gradients of windows that have the same pick.
struct Acc { sum: F, pick: U }

fn nothing() -> Acc { return Acc(F(0.0), U(NOTHING)); }
fn merge(a: Acc, b: Acc) -> Acc { return Acc(a.sum + b.sum, min(a.pick, b.pick)); }
fn only_if(acc: Acc, keep: B) -> Acc { return Acc(select(F(0.0), acc.sum, keep), select(U(NOTHING), acc.pick, keep)); }
