//! `map = "sunspec"`: finding a device's models, and making a poll of their points.

mod models;

use std::collections::HashMap;
use std::ops::Range;

use weir_engine::plan::spec::matches_pattern;

use self::models::{Count, Model, Point};
use super::Fault;
use super::field::{Field, Kind, Raw, Table};
use super::layout::{Landmark, Layout};
use super::request::{self, Block, Limits};

/// Where a device may have its marker, the usual place first.
pub const BASES: [u16; 3] = [40000, 0, 50000];
/// `SunS`.
pub const MARKER: [u16; 2] = [0x5375, 0x6E53];
/// A model's id and its length.
const HEADER_WORDS: u16 = 2;
/// Ends the walk in a device that answers every address with something.
const MAX_MODELS: usize = 100;

/// Which points a source reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub patterns: Vec<String>,
    pub max_points: usize,
}

/// A model of the table, as a device has it.
pub struct Found {
    id: u16,
    model: Model,
    /// The addresses after its header.
    body: Range<u32>,
    counts: Vec<Count>,
}

#[derive(Debug, PartialEq)]
pub enum Failure {
    NoMarker,
    TooManyModels,
    Request(Block, Fault),
}

/// One unit's search for its models, which may take several polls.
#[derive(Default)]
pub struct Discovery {
    /// The index of the base to try first.
    base: usize,
    has_found_marker: bool,
}

impl Discovery {
    pub async fn run(
        &mut self,
        read: &mut impl AsyncFnMut(Block) -> Result<Vec<u16>, Fault>,
    ) -> Result<Vec<Found>, Failure> {
        let marker = self.find_marker(read).await?;
        let mut found = Vec::new();
        let mut next = u32::from(marker.address) + u32::from(marker.count);
        for _ in 0..=MAX_MODELS {
            let Some([id, length]) = read_header(read, next, marker).await? else { return Ok(found) };
            let start = next + u32::from(HEADER_WORDS);
            next = start + u32::from(length);
            let is_end = matches!(id, 0 | 0xFFFF) || next > 1 << 16;
            if is_end {
                return Ok(found);
            }
            let Some(model) = Model::find(id) else { continue };
            let body = start..next;
            let mut counts = model.counts(&body);
            for count in &mut counts {
                let block = Block::new(Table::Holding, count.address, 1);
                let value = read(block).await.map_err(|fault| Failure::Request(block, fault))?[0];
                count.value = if value == u16::MAX { 0 } else { value };
            }
            found.push(Found { id, model, body, counts });
        }
        Err(Failure::TooManyModels)
    }

    async fn find_marker(
        &mut self,
        read: &mut impl AsyncFnMut(Block) -> Result<Vec<u16>, Fault>,
    ) -> Result<Block, Failure> {
        for _ in BASES {
            let block = Block::new(Table::Holding, BASES[self.base], 2);
            match read(block).await {
                Ok(words) if words == MARKER => {
                    self.has_found_marker = true;
                    return Ok(block);
                }
                Err(fault) if !fault.is_final_refusal() => {
                    // The unit may be off, so the poll ends. Or it ignores an address that it lacks.
                    if matches!(fault, Fault::Timeout(_) | Fault::Exception(11)) && !self.has_found_marker {
                        self.base = (self.base + 1) % BASES.len();
                    }
                    return Err(Failure::Request(block, fault));
                }
                _ => self.base = (self.base + 1) % BASES.len(),
            }
        }
        Err(Failure::NoMarker)
    }
}

