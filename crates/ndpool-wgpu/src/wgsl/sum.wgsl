struct Acc { sum: F }

fn nothing() -> Acc { return Acc(F(0.0)); }
fn merge(a: Acc, b: Acc) -> Acc { return Acc(a.sum + b.sum); }
