//! The one fuzzing binary. `WEIR_FUZZ` chooses among `weir_agent::fuzz::TARGETS`.
#![no_main]

use std::sync::LazyLock;

use weir_agent::fuzz::{Target, chosen_target};

static TARGET: LazyLock<Target> = LazyLock::new(chosen_target);

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
