//! Leaves the unwind tables out of a release build.
//!
//! A panic aborts and the symbols are stripped, so nothing reads them. They are a twelfth of the program,
//! and no option of the compiler removes them once the standard library has been inlined.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=no-unwind-tables.ld");
    // The start-up code of a static C library refers to the tables.
    if var("PROFILE").as_deref() == Ok("release") && var("CARGO_CFG_TARGET_ENV").as_deref() == Ok("gnu") {
        println!("cargo::rustc-link-arg-bins=-T{}/no-unwind-tables.ld", env!("CARGO_MANIFEST_DIR"));
    }
}
