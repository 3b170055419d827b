//! The memory ceiling: a bound on peak RSS, added up from everything that can hold memory.

use serde::Serialize;
use weir_engine::nodes::rollup::RollupSpec;
use weir_engine::plan::{Plan, Stream};
use weir_engine::units::{KIB, MIB};

use super::code::code_bytes;
use super::rows::RowSizes;
use crate::config::Config;
use crate::config::cost::{BYTES_A_CONFIG_BYTE, BYTES_A_FILE_BYTE};
use crate::link::wiring::{Sink, Subscription, Wiring};
use crate::link::{Feed, InputQueue};
use crate::{observe, store};

/// Stacks, the async runtime and the logger.
const BASE_BYTES: u64 = MIB;
/// However little `memory` a bundle leaves, a small one can still be read to replace it.
const SMALL_BUNDLE_BYTES: u64 = MIB;
/// What the first release counted for its code.
const FIRST_CODE_BYTES: u64 = 8 * MIB;
/// Apart from the code, a config's ceiling has grown since then by less than this share, and this size.
const GROWTH_SHARE: u64 = 5;
const MOST_GROWTH_BYTES: u64 = 8 * MIB;
const BYTES_A_STREAM: u64 = KIB;
/// The allocator cannot return every freed block, so this share of the rest is added.
const FRAGMENTATION_SHARE: u64 = 16;

#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Ceiling {
    pub parts: Vec<Part>,
    /// What is free for reading a bundle beside this config.
    pub reading_bytes: u64,
    /// How much lower an earlier release may have put the ceiling of the same config.
    pub growth_bytes: u64,
}

impl Ceiling {
    pub fn of(config: &Config, wiring: &Wiring, plan: &Plan) -> Ceiling {
        let mut ceiling = Ceiling::default();
        let streams = plan.streams();
        let sizes = RowSizes::of(wiring, plan);
        let row_bytes = sizes.written_bytes as u64;
        let code_bytes = code_bytes(|feature| uses(config, plan, feature));
        ceiling.add("program code", code_bytes);
        ceiling.add("process base", BASE_BYTES + BYTES_A_STREAM * streams.len() as u64);
        let sheet_bytes = BYTES_A_FILE_BYTE * config.sheet_bytes as u64;
        ceiling.reading_bytes = BYTES_A_CONFIG_BYTE * config.text_bytes as u64 + sheet_bytes;
        if config.remote.is_some() {
            // A bundle like this one must fit beside it.
            let bundle_bytes = config.reading_bytes + plan.planning_bytes();
            ceiling.reading_bytes = ceiling.reading_bytes.max(bundle_bytes) + SMALL_BUNDLE_BYTES;
        }
        ceiling.add("config", ceiling.reading_bytes);
        for stream in streams {
            ceiling.add(format!("{} {}", stream.kind.word(), stream.name), stream.memory_bytes as u64);
        }
        ceiling.add(
            "engine",
            (sizes.decoded_bytes as u64).saturating_add(plan.working_bytes(sizes.json_message_bytes) as u64),
        );
        ceiling.add_decoders(wiring);
        // One batch fills while the other is processed. A message may begin at the very end of each.
        let batch_bytes = InputQueue::BATCH_BYTES + InputQueue::RESERVE_BYTES + sizes.message_bytes;
        let is_polled = wiring.subscriptions().count() < wiring.sources.len();
        let polled_bytes = if is_polled { InputQueue::ROW_BYTES } else { 0 };
        ceiling.add("input queue", 2 * (batch_bytes + polled_bytes) as u64);
        // The chunk in hand, and the one that took the read-ahead past its limit.
        let feed_bytes = Feed::READ_AHEAD_BYTES as u64 + 2 * row_bytes;
        for link in &wiring.links {
            ceiling.add(link.name(), link.memory_bytes() + feed_bytes * link.sinks().len() as u64);
        }
        // A row as JSON, as a record and as a chunk, and its page, which may be twice its size.
        let rows_in_transit = if wiring.sinks.is_empty() { 0 } else { 5 * row_bytes };
        let buffers =
            |sink: &Sink| if sink.history.is_some() { plan.sink_streams(&sink.name).len() } else { 1 };
        let store_bytes = store::memory_bytes(wiring.sinks.iter().map(buffers).sum());
        ceiling.add("store", store_bytes as u64 + rows_in_transit);
        let rollups = streams.iter().filter_map(Stream::defined_as::<RollupSpec>);
        let longest_ring = rollups.map(|rollup| rollup.intervals).max().unwrap_or(0);
        let has_page = config.agent.listen.is_some();
        // A large row in the taps and on its way to the tails. One more in a page of history, and twice
        // that with the escapes of the answer.
        let rows_shown = if wiring.sinks.iter().any(|sink| sink.history.is_some()) { 5 } else { 2 };
        let watching_bytes = observe::memory_bytes(streams.len(), longest_ring, has_page) as u64;
        ceiling.add("status", watching_bytes + rows_shown * row_bytes);
        if has_page {
            ceiling.add("latest values", observe::Latest::memory_bytes(plan, wiring) as u64 + row_bytes);
        }
        ceiling.add("allocator", (ceiling.bytes() - code_bytes) / FRAGMENTATION_SHARE);
        if config.remote.is_some() {
            // Any bundle may come, so `memory` is the only bound that is known before the start.
            let room_bytes = config.agent.memory_bytes.saturating_sub(ceiling.bytes());
            ceiling.add("room for a bundle", room_bytes);
            ceiling.reading_bytes += room_bytes;
        } else {
            let data_bytes = MOST_GROWTH_BYTES.min((ceiling.bytes() - code_bytes) / GROWTH_SHARE);
            ceiling.growth_bytes = code_bytes.saturating_sub(FIRST_CODE_BYTES) + data_bytes;
        }
        ceiling
    }

    fn add_decoders(&mut self, wiring: &Wiring) {
        // One payload is decoded at a time.
        let mut working_bytes = 0;
        for (source, Subscription { decoder, max_message_bytes, .. }) in wiring.subscriptions() {
            let state_bytes = decoder.state().map_or(0, |state| state.cap_bytes());
            // Its state, and the changes to it that wait for a commit in a buffer that may have doubled.
            self.add(format!("source {}", source.name()), 3 * state_bytes as u64);
            working_bytes = decoder.working_bytes(*max_message_bytes).max(working_bytes);
        }
        self.add("decoding", working_bytes as u64);
    }

    fn add(&mut self, name: impl Into<String>, bytes: u64) {
        if bytes > 0 {
            self.parts.push(Part { name: name.into(), bytes });
        }
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.bytes))
    }
}

/// Whether the agent may run the code of a feature of `linker/layout.ld`.
fn uses(config: &Config, plan: &Plan, feature: &str) -> bool {
    match feature {
        "commands" => false,
        // A bundle's code stays in memory after the next has replaced it.
        _ if config.remote.is_some() => true,
        "state" => !plan.has_only_filters(),
        _ => config.features.contains(feature),
    }
}

/// The process's RSS now, and at its peak.
pub fn resident_bytes() -> (u64, u64) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let read = |field| status.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok();
    (read("VmRSS:").unwrap_or(0) * KIB, read("VmHWM:").unwrap_or(0) * KIB)
}

/// The limit of the process's control group, such as systemd's `MemoryMax=`.
pub fn control_group_limit_bytes() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    std::fs::read_to_string(format!("/sys/fs/cgroup{group}/memory.max")).ok()?.trim().parse().ok()
}
