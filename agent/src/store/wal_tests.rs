//! The write-ahead log: what it spares the disk, and what damage to it does.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;

use fastrand::Rng;

use super::test_disk::{FileId, TestDisk, Usage, WAL_BYTES};
use super::tests::{append, arrangement, queued};
use super::*;

fn open(disk: &TestDisk) -> Result<Store, Error> {
    disk.store(&arrangement(1 << 30, 0))
}

/// A running store whose first commit was a fold. The others are in the log, a page and ten rows each.
fn after_commits(count: i64) -> (TestDisk, Store) {
    let disk = TestDisk::default();
    let mut store = open(&disk).unwrap();
    for commit in 0..count {
        append(&mut store, 0, 10 * commit..10 * commit + 10);
        store.commit().unwrap();
    }
    (disk, store)
}

/// The disk as a crash would leave it, with `damage` done to the log.
fn crashed(disk: &TestDisk, damage: impl FnOnce(&mut Vec<u8>)) -> TestDisk {
    let mut wal = disk.image(FileId::Wal);
    damage(&mut wal);
    TestDisk::holding_both(disk.image(FileId::Redb), wal)
}

#[test]
fn a_commit_is_one_write_of_one_page_and_one_sync() {
    let (disk, mut store) = after_commits(1);
    let redb = disk.usage(FileId::Redb);
    let Usage { writes, syncs, written_bytes } = disk.usage(FileId::Wal);
    // Over 6 KB before it is compressed.
    append(&mut store, 0, 0..50);
    store.save(StateKind::Engine, "rule", b"state", true).unwrap();
    store.commit().unwrap();
    let expected = Usage { writes: writes + 1, syncs: syncs + 1, written_bytes: written_bytes + 4096 };
    assert_eq!((disk.usage(FileId::Wal), disk.usage(FileId::Redb)), (expected, redb));
}

