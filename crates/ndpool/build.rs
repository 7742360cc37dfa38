//! Sets two `cfg`s from the profile.
//!
//! `unoptimized` is set at optimisation level 0. There each inlined call keeps its own locals, so a kernel that inlines
//! all its variants takes most of a megabyte of stack. The functions that multiply its size are therefore inlined only
//! when optimising.
//!
//! `debug_checks` turns on the crate's debug assertions in all but release builds. The tests cannot use Rust's own switch,
//! which also checks every pointer step, and so triples the time that the kernels take to compile.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unoptimized, debug_checks)");
    let is = |variable: &str, value: &str| std::env::var(variable).is_ok_and(|set| set == value);
    if is("OPT_LEVEL", "0") {
        println!("cargo::rustc-cfg=unoptimized");
    }
    if is("PROFILE", "debug") || is("CARGO_CFG_DEBUG_ASSERTIONS", "") {
        println!("cargo::rustc-cfg=debug_checks");
    }
}
