// A thread takes four neighbouring cells that are pooled alike, such as channels that come last.
alias F = vec4<f32>;
alias U = vec4<u32>;
alias I = vec4<i32>;
alias B = vec4<bool>;
const WIDTH = 4u;
const PARTS = U(0u, 1u, 2u, 3u);
