//! The targets of `fuzz/run`. Compiled only for fuzzing. A panic is a finding.

use std::convert::Infallible;
use std::fmt::Display;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use weir_engine::diagnostic::SourceText;
use weir_engine::json;
use weir_engine::nodes::rule::RuleSpec;
use weir_engine::plan::Plan;
use weir_engine::plan::spec::{SourceSpec, Spec, argument};
use weir_engine::report::{StreamId, StreamKind};
use weir_engine::run::{Engine, Output, Record, Stamp};
use weir_engine::time::{Now, TimeField, TimeFormat};
use weir_engine::value::columns::Columns;
use weir_engine::value::{Row, Value};

use crate::codecs::postcard;
use crate::config::Tree;
use crate::connectors;
use crate::files::{CsvOptions, Next, Recording, csv, encoding};
use crate::link::recent::RecentMessages;
use crate::record::Records;
use crate::rollout;

pub type Target = fn(&[u8]);

/// A new target is a function and a line here.
const TARGETS: &[(&str, Target)] = &[
    // In the order of the alphabet.
    ("bundle", bundle),
    ("config", config),
    ("csv", csv),
    ("formats", crate::codecs::fuzz::formats),
    ("modbus", connectors::modbus::fuzz::frames),
    ("mqtt", connectors::mqtt::client::fuzz::packets),
    ("payload", payload),
    ("recording", recording),
    ("sql", sql),
    ("state", state),
    ("sunspec", connectors::modbus::fuzz::sunspec),
];

/// The target that `WEIR_FUZZ` names.
pub fn chosen_target() -> Target {
    let wanted = std::env::var("WEIR_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("WEIR_FUZZ names a target").1
}

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = std::env::temp_dir().join(format!("weir-fuzz-{}", std::process::id()));
    std::fs::create_dir(&folder).expect("a scratch folder");
    folder
});

const START_MS: i64 = 1_714_982_400_000;

/// A query over the stream `demo`, and then its input, a payload a line.
fn sql(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    let (query, payloads) = text.split_once('\n').unwrap_or((text, ""));
    for time_field in [None, Some(TimeField { name: "ts".into(), format: TimeFormat::default() })] {
        let source = SourceSpec {
            name: argument("", "demo"),
            time_field,
            max_future_ms: 1 << 36,
            columns: None,
            is_time_optional: false,
            added_columns: Default::default(),
        };
        let rule =
            RuleSpec { memory_bytes: 64 << 10, ..RuleSpec::new(argument("", "out"), argument("sql", query)) };
        let plan = match Plan::new(&Spec {
            sources: vec![source],
            nodes: vec![Arc::new(rule)],
            ..Spec::default()
        }) {
            Ok(plan) => Arc::new(plan),
            Err(diagnostic) => return show(diagnostic),
        };
        let mut restored = Engine::new(plan.clone(), 0);
        for saved in run(&plan, payloads.lines(), 700) {
            saved.restore(&saved.bytes, &mut restored).expect("what was saved can be restored");
        }
    }
}

/// An MQTT payload, and the same bytes as a postcard message from a gateway.
fn payload(bytes: &[u8]) {
    let mut one_column = Columns::NONE;
    one_column.add("temperature");
    let [all, projected] = [Columns::All, one_column].map(|columns| {
        let mut temperatures = Vec::new();
        json::decode_payload(bytes, &columns, &mut Row::new(), |row| {
            temperatures.push(row.get("temperature").cloned());
            for (_, value) in row.iter() {
                black_box(TimeFormat::default().read(value));
            }
        })
        .map(|()| temperatures)
        .map_err(show)
    });
    if let (Ok(all), projected) = (all, projected) {
        assert_eq!(Ok(all), projected, "skipping columns changes the others");
    }
    if let Ok(Ok(value)) = str::from_utf8(bytes).map(json::parse) {
        let written = json::to_string(&value);
        serde_json::from_str::<serde::de::IgnoredAny>(&written).expect("what is written is JSON");
        assert_eq!(json::parse(&written).map(|again: Value| json::to_string(&again)), Ok(written));
    }
    let _ = postcard::read(bytes, |_, record| {
        serde_json::from_str::<serde::de::IgnoredAny>(record.values).expect("what is decoded is JSON");
    });
}

