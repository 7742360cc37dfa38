//! Pointers, and the loops that move them.

/// One level of a loop nest: its length, and a stride in bytes for each pointer of a [`Cursor`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub len: usize,
    pub src: isize,
    pub dst: isize,
    pub src2: isize,
    pub dst2: isize,
}

impl Loop {
    pub const ONCE: Self = Self::new(1, 0, 0);

    #[inline(always)]
    pub const fn new(len: usize, src: isize, dst: isize) -> Self {
        Self { len, src, dst, src2: 0, dst2: 0 }
    }

    #[inline]
    pub fn strides(&self) -> [isize; 4] {
        [self.src, self.dst, self.src2, self.dst2]
    }
}

/// Where a loop reads and writes. Some loops also have a second operand, `src2`, or a second result, `dst2`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub src: *const u8,
    pub dst: *mut u8,
    pub src2: *const u8,
    pub dst2: *mut u8,
}

impl Cursor {
    #[inline(always)]
    pub fn new(src: *const u8, dst: *mut u8) -> Self {
        Self { src, dst, src2: std::ptr::null(), dst2: std::ptr::null_mut() }
    }

    #[inline(always)]
    pub fn advanced(self, along: &Loop, steps: usize) -> Self {
        let steps = steps as isize;
        Self {
            src: self.src.wrapping_offset(along.src.wrapping_mul(steps)),
            dst: self.dst.wrapping_offset(along.dst.wrapping_mul(steps)),
            src2: self.src2.wrapping_offset(along.src2.wrapping_mul(steps)),
            dst2: self.dst2.wrapping_offset(along.dst2.wrapping_mul(steps)),
        }
    }
}
