//! `weir demo`.

use std::fs::{self, DirBuilder};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, getpid, kill_process};
use weir_engine::units::parse_duration;

use super::{Failure, demo_site as demo, note};

const USUAL_PORT: u16 = 9470;

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this long, such as 10s [default: run until Ctrl-C]
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Where to serve the status page [default: 127.0.0.1:9470, or a free port]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// A new or empty folder for the config [default: a temporary one]
    #[arg(long, value_name = "PATH")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let failed = |what: String| move |error| Failure::Other(format!("cannot {what}: {error}"));
    let listen = page_address(args.listen).map_err(failed("open the status page's port".into()))?;
    let plant = demo::start_plant().map_err(failed("start the simulated plant".into()))?;
    let folder =
        args.dir.unwrap_or(std::env::temp_dir().join(format!("weir-demo-{:08x}", fastrand::u32(..))));
    let config = folder.join("weir.toml");
    make_empty(&folder)
        .and_then(|()| fs::write(&config, demo::config(plant, listen)))
        .and_then(|()| fs::write(folder.join(demo::DEVICE_LIST.0), demo::DEVICE_LIST.1))
        .map_err(failed(format!("write the demo's config in {}", folder.display())))?;
    let shown = config.display();
    note(format_args!(
        "A simulated pump station: a meter and two pumps, each polled four times a second over Modbus TCP.\n\
         Rules turn those readings into the few rows below. Watch pump_b: its bearing is about to overheat.\n\n  \
         status page  http://{listen}/\n  config       {shown}\n  \
         also try     weir status -c {shown}\n               weir tail pumps -c {shown}\n"
    ));
    std::thread::spawn(stop_when_output_closes);
    let outcome = super::run::serve(&config, args.duration);
    let _ = fs::remove_dir_all(folder.join("state"));
    note(format_args!("\nTo watch your own devices, start from a copy of {shown}"));
    outcome
}

/// Settles the port now, so that it can be printed, and so that a real agent keeps its own.
fn page_address(wanted: Option<SocketAddr>) -> io::Result<SocketAddr> {
    let on_loopback = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    wanted
        .map_or_else(|| on_loopback(USUAL_PORT).or_else(|_| on_loopback(0)), TcpListener::bind)?
        .local_addr()
}

/// The folder must hold nothing of the user's, because the demo's store is deleted at the end.
fn make_empty(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match fs::read_dir(folder)?.next() {
        Some(_) => Err(io::Error::other("the folder already holds files")),
        None => Ok(()),
    }
}

/// To the agent, a closed pipe is an outage to sit out. `weir demo | head` should end instead.
fn stop_when_output_closes() {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    if rustix::io::retry_on_intr(|| poll(&mut watched, None)).is_ok() {
        let _ = kill_process(getpid(), Signal::TERM);
    }
}
