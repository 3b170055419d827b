//! Which reads fetch a source's fields.

use std::fmt;
use std::ops::Range;

use super::field::{Field, Table};

/// A run of addresses in one table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub table: Table,
    pub address: u16,
    pub count: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub block: Block,
    /// Indexes of the fields that it fetches, by rising address.
    pub fields: Vec<usize>,
}

pub struct Limits {
    pub registers: u16,
    pub bits: u16,
    /// The widest run of unlisted addresses that one request may span.
    pub gap: u16,
}

/// The addresses that must be read together for a field: its own and its scale factor's.
pub fn span(fields: &[Field], index: usize) -> Range<u32> {
    let own =
        |field: &Field| u32::from(field.address)..u32::from(field.address) + u32::from(field.kind.width());
    let value = own(&fields[index]);
    match fields[index].scale_factor.map(|factor| own(&fields[factor])) {
        Some(factor) => value.start.min(factor.start)..value.end.max(factor.end),
        None => value,
    }
}

/// Merges neighbours within the limits. A value wider than the limit is read alone, never cut.
pub fn plan(fields: &[Field], limits: &Limits) -> Vec<Request> {
    let mut order: Vec<usize> = (0..fields.len()).collect();
    order.sort_by_key(|index| (fields[*index].table, span(fields, *index).start));
    let mut requests: Vec<Request> = Vec::new();
    for index in order {
        let (table, wanted) = (fields[index].table, span(fields, index));
        let limit = u32::from(if table.holds_bits() { limits.bits } else { limits.registers });
        let takes_it = |Request { block, .. }: &&mut Request| {
            let (start, end) = (u32::from(block.address), u32::from(block.address) + u32::from(block.count));
            let is_near = wanted.start <= end + u32::from(limits.gap);
            block.table == table && (wanted.end <= end || is_near && wanted.end - start <= limit)
        };
        match requests.last_mut().filter(takes_it) {
            Some(last) => {
                last.block.count = last.block.count.max((wanted.end - u32::from(last.block.address)) as u16);
                last.fields.push(index);
            }
            None => requests.push(Request::covering(fields, &[index])),
        }
    }
    requests
}

impl Request {
    /// The smallest request for these fields, which are in the order of their addresses.
    pub fn covering(fields: &[Field], indexes: &[usize]) -> Request {
        let start = span(fields, indexes[0]).start;
        let end = indexes.iter().map(|index| span(fields, *index).end).max().unwrap_or(start);
        let block =
            Block { table: fields[indexes[0]].table, address: start as u16, count: (end - start) as u16 };
        Request { block, fields: indexes.into() }
    }

    /// Two requests for the same fields, unless each field needs the whole block.
    pub fn halves(&self, fields: &[Field]) -> Option<[Request; 2]> {
        let differs = |cut: &usize| span(fields, self.fields[cut - 1]) != span(fields, self.fields[*cut]);
        let cut =
            (1..self.fields.len()).filter(differs).min_by_key(|cut| cut.abs_diff(self.fields.len() / 2))?;
        let (first, second) = self.fields.split_at(cut);
        Some([first, second].map(|indexes| Request::covering(fields, indexes)))
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Block { table, address, count } = *self;
        write!(
            f,
            "function {} ({}), address {address} (0x{address:04X}), count {count}",
            table.function(),
            table.name()
        )
    }
}

impl Block {
    /// The size of the data in a reply.
    pub fn reply_bytes(self) -> usize {
        usize::from(if self.table.holds_bits() { self.count.div_ceil(8) } else { self.count * 2 })
    }
}
