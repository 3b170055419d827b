//! Views of the status snapshot: the terminal's tables, Prometheus metrics and the page.

mod alarms;
mod announcer;
pub mod control;
mod counters;
mod http;
mod latest;
mod metrics;
pub mod overview;
mod problems;
mod request;
pub mod rollups;
pub mod snapshot;
mod status_rows;
mod tail;
mod taps;
pub mod text;
pub mod web;

pub use self::announcer::{Announcement, Announcer};
pub use self::counters::is_loss;
pub use self::latest::Latest;
pub use self::problems::{Verdict, summary};
pub use self::request::{Request, Requester};
pub use self::status_rows::StatusRows;
pub use self::tail::Tail;
pub use self::taps::{TapRequest, Taps};

/// What being watched can add to the process: taps, clients, and the answers being written to them.
/// `longest_ring` is the greatest `intervals` of any rollup, or 0.
pub fn memory_bytes(streams: usize, longest_ring: usize, has_page: bool) -> usize {
    const CONTROL_CLIENTS: usize = 192 * 1024;
    const PAGE_CLIENTS: usize = 320 * 1024;
    const ANSWERS_A_STREAM: usize = 4 * 1024;
    const ANSWERS_AN_INTERVAL: usize = 768;
    let intervals = if longest_ring == 0 { 0 } else { longest_ring + web::CHARTED_INTERVALS };
    let page = if has_page { PAGE_CLIENTS + Taps::PAGE_BYTES } else { 0 };
    let answers = streams * ANSWERS_A_STREAM + intervals * ANSWERS_AN_INTERVAL;
    Taps::TAILS_BYTES + CONTROL_CLIENTS + page + answers
}
