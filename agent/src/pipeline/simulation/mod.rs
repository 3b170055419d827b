//! The crash simulation: whatever fails and whenever, the output equals that of an undisturbed run.
//!
//! `WEIR_SEEDS=1000 cargo test simulation` runs more seeds, and `WEIR_SEEDS=7..8` one of them.
//! `WEIR_CRASHES=100000` goes on with further seeds until there have been so many crashes.

mod edge;
mod gateway;
mod remote;
mod served;
mod store_faults;
mod world;
mod writes;

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use self::world::{HOUR_MS, Received, START_MS, World};
use crate::setup::Setup;
use crate::store::test_disk::{FileId, TestDisk};
use fastrand::Rng;

/// Messages come in bursts an hour apart, so that each has its own rollup interval however it is delayed.
const BURSTS: usize = 3;
const BURST_MESSAGES: usize = 60;
const SILENCE_MS: i64 = 11 * 60_000;

fn fixture(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1").join(file)
}

fn fixture_setup() -> Arc<Setup> {
    Arc::new(Setup::load(&fixture("weir.toml")).unwrap_or_else(|error| panic!("{error}")))
}

/// The fixture's config, with the kinds of state that it lacks.
fn setup() -> Arc<Setup> {
    setup_edited(|config| config)
}

fn setup_edited(edit: impl FnOnce(String) -> String) -> Arc<Setup> {
    let released = std::fs::read_to_string(fixture("weir.toml")).unwrap();
    let config = released.replace("from = [", r#"from = ["new_*","#) + include_str!("additions.toml");
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weir.toml");
    std::fs::write(&path, edit(config)).unwrap();
    Arc::new(Setup::load(&path).unwrap_or_else(|error| panic!("{error}")))
}

fn begin_burst(world: &mut World, burst: usize) {
    world.elapsed_ms = burst as i64 * HOUR_MS;
    world.published = BURST_MESSAGES * BURSTS.min(burst + 1);
}

/// Lets the timers fire that follow a burst. Downtime is no silence, so the agent must be running.
fn pass_silence(world: &mut World) {
    world.turn(SILENCE_MS);
    world.settle(true);
}

type Outcome = (Received, Vec<(i64, String)>);

/// One more burst than there are messages for closes the last interval.
fn finish(mut world: World, first_burst: usize) -> Outcome {
    for burst in first_burst..=BURSTS {
        begin_burst(&mut world, burst);
        world.settle(true);
        pass_silence(&mut world);
    }
    let history = world.history();
    (world.received, history)
}

fn undisturbed(setup: &Arc<Setup>) -> Outcome {
    finish(World::new(setup, TestDisk::default()), 0)
}

fn assert_same((rows, history): &Outcome, (right_rows, right_history): &Outcome) {
    // A fault delays arrival, so a time that comes from arrival is the same only to the hour.
    let comparable =
        |(ts, values): &(i64, String)| (if *ts < START_MS { *ts } else { ts / HOUR_MS }, values.clone());
    for key in right_rows.keys().chain(rows.keys()) {
        assert_eq!(rows.get(key).map(comparable), right_rows.get(key).map(comparable), "row {key:?}");
    }
    assert_eq!(history, right_history);
}

/// A commit to the log takes two steps of the disk, and a fold takes dozens.
fn steps_to_failure(random: &mut Rng) -> u32 {
    if random.bool() { random.u32(0..4) } else { random.u32(0..50) }
}

/// One step of a bad day. A disk that is set to fail does so at some write or sync of a coming commit, fold or repair.
fn disturb(world: &mut World, random: &mut Rng) {
    if !world.is_running() {
        world.disk.mend();
        if random.u8(0..4) == 0 {
            world.disk.fail_in(random.u32(0..8), ErrorKind::Other);
        }
        world.start();
    }
    match random.u8(0..100) {
        0..5 => {
            let kind = if random.bool() { ErrorKind::StorageFull } else { ErrorKind::Other };
            world.disk.fail_in(steps_to_failure(random), kind);
        }
        5..7 => crash(world, random),
        7 => world.stop(),
        8 => world.reload(),
        9..11 => world.disconnect_broker(),
        11..13 => world.disconnect_receiver(),
        13..15 => world.send(random.usize(1..10), random.usize(1..5)),
        15..45 => world.send(random.usize(1..8), 0),
        45..70 => world.acknowledge(random.usize(1..16)),
        _ => world.deliver(random.usize(0..200), random.usize(0..200)),
    }
    world.turn(random.i64(0..30));
    // A failed write is either the moment of a crash, or an error that the agent lives through.
    if world.disk.has_failed() {
        match random.u8(0..4) {
            0 | 1 => crash(world, random),
            2 => world.disk.mend(),
            _ => {}
        }
    }
}

fn crash(world: &mut World, random: &mut Rng) {
    world.crashes += u64::from(world.is_running());
    world.kill();
    if random.bool() {
        world.disk.cut_power(random);
    }
}

/// Also gives the number of crashes.
fn disturbed(setup: &Arc<Setup>, seed: u64) -> (Outcome, u64) {
    let mut world = World::new(setup, TestDisk::default());
    let mut random = Rng::with_seed(seed);
    // On a real disk the store is made under another name, so its creation cannot be cut short.
    world.start();
    for burst in 0..BURSTS {
        begin_burst(&mut world, burst);
        while !world.is_all_acknowledged() {
            disturb(&mut world, &mut random);
            assert!(world.elapsed_ms < (burst as i64 + 1) * HOUR_MS, "the pipeline makes no progress");
        }
        // Faults while the timers fire. Those that a fault has undone fire in the calm silence after it.
        world.settle(true);
        world.disk.fail_in(steps_to_failure(&mut random), ErrorKind::Other);
        world.turn(SILENCE_MS);
        for _ in 0..10 {
            disturb(&mut world, &mut random);
        }
        world.settle(true);
        pass_silence(&mut world);
    }
    let crashes = world.crashes;
    (finish(world, BURSTS), crashes)
}

#[test]
fn the_simulated_config_exercises_every_stream_and_a_cap() {
    let setup = setup();
    let mut world = World::new(&setup, TestDisk::default());
    for burst in 0..=BURSTS {
        begin_burst(&mut world, burst);
        world.settle(true);
        pass_silence(&mut world);
    }
    for name in setup.stream_names(setup.plan.sink_streams("up")) {
        assert!(world.received.contains_key(&(name.clone(), 3)), "{name} gave under three rows");
    }
    let streams = world.pipeline().unwrap().snapshot(&[], Instant::now()).streams;
    for stream in streams.iter().filter(|stream| stream.name != "sensors" && stream.name != "arrivals") {
        assert_eq!((stream.failed, stream.limit_hits > 0), (0, stream.name == "capped"), "{stream:?}");
    }
    assert!(streams.iter().any(|stream| stream.late > 0));
    assert!(streams.iter().any(|stream| stream.counters.contains_key("waits_expired")));
    let last = format!(r#"{{"n":{},"#, BURSTS * BURST_MESSAGES - 1);
    let mut idle = world.received.iter().filter(|((stream, _), _)| stream == "new_idle");
    assert!(idle.any(|(_, (_, values))| values.starts_with(&last)), "silence has not closed the last window");
}

fn seeds() -> std::ops::Range<u64> {
    let wanted = std::env::var("WEIR_SEEDS").unwrap_or("40".into());
    let (first, end) = wanted.split_once("..").unwrap_or(("0", &wanted));
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn faults_do_not_change_the_output() {
    let setup = setup();
    let right = undisturbed(&setup);
    let wanted_crashes = std::env::var("WEIR_CRASHES").map_or(0, |count| count.parse().unwrap());
    let seeds = seeds();
    let mut seed = seeds.start;
    let mut crashes = 0;
    while seed < seeds.end || crashes < wanted_crashes {
        println!("seed {seed}");
        let (outcome, count) = disturbed(&setup, seed);
        assert_same(&outcome, &right);
        crashes += count;
        seed += 1;
    }
    println!("{crashes} crashes in {} seeds", seed - seeds.start);
    assert!(crashes > 0);
}

/// Cuts the power at each write and sync of `work` in turn, and gives their number.
fn crash_at_each_step(work: fn(&mut World)) -> u32 {
    let setup = setup();
    let right = undisturbed(&setup);
    let mut random = Rng::with_seed(1);
    for step in 0.. {
        let mut world = World::new(&setup, TestDisk::default());
        begin_burst(&mut world, 0);
        world.settle(true);
        pass_silence(&mut world);
        begin_burst(&mut world, 1);
        world.disk.fail_in(step, ErrorKind::Other);
        work(&mut world);
        if !world.disk.has_failed() {
            return step;
        }
        world.kill();
        world.disk.cut_power(&mut random);
        assert_same(&finish(world, 1), &right);
    }
    unreachable!("the work ends")
}

#[test]
fn a_crash_at_each_step_of_commits_up_to_a_fold_does_not_change_the_output() {
    let steps = crash_at_each_step(|world| {
        let folded = world.disk.usage(FileId::Redb).syncs;
        while world.disk.usage(FileId::Redb).syncs == folded && !world.disk.has_failed() {
            assert!(!world.is_all_acknowledged(), "the log never filled");
            world.send(6, 0);
            // No time passes, or the clock would step back when the burst begins again after the crash.
            world.turn(0);
            world.pipeline().unwrap().commit();
            world.acknowledge(usize::MAX);
        }
    });
    assert!(steps > 10, "there were only {steps} steps");
}

#[test]
fn a_crash_at_each_step_of_a_clean_stop_does_not_change_the_output() {
    let steps = crash_at_each_step(World::stop);
    assert!(steps > 10, "there were only {steps} steps");
}

const FIXTURE_MESSAGES: usize = 100;

#[test]
fn a_store_of_format_1_opens_and_continues() {
    let mut image = Vec::new();
    let file = std::fs::File::open(fixture("weir.redb.gz")).unwrap();
    flate2::read::GzDecoder::new(file).read_to_end(&mut image).unwrap();
    let setup = fixture_setup();
    let mut world = World::new(&setup, TestDisk::holding(image));
    world.resume_session(FIXTURE_MESSAGES);
    world.elapsed_ms = HOUR_MS + HOUR_MS / 2;
    world.published = 2 * BURST_MESSAGES;
    world.settle(true);
    assert_same(&without_last_digits(finish(world, 2)), &without_last_digits(undisturbed(&setup)));
}

/// The fixture's rows come from an earlier version, whose arithmetic may round differently.
fn without_last_digits((mut rows, history): Outcome) -> Outcome {
    let long_fraction = regex_lite::Regex::new(r"\d+\.\d{10,}").unwrap();
    let round =
        |number: &regex_lite::Captures| ((number[0].parse::<f64>().unwrap() * 1e9).round() / 1e9).to_string();
    rows.values_mut().for_each(|(_, values)| *values = long_fraction.replace_all(values, round).into_owned());
    (rows, history)
}
