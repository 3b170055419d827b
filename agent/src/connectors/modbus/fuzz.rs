//! The fuzz target for the framing of replies.

use super::field::Table;
use super::request::{Block, Operation, Write, WriteFunction};
use super::{rtu, tcp};

/// The first four bytes choose the request, and the rest is what the device sends.
/// No input may panic, and no reply of the wrong size may pass.
pub fn frames(bytes: &[u8]) {
    let Some((&[table, count, unit, id], input)) = bytes.split_first_chunk() else { return };
    let read = |table| Operation::Read(Block::new(table, 0, u16::from(count % 125) + 1));
    let write = |function| Operation::Write(Write::new(function, 0, &[u16::from(count & 1)]));
    let reads = [Table::Coil, Table::Discrete, Table::Holding, Table::Input].map(read);
    let writes =
        [WriteFunction::Coil, WriteFunction::Register, WriteFunction::Coils, WriteFunction::Registers];
    let operation = [reads, writes.map(write)].concat()[usize::from(table % 8)];
    let wanted_words = if let Operation::Read(block) = operation { block.count } else { 0 };
    match rtu::scan(input, unit, operation) {
        rtu::Scan::Reply(Ok(words)) => assert_eq!(words.len(), usize::from(wanted_words)),
        rtu::Scan::Foreign(length) => assert!((1..=input.len()).contains(&length)),
        _ => {}
    }
    for is_lenient in [false, true] {
        match tcp::scan(input, tcp::Expected { id: id.into(), unit, operation, is_lenient }) {
            Ok(tcp::Scan::Reply { body, length }) => {
                let is_exception = body[0] != operation.function();
                assert_eq!(body.len(), if is_exception { 2 } else { operation.reply_length() });
                assert!(length <= input.len());
            }
            Ok(tcp::Scan::Stale { length, .. }) => assert!((1..=input.len()).contains(&length)),
            Ok(tcp::Scan::Incomplete) | Err(_) => {}
        }
    }
}

#[test]
fn mutated_frames_never_pass_with_the_wrong_size() {
    let over_rtu = [3, 1, 1, 7, 1, 4, 4, 0x43, 0x66, 0x19, 0x9A, 0x85, 0xE4].to_vec();
    let over_tcp = [3, 0, 1, 7, 0, 7, 0, 0, 0, 5, 1, 4, 2, 0x12, 0x34].to_vec();
    let confirmed = [5, 1, 1, 7, 0, 7, 0, 0, 0, 6, 1, 6, 0, 0, 0, 1].to_vec();
    let mut random = fastrand::Rng::with_seed(1);
    for seed in [&over_rtu, &over_tcp, &confirmed].repeat(20_000) {
        let mut bytes = seed.clone();
        bytes.resize(bytes.len() + random.usize(..6) - 2, 0);
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { random.u8(..8) };
        }
        frames(&bytes);
    }
}
