//! Every kind of window against a model that keeps all rows and recomputes each result.

use serde_json::json;

use super::*;

const AGGREGATES: &str = "k, window_start() AS t0, window_end() AS t1, count(*) AS n, sum(v) AS s, min(v) AS lo, \
    first(v) AS f, last(v) AS l, arg_max(id, v) AS top, var_pop(v) AS var, median(v) AS mid, collect(id) AS ids";

#[derive(Clone, Copy)]
struct Reading {
    id: usize,
    time: i64,
    key: u8,
    value: Option<i64>,
    /// Whether it passes WHERE.
    passes: bool,
}

fn readings(random: &mut fastrand::Rng) -> Vec<Reading> {
    let (mut clock, keys, jitter) = (random.i64(-50..50), random.u8(1..4), random.i64(1..40));
    let reading = |id| {
        clock += if random.u8(..20) == 0 { random.i64(..).rem_euclid(90) } else { random.i64(0..5) };
        let time = clock - if random.u8(..4) == 0 { random.i64(0..jitter) } else { 0 };
        Reading {
            id,
            time,
            key: random.u8(..keys),
            value: (random.u8(..8) > 0).then(|| random.i64(-9..9)),
            passes: random.u8(..6) > 0,
        }
    };
    (0..90).map(reading).collect()
}

/// The same rows, each at the clock's time if its own is older.
fn at_clock_time(rows: &[Reading]) -> Vec<Reading> {
    let mut clock = i64::MIN;
    let lifted = rows.iter().map(|row| {
        clock = clock.max(row.time);
        Reading { time: clock, ..*row }
    });
    lifted.collect()
}

fn result(key: u8, (start, end): (i64, i64), rows: &[&Reading]) -> Json {
    let values: Vec<i64> = rows.iter().filter_map(|row| row.value).collect();
    let (count, mut sorted) = (values.len(), values.clone());
    sorted.sort_unstable();
    let mean = values.iter().sum::<i64>() as f64 / count as f64;
    let if_any = |figure: &dyn Fn() -> f64| (count > 0).then(figure);
    json!({
        "k": key, "t0": start, "t1": end, "n": rows.len(), "s": if_any(&|| mean * count as f64),
        "lo": sorted.first(), "f": values.first(), "l": values.last(),
        "top": rows.iter().find(|row| count > 0 && row.value == sorted.last().copied()).map(|row| row.id),
        "var": if_any(&|| values.iter().map(|value| (*value as f64 - mean).powi(2)).sum::<f64>() / count as f64),
        "mid": if_any(&|| (sorted[(count - 1) / 2] + sorted[count / 2]) as f64 / 2.0),
        "ids": rows.iter().map(|row| row.id).collect::<Vec<_>>(),
    })
}

/// One result for each key that has a row, in order of key.
fn results<'a>(span: (i64, i64), rows: impl IntoIterator<Item = &'a Reading>) -> Vec<Json> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().filter(|row| row.passes).for_each(|row| groups.entry(row.key).or_default().push(row));
    groups.iter().map(|(key, rows)| result(*key, span, rows)).collect()
}

/// Runs `model` on many seeds. It gives the window's SQL, the late tolerance, and the results.
fn check(model: impl Fn(&mut fastrand::Rng, &[Reading]) -> (String, i64, Vec<Json>)) {
    for seed in 0..90 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let rows = readings(random);
        let (window, tolerance_ms, want) = model(random, &rows);
        let sql = format!("SELECT {AGGREGATES} FROM s WHERE ok GROUP BY k, {window} ORDER BY k");
        let input: Vec<_> = rows
            .iter()
            .map(|row| json!({"id": row.id, "ts": row.time, "k": row.key, "v": row.value, "ok": row.passes}))
            .collect();
        let restarts = [Restarts::FromJournal, Restarts::FromSnapshot]
            .get(seed as usize % 9)
            .unwrap_or(&Restarts::Never);
        let got =
            Rig::new(plan_query(&sql, Some("ts"), tolerance_ms, 1 << 20).unwrap(), *restarts).answer(&input);
        assert_rows(&got, &want, format_args!("seed {seed}, tolerance {tolerance_ms}: {window}"));
    }
}

