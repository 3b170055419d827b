//! Remote config on the wire: keys, signed bundles, and what gateways report. `docs/fleet.md` has the
//! trust model.

pub mod bundle;
pub mod keys;
mod state;
pub mod status;

pub const NAME_RULE: &str = "at most 128 bytes, without `/`, `+`, `#` or control characters";

/// Whether a text can name a gateway or a group. It becomes a level of a topic.
pub fn is_name(text: &str) -> bool {
    let is_barred = |c: char| c.is_control() || matches!(c, '/' | '+' | '#');
    (1..=128).contains(&text.len()) && !text.contains(is_barred)
}
