//! Straight-line code for the few vectors that a loop takes side by side.

/// Runs a block for each `index` below a constant of at most 6.
///
/// A `for` loop would compile to the same instructions, but the optimiser takes far longer over hundreds of those.
macro_rules! each_vector {
    ($index:ident < $count:ident, $body:block) => {{
        const { assert!($count <= 6) };
        each_vector!($index, $count, $body, 0 1 2 3 4 5);
    }};
    ($index:ident, $count:ident, $body:block, $($number:literal)*) => {$(
        if const { $number < $count } {
            let $index: usize = $number;
            $body
        }
    )*};
}

pub(crate) use each_vector;
