//! `weir fleet push`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use weir_engine::diagnostic::{Diagnostic, printable};
use weir_engine::units::{format_size, parse_duration};

use super::{BrokerArgs, read_content};
use crate::cli::bus::block_on;
use crate::cli::{Failure, note};
use crate::config::files;
use crate::connectors::mqtt::config::Broker;
use crate::connectors::mqtt::fleet::operator::{Gateway, Operator};
use crate::fleet;
use crate::fleet::bundle::{Bundle, FileKind, MAX_VERSION, Target};
use crate::fleet::keys::PrivateKey;
use crate::fleet::status::{RemoteStatus, State};
use crate::observe::text::counted;

const RECONNECT_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The folder with the TOML and CSV files
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The private key, from `weir fleet keygen`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The one gateway that it is for
    #[arg(long, value_name = "ID", group = "target", value_parser = parse_name)]
    gateway: Option<String>,
    /// The group that it is for
    #[arg(long, value_name = "NAME", group = "target", value_parser = parse_name)]
    group: Option<String>,
    /// Higher than any that the gateways have tried [default: the time, in epoch seconds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_VERSION))]
    version: Option<u64>,
    /// Follow the outcomes for up to this long, and fail unless every gateway applies it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    broker: BrokerArgs,
}

fn parse_name(text: &str) -> Result<String, String> {
    if fleet::is_name(text) { Ok(text.into()) } else { Err(format!("it must be {}", fleet::NAME_RULE)) }
}

pub fn run(args: Args) -> Result<(), Failure> {
    let broker = args.broker.read()?;
    let key =
        PrivateKey::from_pem(&files::read(&args.key).map_err(Diagnostic::new)?.text).ok_or_else(|| {
            Diagnostic::new(format!("{} is no Ed25519 private key in PEM", args.key.display()))
                .help("give the .key file of `weir fleet keygen`")
        })?;
    let content = read_content(&args.folder)?;
    let target =
        args.gateway.map(Target::Gateway).or(args.group.map(Target::Group)).expect("one is required");
    let message = content.sign(&target, args.version.unwrap_or_else(next_second), &key);
    let bundle = Bundle::open(&message, key.public()).map_err(|error| Diagnostic::new(error.to_string()))?;
    block_on(async {
        let mut operator = Operator::connect(&broker).await?;
        if args.wait.is_some() {
            operator.collect().await?;
        }
        operator.publish(&target.topic(), &message).await?;
        let names: Vec<_> =
            content.files(FileKind::Toml).chain(content.files(FileKind::Csv)).map(|(name, _)| name).collect();
        let size = format_size(message.len() as u64);
        note(format_args!(
            "Published version {} for {target}, in {size}: {}",
            bundle.version,
            names.join(", ")
        ));
        let Some(wait) = args.wait else {
            operator.close().await;
            return Ok(());
        };
        let mut follower = Follower { bundle: &bundle, outcomes: BTreeMap::new() };
        let _out_of_time = timeout(wait, follower.follow(operator, &broker)).await;
        follower.conclude()
    })?
}

/// Waits for it, so that two pushes in a row never have one version.
fn next_second() -> u64 {
    let now = jiff::Timestamp::now();
    std::thread::sleep(Duration::from_millis(1000 - u64::from(now.subsec_millisecond().unsigned_abs())));
    now.as_second().unsigned_abs() + 1
}

/// How far one gateway is with the bundle.
#[derive(PartialEq)]
enum Progress {
    Waiting(&'static str),
    Applied,
    Failed(String),
}

struct Follower<'a> {
    bundle: &'a Bundle,
    /// By id, for the gateways that report the target.
    outcomes: BTreeMap<String, Progress>,
}

impl Follower<'_> {
    /// Returns once there are gateways, and each has its outcome.
    async fn follow(&mut self, mut operator: Operator, broker: &Broker) {
        loop {
            for (id, gateway) in &operator.gateways {
                self.note(id, gateway);
            }
            let is_waiting = |progress: &Progress| matches!(progress, Progress::Waiting(_));
            if !self.outcomes.is_empty() && !self.outcomes.values().any(is_waiting) {
                return operator.close().await;
            }
            if let Err(error) = operator.next_reports().await {
                note(format_args!("warning: {error}; connecting again"));
                operator = reconnect(broker).await;
            }
        }
    }

    fn note(&mut self, id: &str, gateway: &Gateway) {
        let is_target = |status: &&RemoteStatus| match &self.bundle.target {
            Target::Gateway(target) => target == id,
            Target::Group(target) => status.group.as_ref() == Some(target),
        };
        let Some(status) = gateway.report.as_ref().map(|report| &report.remote).filter(is_target) else {
            return;
        };
        let progress = self.progress(status, gateway.is_online);
        if self.outcomes.get(id) == Some(&progress) {
            return;
        }
        match &progress {
            Progress::Applied => note(printable(&format!("{id}: applied"))),
            Progress::Failed(cause) => note(printable(&format!("{id}: {cause}"))),
            Progress::Waiting(_) => {}
        }
        self.outcomes.insert(id.into(), progress);
    }

    fn progress(&self, status: &RemoteStatus, is_online: bool) -> Progress {
        let bundle = self.bundle;
        let waiting = |words| Progress::Waiting(if is_online { words } else { "offline" });
        if status.key != bundle.signer.fingerprint() {
            // An offline gateway may have been given the key since its last report.
            return if is_online {
                Progress::Failed(format!("it trusts another key, {}", status.key))
            } else {
                waiting("")
            };
        }
        match (status.version, status.state) {
            (Some(version), _) if version >= bundle.version && status.bundle.as_ref() != Some(&bundle.id) => {
                Progress::Failed(format!(
                    "it has tried another bundle, with version {version}; push a higher one"
                ))
            }
            (Some(version), Some(state)) if version == bundle.version => match state {
                State::Trial => waiting("still on trial"),
                State::Applied => Progress::Applied,
                State::Refused | State::Reverted => {
                    Progress::Failed(format!("{}: {}", state.word(), status.error.as_deref().unwrap_or("")))
                }
            },
            _ => waiting("it has not tried the bundle"),
        }
    }

    fn conclude(self) -> Result<(), Failure> {
        if self.outcomes.is_empty() {
            return Err(Failure::Other(format!("nothing reports to this broker as {}", self.bundle.target)));
        }
        for (id, progress) in &self.outcomes {
            if let Progress::Waiting(words) = progress {
                note(printable(&format!("{id}: {words}")));
            }
        }
        let applied = self.outcomes.values().filter(|progress| **progress == Progress::Applied).count();
        let all = counted(self.outcomes.len() as u64, "gateway");
        let summary = format!("version {} is applied on {applied} of {all}", self.bundle.version);
        if applied < self.outcomes.len() {
            return Err(Failure::Other(summary));
        }
        note(format_args!("Done: {summary}."));
        Ok(())
    }
}

async fn reconnect(broker: &Broker) -> Operator {
    loop {
        sleep(RECONNECT_PAUSE).await;
        if let Ok(mut operator) = Operator::connect(broker).await
            && operator.collect().await.is_ok()
        {
            return operator;
        }
    }
}