/// The rows that joined `[end - length, end)` before the watermark reached `end`.
fn grid_results(rows: &[Reading], end: i64, length: i64, tolerance_ms: i64) -> Vec<Json> {
    let in_time = rows.iter().zip(at_clock_time(rows)).filter(|(_, clock)| clock.time - tolerance_ms < end);
    results(
        (end - length, end),
        in_time.map(|(row, _)| row).filter(|row| (end - length..end).contains(&row.time)),
    )
}

#[test]
fn tumbling_and_hopping() {
    check(|random, rows| {
        let (length, tolerance_ms) = (random.i64(1..40), random.i64(0..3) * 9);
        let hop = if random.bool() { length } else { random.i64(1..25) };
        let ends = (-200..2000).filter(|end: &i64| end.rem_euclid(hop) == 0);
        let want = ends.flat_map(|end| grid_results(rows, end, length, tolerance_ms)).collect();
        (format!("HoppingWindow(ms, {length}, {hop})"), tolerance_ms, want)
    });
}

#[test]
fn over_and_every_between_from_and_to() {
    check(|random, rows| {
        let (over, every, tolerance_ms) = (random.i64(1..60), random.i64(1..20), random.i64(0..3) * 9);
        let (on, from, to) = (random.i64(0..=every), random.i64(0..80), random.i64(100..600));
        let ends = (from + over..=to).filter(|end| (end - on).rem_euclid(every) == 0 || *end == to);
        let want = ends.flat_map(|end| grid_results(rows, end, over, tolerance_ms)).collect();
        let moment = |ms: i64| format!("'1970-01-01T00:00:00.{ms:03}'");
        (
            format!(
                "WINDOW(OVER {over}ms EVERY {every}ms ON {on}ms FROM {} TO {})",
                moment(from),
                moment(to)
            ),
            tolerance_ms,
            want,
        )
    });
}

#[test]
fn sliding() {
    check(|random, rows| {
        let (length, delay, rows) =
            (random.i64(1..40), random.i64(0..2) * random.i64(1..20), at_clock_time(rows));
        let window = |trigger: &Reading| {
            let (start, end) = (trigger.time - length, trigger.time + delay);
            let is_inside = |row: &&Reading| {
                row.time >= start && if delay == 0 { row.id <= trigger.id } else { row.time < end }
            };
            results((start, end), rows.iter().filter(is_inside))
        };
        let want = rows.iter().filter(|row| row.value > Some(-5)).flat_map(window).collect();
        (format!("SlidingWindow(ms, {length}, {delay}) OVER (WHEN v > -5)"), 5, want)
    });
}

#[test]
fn count() {
    check(|random, rows| {
        let length = random.usize(1..45);
        let every = random.usize(1..=length);
        let window = |end: usize| results((rows[end - 1].time, rows[end - 1].time), &rows[end - length..end]);
        (
            format!("CountWindow({length}, {every})"),
            0,
            (length..=rows.len()).filter(|end| end % every == 0).flat_map(window).collect(),
        )
    });
}

#[test]
fn session() {
    check(|random, rows| {
        let (max, gap, mut want) = (random.i64(1..50), random.i64(1..12), Vec::new());
        let rows: Vec<_> = at_clock_time(rows).into_iter().filter(|row| row.passes).collect();
        let mut rest = &rows[..];
        while let Some(first) = rest.first() {
            let cut = (first.time + max + 1..).find(|time| time.rem_euclid(max) == 0).unwrap();
            let len = 1 + rest
                .windows(2)
                .take_while(|pair| pair[1].time - pair[0].time <= gap && pair[1].time < cut)
                .count();
            want.extend(results((first.time, cut.min(rest[len - 1].time + gap)), &rest[..len]));
            rest = &rest[len..];
        }
        (format!("SessionWindow(ms, {max}, {gap})"), 0, want)
    });
}

#[test]
fn state() {
    check(|random, rows| {
        let (partitions, mut open, mut want) =
            (random.usize(1..4), BTreeMap::<_, Vec<&Reading>>::new(), Vec::new());
        for row in rows.iter().filter(|row| row.passes) {
            let held = open.entry(row.id % partitions).or_default();
            if !held.is_empty() || row.value > Some(0) {
                held.push(row);
            }
            if held.len() > 1 && row.value.is_some_and(|value| value % 3 == 0) {
                want.extend(results((held[0].time, row.time), held.drain(..)));
            }
        }
        (format!("StateWindow(v > 0, v % 3 = 0) OVER (PARTITION BY id % {partitions})"), 0, want)
    });
}

