//! The fuzz targets for the framing of replies, and for a SunSpec device's list of models.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use super::field::Table;
use super::layout::Layout;
use super::request::{Block, Limits, Operation, Write, WriteFunction};
use super::sunspec::{Discovery, Selection};
use super::{Fault, rtu, tcp};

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

/// A device's holding registers from address 0. Later addresses repeat them, so a list may never end.
/// No request may be longer than a reply can hold, or pass the last address.
pub fn sunspec(bytes: &[u8]) {
    let words: Vec<u16> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    let check = |block: Block| {
        assert!((1..=125).contains(&block.count), "{block}");
        assert!(block.address.checked_add(block.count - 1).is_some(), "{block}");
    };
    let mut read = async |block: Block| {
        check(block);
        let word = |offset| words.get(usize::from(block.address + offset) % words.len().max(1)).copied();
        (0..block.count).map(word).collect::<Option<Vec<u16>>>().ok_or(Fault::Exception(2))
    };
    let mut discovery = Discovery::default();
    let outcome = pin!(discovery.run(&mut read)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Ok(found)) = outcome else { return };
    let selection = Selection { patterns: vec!["*".into()], max_points: 500 };
    let limits = Limits { registers: 125, bits: 2000, gap: 0 };
    let layout = selection.apply(&Layout::default(), &found, &[], &limits).layout;
    assert!(layout.columns <= selection.max_points);
    for request in layout.requests {
        check(request.block);
    }
}

#[test]
fn a_damaged_sunspec_device_is_asked_only_what_it_can_answer() {
    let mut random = fastrand::Rng::with_seed(1);
    for line in include_str!("../../../../tests/cases/sunspec.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let image = hex::decode(case["image"].as_str().unwrap()).unwrap();
        for _ in 0..20 {
            let mut bytes = image.clone();
            for _ in 0..8 {
                bytes[random.usize(4..image.len())] = random.u8(..);
            }
            sunspec(&bytes);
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
