//! What a query means, apart from how it is spelt. Saved state is tied to this form.
//!
//! It is made from the tree, so case, comments, backticks, spare parentheses and the unit of a
//! duration play no part. The form of a query that a release accepts must never change: a new clause
//! adds a part under a new label, and only where the query has that clause.

use std::collections::BTreeSet;

use serde::Serialize;
use weir_core::time::Period;
use weir_core::window::Bounds;

use super::ast::{Expr, From, Moving, Node, Over, Query, Window, WindowKind};
use crate::value::Text;

#[derive(Default)]
pub struct NormalForm {
    bytes: Vec<u8>,
    /// The names of the stream of the query in hand, if it has no join. `name.*` is then the same as `*`.
    qualifiers: Vec<Text>,
}

impl NormalForm {
    pub fn of(query: &Query) -> NormalForm {
        let mut form = NormalForm::default();
        form.query(query);
        form
    }

    /// Adds a fact. The planner adds those about a query's input.
    pub fn part(&mut self, label: &str, content: impl Serialize) {
        postcard::to_io(&(label, content), &mut self.bytes).expect("a part is plain data");
    }

    pub fn period(&mut self, label: &str, period: Option<Period>) {
        match period {
            Some(Period::Fixed(ms)) => self.part(label, ("ms", ms)),
            Some(Period::Months(months)) => self.part(label, ("months", months)),
            None => {}
        }
    }

    pub fn fingerprint(&self) -> u64 {
        weir_core::digest::of_bytes(&self.bytes)
    }

    fn query(&mut self, query: &Query) {
        let names = query.only_stream().into_iter().chain(&query.from_alias);
        let qualifiers = names.filter(|_| query.joins.is_empty()).map(|name| name.text.clone()).collect();
        let outer_qualifiers = std::mem::replace(&mut self.qualifiers, qualifiers);
        for field in &query.fields {
            self.part("field", (field.alias.as_ref().map(|alias| &alias.text), field.invisible));
            self.expr(&field.expr);
        }
        match &query.from {
            From::Streams(names) => {
                for name in names.iter().map(|name| &name.text).collect::<BTreeSet<_>>() {
                    self.part("from", name);
                }
            }
            From::Subquery(inner) => {
                self.part("subquery", ());
                self.query(inner);
            }
        }
        self.part("as", query.from_alias.as_ref().map(|alias| &alias.text));
        for join in &query.joins {
            self.part("join", (join.kind, &join.name.text, join.alias.as_ref().map(|alias| &alias.text)));
            self.clause("on", &join.on);
        }
        self.clause("where", &query.condition);
        self.clause("key", &query.keys);
        if let Some(window) = &query.window {
            self.window(window);
        }
        self.clause("having", &query.having);
        for (key, is_descending) in &query.order {
            self.part("order", is_descending);
            self.expr(key);
        }
        self.part("limit", query.limit);
        self.qualifiers = outer_qualifiers;
    }

    fn clause<'a>(&mut self, label: &str, exprs: impl IntoIterator<Item = &'a Expr>) {
        for expr in exprs {
            self.part(label, ());
            self.expr(expr);
        }
    }

    fn expr(&mut self, expr: &Expr) {
        match &expr.node {
            Node::Literal(value) => self.part("literal", value),
            Node::Name(name) => self.part("name", name),
            Node::Star { of, except, replace } => {
                self.part("star", (except, replace));
                let is_stream =
                    |of: &Expr| matches!(&of.node, Node::Name(name) if self.qualifiers.contains(name));
                let object = of.as_deref().filter(|of| !is_stream(of));
                self.clause("members of", object);
            }
            Node::Key { name, arrow } => self.part("member", (name, arrow)),
            Node::Operator(operator) => self.part("operator", operator),
            Node::Call(call) => {
                self.part("call", &call.name.text);
                self.over(call.over.as_ref());
            }
        }
        self.part("operands", expr.operands.len() as u64);
        for operand in &expr.operands {
            self.expr(operand);
        }
    }

    fn over(&mut self, over: Option<&Over>) {
        let Some(over) = over else { return };
        self.clause("partition", &over.partition);
        for (key, is_descending) in &over.order {
            self.part("numbered by", is_descending);
            self.expr(key);
        }
        self.clause("when", &over.when);
        self.clause("until", &over.until);
        self.period("range", over.range);
    }

    fn window(&mut self, window: &Window) {
        let bounds = |bounds: &Bounds| (bounds.messages, bounds.duration_ms);
        match &window.kind {
            WindowKind::Hopping { length_ms, hop_ms } => self.part("hopping", (length_ms, hop_ms)),
            WindowKind::Sliding { length_ms, delay_ms } => self.part("sliding", (length_ms, delay_ms)),
            WindowKind::Session { max_ms, gap_ms } => self.part("session", (max_ms, gap_ms)),
            WindowKind::Count { rows, every } => self.part("count", (rows, every)),
            WindowKind::Width { width, step } => self.part("width", (bounds(width), bounds(step))),
            WindowKind::State { open, close } => {
                self.clause("opens", [open]);
                self.clause("closes", close.as_deref());
            }
            WindowKind::Moving(Moving { over, every, on, from, to, zone, hold }) => {
                self.part("moving", (from.map(|from| from.ms), to.map(|to| to.ms)));
                self.period("over", *over);
                self.period("every", *every);
                self.period("on", *on);
                if let Some(zone) = zone {
                    let offsets = [from, to].map(|date| date.is_some_and(|date| date.has_offset));
                    self.part("zone", (zone.text.to_ascii_lowercase(), offsets));
                }
                if let Some(hold) = hold {
                    self.part("hold", hold.length_ms);
                    self.clause("series", &hold.by);
                }
            }
        }
        self.clause("filter", &window.filter);
        self.over(window.over.as_ref());
    }
}
