//! LEAD against a model that looks at every waiting request for every row.

use serde_json::json;

use super::*;

#[derive(Clone, Copy)]
struct Reading {
    time: Option<i64>,
    key: u8,
    value: Option<i64>,
    hit: bool,
    skips_nulls: bool,
}

/// A condition in SQL, and the same for a probe and a waiting row. `None` is a failure.
type Until = (&'static str, fn(&Reading, &Reading) -> Option<bool>);

fn age(probe: &Reading, origin: &Reading) -> Option<i64> {
    Some(probe.time? - origin.time?)
}

const UNTILS: [Until; 7] = [
    ("false", |_, _| Some(false)),
    ("v = 3", |probe, _| Some(probe.value == Some(3))),
    ("ts - current_row(ts) > 9", |probe, origin| Some(age(probe, origin) > Some(9))),
    ("current_row(ts) + 9 <= ts OR v = 3", |probe, origin| {
        Some(age(probe, origin) >= Some(9) || probe.value == Some(3))
    }),
    ("current_row(ts) - ts > 2", |probe, origin| Some(age(origin, probe) > Some(2))),
    ("v != current_row(v) AND hit", |probe, origin| {
        Some(probe.hit && probe.value.zip(origin.value).is_some_and(|(a, b)| a != b))
    }),
    ("12 / v > current_row(v)", |probe, origin| match probe.value.zip(origin.value) {
        _ if probe.value == Some(0) => None,
        pair => Some(pair.is_some_and(|(probe, origin)| 12.0 / probe as f64 > origin as f64)),
    }),
];

/// For each row, `None` if it failed, or else its result.
fn model(rows: &[Reading], offset: usize, until: Until) -> Vec<Option<Json>> {
    let (mut results, mut open) = (Vec::new(), Vec::<(usize, usize)>::new());
    for (id, probe) in rows.iter().enumerate() {
        let ended = open.iter().map(|(origin, _)| {
            if rows[*origin].key == probe.key { until.1(probe, &rows[*origin]) } else { Some(false) }
        });
        let Some(ended) = ended.collect::<Option<Vec<_>>>() else {
            results.push(None);
            continue;
        };
        let mut ended = ended.into_iter();
        open.retain(|_| ended.next() == Some(false));
        open.retain_mut(|(origin, matches)| {
            *matches += usize::from(
                rows[*origin].key == probe.key
                    && probe.hit
                    && (probe.value.is_some() || !rows[*origin].skips_nulls),
            );
            if *matches == offset {
                results[*origin] = Some(json!(probe.value));
            }
            *matches < offset
        });
        open.push((id, 0));
        results.push(Some(json!(format!("none {id}"))));
    }
    results
}

#[test]
fn agrees_with_the_model() {
    for seed in 0..420 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (until, offset, keys, disorder, mut clock) =
            (UNTILS[seed as usize % 7], random.usize(1..4), random.u8(1..5), random.u8(..3), 0);
        let reading = |_| {
            clock += random.i64(0..4);
            let time = if random.u8(..12) < disorder {
                random.bool().then(|| clock - random.i64(0..15))
            } else {
                Some(clock)
            };
            let value = (random.u8(..6) > 0).then(|| random.i64(0..6));
            Reading {
                time,
                key: random.u8(..keys),
                value,
                hit: random.u8(..3) == 0,
                skips_nulls: random.u8(..4) > 0,
            }
        };
        let rows: Vec<_> = (0..70).map(reading).collect();
        let sql = format!(
            "SELECT id, lead(v, {offset}, concat('none ', id), skip) OVER (PARTITION BY k WHEN hit UNTIL {}) AS next FROM s",
            until.0
        );
        let to_json = |(id, row): (usize, &Reading)| json!({"id": id, "ts": row.time, "k": row.key, "v": row.value, "hit": row.hit, "skip": row.skips_nulls});
        let input: Vec<_> = rows.iter().enumerate().map(to_json).collect();
        let want = model(&rows, offset, until)
            .into_iter()
            .enumerate()
            .filter_map(|(id, next)| Some(json!({"id": id, "next": next?})));
        let restarts = [Restarts::FromJournal, Restarts::FromSnapshot]
            .get(seed as usize % 20)
            .unwrap_or(&Restarts::Never);
        assert_rows(
            &Rig::query(&sql, None, *restarts).answer(&input),
            &want.collect::<Vec<_>>(),
            format_args!("seed {seed}: {sql}"),
        );
    }
}

#[test]
fn the_usual_untils_are_known_to_expire_in_order() {
    for until in [
        "ts - current_row(ts) > 5",
        "ts >= current_row(ts) + 5 OR halt",
        "(event_time() - current_row(event_time())) / 1000 > n",
    ] {
        let plan =
            plan_query(&format!("SELECT lead(v) OVER (WHEN hit UNTIL {until}) FROM s"), None, 0, 1 << 20)
                .unwrap();
        assert_eq!(
            plan.node::<RulePlan>(plan.stream("query").unwrap()).unwrap().stages[0].leads[0]
                .until
                .as_ref()
                .unwrap()
                .expires_in_order,
            Some(std::cmp::Ordering::Less),
            "{until}"
        );
    }
}