#[test]
fn width() {
    check(|random, rows| {
        let (kinds, step_kinds) = (random.u8(1..4), random.u8(1..4));
        let step_kinds = if kinds == 3 { step_kinds } else { kinds };
        let (count, duration) =
            ((kinds & 1 > 0).then(|| random.usize(1..9)), (kinds & 2 > 0).then(|| random.i64(1..40)));
        let count_step =
            count.filter(|_| step_kinds & 1 > 0).map(|count| random.usize(1..=2 * count).min(count));
        let duration_step = duration
            .filter(|_| step_kinds & 2 > 0)
            .map(|duration| random.i64(1..=2 * duration).min(duration));
        let (rows, mut queues, mut want) =
            (at_clock_time(rows), BTreeMap::<u8, Vec<&Reading>>::new(), Vec::new());
        let evict = |queue: &mut Vec<&Reading>, by_count: bool| match (count_step, duration_step) {
            (Some(step), other) if by_count || other.is_none() => drop(queue.drain(..step.min(queue.len()))),
            (_, step) => {
                let keep_from = queue[0].time + step.unwrap();
                queue.retain(|row| row.time >= keep_from);
            }
        };
        for row in rows.iter().map(Some).chain([None]) {
            while let Some(duration) = duration
                && let Some(queue) =
                    queues.values_mut().filter(|queue| !queue.is_empty()).min_by_key(|queue| queue[0].id)
                && row.is_none_or(|row| row.time >= queue[0].time + duration)
            {
                want.push(result(queue[0].key, (queue[0].time, queue[0].time + duration), queue));
                if row.is_some() { evict(queue, false) } else { queue.clear() }
            }
            let Some(row) = row.filter(|row| row.passes) else { continue };
            let queue = queues.entry(row.key).or_default();
            queue.push(row);
            if Some(queue.len()) == count {
                want.push(result(row.key, (queue[0].time, row.time), queue));
                evict(queue, true);
            }
        }
        let bounds = |count: Option<usize>, duration: Option<i64>| {
            count.map(|count| format!("{count} MESSAGES ")).unwrap_or_default()
                + &duration.map(|ms| format!("{ms}ms DURATION ")).unwrap_or_default()
        };
        (
            format!("WINDOW(WIDTH {}STEP {})", bounds(count, duration), bounds(count_step, duration_step)),
            0,
            want,
        )
    });
}

#[test]
fn range() {
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (rows, length) = (readings(random), random.i64(1..150));
        let over = format!("OVER (PARTITION BY k RANGE {length}ms)");
        let sql = format!(
            "SELECT var_pop(v) {over} AS var, first(v) {over} AS f, collect(id) {over} AS ids FROM s WHERE ok"
        );
        let lifted = at_clock_time(&rows);
        let want = lifted.iter().filter(|row| row.passes).map(|row| {
            let inside: Vec<_> = lifted[..=row.id]
                .iter()
                .filter(|other| other.key == row.key && other.time > row.time - length)
                .collect();
            let all = result(row.key, (0, 0), &inside);
            json!({"var": all["var"], "f": all["f"], "ids": all["ids"]})
        });
        let input: Vec<_> = rows
            .iter()
            .map(|row| json!({"id": row.id, "ts": row.time, "k": row.key, "v": row.value, "ok": row.passes}))
            .collect();
        let got = Rig::query(&sql, Some("ts"), EVERY_WAY[seed as usize % 3]).answer(&input);
        assert_rows(&got, &want.collect::<Vec<_>>(), format_args!("seed {seed}"));
    }
}

