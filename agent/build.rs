//! Gives a release build its linker scripts.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=linker");
    if var("PROFILE").as_deref() != Ok("release") {
        return;
    }
    link_with("layout.ld");
    // The start-up code of a static C library refers to the unwind tables.
    if var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("gnu") {
        link_with("no-unwind-tables.ld");
    }
}

fn link_with(script: &str) {
    println!("cargo::rustc-link-arg-bins=-T{}/linker/{script}", env!("CARGO_MANIFEST_DIR"));
}
