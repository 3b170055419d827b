//! What a poll reads from a unit: as the config lists it, or as SunSpec discovery found it.

use super::field::{Field, Raw};
use super::request::Request;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub fields: Vec<Field>,
    /// So many of the first fields are columns. The rest are scale factors and landmarks.
    pub columns: usize,
    pub requests: Vec<Request>,
    pub landmarks: Vec<Landmark>,
}

/// A field that keeps one value for as long as the unit's registers stay where they were found.
#[derive(Clone, Debug, PartialEq)]
pub struct Landmark {
    pub field: usize,
    pub value: Raw,
}
