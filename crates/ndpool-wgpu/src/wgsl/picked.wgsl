// The sum of the gradients of windows that have the same argmax.
struct Acc { sum: F, index: U }

fn nothing() -> Acc { return Acc(F(0.0), U(NOTHING)); }
fn merge(a: Acc, b: Acc) -> Acc { return Acc(a.sum + b.sum, min(a.index, b.index)); }
fn only_if(acc: Acc, keep: B) -> Acc { return Acc(select(F(0.0), acc.sum, keep), select(U(NOTHING), acc.index, keep)); }
