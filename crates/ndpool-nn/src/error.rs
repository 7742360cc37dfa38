//! Refusals, which are the core's errors.

/// Returns [`ndpool::Error::Invalid`], or the variant named first, unless the condition holds.
macro_rules! ensure {
    ($variant:ident: $condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(ndpool::Error::$variant(format!($($message)*)));
        }
    };
    ($condition:expr, $($message:tt)*) => { ensure!(Invalid: $condition, $($message)*) };
}

pub(crate) use ensure;
