use std::collections::BTreeMap;

use weir_core::aggregate::Aggregate;
use weir_core::analytic::CounterLimits;
use weir_core::time::{Period, floor_to};
use weir_core::window::calendar::{Calendar, CalendarWindow, Entry, Measure, Rules, Sample, Slot};
use weir_core::window::{
    Arrival, Context, Ending, GridShape, Lattice, Layout, Member, Results, Shape, Span, Window,
};
use weir_core::{Held, Losses, Number};

use crate::counters::Meter;
use crate::{Growing, restart};

type Value = Option<Number>;

const EVERY: i64 = 10;
const WRAP: i64 = 1000;
const MEASURES: [Measure; 3] = [Measure::TimeIn, Measure::Integral { unit_ms: 1 }, Measure::Increase];

/// Windows of this many slots.
struct Even(i64);

impl Calendar for Even {
    fn slot_at(&self, time: i64) -> Slot {
        let start = floor_to(time, EVERY);
        Slot { start, end: start + EVERY, window_start: start + EVERY - self.0 * EVERY }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Totals {
    time: i64,
    area: i64,
    increase: Option<i64>,
    rows: i64,
}

#[derive(Clone, Copy)]
struct Reading {
    time: i64,
    series: i64,
    group: i64,
    value: Option<i64>,
}

/// By the window's start and the group.
#[derive(Debug, Default, PartialEq)]
struct Table(BTreeMap<(i64, i64), Totals>);

impl Results<Value> for Table {
    fn group(&mut self, span: Span, key: &Value, aggregate: &dyn Fn(usize) -> Value) {
        let whole = |value: Value| value.map(|number| number.whole().unwrap() as i64);
        let measured = |lane: usize| whole(MEASURES[lane].result(|_| aggregate(lane)));
        let totals = Totals {
            time: measured(0).unwrap(),
            area: measured(1).unwrap_or(0),
            increase: measured(2),
            rows: whole(aggregate(3)).unwrap(),
        };
        assert!(self.0.last_key_value().is_none_or(|((start, _), _)| *start <= span.start));
        assert_eq!(self.0.insert((span.start, whole(*key).unwrap()), totals), None);
    }
}

fn context<'a>(
    aggregates: &'a [Aggregate],
    losses: &'a mut Losses,
    out: &'a mut dyn Results<Value>,
) -> Context<'a, Value> {
    let shape = &Shape::State { has_close: false };
    Context {
        shape,
        aggregates,
        tolerance_ms: 0,
        limit_bytes: usize::MAX,
        empty_results_left: 1000,
        losses,
        out,
    }
}

fn run(readings: &[Reading], hold_ms: i64, tolerance_ms: i64, random: &mut fastrand::Rng) -> Table {
    let rules = &Rules {
        calendar: &Even(1),
        range: i64::MIN..i64::MAX,
        emits_empty: false,
        hold_ms,
        measures: &MEASURES,
    };
    let aggregates = [Aggregate::Sum, Aggregate::Sum, Aggregate::Sum, Aggregate::Count];
    let mut window = CalendarWindow::<Value, Growing>::default();
    let mut table = Table::default();
    let mut losses = Losses::default();
    let cx = &mut Context { tolerance_ms, ..context(&aggregates, &mut losses, &mut table) };
    for reading in readings {
        let limits = CounterLimits::new(Some(Number::exact(WRAP)), None);
        let value = reading.value.map(Number::exact);
        let samples = [Some(Number::ZERO), value, value].map(|value| Sample { value, limits });
        let arguments = &mut [[Some(Number::ZERO), None]; 4];
        let group = &Some(Number::exact(reading.group));
        let series = &Some(Number::exact(reading.series));
        if !window.observe_quietly(reading.time, tolerance_ms, rules) {
            window.observe(reading.time, rules, cx);
        }
        window.push(
            &mut Entry { time: reading.time, group, series, samples: &samples, arguments },
            rules,
            cx,
        );
        let deadline = window.deadline(tolerance_ms, rules);
        assert!(deadline.is_none_or(|deadline| Some(deadline) > window.clock()), "a timer would spin");
        if random.u8(..10) == 0 {
            restart(&mut window);
        }
    }
    window.finish(None, rules, cx);
    assert_eq!(losses, Losses::default());
    table
}

