//! A thread's floating-point environment: its modes, such as flushing subnormal numbers to zero, and its flags.
//!
//! The overflow and underflow flags tell at no cost whether any operation has left its type's range. Testing results would cost every loop some instructions, and could not tell an overflow from a NaN or an infinity in
//! the input, which sets no flag.

/// Whether this target's flags are known.
pub(crate) const HAS_FLAGS: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Calls `work`, and returns whether one of its float operations may have overflowed, or, if that is asked, underflowed.
/// Without flags, any may have.
///
/// The compiler does not order float operations by their flags. But it must take the assembly below to read and write
/// any memory, so an operation on loaded cells whose result is stored stays between the two.
pub(crate) fn leaves_range(underflow: bool, work: impl FnOnce()) -> bool {
    let before = flags::get();
    let watched = flags::OVERFLOW | if underflow { flags::UNDERFLOW } else { 0 };
    if before & watched != 0 {
        flags::set(before & !watched);
    }
    work();
    let after = flags::get();
    // The flags are sticky, and the program around us may rely on that.
    if before & !after & watched != 0 {
        flags::set(after | (before & watched));
    }
    after & watched != 0
}

/// The modes and the flags of a thread, as they once were.
#[derive(Clone, Copy)]
pub(crate) struct Environment(flags::Registers);

impl Environment {
    pub fn current() -> Self {
        Self(flags::save())
    }

    /// Runs `work` in this environment, and then gives the thread back the one that it had, even if `work` unwinds.
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        struct Restore(Environment);

        impl Drop for Restore {
            fn drop(&mut self) {
                flags::restore(self.0.0);
            }
        }

        let _restore = Restore(Self::current());
        flags::restore(self.0);
        work()
    }
}

#[cfg(target_arch = "x86_64")]
mod flags {
    use std::arch::asm;

    pub const OVERFLOW: u32 = 1 << 3;
    pub const UNDERFLOW: u32 = 1 << 4;

    pub fn get() -> u32 {
        let mut mxcsr = 0;
        // SAFETY: it writes four bytes, to a local of that size.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
        mxcsr
    }

    pub fn set(mxcsr: u32) {
        // SAFETY: its modes and masks are ones that `get` gave, on the thread whose call this one works for or on itself.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack)) };
    }

    /// One register has both the modes and the flags.
    pub type Registers = u32;
    pub use {get as save, set as restore};
}

#[cfg(target_arch = "aarch64")]
mod flags {
    use std::arch::asm;

    pub const OVERFLOW: u64 = 1 << 2;
    pub const UNDERFLOW: u64 = 1 << 3;

    pub fn get() -> u64 {
        let fpsr;
        // SAFETY: it only reads the status register.
        unsafe { asm!("mrs {}, fpsr", out(reg) fpsr, options(nostack, preserves_flags)) };
        fpsr
    }

    pub fn set(fpsr: u64) {
        // SAFETY: the status register holds only flags.
        unsafe { asm!("msr fpsr, {}", in(reg) fpsr, options(nostack)) };
    }

    /// The modes, and the flags.
    pub type Registers = [u64; 2];

    pub fn save() -> Registers {
        let fpcr;
        // SAFETY: it only reads the control register.
        unsafe { asm!("mrs {}, fpcr", out(reg) fpcr, options(nostack, preserves_flags)) };
        [fpcr, get()]
    }

    pub fn restore([fpcr, fpsr]: Registers) {
        // SAFETY: these modes are ones that `save` gave, on the thread whose call this one works for or on itself.
        unsafe { asm!("msr fpcr, {}", in(reg) fpcr, options(nostack, preserves_flags)) };
        set(fpsr);
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod flags {
    pub const OVERFLOW: u32 = 1;
    pub const UNDERFLOW: u32 = 2;

    pub fn get() -> u32 {
        OVERFLOW
    }

    pub fn set(_: u32) {}

    pub type Registers = u32;
    pub use {get as save, set as restore};
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn only_what_is_asked_for_is_reported() {
    use std::hint::black_box;
    for (why, a, b, want) in [
        ("two huge cells", f32::MIN, f32::MIN, true),
        ("the flag that they left is not ours", 1.0, 2.0, false),
        ("an infinity was there already", f32::INFINITY, f32::MAX, false),
        ("so was a NaN", f32::NAN, f32::MAX, false),
    ] {
        assert_eq!(leaves_range(false, || _ = black_box(black_box(a) + black_box(b))), want, "{why}");
        assert_ne!(flags::get() & flags::OVERFLOW, 0, "the flag stays set for the caller");
    }
    let tiny_square = || _ = black_box(black_box(1e-30f32) * black_box(1e-30));
    assert_eq!([false, true].map(|underflow| leaves_range(underflow, tiny_square)), [false, true]);
}
