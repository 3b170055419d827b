//! Types that all other modules share.

mod binary;
pub mod board;
pub mod columns;
pub mod costs;
pub mod diagnostic;
pub mod encoding;
pub mod envelope;
pub mod heap;
pub mod json;
pub mod limits;
pub mod link;
pub mod rate_limit;
pub mod report;
pub mod row;
pub mod spec;
pub mod status;
pub mod time;
pub mod units;
pub mod value;
