//! Gives a release build its linker scripts.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=linker");
    if var("PROFILE").as_deref() != Ok("release") {
        return;
    }
    // They become one file, since zig takes only the last that it is given.
    let mut script = include_str!("linker/layout.ld").to_owned();
    // The start-up code of a static C library refers to the unwind tables.
    if var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("gnu") {
        script += include_str!("linker/no-unwind-tables.ld");
    }
    let path = format!("{}/weir.ld", var("OUT_DIR").expect("cargo sets it"));
    std::fs::write(&path, script).expect("cargo's folder is writable");
    println!("cargo::rustc-link-arg-bins=-T{path}");
}
