use super::test_disk::{FileId, TestDisk};
use super::*;

const DAY_MS: i64 = 86_400_000;

/// Stream 0 goes to the sink `bulk`, stream 1 to `alarms`, and stream 2 to the history.
pub(super) fn arrangement(outbox_bytes: u64, history_bytes: u64) -> Arrangement {
    let retention = Retention { sink: 2, partition_ms: DAY_MS, keep: 3, max_bytes: history_bytes };
    Arrangement {
        outbox_bytes,
        sinks: ["bulk", "alarms", "kept"].map(String::from).into(),
        streams: vec![
            Destinations { stream: "a".into(), queues: vec![0], history: None },
            Destinations { stream: "b".into(), queues: vec![1], history: None },
            Destinations { stream: "c".into(), queues: vec![], history: Some(retention) },
        ],
    }
}

pub(super) fn append(store: &mut Store, stream: usize, times: impl IntoIterator<Item = i64>) {
    append_at(store, stream, times, Now::virtual_at(100 * DAY_MS));
}

fn append_at(store: &mut Store, stream: usize, times: impl IntoIterator<Item = i64>, now: Now) {
    for ts in times {
        let values = &format!(r#"{{"v":{ts},"pad":"{:100}"}}"#, "");
        store.append(NewRow { stream, ts, unsynced: false, values, now, except: None }).unwrap();
    }
}

pub(super) fn queued(store: &Store, sink: usize) -> Vec<u64> {
    let (mut position, mut numbers) = (store.backlog(sink).start, Vec::new());
    while let Some(chunk) = store.read(sink, position).unwrap() {
        numbers.extend(Records(&chunk.bytes).map(|record| record.seq));
        position = chunk.end;
    }
    numbers
}

fn history(store: &Store, since: Option<i64>, until: Option<i64>) -> Vec<i64> {
    let (mut query, mut times) = (HistoryQuery { stream: "c".into(), since, until, after: None }, Vec::new());
    loop {
        let page = store.history(&query).unwrap();
        times.extend(page.rows.iter().map(|(ts, _)| ts));
        query.after = page.next.map(|next| (next, page.end));
        if query.after.is_none() {
            return times;
        }
    }
}

#[test]
fn only_committed_work_survives() {
    let (disk, arrangement) = (TestDisk::default(), arrangement(1 << 30, 1 << 30));
    let mut store = disk.store(&arrangement).unwrap();
    let (epoch, large) = (store.epoch(), vec![7; 3 * CHUNK_BYTES]);
    append(&mut store, 0, 0..500);
    for (record, whole) in [(&b"old"[..], true), (&large, true), (b"", false), (b"change", false)] {
        store.save(StateKind::Engine, "rule", record, whole).unwrap();
    }
    store.commit().unwrap();
    store.release(0, 333).unwrap();
    store.commit().unwrap();
    append(&mut store, 0, 0..500);
    store.save(StateKind::Engine, "rule", b"uncommitted", true).unwrap();
    drop(store);

    let mut store = disk.store(&arrangement).unwrap();
    append(&mut store, 0, 0..1);
    store.commit().unwrap();
    let mut records = Vec::new();
    let read = store.restore::<()>(StateKind::Engine, "rule", |record| {
        records.push(record.to_vec());
        Ok(())
    });
    assert_eq!(read.unwrap(), Ok(()));
    assert_eq!(records, [large, vec![], b"change".into()]);
    assert_eq!((store.epoch(), queued(&store, 0)), (epoch, (334..=501).collect()));
    assert!(!store.commit().unwrap(), "a commit with no change wrote something");
}

#[test]
fn a_full_outbox_drops_the_oldest_rows_of_the_sink_furthest_behind() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(256 << 10, 0)).unwrap();
    append(&mut store, 1, 0..10);
    store.commit().unwrap();
    append(&mut store, 0, 0..20_000);
    assert!(store.outbox_bytes() <= 256 << 10, "the cap holds inside a transaction too");
    store.commit().unwrap();
    let dropped = store.take_changes()[0].dropped;
    assert!((17_000..19_000).contains(&dropped), "{dropped}");
    assert_eq!(queued(&store, 0), (dropped + 1..=20_000).collect::<Vec<_>>());
    assert_eq!(queued(&store, 1).len(), 10);
}

