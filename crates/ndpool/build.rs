//! Sets `cfg(unoptimized)` at optimisation level 0.
//!
//! There each inlined call keeps its own locals, so a kernel that inlines all its variants takes most of a megabyte of
//! stack. The functions that multiply its size are therefore inlined only when optimising.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(unoptimized)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
        println!("cargo::rustc-cfg=unoptimized");
    }
}
