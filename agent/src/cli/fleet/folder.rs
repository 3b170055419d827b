//! The folder that a bundle is made of.

use std::fs;
use std::path::Path;

use weir_engine::diagnostic::Diagnostic;

use crate::config::files;
use crate::fleet::bundle::{Content, FileKind};

/// Folders may link to each other in a circle.
const MAX_FOLDER_DEPTH: usize = 4;

pub fn read_content(folder: &Path) -> Result<Content, Diagnostic> {
    let mut content = Content::default();
    add_files(folder, "", &mut content).map_err(Diagnostic::new)?;
    if content.files(FileKind::Toml).next().is_none() {
        let error = Diagnostic::new(format!("{} has no TOML file", folder.display()));
        return Err(error.help("to take a remote config away, push a folder with an empty main.toml"));
    }
    Ok(content)
}

/// `prefix` is the folder's path within the bundle. Hidden files and folders are left out.
fn add_files(folder: &Path, prefix: &str, content: &mut Content) -> Result<(), String> {
    if prefix.matches('/').count() > MAX_FOLDER_DEPTH {
        return Err(format!("{} is over {MAX_FOLDER_DEPTH} folders deep", folder.display()));
    }
    let unlisted = |error| format!("cannot list {}: {error}", folder.display());
    for entry in fs::read_dir(folder).map_err(unlisted)? {
        let entry = entry.map_err(unlisted)?;
        let path = entry.path();
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if path.is_dir() {
            add_files(&path, &format!("{name}/"), content)?;
        } else if FileKind::of(&name).is_some() {
            content.add(&name, &files::read_bytes(&path)?).map_err(|error| error.to_string())?;
        }
    }
    Ok(())
}
