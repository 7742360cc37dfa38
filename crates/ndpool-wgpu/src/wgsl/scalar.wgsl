// A thread takes one cell at a time. All arithmetic is written for these types, and so serves vectors too.
alias F = f32;
alias U = u32;
alias I = i32;
alias B = bool;
const WIDTH = 1u;
const PARTS = 0u;
