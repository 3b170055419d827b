//! One source's share of a broker's messages: decoding them, and its decoder's saved state.

use std::fmt::Display;

use weir_engine::diagnostic::abridged;
use weir_engine::plan::Plan;
use weir_engine::report::StreamId;
use weir_engine::run::{Engine, Meta};
use weir_engine::time::TimeField;
use weir_engine::value::Row;
use weir_engine::value::columns::Columns;

use super::cpu_limit::CpuLimit;
use super::egress::Egress;
use super::saved::{self, Finding};
use crate::codecs::{Decoded, Decoder, Payload, Rows};
use crate::link::Message;
use crate::link::wiring::{Source, Subscription};
use crate::observe::snapshot::StateMemory;
use crate::observe::text::counted;
use crate::store::{Disk, Error, StateKind, Store};

/// So much of a payload that fails is shown.
const SAMPLE_BYTES: usize = 400;

pub struct Subscriber {
    pub stream: StreamId,
    name: String,
    subscription: Subscription,
    decoder: Box<dyn Decoder>,
    columns: Columns,
    time_field: Option<TimeField>,
    added_columns: Row,
}

impl Subscriber {
    pub fn new(source: &Source, subscription: &Subscription, plan: &Plan, out: &mut Egress) -> Subscriber {
        let stream = plan.stream(source.name()).expect("every source is a stream");
        let columns = plan.streams()[stream].columns.clone();
        out.streams[stream].is_shown_whole = columns != Columns::All;
        Subscriber {
            stream,
            name: source.name().into(),
            subscription: subscription.clone(),
            decoder: subscription.decoder.fresh(),
            columns,
            time_field: source.spec.time_field.clone(),
            added_columns: source.spec.added_columns.clone(),
        }
    }

    pub fn patterns(&self) -> Vec<&str> {
        self.subscription.topics.patterns()
    }

    /// The link has already counted what a source skips.
    pub fn take(
        &mut self,
        message: &Message,
        limit: &mut CpuLimit,
        row: &mut Row,
        engine: &mut Engine,
        out: &mut Egress,
    ) {
        let Message { topic, payload: bytes, qos, retain, packet_id, .. } = *message;
        let topics = &self.subscription.topics;
        if bytes.is_empty() || !topics.takes(message) {
            return;
        }
        let stream = self.stream;
        out.taps.set_topic(stream, topic);
        let meta = Meta { topic, qos, message_id: packet_id.unwrap_or(0), retain };
        let payload = Payload { topic, bytes, arrived_ms: out.now.wall_ms };
        let mut rows = 0;
        let mut each = |decoded: Decoded| match decoded {
            Ok(row) if limit.admits_row() => {
                rows += 1;
                topics.add_columns(topic, row);
                engine.push(stream, row, Some(&meta), out.now, out);
            }
            Ok(_) => {
                let why = "a row is dropped, since the rules have spent 10 s of CPU time on its message";
                engine.reject(stream, &why, out);
            }
            Err(cause) => reject(stream, cause, &payload, engine, out),
        };
        match self.decoder.decode(&payload, &mut Rows::new(&self.columns, row, &mut each)) {
            Ok(()) => self.show_whole(&payload, row, out),
            Err(cause) => reject(stream, &cause, &payload, engine, out),
        }
        tracing::debug!("source {}: {} from {topic}", self.name, counted(rows, "row"));
        if self.decoder.state().is_some_and(|state| state.has_changes()) {
            out.schedule.change(out.now.monotonic_ms);
        }
    }

    /// People watch a source to learn its columns, so they get those that decoding skipped as well.
    fn show_whole(&mut self, payload: &Payload, row: &mut Row, out: &mut Egress) {
        let output = &mut out.streams[self.stream];
        output.activity.last_row_at = Some(out.now.wall_ms);
        if !output.is_shown_whole || !out.taps.wants(self.stream) {
            return;
        }
        let mut each = |decoded: Decoded| {
            // With every column it may pass the limit on a row's size, and then it is not shown.
            let Ok(row) = decoded else { return };
            self.subscription.topics.add_columns(payload.topic, row);
            row.fill_from(&self.added_columns);
            let ts = self.time_field.as_ref().and_then(|field| field.read(row)).unwrap_or(out.now.wall_ms);
            out.show(self.stream, ts, row);
        };
        let _too_large = self.decoder.decode(payload, &mut Rows::new(&Columns::All, row, &mut each));
    }

    pub fn memory(&self) -> Option<StateMemory> {
        let state = self.decoder.state()?;
        Some(StateMemory { used_bytes: state.used_bytes() as u64, cap_bytes: state.cap_bytes() as u64 })
    }

    /// A broker's name has no slash, so this cannot be taken for its session.
    fn owner(&self) -> String {
        format!("source/{}", self.name)
    }

    pub fn save(&mut self, store: &mut Store) -> Result<(), Error> {
        let Some(state) = self.decoder.state_mut().filter(|state| state.has_changes()) else { return Ok(()) };
        let (record, is_whole) = state.save();
        store.save(StateKind::Link, &self.owner(), &record, is_whole)
    }

    /// Returns to the last commit. State that cannot be read is kept aside.
    pub fn restore(&mut self, store: &mut Store, disk: &dyn Disk) -> Result<Option<Finding>, Error> {
        let owner = self.owner();
        self.decoder = self.subscription.decoder.fresh();
        let Some(state) = self.decoder.state_mut() else { return Ok(None) };
        let Err(cause) = store.restore(StateKind::Link, &owner, |record| state.restore(record))? else {
            return Ok(None);
        };
        self.decoder = self.subscription.decoder.fresh();
        let path = disk.keep_state(&owner, &saved::export(store, StateKind::Link, &owner)?)?;
        store.forget(StateKind::Link, &owner)?;
        let message = format!("{} starts afresh, since its saved state is unreadable: {cause}", self.name);
        Ok(Some(Finding::Kept { path, message }))
    }
}

fn reject(stream: StreamId, cause: &dyn Display, payload: &Payload, engine: &mut Engine, out: &mut Egress) {
    let start = &payload.bytes[..payload.bytes.len().min(SAMPLE_BYTES)];
    let sample = abridged(&String::from_utf8_lossy(start), 100);
    engine.reject(stream, &format_args!("{cause}, on {}: {sample}", abridged(payload.topic, 80)), out);
}
