//! Remote config through a fault at each step of storing, trying, applying and reverting a bundle.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use super::*;
use crate::fleet::bundle::Bundle;
use crate::fleet::keys::PrivateKey;
use crate::fleet::status::State;
use crate::rollout::Rollout;
use crate::rollout::record::Folder;

const LOCAL: &str = r#"
remote = { broker = "field", key_file = "fleet.pub" }
broker.field = { url = "mqtt://field" }
source.sensors = { type = "mqtt", broker = "field", topic = "sensors/#" }
rule.new_local = { sql = "SELECT n, acc_sum(n) AS total FROM sensors" }
sink.up = { type = "mqtt", broker = "field", from = "new_*" }
"#;

/// The gateway has applied the first, and gets the second.
const OLD: u64 = 1;
const NEW: u64 = 2;

/// Each version changes the meaning of one rule, and leaves the other as it is.
fn bundle(version: u64) -> Bundle {
    let changed = format!("SELECT n, acc_sum(n * {version}) AS total, {version} AS version FROM sensors");
    let kept = "SELECT n, acc_sum(n) AS total FROM sensors";
    Bundle::of_text(version, &format!("rule.new_changed.sql = '{changed}'\nrule.new_kept.sql = '{kept}'"))
}

#[derive(Default)]
struct Files {
    contents: Vec<Vec<u8>>,
    /// Each name's place in `contents`, now and as of the last sync.
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    /// After so many more steps, all of them fail.
    fails_in: Option<u32>,
    has_failed: bool,
}

/// A folder in memory that fails on demand, and loses unsynced names in a power cut.
#[derive(Clone, Default)]
struct TestFolder(Rc<RefCell<Files>>);