/// Each series is in order. One may lag the others by up to `lag_ms`.
fn readings(random: &mut fastrand::Rng, lag_ms: i64) -> Vec<Reading> {
    let mut now = random.i64(-50..50);
    let mut latest = [i64::MIN; 3];
    let mut counts = [900; 3];
    let reading = |_| {
        now += [0, 1, 5, random.i64(0..15), random.i64(0..80)][random.usize(..5)];
        let series = random.usize(..3);
        latest[series] = latest[series].max(now - random.i64(0..=lag_ms));
        counts[series] = if random.u8(..20) == 0 { 0 } else { (counts[series] + random.i64(0..60)) % WRAP };
        let value = (random.u8(..6) > 0).then_some(counts[series]);
        Reading { time: latest[series], series: series as i64, group: random.i64(0..2), value }
    };
    (0..60).map(reading).collect()
}

/// Goes through every millisecond of every span, with the whole input at hand.
fn model(readings: &[Reading], hold_ms: i64) -> Table {
    let clock = readings.iter().map(|reading| reading.time).max().unwrap();
    let mut table = BTreeMap::<(i64, i64), Totals>::new();
    let mut meters = [(Meter::default(), 0); 3];
    for (at, reading) in readings.iter().enumerate() {
        let cell = |time| (floor_to(time, EVERY), reading.group);
        table.entry(cell(reading.time)).or_default().rows += 1;
        let next = readings[at + 1..].iter().find(|next| next.series == reading.series);
        for time in reading.time..next.map_or(clock, |next| next.time).min(reading.time + hold_ms) {
            let totals = table.entry(cell(time)).or_default();
            totals.time += 1;
            totals.area += reading.value.unwrap_or(0);
        }
        let Some(value) = reading.value else { continue };
        let (meter, read_ms) = &mut meters[reading.series as usize];
        let from = std::mem::replace(read_ms, reading.time);
        let Some(step) = meter.read(value, Some(WRAP)) else { continue };
        let mut share = |time, part| *table.entry(cell(time)).or_default().increase.get_or_insert(0) += part;
        let length = reading.time - from;
        if (1..=hold_ms).contains(&length) {
            for elapsed in 0..length {
                share(from + elapsed, step * (elapsed + 1) / length - step * elapsed / length);
            }
        } else {
            share(reading.time, step);
        }
    }
    Table(table)
}

#[test]
fn spans_and_shares_are_those_of_the_model() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let hold_ms = random.i64(1..60);
        let tolerance_ms = random.i64(0..3) * 12;
        let readings = readings(&mut random, tolerance_ms);
        assert_eq!(
            run(&readings, hold_ms, tolerance_ms, &mut random),
            model(&readings, hold_ms),
            "seed {seed}"
        );
    }
}

#[test]
fn periods_add_up_and_no_time_counts_twice_however_late_rows_are() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let hold_ms = random.i64(1..60);
        let mut readings = readings(&mut random, 50);
        for reading in &mut readings {
            reading.group = reading.series;
        }
        let table = run(&readings, hold_ms, 0, &mut random);
        let total = |table: &Table| table.0.values().filter_map(|totals| totals.increase).sum::<i64>();
        assert_eq!(total(&table), total(&model(&readings, hold_ms)), "seed {seed}");
        assert!(table.0.values().all(|totals| totals.time <= EVERY), "seed {seed}");
    }
}

#[derive(Default)]
struct Listing(Vec<(Span, Value, Value)>);

impl Results<Value> for Listing {
    fn group(&mut self, span: Span, key: &Value, aggregate: &dyn Fn(usize) -> Value) {
        self.0.push((span, *key, aggregate(0)));
    }
}

#[test]
fn without_a_hold_an_even_calendar_gives_what_a_grid_gives() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let slots = random.i64(1..4);
        let tolerance_ms = random.i64(0..3) * 12;
        let emits_empty = random.bool();
        let from = random.bool().then_some(200);
        let to = random.bool().then(|| random.i64(30..90) * EVERY);
        let lattice = Some(Lattice { anchor: 0, every: Period::Fixed(EVERY) });
        let layout = Layout { lattice, over: Period::Fixed(slots * EVERY), from, to };
        let shape = &Shape::Grid(GridShape { layout, emits_empty, ending: Ending::NextBoundary });
        let range = from.unwrap_or(i64::MIN)..to.unwrap_or(i64::MAX);
        let rules = &Rules { calendar: &Even(slots), range, emits_empty, hold_ms: 0, measures: &[] };
        let [mut listing, mut expected] = [Listing::default(), Listing::default()];
        let [losses, grid_losses] = &mut [Losses::default(); 2];
        let cx = &mut Context { tolerance_ms, ..context(&[Aggregate::Sum], losses, &mut listing) };
        let grid_cx =
            &mut Context { shape, tolerance_ms, ..context(&[Aggregate::Sum], grid_losses, &mut expected) };
        let mut window = CalendarWindow::<Value, Growing>::default();
        let mut grid = Window::<Value, Growing>::new(shape);
        for Reading { time, group, value, .. } in readings(&mut random, 40) {
            let key = &Some(Number::exact(group)).filter(|_| !emits_empty);
            let arguments = &mut [[value.map(Number::exact), None]];
            let member = Some(Member { key, arguments });
            grid.observe(time, grid_cx);
            let _ =
                grid.push(&Arrival { time, member, opens: false, closes: false, partition: key }, grid_cx);
            window.observe(time, rules, cx);
            window.push(&mut Entry { time, group: key, series: key, samples: &[], arguments }, rules, cx);
        }
        grid.finish(grid_cx);
        window.finish(None, rules, cx);
        assert_eq!(listing.0, expected.0, "seed {seed}");
    }
}

