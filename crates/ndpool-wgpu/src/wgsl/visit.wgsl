// What tap `t` gives the output at `here`. Taps past the last, like those on padding, give nothing.
fn visit(here: Spot, t: u32) -> Acc {
    let tap = tap_of(here, min(t, TAPS - 1u));
    return if_real(admit(here, fetch(here, tap.spot)), tap.real & (t < TAPS));
}