#[test]
fn empty_results_start_with_the_earliest_row_and_stop_at_ten_thousand() {
    let sql = "SELECT window_end() AS t, count(*) AS n FROM s GROUP BY WINDOW(EVERY 10ms)";
    let mut rig = Rig::new(plan_query(sql, Some("ts"), 25, 1 << 20).unwrap(), Restarts::FromJournal);
    let got = rig.answer(&[json!({"ts": 101}), json!({"ts": 82}), json!({"ts": 60}), json!({"ts": 125})]);
    let want = [(90, 1), (100, 0), (110, 1), (120, 0), (130, 1)].map(|(t, n)| json!({"t": t, "n": n}));
    assert_eq!((got, rig.counters("query").late), (want.into(), 1));

    let mut rig = Rig::query(sql, Some("ts"), Restarts::Never);
    let got = rig.answer(&[json!({"ts": 1}), json!({"ts": 4_000_000_000_001_i64}), json!({"ts": "soon"})]);
    assert_eq!((got.len(), &got[10_001]), (10_002, &json!({"t": 4_000_000_000_010_i64, "n": 1})));
    let counters = rig.counters("query");
    assert_eq!((counters.skipped_windows, counters.failed), (400_000_000_000 - 10_001, 1));
}

#[test]
fn a_sliding_sketch_gives_what_a_new_one_over_the_same_values_would() {
    let sketches = "percentile_linear_histogram(v, 30, 40, 0, 40, '0ms') AS h, approx_count_distinct(v, 6) AS d, \
                    approx_top_k(v, 3, 64) AS top, approx_quantile(v, 100, 32) AS most";
    let windows = [
        "WINDOW(WIDTH 100 MESSAGES STEP 1 MESSAGES)",
        "WINDOW(WIDTH 900ms DURATION STEP 70ms DURATION)",
        "SlidingWindow(ms, 800)",
        "HoppingWindow(ms, 1000, 10)",
    ];
    for (seed, window) in (0..).zip(windows.iter().cycle().take(8)) {
        let mut random = fastrand::Rng::with_seed(seed);
        // Times repeat, go back and leave gaps.
        let mut row = |n: i64| json!({"ts": 8 * n + 2000 * (n / 300) - random.i64(0..300) * (n % 5 / 4), "v": random.u8(..40)});
        let input: Vec<_> = (0..500).map(&mut row).collect();
        let sql = format!("SELECT {sketches}, collect(v) AS kept FROM s GROUP BY {window}");
        let mut rig =
            Rig::query(&sql, Some("ts"), if seed < 4 { Restarts::Never } else { Restarts::FromJournal });
        let results = rig.answer(&input);
        assert!(results.len() > 20, "{window}");
        for mut got in results.into_iter().step_by(3) {
            let kept = got.as_object_mut().unwrap().remove("kept").unwrap();
            let values: Vec<_> = kept.as_array().unwrap().iter().map(|v| json!({"v": v})).collect();
            let sql = format!("SELECT {sketches} FROM s GROUP BY CountWindow({})", values.len());
            assert_eq!([got], *Rig::query(&sql, None, Restarts::Never).answer(&values), "{window}");
        }
    }
    let input: Vec<_> = (0..600).map(|n| json!({"ts": n / 3, "v": n * n % 1009})).collect();
    let sql = "SELECT approx_count_distinct(v, 6) OVER (RANGE 60ms) AS d FROM s";
    for (n, got) in Rig::query(sql, Some("ts"), Restarts::Never).answer(&input).into_iter().enumerate() {
        let values = &input[3 * (n / 3).saturating_sub(59)..=n];
        let sql =
            format!("SELECT approx_count_distinct(v, 6) AS d FROM s GROUP BY CountWindow({})", values.len());
        assert_eq!([got], *Rig::query(&sql, None, Restarts::Never).answer(values));
    }
}

