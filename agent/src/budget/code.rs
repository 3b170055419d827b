//! How much of the program and its libraries an agent can have in memory.

use std::fs::File;
use std::sync::LazyLock;

use elf::ElfStream;
use elf::endian::NativeEndian;
use weir_engine::units::{KIB, MIB};

/// The pages of the C library that are used. A static build has them in the program.
const LIBRARY_BYTES: u64 = if cfg!(target_feature = "crt-static") { 0 } else { 2 * MIB };
/// For a system without /proc. No release is larger.
const LARGEST_PROGRAM_BYTES: u64 = 13 * MIB;
/// Linux maps a block of this size around what runs, which may reach into the next section.
const BLOCK_BYTES: u64 = 64 * KIB;

static SECTIONS: LazyLock<Option<Vec<Section>>> = LazyLock::new(read_sections);

/// A part of the program's file that is mapped into memory.
struct Section {
    /// The only feature that runs it, as `linker/layout.ld` names that.
    feature: Option<String>,
    bytes: u64,
}

/// All of the code, apart from that of the features that are not used.
pub fn code_bytes(is_used: impl Fn(&str) -> bool) -> u64 {
    LIBRARY_BYTES
        + SECTIONS.as_ref().map_or(LARGEST_PROGRAM_BYTES, |sections| reached_bytes(sections, is_used))
}

fn reached_bytes(sections: &[Section], is_used: impl Fn(&str) -> bool) -> u64 {
    let is_unused = |section: &Section| section.feature.as_deref().is_some_and(|feature| !is_used(feature));
    let mut total = 0;
    for run in sections.chunk_by(|left, right| is_unused(left) == is_unused(right)) {
        let bytes: u64 = run.iter().map(|section| section.bytes).sum();
        total += if is_unused(&run[0]) { bytes.min(2 * BLOCK_BYTES) } else { bytes };
    }
    total
}

/// In the order of their addresses.
fn read_sections() -> Option<Vec<Section>> {
    let mut program = ElfStream::<NativeEndian, _>::open_stream(File::open("/proc/self/exe").ok()?).ok()?;
    let (headers, names) = program.section_headers_with_strtab().ok()?;
    let names = names?;
    let mut sections = Vec::new();
    for header in headers.iter().filter(|header| header.sh_flags & u64::from(elf::abi::SHF_ALLOC) != 0) {
        let name = names.get(header.sh_name as usize).ok()?;
        let feature = name.split_once(".if.").map(|(_, feature)| feature.into());
        sections.push(Section { feature, bytes: header.sh_size });
    }
    Some(sections)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_sections_count_only_where_they_border_on_used_ones() {
        let sections = [(None, 4000), (Some("a"), 500), (Some("b"), 100), (Some("c"), 700), (None, 200)]
            .map(|(feature, size)| Section { feature: feature.map(String::from), bytes: size * KIB });
        let reached = |used: &[&str]| reached_bytes(&sections, |feature| used.contains(&feature)) / KIB;
        assert_eq!(reached(&[]), 4200 + 128);
        assert_eq!(reached(&["b"]), 4300 + 2 * 128);
        assert_eq!(reached(&["a", "c"]), 5500);
    }
}
