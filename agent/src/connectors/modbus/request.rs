//! What a unit can be asked, and which reads fetch a source's fields.

use std::fmt;
use std::ops::Range;

use super::Fault;
use super::field::{Field, Table};

/// A run of addresses in one table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub table: Table,
    pub address: u16,
    pub count: u16,
    /// Each address holds two words.
    pub is_wide: bool,
}

/// One field's new value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Write {
    pub function: WriteFunction,
    pub address: u16,
    words: [u16; 4],
    count: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteFunction {
    Coil = 5,
    Register = 6,
    Coils = 15,
    Registers = 16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read(Block),
    Write(Write),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub block: Block,
    /// Indexes of the fields that it fetches, by rising address.
    pub fields: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub registers: u16,
    pub bits: u16,
    /// The widest run of unlisted addresses that one request may span.
    pub gap: u16,
}

/// The addresses that must be read together for a field: its own and its scale factor's.
pub fn span(fields: &[Field], index: usize) -> Range<u32> {
    let field = &fields[index];
    let value = field.addresses();
    match field.scale_factor.filter(|_| !field.factor_is_distant).map(|factor| fields[factor].addresses()) {
        Some(factor) => value.start.min(factor.start)..value.end.max(factor.end),
        None => value,
    }
}

/// Merges neighbours within the limits. A value wider than the limit is read alone, never cut.
pub fn plan(fields: &[Field], mut indexes: Vec<usize>, limits: &Limits) -> Vec<Request> {
    indexes.sort_by_key(|index| (fields[*index].table, span(fields, *index).start));
    let mut requests: Vec<Request> = Vec::new();
    for index in indexes {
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
        let Field { table, is_wide, .. } = fields[indexes[0]];
        let block = Block { table, address: start as u16, count: (end - start) as u16, is_wide };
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
        let Block { table, address, count, .. } = *self;
        write!(
            f,
            "function {} ({}), address {address} (0x{address:04X}), count {count}",
            table.function(),
            table.name()
        )
    }
}

impl Block {
    pub const fn new(table: Table, address: u16, count: u16) -> Block {
        Block { table, address, count, is_wide: false }
    }

    /// The size of the data in a reply.
    pub fn reply_bytes(self) -> usize {
        let count = usize::from(self.count);
        match self.table.holds_bits() {
            true => count.div_ceil(8),
            false if self.is_wide => 4 * count,
            false => 2 * count,
        }
    }
}

impl Write {
    /// The length of its reply, which repeats the start of the request.
    pub const REPLY_BYTES: usize = 5;

    /// `words` has one to four registers, or 0 or 1 for a coil.
    pub fn new(function: WriteFunction, address: u16, words: &[u16]) -> Write {
        assert!(words.len() == 1 || function == WriteFunction::Registers);
        let mut write = Write { function, address, words: [0; 4], count: words.len() as u8 };
        write.words[..words.len()].copy_from_slice(words);
        write
    }

    pub fn words(&self) -> &[u16] {
        &self.words[..self.count.into()]
    }
}

impl Operation {
    pub fn function(self) -> u8 {
        match self {
            Operation::Read(block) => block.table.function(),
            Operation::Write(write) => write.function as u8,
        }
    }

    /// The request, from its function code on.
    pub fn body(self) -> Vec<u8> {
        let start = |address: u16, second: u16| {
            [&[self.function()][..], &address.to_be_bytes(), &second.to_be_bytes()].concat()
        };
        let write = match self {
            Operation::Read(block) => return start(block.address, block.count),
            Operation::Write(write) => write,
        };
        let first = write.words[0];
        match write.function {
            WriteFunction::Coil => start(write.address, if first == 0 { 0 } else { 0xFF00 }),
            WriteFunction::Register => start(write.address, first),
            WriteFunction::Coils => [start(write.address, 1), vec![1, first as u8]].concat(),
            WriteFunction::Registers => {
                let mut body = start(write.address, write.count.into());
                body.push(2 * write.count);
                body.extend(write.words().iter().flat_map(|word| word.to_be_bytes()));
                body
            }
        }
    }

    /// The length of a sound reply, from its function code on.
    pub fn reply_length(self) -> usize {
        match self {
            Operation::Read(block) => 2 + block.reply_bytes(),
            Operation::Write(_) => Write::REPLY_BYTES,
        }
    }

    /// Checks that a write's reply, from its function code on, confirms this very write.
    pub fn check_confirmation(self, reply: &[u8]) -> Result<(), Fault> {
        if reply != &self.body()[..Write::REPLY_BYTES] {
            return Err(Fault::Mismatch("the reply confirms another address or value than was sent".into()));
        }
        Ok(())
    }
}
