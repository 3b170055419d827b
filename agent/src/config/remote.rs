//! The `[remote]` table.

use std::time::Duration;

use weir_engine::config::item::{Item, Parsed};

use super::{Context, agent};
use crate::fleet::keys::PublicKey;

pub const KEYS: &[&str] = &["broker", "key_file", "group", "trial", "allow"];

const SECOND: Duration = Duration::from_secs(1);
/// Well within the week for which the store keeps the state that a trial has displaced.
const LONGEST_TRIAL: Duration = Duration::from_secs(86_400);

#[derive(Clone)]
pub struct Remote {
    /// The name of a `[broker.*]`, which its connector looks up.
    pub broker: Item,
    pub key: PublicKey,
    pub group: Option<String>,
    pub trial: Duration,
    pub allowed: Vec<Right>,
}

/// What a bundle may do only if `allow` says so.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Bus,
    Write,
}

impl Right {
    /// `what` follows "may not".
    pub fn refusal(self, what: &str) -> String {
        format!("a bundle may not {what}, unless the gateway's [remote] has allow = [\"{}\"]", self.word())
    }

    fn word(self) -> &'static str {
        match self {
            Right::Bus => "bus",
            Right::Write => "write",
        }
    }
}

pub(super) fn read(item: &Item, context: &mut Context) -> Parsed<Remote> {
    let section = item.section(&[KEYS])?;
    let rights = [Right::Bus, Right::Write].map(|right| (right.word(), right));
    let key_file = section.need("key_file")?;
    let key = PublicKey::from_pem(&context.read_sheet(key_file)?.text).ok_or_else(|| {
        key_file.wrong("an Ed25519 public key in PEM").help("give the .pub file of `weir fleet keygen`")
    })?;
    Ok(Remote {
        broker: section.need("broker")?.clone(),
        key,
        group: section.optional("group", agent::read_id)?,
        trial: section.or("trial", 300 * SECOND, |item| item.duration_within(SECOND..=LONGEST_TRIAL))?,
        allowed: section.or("allow", Vec::new(), |item| item.list(|item| item.choice(&rights)))?,
    })
}
