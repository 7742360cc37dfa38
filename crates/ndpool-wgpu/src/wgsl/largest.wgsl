// The largest `rank`.
struct Acc { key: I }

fn nothing() -> Acc { return Acc(I(-NAN_RANK)); }
fn merge(a: Acc, b: Acc) -> Acc { return Acc(max(a.key, b.key)); }
