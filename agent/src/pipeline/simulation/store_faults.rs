//! What the pipeline does with state and stores that it cannot use, and with a disk that stays full.

use super::*;
use crate::observe::snapshot::StoreStatus;
use crate::store::StateKind;

fn status(world: &mut World) -> StoreStatus {
    world.pipeline().unwrap().snapshot(&[], Instant::now()).store
}

fn after_first_burst(setup: &Arc<Setup>, delivering: bool) -> World {
    let mut world = World::new(setup, TestDisk::default());
    begin_burst(&mut world, 0);
    world.settle(delivering);
    world
}

#[test]
fn a_store_from_a_newer_version_is_kept_and_collection_goes_on() {
    let setup = setup();
    let mut world = World::new(&setup, TestDisk::holding(crate::store::tests::small_image(u8::MAX)));
    world.start();
    assert!(status(&mut world).errors[0].message.contains("newer version"));
    assert_eq!(world.disk.kept().len(), 1);
    assert_same(&finish(world, 0), &undisturbed(&setup));
}

#[test]
fn unreadable_state_is_kept_and_stays_an_error() {
    let setup = setup();
    let mut world = after_first_burst(&setup, true);
    world.stop();
    let mut store = world.disk.store(&setup.arrangement()).unwrap();
    let mut owners = store.owners(StateKind::Engine).unwrap().into_keys();
    let owner = owners.find(|owner| owner.starts_with("running/")).unwrap();
    store.save(StateKind::Engine, &owner, b"\x02not state", true).unwrap();
    store.commit().unwrap();
    drop(store);
    world.settle(true);
    assert!(status(&mut world).errors[0].message.starts_with("running starts afresh"));
    world.kill();
    world.settle(true);
    assert_eq!(status(&mut world).errors.len(), 1);
    assert_eq!(world.disk.kept()[&owner], b"\x0a\0\0\0\x02not state");
}

#[test]
fn undoing_an_edit_gives_the_state_back_also_across_a_crash() {
    let setup = setup();
    let mistaken =
        setup_edited(|config| config.replace("acc_sum(v)", "acc_sum(w)").replace("dd, 9", "dd, 8"));
    let mut world = after_first_burst(&setup, true);
    pass_silence(&mut world);
    world.setup = mistaken;
    world.reload();
    world.kill();
    world.settle(true);
    world.setup = setup.clone();
    world.reload();
    assert_same(&finish(world, 1), &undisturbed(&setup));
}

#[test]
fn queued_rows_are_sent_while_the_disk_stays_full() {
    let setup = setup();
    let right = after_first_burst(&setup, true).received;
    for restarts in [false, true] {
        let mut world = after_first_burst(&setup, false);
        begin_burst(&mut world, 1);
        if restarts {
            world.kill();
        }
        world.disk.fail_in(0, ErrorKind::StorageFull);
        if restarts {
            world.start();
        }
        for _ in 0..100 {
            world.send(5, 0);
            world.turn(100);
            world.deliver(usize::MAX, usize::MAX);
        }
        assert!(status(&mut world).error.is_some());
        assert!(world.received == right, "{} of {} rows", world.received.len(), right.len());
    }
}

#[test]
fn unreadable_aliases_are_kept_aside_and_the_next_birth_mends_the_source() {
    let setup = setup();
    let mut world = after_first_burst(&setup, true);
    world.stop();
    let mut store = world.disk.store(&setup.arrangement()).unwrap();
    store.save(StateKind::Link, "source/new_plant", b"\x7f", true).unwrap();
    store.commit().unwrap();
    drop(store);
    begin_burst(&mut world, 1);
    world.settle(true);
    assert!(status(&mut world).errors[0].message.starts_with("new_plant starts afresh"));
    assert_eq!(world.disk.kept()["source/new_plant"], b"\x01\0\0\0\x7f");
    // Seven messages of the first burst, and of the second the three from its birth on.
    assert_eq!(world.received.keys().filter(|(stream, _)| stream == "new_plant").count(), 10);
}

#[test]
fn a_links_record_is_that_of_the_last_commit() {
    let mut world = after_first_burst(&setup(), true);
    let record = |world: &mut World| world.pipeline().unwrap().saved_record("output to broker field");
    record(&mut world).set(b"first".into());
    world.disk.fail_in(0, ErrorKind::Other);
    world.pipeline().unwrap().commit();
    assert!(!record(&mut world).is_committed());
    world.settle(true);
    assert!(record(&mut world).is_committed());
    record(&mut world).set(b"never committed".into());
    world.kill();
    world.start();
    assert_eq!(record(&mut world).get(), b"first");
}
