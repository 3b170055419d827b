//! `weir run`.

use std::path::Path;
use std::time::Duration;

use super::{ConfigPath, Failure};
use crate::service;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigPath,
}

pub fn run(args: Args) -> Result<(), Failure> {
    serve(&args.config.path, None)
}

pub(super) fn serve(config_path: &Path, stop_after: Option<Duration>) -> Result<(), Failure> {
    service::run(config_path, stop_after).map_err(|error| match error {
        service::Error::Config(diagnostic) => Failure::Invalid(diagnostic),
        service::Error::Other(message) => Failure::Other(message),
    })
}
