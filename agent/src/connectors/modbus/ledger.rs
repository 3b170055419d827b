//! Which RTU units still owe a reply.
//!
//! An RTU reply does not name its request. If a unit is asked for two blocks of one table and
//! size, the late reply to one passes every check as the reply to the other. So once such a unit
//! has left a request unanswered, its next reply is discarded, and it rests for as long again as
//! that reply can have taken. Whatever it still owed arrives during the rest, and is drained.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::config::Bus;
use super::field::Table;
use super::request::Block;

/// The latest that a reply is taken to come, in timeouts, and so the longest rest.
const LONGEST_REST: u32 = 10;

/// When the first and the last of the unanswered requests were made.
struct Debt {
    first: Instant,
    last: Instant,
}

#[derive(Default)]
struct Account {
    /// The address that is asked for with each table and size of reply.
    shapes: HashMap<(Table, usize), Block>,
    has_lookalikes: bool,
    debt: Option<Debt>,
    rests_until: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<u8, Account>,
    pub strays: u64,
}

impl Ledger {
    pub fn new(bus: &Bus) -> Ledger {
        let mut ledger = Ledger::default();
        for source in &bus.sources {
            for unit in &source.units {
                source.layout.requests.iter().for_each(|request| ledger.asking(unit.id, request.block));
                // The headers of its models are all of one size.
                ledger.accounts.entry(unit.id).or_default().has_lookalikes |= source.sunspec.is_some();
            }
        }
        ledger
    }

    pub fn asking(&mut self, unit: u8, block: Block) {
        let account = self.accounts.entry(unit).or_default();
        account.has_lookalikes |=
            *account.shapes.entry((block.table, block.reply_bytes())).or_insert(block) != block;
    }

    pub fn has_lookalikes(&self) -> bool {
        self.accounts.values().any(|account| account.has_lookalikes)
    }

    pub fn unanswered(&mut self, unit: u8, asked_at: Instant) {
        let account = self.accounts.entry(unit).or_default();
        account.debt.get_or_insert(Debt { first: asked_at, last: asked_at }).last = asked_at;
    }

    /// Notes a reply to the request made at `asked_at`, and says whether it can be believed.
    pub fn answered(&mut self, unit: u8, asked_at: Instant, timeout: Duration) -> bool {
        let account = self.accounts.entry(unit).or_default();
        let Some(debt) = account.debt.take() else { return true };
        let longest = timeout * LONGEST_REST;
        if !account.has_lookalikes || asked_at - debt.last > longest {
            return true;
        }
        account.rests_until = Some(Instant::now() + (debt.first.elapsed() + timeout).min(longest));
        false
    }

    pub fn is_resting(&self, unit: u8) -> bool {
        self.accounts
            .get(&unit)
            .and_then(|account| account.rests_until)
            .is_some_and(|until| Instant::now() < until)
    }
}
