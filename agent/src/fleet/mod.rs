//! Remote config: what is signed, what a gateway keeps of it, and what it reports. `docs/fleet.md` has
//! the trust model.

pub mod status;
