// The number in (0, 1] that the seed gives a position.
fn fraction(position: U) -> F { return F(1.0) - F(random_bits(position) >> U(8u)) * 0x1p-24f; }

// The first word of Threefry-2x32 with 20 rounds (Salmon et al., 2011), for a position below 2^32.
fn random_bits(position: U) -> U {
    let low = load_seed(0u);
    let high = load_seed(1u);
    let parity = low ^ high ^ 0x1bd11bdau;
    let even = vec4(13u, 15u, 26u, 6u);
    let odd = vec4(17u, 29u, 16u, 24u);
    var state = State(position + low, U(high));
    state = four_rounds(state, even, high, parity + 1u);
    state = four_rounds(state, odd, parity, low + 2u);
    state = four_rounds(state, even, low, high + 3u);
    state = four_rounds(state, odd, high, parity + 4u);
    return four_rounds(state, even, parity, low + 5u).a;
}

struct State { a: U, b: U }

fn four_rounds(state: State, by: vec4<u32>, key_a: u32, key_b: u32) -> State {
    let mixed = mix_once(mix_once(mix_once(mix_once(state, by.x), by.y), by.z), by.w);
    return State(mixed.a + key_a, mixed.b + key_b);
}

fn mix_once(state: State, by: u32) -> State {
    let sum = state.a + state.b;
    return State(sum, ((state.b << U(by)) | (state.b >> U(32u - by))) ^ sum);
}
