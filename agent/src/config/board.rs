//! Board profiles: the defaults that `agent.board` selects, built in from `boards/*.toml`.

use std::time::Duration;

use serde::Deserialize;

/// The board of a config that names none.
pub const DEFAULT: &str = "generic";

macro_rules! profiles {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../boards/", $name, ".toml")))),*]
    };
}

const PROFILES: &[(&str, &str)] =
    profiles!("beaglebone-black", "generic", "pi-32bit", "pi-64bit", "pi-zero", "pi-zero-2w");

#[derive(Clone, Debug, PartialEq)]
pub struct Board {
    pub name: &'static str,
    /// The highest memory ceiling that a config may have.
    pub memory_bytes: u64,
    pub outbox_bytes: u64,
    pub commit_interval: Duration,
    /// Where an RS-485 adapter usually appears.
    pub serial_port: String,
}

/// The file's `[build]` table is for `boards/build` alone.
#[derive(Deserialize)]
struct Profile {
    agent: Defaults,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Defaults {
    memory_mib: u64,
    outbox_mib: u64,
    commit_interval_s: u64,
    serial_port: String,
}

impl Board {
    pub fn named(name: &str) -> Option<Board> {
        let (name, text) = PROFILES.iter().find(|(known, _)| *known == name)?;
        let Profile { agent } = toml::from_str(text).expect("the built-in profiles are valid");
        Some(Board {
            name,
            memory_bytes: agent.memory_mib << 20,
            outbox_bytes: agent.outbox_mib << 20,
            commit_interval: Duration::from_secs(agent.commit_interval_s),
            serial_port: agent.serial_port,
        })
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        PROFILES.iter().map(|(name, _)| *name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_in_boards_is_built_in_and_valid() {
        let mut files: Vec<String> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../boards"))
            .unwrap()
            .filter_map(|entry| Some(entry.unwrap().file_name().to_str()?.strip_suffix(".toml")?.to_string()))
            .collect();
        files.sort();
        assert_eq!(files, Board::names().map(|name| Board::named(name).unwrap().name).collect::<Vec<_>>());
        assert_eq!(Board::named(DEFAULT).unwrap().memory_bytes, 128 << 20);
        assert_eq!(Board::named("pi-6"), None);
    }
}
