//! Straight-line code for the few vectors that a loop takes side by side.

/// Runs a block for each `index` below a constant of at most 8.
///
/// A `for` loop would compile to the same instructions, but the optimiser takes far longer over hundreds of those.
macro_rules! each_vector {
    ($index:ident < $count:ident, $body:block) => {{
        const { assert!($count <= 8) };
        each_vector!($index, $count, $body, 0 1 2 3 4 5 6 7);
    }};
    ($index:ident, $count:ident, $body:block, $($number:literal)*) => {$(
        if const { $number < $count } {
            // The compiler checks the indices of the blocks that are left out too.
            let $index: usize = const { if $number < $count { $number } else { 0 } };
            $body
        }
    )*};
}

pub(crate) use each_vector;