#[test]
fn a_flood_of_series_keeps_to_the_limit_and_is_counted() {
    let measures = &[Measure::Increase];
    let rules =
        &Rules { calendar: &Even(1), range: i64::MIN..i64::MAX, emits_empty: false, hold_ms: 500, measures };
    let mut window = CalendarWindow::<Value, Growing>::default();
    let mut listing = Listing::default();
    let mut losses = Losses::default();
    let cx = &mut Context { limit_bytes: 20_000, ..context(&[Aggregate::Sum], &mut losses, &mut listing) };
    for time in 0..2000 {
        let key = &Some(Number::exact(time % 300));
        let samples = &[Sample { value: Some(Number::exact(time)), ..Sample::default() }];
        window.observe(time, rules, cx);
        window.push(
            &mut Entry { time, group: key, series: key, samples, arguments: &mut [[None; 2]] },
            rules,
            cx,
        );
        assert!(window.heap_bytes() <= 20_000);
    }
    assert!(losses.keys > 0);
}

#[test]
fn a_step_back_of_the_clock_closes_the_windows_and_loses_no_rise() {
    let measures = &[Measure::Increase];
    let rules =
        &Rules { calendar: &Even(1), range: i64::MIN..i64::MAX, emits_empty: false, hold_ms: 50, measures };
    let mut window = CalendarWindow::<Value, Growing>::default();
    let mut listing = Listing::default();
    let mut losses = Losses::default();
    let cx = &mut context(&[Aggregate::Sum], &mut losses, &mut listing);
    for (time, count) in [(1005, 0), (1015, 10), (3, 17)] {
        let samples = &[Sample { value: Some(Number::exact(count)), ..Sample::default() }];
        window.realign(time, rules, cx);
        window.observe(time, rules, cx);
        window.push(
            &mut Entry { time, group: &None, series: &None, samples, arguments: &mut [[None; 2]] },
            rules,
            cx,
        );
    }
    window.finish(None, rules, cx);
    let shares: Vec<_> =
        listing.0.iter().map(|(span, _, share)| (span.start, share.unwrap().to_f64())).collect();
    assert_eq!(shares, [(1000, 5.0), (1010, 5.0), (0, 7.0)]);
}

#[test]
fn at_the_limit_a_window_stops_waiting_and_the_periods_still_add_up() {
    let measures = &[Measure::Increase];
    let rules = &Rules {
        calendar: &Even(1),
        range: i64::MIN..i64::MAX,
        emits_empty: false,
        hold_ms: 50_000,
        measures,
    };
    let mut window = CalendarWindow::<Value, Growing>::default();
    let mut listing = Listing::default();
    let mut losses = Losses::default();
    let cx = &mut Context { limit_bytes: 100_000, ..context(&[Aggregate::Sum], &mut losses, &mut listing) };
    // One meter is silent for long, and then all five are.
    let busy = (0..10_000).map(|time| (time, if time == 0 { 4 } else { time % 4 }));
    let mut first = [None; 5];
    for (time, meter) in busy.chain((0..5).map(|meter| (40_000, meter))) {
        first[meter as usize].get_or_insert(time);
        let key = &Some(Number::exact(meter));
        let samples = &[Sample { value: Some(Number::exact(time)), ..Sample::default() }];
        if !window.observe_quietly(time, 0, rules) {
            window.observe(time, rules, cx);
        }
        window.push(
            &mut Entry { time, group: key, series: key, samples, arguments: &mut [[None; 2]] },
            rules,
            cx,
        );
    }
    window.finish(None, rules, cx);
    let total: i128 = listing.0.iter().filter_map(|(.., share)| share.and_then(Number::integer)).sum();
    assert_eq!(total, first.iter().flatten().map(|time| i128::from(40_000 - time)).sum());
    assert!(losses.keys > 0 && losses.values == 0, "{losses:?}");
}