#[test]
fn a_removed_sink_keeps_its_rows_until_the_room_is_needed() {
    let (disk, whole) = (TestDisk::default(), arrangement(256 << 10, 0));
    let reduced =
        Arrangement { sinks: vec!["bulk".into()], streams: whole.streams[..1].into(), ..whole.clone() };
    let mut store = disk.store(&whole).unwrap();
    append(&mut store, 1, 0..10);
    store.commit().unwrap();
    store.arrange(&reduced).unwrap();
    assert_eq!(store.left_behind().collect::<Vec<_>>(), [("alarms", 10)]);
    store.arrange(&whole).unwrap();
    assert_eq!(queued(&store, 1).len(), 10);
    store.arrange(&reduced).unwrap();
    append(&mut store, 0, 0..3000);
    store.commit().unwrap();
    assert_eq!((store.left_behind().count(), store.take_changes()[1].dropped), (0, 10));
}

#[test]
fn history_keeps_its_newest_partitions_and_reuses_the_space() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(0, 1 << 30)).unwrap();
    let day = |day: i64| (0..2500).map(move |row| day * DAY_MS + row);
    for number in 0..30 {
        append(&mut store, 2, day(number));
        store.commit().unwrap();
    }
    assert_eq!(history(&store, None, None), (27..30).flat_map(day).collect::<Vec<_>>());
    assert_eq!(store.take_changes()[2].expired, 27 * 2500);
    assert!(disk.used_bytes() < 5 << 20, "10 MB went through, and the file has {}", disk.used_bytes());
    let since = 28 * DAY_MS + 2498;
    assert_eq!(history(&store, Some(since), Some(29 * DAY_MS + 1)), [since, since + 1, 29 * DAY_MS]);
}

#[test]
fn wild_times_do_not_expire_the_history() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(0, 1 << 30)).unwrap();
    let today = 100 * DAY_MS;
    let times = [today, 5, today + 1, i64::MIN, 47_000 * DAY_MS, today + 2, 6];
    append(&mut store, 2, times);
    store.commit().unwrap();
    assert_eq!(history(&store, None, None), times);
    assert_eq!(history(&store, Some(0), Some(10)), [5, 6]);
    // Retention goes on after the row from the future.
    for day in 101..=103 {
        append_at(&mut store, 2, [day * DAY_MS], Now::virtual_at(day * DAY_MS));
    }
    store.commit().unwrap();
    assert_eq!(history(&store, None, None).len(), 3);
}

#[test]
fn wrong_clocks_do_not_expire_even_a_history_of_one_partition() {
    let today = 20_000 * DAY_MS;
    let mut arrangement = arrangement(0, 1 << 30);
    arrangement.streams[2].history.as_mut().unwrap().keep = 1;
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement).unwrap();
    append_at(&mut store, 2, [today], Now::virtual_at(today));
    let unset = Now { synced: false, ..Now::virtual_at(5000) };
    append_at(&mut store, 2, (47_000..47_009).map(|day| day * DAY_MS), unset);
    for days_ahead in [3650, 0, 40, 0, 900] {
        let wall_ms = today + days_ahead * DAY_MS + 1;
        append_at(&mut store, 2, [wall_ms], Now::virtual_at(wall_ms));
    }
    store.commit().unwrap();
    drop(store);
    let mut store = disk.store(&arrangement).unwrap();
    store.commit().unwrap();
    assert_eq!(history(&store, Some(today), Some(today + DAY_MS)), [today, today + 1, today + 1]);
    for day in 0..=2 {
        append_at(&mut store, 2, [today + day * DAY_MS], Now::virtual_at(today + day * DAY_MS));
    }
    store.commit().unwrap();
    assert_eq!(history(&store, None, None), [today + 2 * DAY_MS]);
}

#[test]
fn displaced_state_stays_for_a_week_and_within_its_size() {
    let mut store = TestDisk::default().store(&arrangement(0, 0)).unwrap();
    let mut displace = |sizes: &[(&str, u64)], day: i64| {
        let stored = store.owners(StateKind::Engine).unwrap();
        for (owner, _) in sizes.iter().filter(|(owner, _)| !stored.contains_key(*owner)) {
            store.save(StateKind::Engine, owner, b"state", true).unwrap();
        }
        store.displace(sizes.iter().map(|(owner, bytes)| (owner.to_string(), *bytes)).collect()).unwrap();
        store.expire_displaced(Now::virtual_at(day * DAY_MS)).unwrap();
        store.commit().unwrap();
        store.owners(StateKind::Engine).unwrap().into_keys().collect::<Vec<_>>()
    };
    assert_eq!(displace(&[("b", 40 << 20)], 0), ["b"]);
    assert_eq!(displace(&[("b", 40 << 20), ("a", 20 << 20)], 1), ["a", "b"]);
    assert_eq!(displace(&[("b", 40 << 20), ("a", 20 << 20), ("c", 20 << 20)], 2), ["a", "c"]);
    assert_eq!(displace(&[("a", 1), ("c", 1)], 9), ["c"]);
    assert_eq!(displace(&[("c", 1)], 4000), ["c"]);
    assert_eq!(displace(&[("c", 1)], 9), ["c"]);
    assert!(displace(&[("c", 1)], 17).is_empty());
}