/// `None` past the last model of a device that has no end marker.
async fn read_header(
    read: &mut impl AsyncFnMut(Block) -> Result<Vec<u16>, Fault>,
    address: u32,
    marker: Block,
) -> Result<Option<[u16; 2]>, Failure> {
    let Some(address) = u16::try_from(address).ok().filter(|address| *address < u16::MAX) else {
        return Ok(None);
    };
    let block = Block::new(Table::Holding, address, HEADER_WORDS);
    // One lost reply must not cost the models that follow.
    for _ in 0..2 {
        match read(block).await {
            Ok(words) => return Ok(Some([words[0], words[1]])),
            Err(fault) if fault.is_final_refusal() => return Ok(None),
            Err(Fault::Timeout(_) | Fault::Exception(11)) => {}
            Err(fault) => return Err(Failure::Request(block, fault)),
        }
    }
    // Silence is the end only if the unit is still there.
    match read(marker).await {
        Ok(_) | Err(Fault::Doubtful) => Ok(None),
        Err(fault) => Err(Failure::Request(marker, fault)),
    }
}

/// A device's poll, and what the selection could not have.
pub struct Selected {
    pub layout: Layout,
    /// Points past `max_points`.
    pub left_out: u64,
    pub unmatched_patterns: Vec<String>,
}

/// The chosen points of one model, as indexes of the layout's fields.
struct Chosen<'a> {
    found: &'a Found,
    /// Each with the address of its scale factor.
    points: Vec<(usize, Option<u16>)>,
}

impl Selection {
    /// Adds the chosen points to `own`, the source's own fields. Names in `taken` stay with their owners.
    pub fn apply(&self, own: &Layout, found: &[Found], taken: &[&str], limits: &Limits) -> Selected {
        let mut layout = own.clone();
        let mut left_out = 0;
        let mut unmatched_patterns = self.patterns.clone();
        let mut repeats: HashMap<&str, u32> = HashMap::new();
        let mut all_chosen = Vec::new();
        for found in found {
            let name = found.model.name;
            let repeat = *repeats.entry(name).and_modify(|count| *count += 1).or_insert(1);
            let prefix = if repeat == 1 { name.into() } else { format!("{name}{repeat}") };
            let mut points = Vec::new();
            found.model.place(&prefix, &found.body, &found.counts, &mut |Point { field, factor }| {
                let matches = |pattern: &String| matches_pattern(pattern, &field.name);
                unmatched_patterns.retain(|pattern| !matches(pattern));
                let is_taken = taken.contains(&field.name.as_str())
                    || own.fields.iter().any(|other| other.name == field.name);
                if is_taken || !self.patterns.iter().any(matches) {
                    return;
                }
                if layout.fields.len() - own.fields.len() == self.max_points {
                    left_out += 1;
                    return;
                }
                points.push((layout.fields.len(), factor));
                layout.fields.push(field);
            });
            if !points.is_empty() {
                all_chosen.push(Chosen { found, points });
            }
        }
        layout.columns = layout.fields.len();
        for chosen in all_chosen {
            add_requests(&mut layout, &chosen, limits);
        }
        layout.fields.shrink_to_fit();
        Selected { layout, left_out, unmatched_patterns }
    }
}

/// Adds a model's header as a landmark, the scale factors of its points, and requests for them all.
fn add_requests(layout: &mut Layout, Chosen { found, points }: &Chosen, limits: &Limits) {
    let Layout { fields, requests, landmarks, .. } = layout;
    let header = fields.len();
    let address = found.body.start as u16 - HEADER_WORDS;
    fields.push(Field::new(
        format!("model {}", found.id),
        Table::Holding,
        address,
        Kind::Unsigned { words: 2 },
    ));
    let value = Raw::Whole(i128::from(found.id) << 16 | found.body.len() as i128);
    landmarks.push(Landmark { field: header, value });

    let mut factors = HashMap::new();
    for &(point, address) in points {
        let Some(address) = address else { continue };
        let factor = *factors.entry(address).or_insert_with(|| {
            fields.push(Field::new(String::new(), Table::Holding, address, Kind::Signed { words: 1 }));
            fields.len() - 1
        });
        fields[point].scale_factor = Some(factor);
        fields[point].factor_is_distant = request::span(fields, point).len() > limits.registers.into();
    }
    let wanted = points.iter().map(|(point, _)| *point).chain([header]).collect();
    // Every address within a model can be read.
    requests.extend(request::plan(fields, wanted, &Limits { gap: limits.registers, ..*limits }));
}