/// CSV, split whole and then in pieces of a few bytes, and read as a sheet.
fn csv(bytes: &[u8]) {
    // csv-core drops a byte order mark only if it comes in one piece. Files lose theirs before that.
    if bytes.starts_with("\u{feff}".as_bytes()) {
        return;
    }
    let split = |piece_bytes: usize| {
        let mut reader = csv::Reader::new(csv::separators(bytes)[0]);
        let mut records = Vec::new();
        let mut rest = bytes;
        loop {
            let offered = piece_bytes.min(rest.len());
            let mut piece = &rest[..offered];
            let fed = reader.feed(&mut piece);
            rest = &rest[offered - piece.len()..];
            let record = reader.record();
            match fed {
                csv::Fed::Record => {
                    records.push((record.line, record.cells().map(Vec::from).collect::<Vec<_>>()))
                }
                csv::Fed::More => {}
                csv::Fed::End | csv::Fed::TooLong => return records,
            }
        }
    };
    assert_eq!(split(usize::MAX), split(1 + bytes.len() % 7), "the size of reads changes the records");
    let source = Arc::new(SourceText { name: "list.csv".into(), text: encoding::decode(bytes).0 });
    for row in csv::Sheet::open(&source, |cells| cells.len() > 1).into_iter().flatten() {
        for cell in row.cells {
            let written = &source.text[cell.place.range];
            assert!(written.is_empty() || written == cell.text, "a cell's place holds another text");
        }
    }
}

/// A file given to `weir query`, in any format.
fn recording(bytes: &[u8]) {
    let path = FOLDER.join("recording");
    std::fs::write(&path, bytes).expect("a scratch file");
    let mut recording = Recording::open(&path, &CsvOptions::default()).expect("a scratch file");
    let mut row = Row::new();
    loop {
        match recording.next(&mut row) {
            Ok(Next::Row) => {
                for (_, value) in row.iter() {
                    black_box(TimeFormat::default().read(value));
                }
            }
            Ok(Next::Bad(_)) => assert!(recording.line() <= 1 + bytes.len() as u64, "a line is miscounted"),
            Ok(Next::Drained) => recording.fill(None).expect("a scratch file"),
            Ok(Next::End) | Err(_) => return,
        }
    }
}

fn bundle(bytes: &[u8]) {
    thread_local!(static LOCAL: crate::setup::Setup = rollout::fuzz::gateway(&FOLDER));
    LOCAL.with(|local| rollout::fuzz::bundle(bytes, local));
}

/// A config, then optionally a NUL byte and `map.csv`: a register map, a device list or a table.
fn config(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if toml::from_str(&text).is_ok_and(|table| names_a_file_elsewhere("", &table)) {
        return;
    }
    std::fs::write(FOLDER.join("map.csv"), parts.next().unwrap_or_default()).expect("a scratch file");
    let planned = Tree::parse(&text, &FOLDER).and_then(connectors::read).and_then(|(config, _)| {
        config.warnings.iter().for_each(show);
        Plan::new(&config.spec)
    });
    planned.map_or_else(show, |plan| plan.warnings().iter().for_each(show));
}

/// The fuzzer must not make the config reader open this machine's files.
fn names_a_file_elsewhere(key: &str, value: &toml::Value) -> bool {
    match value {
        toml::Value::Table(table) => table.iter().any(|(inner, value)| {
            names_a_file_elsewhere(if key.ends_with("_files") { key } else { inner }, value)
        }),
        toml::Value::Array(items) => items.iter().any(|item| names_a_file_elsewhere(key, item)),
        toml::Value::String(path) => {
            (matches!(key, "map" | "units") || key.contains("file")) && path.contains('/')
        }
        _ => false,
    }
}

