//! What `weir probe` and `weir scan` share: naming a bus, and running its client.

use std::time::Duration;

use weir_engine::diagnostic::Diagnostic;
use weir_engine::units::parse_duration;

use super::{ConfigPath, Failure};
use crate::connectors::modbus::config::Bus;

#[derive(clap::Args)]
pub struct BusArgs {
    /// tcp://HOST[:PORT], rtu:///dev/PORT, rtu+tcp://HOST:PORT, or the name of a bus in the config
    pub bus: String,
    /// For a serial port [default: 9600; a scan tries the usual ones]
    #[arg(long)]
    pub baud: Option<String>,
    /// none, even or odd [default: none; a scan tries all]
    #[arg(long)]
    pub parity: Option<String>,
    /// 1 or 2 [default: 1]
    #[arg(long)]
    stop_bits: Option<String>,
    /// How long a reply may take [default: 1s; 250ms in a scan]
    #[arg(long, value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// The adapter hands back each request ahead of its reply
    #[arg(long)]
    echo: bool,
    /// Show each frame in hex on standard error
    #[arg(long)]
    trace: bool,
    #[command(flatten)]
    pub(super) config: ConfigPath,
}

impl BusArgs {
    pub fn is_url(&self) -> bool {
        self.bus.contains(['/', ':'])
    }

    pub fn is_opc_ua_url(&self) -> bool {
        self.bus.to_lowercase().starts_with("opc.tcp:")
    }

    pub fn find(&self) -> Result<Bus, Diagnostic> {
        let flags = [("baud", &self.baud), ("parity", &self.parity), ("stop_bits", &self.stop_bits)];
        let mut keys: Vec<_> =
            flags.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect();
        let bus = if self.is_url() {
            keys.push(("url", self.bus.clone()));
            Bus::from_flags(&keys)?
        } else if keys.is_empty() {
            let (_, wiring) = self.config.read()?;
            let buses: Vec<Bus> = wiring.links_of_type().cloned().collect();
            buses.iter().find(|bus| bus.name == self.bus).cloned().ok_or_else(|| {
                let error = Diagnostic::new(format!("nothing in the config uses a bus named `{}`", self.bus));
                error
                    .help("give a URL, such as tcp://HOST:502")
                    .suggest(&self.bus, buses.iter().map(|bus| bus.name.as_str()))
            })?
        } else {
            return Err(Diagnostic::new(
                "--baud, --parity and --stop-bits go with an rtu:// URL, not with a bus's name",
            ));
        };
        Ok(Bus {
            echo: bus.echo || self.echo,
            trace: self.trace,
            timeout: self.timeout.unwrap_or(bus.timeout),
            ..bus
        })
    }
}

pub fn block_on<T>(task: impl Future<Output = T>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::Other(format!("cannot start: {error}")))?;
    Ok(runtime.block_on(task))
}
