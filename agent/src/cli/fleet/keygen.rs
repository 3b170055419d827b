//! `weir fleet keygen`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::cli::{Failure, note};
use crate::fleet::keys::PrivateKey;

#[derive(clap::Args)]
pub struct Args {
    /// The path of both files, without .key and .pub
    name: PathBuf,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let [private_path, public_path] = [".key", ".pub"].map(|extension| {
        let mut path = args.name.clone().into_os_string();
        path.push(extension);
        PathBuf::from(path)
    });
    let private =
        PrivateKey::generate_pem().ok_or(Failure::Other("the system gives no random bytes".into()))?;
    let public = PrivateKey::from_pem(&private).expect("it was just made").public();
    create(&private_path, &private, 0o600)?;
    create(&public_path, &public.to_pem(), 0o644).inspect_err(|_| drop(fs::remove_file(&private_path)))?;
    note(format_args!(
        "Made the key {}. Keep {} secret, and give {} to the gateways.",
        public.fingerprint(),
        private_path.display(),
        public_path.display()
    ));
    Ok(())
}

/// A fleet whose key is overwritten cannot be reached again, so no file is.
fn create(path: &Path, text: &str, mode: u32) -> Result<(), Failure> {
    let created = File::options().write(true).create_new(true).mode(mode).open(path);
    let written = created.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Failure::Other(format!("{} exists already", path.display())),
        _ => Failure::Other(format!("cannot write {}: {error}", path.display())),
    })
}