/// `--nocapture` prints the figures that `docs/windows.md` gives.
#[test]
fn sketches_keep_within_their_stated_error() {
    const COUNT: usize = 100_000;
    let percents = [1, 25, 50, 90, 99];
    let quantiles = percents.map(|p| format!("approx_quantile(v, {p}, 256) AS q{p}, percentile_linear_histogram(v, {p}, 1000, 0, 20, '0ms') AS h{p}"));
    // Ten slices, so that merging is measured too.
    let sql = format!(
        "SELECT approx_count_distinct(id, 14) AS d14, approx_count_distinct(id, 10) AS d10, approx_top_k(code, 10, 256) AS top, {} \
         FROM s GROUP BY CountWindow({COUNT}, {})",
        quantiles.join(", "),
        COUNT / 10
    );
    let mut random = fastrand::Rng::with_seed(7);
    let mut values: Vec<f64> = (0..COUNT).map(|_| -(1.0 - random.f64()).ln()).collect();
    let codes: Vec<u32> = (0..COUNT).map(|_| 10_000_f64.powf(random.f64()) as u32).collect();
    let input: Vec<_> = (0..COUNT).map(|id| json!({"id": id, "v": values[id], "code": codes[id]})).collect();
    let got = Rig::query(&sql, None, Restarts::Never).answer(&input).remove(0);
    let figure = |name: String| got[name].as_f64().unwrap();
    values.sort_by(f64::total_cmp);
    for precision in [14, 10] {
        let error = (figure(format!("d{precision}")) / COUNT as f64 - 1.0).abs();
        println!("distinct at precision {precision}: {:.2}%", 100.0 * error);
        assert!(error <= 2.0 * 1.04 / f64::from(1 << precision).sqrt(), "over two standard errors");
    }
    for percent in percents {
        let rank = values.partition_point(|value| *value < figure(format!("q{percent}")));
        let rank_error = (100.0 * rank as f64 / COUNT as f64 - f64::from(percent)).abs();
        let error = (figure(format!("h{percent}"))
            - values[((COUNT - 1) as f64 * f64::from(percent) / 100.0).round() as usize])
            .abs();
        println!("percentile {percent}: t-digest {rank_error:.3} percentage points, histogram {error:.4}");
        assert!(rank_error <= 0.5 && error <= 0.01);
    }
    let mut frequent: Vec<u32> = (1..100).collect();
    frequent
        .sort_by_cached_key(|code| std::cmp::Reverse(codes.iter().filter(|other| *other == code).count()));
    assert_eq!(got["top"], json!(frequent[..10]));
}

/// Long enough windows that the percentiles come from their sorted bands: over noise, ramps and steps, with
/// ties, nulls, rows of one millisecond and silences.
#[test]
fn long_sliding_percentiles_are_exact() {
    for seed in 0..24 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (length, spread) = (random.i64(40..400), random.i64(1..200));
        let fraction = [0.0, 0.05, 0.5, 0.5, 0.99, 1.0][random.usize(..6)];
        let (mut time, mut level, mut slope) = (0, 0, 0);
        let mut rows = Vec::new();
        for _ in 0..1200 {
            time += if random.u16(..400) == 0 { random.i64(0..length) } else { random.i64(0..3) };
            if random.u8(..100) == 0 {
                (level, slope) = (random.i64(-300..300), random.i64(-2..3));
            }
            level += slope;
            rows.push((time, (random.u8(..10) > 0).then(|| level + random.i64(0..spread))));
        }
        let call = format!("percentile_cont(v, {fraction:?})");
        let counted = format!("WINDOW(WIDTH {length} MESSAGES STEP 1 MESSAGES)");
        let sql = match seed % 3 {
            0 => format!("SELECT count(*) AS n, {call} AS p FROM s GROUP BY {counted}"),
            1 => format!("SELECT count(*) AS n, {call} AS p FROM s GROUP BY SlidingWindow(ms, {length})"),
            _ => format!(
                "SELECT count(*) OVER (RANGE {0}ms) AS n, {call} OVER (RANGE {0}ms) AS p FROM s",
                length + 1
            ),
        };
        let mut want = Vec::new();
        for (last, (time, _)) in rows.iter().enumerate() {
            let first = match seed % 3 {
                0 => (last + 1).checked_sub(length as usize),
                _ => Some(rows.partition_point(|(earlier, _)| *earlier < time - length)),
            };
            let Some(first) = first else { continue };
            let mut sorted: Vec<_> = rows[first..=last].iter().filter_map(|(_, value)| *value).collect();
            sorted.sort_unstable();
            let percentile = sorted.len().checked_sub(1).map(|top| {
                let rank = fraction * top as f64;
                let (low, high) = (sorted[rank as usize] as f64, sorted[rank.ceil() as usize] as f64);
                low + (high - low) * rank.fract()
            });
            want.push(json!({"n": last + 1 - first, "p": percentile}));
        }
        let input: Vec<_> = rows.iter().map(|(time, value)| json!({"ts": time, "v": value})).collect();
        let restarts = if seed < 3 { Restarts::FromSnapshot } else { Restarts::Never };
        let got = Rig::new(plan_query(&sql, Some("ts"), 0, 1 << 20).unwrap(), restarts).answer(&input);
        assert_rows(&got, &want, format_args!("seed {seed}: {sql}"));
    }
}
