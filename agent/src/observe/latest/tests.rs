use weir_engine::value::{Row, Value};

use super::*;

pub fn streams(names: &[&str]) -> Latest {
    let stream = |name: &&str| StreamValues {
        name: name.to_string(),
        is_source: true,
        takes_messages: true,
        ..Default::default()
    };
    Latest { streams: names.iter().map(stream).collect(), ..Default::default() }
}

fn send(latest: &mut Latest, stream: usize, topic: &str, at: i64, columns: &[(&str, Value)]) {
    latest.set_topic(stream, topic);
    latest.record(stream, &columns.iter().cloned().collect::<Row>(), at);
}

fn topics(latest: &Latest, words: &[&str]) -> Vec<String> {
    let search = Search { words: words.iter().map(|word| word.to_string()).collect(), ..Default::default() };
    latest.search(&search).keys.into_iter().map(|found| found.topic).collect()
}

#[test]
fn a_column_that_a_message_lacks_keeps_its_value_and_its_time() {
    let mut latest = streams(&["s"]);
    send(&mut latest, 0, "t", 1, &[("celsius", Value::exact(4)), ("battery", Value::exact(90))]);
    send(&mut latest, 0, "t", 2, &[("celsius", Value::exact(5))]);
    send(&mut latest, 0, "t", 3, &[("door", Value::text("a\tb\n"))]);
    let found = latest.search(&Search::default());
    assert_eq!(found.keys[0].columns, "\"door\"\t\"a\\tb\\n\"\n\"celsius\"\t5\t2\n\"battery\"\t90\t1\n");
}

#[test]
fn endless_keys_stay_under_the_cap_and_push_out_no_other_stream() {
    let mut latest = streams(&["flood", "quiet"]);
    send(&mut latest, 1, "rare", 0, &[("n", Value::exact(1))]);
    for n in 1..=20_000 {
        send(&mut latest, 0, &format!("key{n}"), n, &[("n", Value::exact(n))]);
    }
    let entries = latest.streams.iter().flat_map(|values| &values.entries);
    let held_bytes: usize = entries.map(|(key, entry)| entry_bytes(key, entry)).sum();
    assert!(held_bytes == latest.shared_bytes && held_bytes <= shared_cap_bytes(2));
    assert_eq!(topics(&latest, &["rare"]), ["rare"]);
    assert_eq!(topics(&latest, &["key20000"]), ["key20000"]);
    let flood = &latest.search(&Search::default()).streams["flood"];
    assert_eq!(flood.matches as u64 + flood.forgotten, 20_000);
}

#[test]
fn a_search_goes_by_names_in_natural_order_and_then_by_text_values() {
    let mut latest = streams(&["meters"]);
    for (topic, tenant) in [("m10", "Bakery"), ("m2", "m10's neighbour"), ("m1", "Studio")] {
        send(&mut latest, 0, topic, 0, &[("tenant", Value::text(tenant))]);
    }
    assert_eq!(topics(&latest, &[]), ["m1", "m2", "m10"]);
    assert_eq!(topics(&latest, &["meter", "10"]), ["m10"]);
    assert_eq!(topics(&latest, &["studio"]), ["m1"]);
}

#[test]
fn pages_give_every_key_once_and_a_huge_column_is_counted() {
    let mut latest = streams(&["s"]);
    for n in 0..300 {
        let columns = [("huge", Value::text("x".repeat(70_000))), ("wide", Value::text("y".repeat(1000)))];
        send(&mut latest, 0, &n.to_string(), 0, &columns);
    }
    let mut seen = Vec::new();
    while seen.len() < 300 {
        let page = latest.search(&Search { first: seen.len(), ..Default::default() }).keys;
        assert!((1..100).contains(&page.len()) && page.iter().all(|found| found.left_out == 1));
        seen.extend(page.into_iter().map(|found| found.topic));
    }
    assert_eq!(seen, (0..300).map(|n| n.to_string()).collect::<Vec<_>>());
}