#[test]
fn rows_that_are_delivered_before_a_fold_never_reach_redb() {
    let (disk, mut store) = after_commits(1);
    append(&mut store, 0, [777_000]);
    store.commit().unwrap();
    store.release(0, 11).unwrap();
    append(&mut store, 0, [888_000]);
    store.commit().unwrap();
    store.close().unwrap();
    let image = disk.image(FileId::Redb);
    assert!(memchr::memmem::find(&image, br#""v":777000"#).is_none());
    assert!(memchr::memmem::find(&image, br#""v":888000"#).is_some());
}

#[test]
fn a_closed_store_needs_no_log_and_an_earlier_copy_can_replace_it() {
    let (disk, store) = after_commits(3);
    store.close().unwrap();
    let backup = disk.image(FileId::Redb);
    let mut store = open(&disk).unwrap();
    for _ in 0..3 {
        append(&mut store, 0, 0..1);
        store.commit().unwrap();
    }
    store.close().unwrap();
    let restored = TestDisk::holding_both(backup, disk.image(FileId::Wal));
    assert_eq!(queued(&open(&restored).unwrap(), 0).len(), 30);
}

#[test]
fn a_damaged_last_commit_is_rolled_back_with_a_notice() {
    let (disk, _store) = after_commits(4);
    assert!(!open(&crashed(&disk, |_| {})).unwrap().is_rolled_back());
    for at in (0..100).chain([PAGE_BYTES - 1]) {
        let store = open(&crashed(&disk, |wal| wal[2 * PAGE_BYTES + at] ^= 1)).unwrap();
        assert!(store.is_rolled_back(), "at {at}");
        assert_eq!(queued(&store, 0).len(), 30);
    }
    assert!(open(&crashed(&disk, |wal| wal[2 * PAGE_BYTES..].fill(0))).unwrap().is_rolled_back());
}

#[test]
fn the_notice_of_a_torn_commit_is_not_given_again_after_the_next_fold() {
    let (disk, _store) = after_commits(2);
    let disk = crashed(&disk, |wal| wal[50] ^= 1);
    let mut store = open(&disk).unwrap();
    assert!(store.is_rolled_back());
    append(&mut store, 0, 0..1);
    store.commit().unwrap();
    assert!(!open(&crashed(&disk, |_| {})).unwrap().is_rolled_back());
}

#[test]
fn a_log_beside_a_store_of_format_1_is_kept_since_it_belongs_to_another() {
    let (newer, _store) = after_commits(3);
    let log = newer.image(FileId::Wal);
    let disk = TestDisk::holding_both(super::tests::small_image(1), log.clone());
    let mut store = open(&disk).unwrap();
    append(&mut store, 0, 0..1);
    store.commit().unwrap();
    assert_eq!(disk.kept(), [("weir.wal".into(), log)].into());
    let whole = TestDisk::holding_both(newer.image(FileId::Redb), disk.kept()["weir.wal"].clone());
    assert_eq!(queued(&open(&whole).unwrap(), 0).len(), 30);

    let alone = TestDisk::holding(super::tests::small_image(1));
    open(&alone).unwrap();
    assert!(alone.kept().is_empty());
}

#[test]
fn a_wiped_log_and_that_of_another_store_are_refused() {
    let [disk, other] = [(); 2].map(|()| {
        let (disk, mut store) = after_commits(1);
        store.table.fold(disk::WAL_BYTES).unwrap();
        append(&mut store, 0, 0..1);
        store.commit().unwrap();
        disk
    });
    let size = disk::WAL_BYTES as usize;
    for wal in [vec![0; size], vec![0xff; size], other.image(FileId::Wal)] {
        assert!(matches!(open(&crashed(&disk, |own| *own = wal)), Err(Error::Damaged(_))));
    }
}

#[test]
fn a_log_that_has_lost_a_commit_before_its_last_is_refused() {
    let (disk, _store) = after_commits(4);
    let is_refused = |disk: TestDisk| matches!(open(&disk), Err(Error::Damaged(_)));
    for at in (0..100).chain(PAGE_BYTES..PAGE_BYTES + 100) {
        assert!(is_refused(crashed(&disk, |wal| wal[at] ^= 0x10)), "at {at}");
    }
    assert!(is_refused(crashed(&disk, |wal| wal[..2 * PAGE_BYTES].fill(0))));
    assert!(is_refused(crashed(&disk, |wal| wal.copy_within(..PAGE_BYTES, PAGE_BYTES))));
    assert!(is_refused(crashed(&disk, |wal| wal.truncate(WAL_BYTES as usize / 2))));
    assert!(is_refused(crashed(&disk, Vec::clear)));
}

#[test]
fn a_log_that_follows_a_lost_fold_is_refused() {
    let (disk, mut store) = after_commits(2);
    let before = disk.image(FileId::Redb);
    for times in [0..2000, 0..1] {
        append(&mut store, 0, times);
        store.commit().unwrap();
    }
    let mixed = TestDisk::holding_both(before, disk.image(FileId::Wal));
    assert!(matches!(open(&mixed), Err(Error::Damaged(_))));
}

/// Each series, as its numbers and bodies.
type Model = BTreeMap<&'static str, VecDeque<(u64, Vec<u8>)>>;

const NAMES: [&str; 3] = ["a", "ab", "b"];

fn contents(table: &KeyValues) -> Model {
    let mut found = Model::new();
    for name in NAMES {
        let series = found.entry(name).or_default();
        let visit = |entry: entry::Entry| {
            series.push_back((entry.number, entry.body.to_vec()));
            Ok(None::<()>)
        };
        table.committed().find(Key(KeyKind::State, name, 0), visit).unwrap();
    }
    let mut count = 0;
    let counted = table.committed().each(KeyKind::State, |_| {
        count += 1;
        Ok(())
    });
    counted.unwrap();
    assert_eq!(count, found.values().map(VecDeque::len).sum::<usize>());
    found
}

fn change(table: &mut KeyValues, model: &mut Model, random: &mut Rng) -> Result<(), Error> {
    let name = NAMES[random.usize(..NAMES.len())];
    let series = model.entry(name).or_default();
    let next = series.back().map_or(0, |(number, _)| number + 1);
    assert_eq!(table.next_number(KeyKind::State, name)?, next);
    let first = table.first(KeyKind::State, name, |entry| Ok((entry.number, entry.body.to_vec())))?;
    assert_eq!(first.as_ref(), series.front());
    let largest = if random.u8(..40) == 0 { 2 * table::LOGGED_COMMIT_BYTES } else { 3000 };
    let mut body = vec![0; random.usize(..largest)];
    random.fill(&mut body);
    match random.u8(..10) {
        0 => {
            series.clear();
            table.remove_series(KeyKind::State, name)
        }
        1..3 => {
            let last = random.u64(..=next);
            series.retain(|(number, _)| *number > last);
            table.remove_through(Key(KeyKind::State, name, last))
        }
        choice => {
            let replaced = if choice == 3 { series.pop_back() } else { None };
            let number = replaced.map_or(next + random.u64(..3), |(number, _)| number);
            series.push_back((number, body.clone()));
            table.put(Key(KeyKind::State, name, number), &body)
        }
    }
}

fn commit(table: &mut KeyValues, model: &mut Model, random: &mut Rng) -> Result<(), Error> {
    let before = model.clone();
    for _ in 0..random.u8(1..5) {
        change(table, model, random)?;
    }
    assert!(contents(table) == before, "a change showed before its commit");
    if table.log()? {
        return Ok(());
    }
    table.fold(if random.u8(..8) == 0 { 0 } else { WAL_BYTES })
}

#[test]
fn a_commit_is_whole_or_absent_wherever_the_power_is_cut() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let disk = TestDisk::default();
        let mut table = KeyValues::open(disk.open().unwrap().files).unwrap();
        let mut committed = contents(&table);
        for _ in 0..150 {
            if random.u8(..4) == 0 {
                let steps = if random.bool() { 2 } else { 30 };
                disk.fail_in(random.u32(..steps), ErrorKind::Other);
            }
            let mut attempted = committed.clone();
            if commit(&mut table, &mut attempted, &mut random).is_ok() {
                assert!(contents(&table) == attempted, "seed {seed}");
                committed = attempted;
                continue;
            }
            drop(table);
            disk.mend();
            if random.bool() {
                disk.cut_power(&mut random);
            }
            table = KeyValues::open(disk.open().unwrap().files).unwrap();
            let found = contents(&table);
            assert!(found == committed || found == attempted, "seed {seed}");
            // What has been read may have been sent, so a later power cut must not undo it.
            disk.cut_power(&mut random);
            assert!(contents(&KeyValues::open(disk.open_view().unwrap()).unwrap()) == found, "seed {seed}");
            committed = found;
        }
    }
}