#[test]
fn a_damaged_last_fold_is_rolled_back_with_a_notice() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(1 << 30, 0)).unwrap();
    // The second is too large for the log.
    for times in [0..10, 777_000..779_000] {
        append(&mut store, 0, times);
        store.commit().unwrap();
    }
    let mut image = disk.image(FileId::Redb);
    assert!(TestDisk::holding(image.clone()).open().unwrap().notices.is_empty());
    let row = memchr::memmem::find(&image, br#""v":777000"#).unwrap();
    image[row] ^= 1;
    assert!(TestDisk::holding(image).open().unwrap().notices[0].contains("rolled back"));
}

#[test]
fn a_view_reads_the_last_commit_and_writes_nothing() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(1 << 30, 0)).unwrap();
    for times in [0..800, 800..900] {
        append(&mut store, 0, times);
        store.commit().unwrap();
    }
    let crashed = TestDisk::holding_both(disk.image(FileId::Redb), disk.image(FileId::Wal));
    let view = Store::new(crashed.open_view().unwrap(), Arc::new(crashed.clone()), &arrangement(1 << 30, 0))
        .unwrap();
    assert_eq!(queued(&view, 0), (1..=900).collect::<Vec<_>>());
    drop(view);
    assert_eq!(crashed.usage(FileId::Redb).writes + crashed.usage(FileId::Wal).writes, 0);
}

#[test]
fn history_stays_under_its_byte_cap() {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(0, 512 << 10)).unwrap();
    append(&mut store, 2, 0..20_000);
    store.commit().unwrap();
    let (dropped, (rows, bytes)) = (store.take_changes()[2].dropped, store.history_size(2));
    assert!((400 << 10..=512 << 10).contains(&bytes), "{bytes}");
    assert_eq!(history(&store, None, None), (dropped as i64..20_000).collect::<Vec<_>>());
    assert_eq!(rows + dropped, 20_000);
}

/// A closed store with rows in the outbox.
pub fn small_image(format: u8) -> Vec<u8> {
    let disk = TestDisk::default();
    let mut store = disk.store(&arrangement(1 << 30, 1 << 30)).unwrap();
    append(&mut store, 0, 0..400);
    store.table.put_in_format(format, Key(KeyKind::Epoch, "", 0), &[1]);
    store.commit().unwrap();
    store.table.compact().unwrap();
    store.close().unwrap();
    disk.image(FileId::Redb)
}

#[test]
fn a_later_format_is_told_from_damage() {
    let opened = TestDisk::holding(small_image(FORMAT + 1)).store(&arrangement(0, 0));
    assert!(matches!(opened, Err(Error::Newer(_))));
}

#[test]
fn damage_is_refused_or_harmless() {
    let (image, arrangement) = (small_image(FORMAT), arrangement(1 << 30, 1 << 30));
    let rows = |store: &Store| store.read(0, 200).unwrap().unwrap().bytes;
    let right = rows(&TestDisk::holding(image.clone()).store(&arrangement).unwrap());
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    let header_bytes = (0..320).map(|at| (0, at));
    let anywhere = (0..300).map(|trial| (trial % 3, fastrand::Rng::with_seed(trial).usize(1..image.len())));
    for (kind, at) in header_bytes.chain(anywhere) {
        let mut damaged = image.clone();
        match kind {
            0 => damaged[at] ^= 1 << random.u8(0..8),
            1 => damaged[at / 4096 * 4096..][..4096].fill(0),
            _ => damaged.truncate(at),
        }
        match TestDisk::holding(damaged).store(&arrangement) {
            Ok(store) => {
                assert_eq!((queued(&store, 0).len(), rows(&store)), (400, right.clone()), "{kind} at {at}")
            }
            Err(Error::Damaged(_)) => refused += 1,
            // These two bytes hold redb's file format.
            Err(Error::Newer(_) | Error::Older(_)) if at == 64 || at == 192 => refused += 1,
            Err(other) => panic!("damage {kind} at {at} gave: {other}"),
        }
    }
    assert!(refused > 200, "{refused}");
}