/// Stored bytes whose checksum happens to fit. Random bytes would seldom get far into a rule's state, so
/// there the input is a choice of a real record, and then edits to it: two bytes of place and a new byte.
fn state(bytes: &[u8]) {
    static REAL: LazyLock<(Arc<Plan>, Vec<Saved>)> = LazyLock::new(|| {
        let text = include_str!("../../tests/fixtures/format-1/weir.toml");
        let spec =
            Tree::parse(text, Path::new("")).and_then(connectors::read).expect("a valid fixture").0.spec;
        let plan = Arc::new(Plan::new(&spec).expect("a valid fixture"));
        let reading = |n: i64| {
            let (ts, dev, v, ok) = (START_MS + n * 80_000_000, n % 3, n * 37 % 100, n % 4 == 0);
            format!(
                r#"{{"n":{n},"ts":{ts},"dev":"d{dev}","v":{v}.5,"ok":{ok},"tag":[{v}],"note":"{n:030}"}}"#
            )
        };
        let readings: Vec<String> = (0..24).map(reading).collect();
        let saved = run(&plan, readings.iter().map(String::as_str), 80_000_000);
        (plan, saved)
    });
    let _ = RecentMessages::default().restore(bytes);
    black_box(Records(bytes).count());

    let (plan, records) = &*REAL;
    let [low, high, edits @ ..] = bytes else { return };
    let (earlier, later) = records.split_at(usize::from(u16::from_le_bytes([*low, *high])) % records.len());
    let chosen = &later[0];
    let mut damaged = chosen.bytes.clone();
    for [low, high, byte] in edits.as_chunks().0 {
        // The top bit of the place asks for an insertion.
        let at = usize::from(u16::from_le_bytes([*low, high & 0x7f])) % (damaged.len() + 1);
        match damaged.get_mut(at) {
            Some(old) if high & 0x80 == 0 => *old = *byte,
            _ => damaged.insert(at, *byte),
        }
    }
    let mut engine = Engine::new(plan.clone(), 0);
    let snapshot = earlier.iter().rfind(|saved| saved.stream == chosen.stream && saved.is_snapshot);
    if let Some(snapshot) = snapshot.filter(|_| !chosen.is_snapshot) {
        snapshot.restore(&snapshot.bytes, &mut engine).expect("what was saved can be restored");
    }
    let _ = chosen.restore(&damaged, &mut engine);
}

struct Saved {
    stream: String,
    is_snapshot: bool,
    bytes: Vec<u8>,
}

impl Saved {
    fn restore(
        &self,
        bytes: &[u8],
        engine: &mut Engine,
    ) -> Result<weir_engine::saved::journal::Replay, weir_engine::saved::journal::Unreadable> {
        engine.restore(
            &self.stream,
            if self.is_snapshot { Record::Snapshot(bytes) } else { Record::Journal(bytes) },
        )
    }
}

/// Gives each payload to every source, `step_ms` apart, and returns all that the engine saved on the way.
fn run<'a>(plan: &Arc<Plan>, payloads: impl Iterator<Item = &'a str>, step_ms: i64) -> Vec<Saved> {
    let (mut engine, mut records) = (Engine::new(plan.clone(), 0), Vec::new());
    for (count, payload) in (0..).zip(payloads) {
        let now = Now::virtual_at(START_MS + count * step_ms);
        for (id, stream) in plan.streams().iter().enumerate() {
            if stream.kind == StreamKind::Source {
                let push = |row: &mut Row| engine.push(id, row, None, now, &mut Discard);
                let _ = json::decode_payload(payload.as_bytes(), &Columns::All, &mut Row::new(), push);
            }
            assert!(engine.state_bytes(id) <= stream.memory_bytes, "a state is over its cap");
        }
        let Ok(()) = engine.save(count % 4 == 0, &mut |id, record| {
            let (Record::Snapshot(bytes) | Record::Journal(bytes)) = record;
            let is_snapshot = matches!(record, Record::Snapshot(_));
            records.push(Saved { stream: id.stream.into(), is_snapshot, bytes: bytes.into() });
            Ok::<_, Infallible>(())
        });
    }
    records
}

struct Discard;

impl Output for Discard {
    fn row(&mut self, _: StreamId, _: Stamp, _: &Row) {}

    fn trouble(&mut self, _: StreamId, message: &dyn Display) {
        show(message);
    }
}

/// Wording an error is code that can fail too.
fn show(message: impl Display) {
    black_box(message.to_string());
}
