//! Finding and reading the files of a config.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_engine::config::item::Parsed;
use weir_engine::diagnostic::{Diagnostic, SourceText};
use weir_engine::units::{MIB, format_size};

use crate::files::encoding::{self, UTF_8};

pub(super) const MAX_FILE_BYTES: u64 = 2 * MIB;

/// A config's files as they were read, so that it can be read again whatever has become of them since.
#[derive(Clone, Default)]
pub struct Files {
    /// Of the main file.
    pub path: PathBuf,
    /// The main file, and then those of `conf.d`.
    pub(super) tables: Vec<SourceText>,
    /// `vars.toml`.
    pub(super) overrides: Option<SourceText>,
    /// The CSV files that have been asked for.
    pub(super) sheets: BTreeMap<PathBuf, Arc<SourceText>>,
    pub(super) warnings: Vec<Diagnostic>,
}

impl Files {
    pub fn read(path: &Path) -> Parsed<Files> {
        let mut files = Files { path: path.into(), ..Files::default() };
        let mut read = |path: &Path| read_and_warn(path, &mut files.warnings).map_err(Diagnostic::new);
        for path in list(path)? {
            files.tables.push(read(&path)?);
        }
        let overrides = path.with_file_name("vars.toml");
        if overrides != path && overrides.symlink_metadata().is_ok() {
            files.overrides = Some(read(&overrides)?);
        }
        Ok(files)
    }

    pub(super) fn sheet(&mut self, path: &Path, max_bytes: u64) -> Result<Arc<SourceText>, String> {
        if let Some(sheet) = self.sheets.get(path) {
            return Ok(sheet.clone());
        }
        let sheet =
            Arc::new(decode(path.display().to_string(), &read_up_to(path, max_bytes)?, &mut self.warnings));
        self.sheets.insert(path.into(), sheet.clone());
        Ok(sheet)
    }
}

/// The main file, then `conf.d/*.toml` in the order of their names.
pub fn list(path: &Path) -> Parsed<Vec<PathBuf>> {
    let folder = path.with_file_name("conf.d");
    let entries = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match entries {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => {
            entries.map_err(|error| Diagnostic::new(format!("cannot list {}: {error}", folder.display())))?
        }
    };
    // Editors leave hidden lock files that end in .toml.
    let hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths
        .retain(|path| !hidden(path) && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")));
    paths.sort();
    paths.insert(0, path.into());
    Ok(paths)
}

pub fn read(path: &Path) -> Result<SourceText, String> {
    read_and_warn(path, &mut Vec::new())
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    read_up_to(path, MAX_FILE_BYTES)
}

fn read_up_to(path: &Path, max_bytes: u64) -> Result<Vec<u8>, String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > max_bytes {
        return Err(format!("{name} is larger than the limit of {}", format_size(max_bytes)));
    }
    Ok(bytes)
}

fn read_and_warn(path: &Path, warnings: &mut Vec<Diagnostic>) -> Result<SourceText, String> {
    Ok(decode(path.display().to_string(), &read_bytes(path)?, warnings))
}

/// Warns of a file that is not UTF-8, since one stray byte changes how all of it is read.
pub(super) fn decode(name: String, bytes: &[u8], warnings: &mut Vec<Diagnostic>) -> SourceText {
    let (text, encoding) = encoding::decode(bytes);
    tracing::debug!("config: read {name}, {} bytes of {}", bytes.len(), encoding.name());
    if encoding != UTF_8 {
        let warning = Diagnostic::new(format!("{name} is not UTF-8, and is read as {}", encoding.name()));
        warnings.push(warning.help("save it as UTF-8, so that its accents and symbols are certain"));
    }
    SourceText { name, text }
}