impl Files {
    fn step(&mut self) -> io::Result<()> {
        self.has_failed = self.fails_in == Some(0);
        self.fails_in = self.fails_in.map(|steps| steps.saturating_sub(1));
        if self.has_failed { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Folder for TestFolder {
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let files = self.0.borrow();
        Ok(files.contents[*files.names.get(name).ok_or(ErrorKind::NotFound)?].clone())
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let files = &mut *self.0.borrow_mut();
        files.step()?;
        let place = *files.names.entry(name.into()).or_insert(files.contents.len());
        files.contents.push(Vec::new());
        for end in [0, content.len() / 2, content.len()] {
            files.contents[place] = content[..end].into();
            files.step()?;
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.borrow_mut();
        files.step()?;
        let place = files.names.remove(from).ok_or(ErrorKind::NotFound)?;
        files.names.insert(to.into(), place);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut files = self.0.borrow_mut();
        files.step()?;
        files.durable_names = files.names.clone();
        Ok(())
    }
}

/// What the service does, in the order in which it does it.
#[derive(Clone, Copy, Debug)]
enum Act {
    Offer,
    Input,
    CleanStop,
    Start,
    EndTrial { is_good: bool },
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    /// Writes fail until the end of the story, and the agent lives through that.
    FullDisk,
}

struct Site {
    local: Arc<Setup>,
    folder: TestFolder,
    rollout: Rollout,
    world: World,
    /// The trial has ended well, so the new bundle may stay.
    has_passed: bool,
    has_run_new: bool,
}

impl Site {
    fn new(local: &Arc<Setup>) -> Site {
        let folder = TestFolder::default();
        let (mut rollout, _) = Rollout::start(local.clone(), Box::new(folder.clone()));
        let setup = rollout.offer(bundle(OLD), &[], &[]).unwrap();
        assert!(rollout.end_trial(true, &[]).is_none());
        let mut world = World::new(&setup, TestDisk::default());
        world.published = 5;
        world.settle(true);
        Site { local: local.clone(), folder, rollout, world, has_passed: false, has_run_new: false }
    }

    fn has_failed(&self) -> bool {
        self.folder.0.borrow().has_failed || self.world.disk.has_failed()
    }

    fn running(&self) -> Option<u64> {
        self.world.setup.config.bundle_version
    }

    fn state(&self) -> Option<State> {
        self.rollout.status(Instant::now(), 0).unwrap().state
    }

    fn act(&mut self, act: Act, fault: Fault) {
        let setup = match act {
            Act::Offer => self.rollout.offer(bundle(NEW), &[], &[]),
            Act::EndTrial { is_good } => {
                self.has_passed = is_good && self.running() == Some(NEW);
                self.rollout.end_trial(is_good, &[])
            }
            Act::Start => {
                let (rollout, setup) = Rollout::start(self.local.clone(), Box::new(self.folder.clone()));
                self.rollout = rollout;
                Some(setup)
            }
            Act::CleanStop => {
                self.rollout.stop();
                return self.world.stop();
            }
            Act::Kill => return self.world.kill(),
            Act::Input => {
                self.world.published += 5;
                self.world.send(5, 0);
                self.world.turn(10_000);
                self.world.turn(10_000);
                self.world.acknowledge(usize::MAX);
                return self.world.deliver(usize::MAX, usize::MAX);
            }
        };
        let is_dead = fault != Fault::FullDisk && self.has_failed();
        let Some(setup) = setup.filter(|_| !is_dead) else { return };
        self.world.setup = setup;
        self.has_run_new |= self.running() == Some(NEW);
        if self.world.is_running() { self.world.reload() } else { self.world.start() }
    }

    /// The agent dies, and starts on a disk that works.
    fn restart(&mut self, fault: Fault, random: &mut Rng) {
        self.world.kill();
        let mut files = self.folder.0.borrow_mut();
        files.fails_in = None;
        files.has_failed = false;
        if fault == Fault::PowerCut {
            files.names = files.durable_names.clone();
            self.world.disk.cut_power(random);
        }
        drop(files);
        self.act(Act::Start, fault);
    }

    /// Each message has counted once, in whichever version was in force, and no total has started afresh.
    fn assert_exact(&mut self) {
        self.world.published += 5;
        self.world.settle(true);
        for stream in ["new_local", "new_kept", "new_changed"] {
            let mut totals = BTreeMap::new();
            let mut messages = Vec::new();
            for (_, (_, values)) in self.world.received.iter().filter(|((name, _), _)| name == stream) {
                let row: BTreeMap<String, f64> = serde_json::from_str(values).unwrap();
                let version = row.get("version").copied().unwrap_or(1.0);
                let total = totals.entry(version as u64).or_insert(0.0);
                *total += row["n"] * version;
                assert_eq!(row["total"], *total, "{stream}: {values}");
                messages.push(row["n"] as usize);
            }
            assert_eq!(messages, Vec::from_iter(0..self.world.published), "{stream}");
        }
    }
}

/// Plays a story with a fault at one step of the folder or of the store. Says whether it got that far.
fn play(local: &Arc<Setup>, story: &[Act], fault: Fault, is_in_store: bool, step: u32) -> bool {
    println!("{story:?}: {fault:?} at step {step}, in the store: {is_in_store}");
    let mut site = Site::new(local);
    if is_in_store {
        site.world.disk.fail_in(step, ErrorKind::Other);
    } else {
        site.folder.0.borrow_mut().fails_in = Some(step);
    }
    let mut was_told_applied = false;
    for act in story {
        site.act(*act, fault);
        was_told_applied = site.has_run_new && site.state() == Some(State::Applied);
        if site.has_failed() && fault != Fault::FullDisk {
            break;
        }
    }
    let has_failed = site.has_failed();
    site.restart(fault, &mut Rng::with_seed(step.into()));
    // A crash right after a clean stop is no crash on trial, so the trial begins again.
    if site.state() == Some(State::Trial) {
        assert!(story.iter().any(|act| matches!(act, Act::CleanStop)), "a trial has outlived a crash");
        site.act(Act::EndTrial { is_good: false }, fault);
    }
    match site.running() {
        Some(NEW) => assert!(site.has_passed, "a bundle stays that has not passed its trial"),
        Some(OLD) => assert!(!was_told_applied, "an applied bundle is lost"),
        other => panic!("{other:?} is in force"),
    }
    // The broker still has both.
    assert!(site.rollout.offer(bundle(OLD), &[], &[]).is_none());
    if site.has_run_new {
        assert!(site.rollout.offer(bundle(NEW), &[], &[]).is_none(), "a bundle gets a second trial");
    }
    site.assert_exact();
    assert!(site.rollout.offer(bundle(NEW + 1), &[], &[]).is_some(), "the gateway is stranded");
    has_failed
}

#[test]
fn a_fault_at_each_step_of_a_rollout_leaves_one_whole_config_and_exact_totals() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fleet.pub"), PrivateKey::of_seed(1).public().to_pem()).unwrap();
    std::fs::write(folder.path().join("weir.toml"), LOCAL).unwrap();
    let local = Arc::new(Setup::load(&folder.path().join("weir.toml")).unwrap());
    let applied = [Act::Offer, Act::Input, Act::EndTrial { is_good: true }, Act::Input];
    let reverted = [Act::Offer, Act::Input, Act::EndTrial { is_good: false }, Act::Input];
    let stopped = [Act::Offer, Act::CleanStop, Act::Start, Act::Input, Act::EndTrial { is_good: true }];
    let killed = [Act::Offer, Act::Input, Act::Kill, Act::Start, Act::Input];
    for story in [&applied[..], &reverted, &stopped, &killed] {
        for fault in [Fault::Kill, Fault::PowerCut, Fault::FullDisk] {
            let steps = (0..).take_while(|step| play(&local, story, fault, false, *step)).count();
            assert!(steps >= 18, "three writes of the record had only {steps} steps");
        }
    }
    // The store sees a trial and its revert as two reloads, and an applied bundle as the first of them.
    for fault in [Fault::Kill, Fault::PowerCut, Fault::FullDisk] {
        let steps = (0..).take_while(|step| play(&local, &reverted, fault, true, *step)).count();
        assert!(steps >= 8, "two reloads had only {steps} steps");
    }
}
