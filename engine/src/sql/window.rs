//! GROUP BY and its windows.

use weir_core::time::{MAX_MS, Period};
use weir_core::window::Bounds;

use super::ast::{Date, Expr, Hold, Moving, Name, Window, WindowKind};
use super::lexer::Token;
use super::parser::Parser;
use super::{Result, Span, SqlError};
use crate::time::{has_offset, parse_iso};

const WINDOWS: [&str; 7] = [
    "TumblingWindow",
    "HoppingWindow",
    "SlidingWindow",
    "SessionWindow",
    "CountWindow",
    "StateWindow",
    "WINDOW",
];

const NAMED_UNITS: [(&str, i64); 5] =
    [("ms", 1), ("ss", 1_000), ("mi", 60_000), ("hh", 3_600_000), ("dd", 86_400_000)];

/// A count and one of `ms s m h d w mo y`.
pub fn period(count: u64, unit: &str) -> Option<Period> {
    let times = |size: i64| i64::try_from(count).ok()?.checked_mul(size);
    let period = match unit.to_ascii_lowercase().as_str() {
        "ms" => Period::Fixed(times(1)?),
        "s" => Period::Fixed(times(1_000)?),
        "m" => Period::Fixed(times(60_000)?),
        "h" => Period::Fixed(times(3_600_000)?),
        "d" => Period::Fixed(times(86_400_000)?),
        "w" => Period::Fixed(times(604_800_000)?),
        "mo" => Period::Months(times(1)?),
        "y" => Period::Months(times(12)?),
        _ => return None,
    };
    Some(period).filter(|period| period.nominal_ms() <= MAX_MS)
}

impl Parser<'_> {
    /// What follows GROUP.
    pub fn grouping(&mut self) -> Result<(Vec<Expr>, Option<Window>)> {
        self.expect("BY")?;
        let (start, mut keys, mut window) = (self.span().start, Vec::new(), None);
        self.list(|parser| {
            let Some(name) = WINDOWS.into_iter().find(|name| parser.is_at(0, name) && parser.is_at(1, "("))
            else {
                return parser
                    .refuse_misspelt_window()
                    .and_then(|()| parser.expression())
                    .map(|key| keys.push(key));
            };
            match window.replace(parser.window(name)?).and(window.as_ref()) {
                Some(second) => {
                    Err(SqlError::new(&second.span, "a query has at most one window").help("use a subquery"))
                }
                None => Ok(()),
            }
        })?;
        if window.is_none() {
            return Err(SqlError::new(&self.span_from(start), "GROUP BY needs a window").help(
                "add one, such as TumblingWindow(ss, 10), or use OVER (PARTITION BY ...) for running values",
            ));
        }
        Ok((keys, window))
    }

    fn refuse_misspelt_window(&self) -> Result<()> {
        match self.peek() {
            Token::Word(word)
                if self.is_at(1, "(")
                    && word.to_ascii_lowercase().contains("wind")
                    && !word.contains('_') =>
            {
                Err(SqlError::new(&self.span(), format!("unknown window `{word}`")).suggest(word, WINDOWS))
            }
            _ => Ok(()),
        }
    }

    fn window(&mut self, name: &str) -> Result<Window> {
        let start = self.span().start;
        self.advance();
        let kind = self.in_parentheses(|parser| match name {
            "WINDOW" if parser.is_at(0, "WIDTH") => parser.width_window(),
            "WINDOW" => parser.moving_window().map(WindowKind::Moving),
            "CountWindow" => parser.count_window(),
            "StateWindow" => Ok(WindowKind::State {
                open: parser.expression()?,
                close: parser.after(",", Self::expression)?.map(Box::new),
            }),
            _ => parser.time_window(name),
        })?;
        let (span, over) = (self.span_from(start), self.over()?);
        let filter = self.after("FILTER", |parser| {
            parser.in_parentheses(|parser| parser.expect("WHERE").and_then(|()| parser.expression()))
        })?;
        Ok(Window { kind, span, filter, over: if over.is_some() { over } else { self.over()? } })
    }

    /// A whole number of `unit`, from `least`.
    fn size(&mut self, unit: i64, least: i64) -> Result<i64> {
        let span = self.span();
        match i64::try_from(self.count("a whole number")?).ok().and_then(|count| count.checked_mul(unit)) {
            Some(size) if size < least => Err(SqlError::new(&span, "this size must be above zero")),
            Some(size) if size <= MAX_MS => Ok(size),
            _ => Err(SqlError::new(&span, "this size is too large")),
        }
    }

    fn time_window(&mut self, name: &str) -> Result<WindowKind> {
        let unit = NAMED_UNITS.into_iter().find(|(unit, _)| self.take(unit));
        let (_, unit) = unit.ok_or_else(|| self.unexpected("a time unit: ms, ss, mi, hh or dd"))?;
        self.expect(",")?;
        // A sliding window with a delay may look only ahead.
        let looks_ahead = name == "SlidingWindow" && self.is_at(1, ",");
        let length_ms = self.size(unit, if looks_ahead { 0 } else { 1 })?;
        let mut second = || self.expect(",").and_then(|()| self.size(unit, 1));
        Ok(match name {
            "TumblingWindow" => WindowKind::Hopping { length_ms, hop_ms: length_ms },
            "HoppingWindow" => WindowKind::Hopping { length_ms, hop_ms: second()? },
            "SessionWindow" => WindowKind::Session { max_ms: length_ms, gap_ms: second()? },
            _ => WindowKind::Sliding {
                length_ms,
                delay_ms: self.after(",", |parser| parser.size(unit, (length_ms == 0).into()))?.unwrap_or(0),
            },
        })
    }

    fn count_window(&mut self) -> Result<WindowKind> {
        let rows = self.size(1, 1)?;
        let start = self.span().end;
        match self.after(",", |parser| parser.size(1, 1))?.unwrap_or(rows) {
            every if every > rows => {
                Err(SqlError::new(&self.span_from(start), "the step is larger than the window"))
            }
            every => Ok(WindowKind::Count { rows, every }),
        }
    }

    fn duration(&mut self) -> Result<Period> {
        let found = if let Token::Measure(count, unit) = self.peek() { period(*count, unit) } else { None };
        let found = found.ok_or_else(|| {
            self.unexpected("a duration")
                .help("write a whole number and one of ms, s, m, h, d, w, mo or y with no space: 90s")
        })?;
        self.advance();
        Ok(found)
    }

    /// A duration above zero.
    pub fn length(&mut self) -> Result<Period> {
        let span = self.span();
        match self.duration()? {
            period if period.nominal_ms() == 0 => {
                Err(SqlError::new(&span, "this duration must be above zero"))
            }
            period => Ok(period),
        }
    }

    fn bounds(&mut self) -> Result<(Bounds, Span)> {
        let (start, mut bounds) = (self.span().start, Bounds::default());
        loop {
            let span = self.span();
            match self.peek() {
                Token::Number(_) if bounds.messages.is_none() && !self.is_at(2, "DURATION") => {
                    bounds.messages = Some(self.size(1, 1)?.unsigned_abs());
                    self.expect("MESSAGES")?;
                }
                Token::Measure(..) | Token::Number(_) if bounds.duration_ms.is_none() => {
                    let Period::Fixed(ms) = self.length()? else {
                        return Err(SqlError::new(&span, "WIDTH and STEP take no months or years")
                            .help("use WINDOW(EVERY 1mo)"));
                    };
                    bounds.duration_ms = Some(ms);
                    self.expect("DURATION")?;
                }
                _ if bounds == Bounds::default() => {
                    return Err(self.unexpected("`10 MESSAGES`, `30s DURATION` or both"));
                }
                _ => return Ok((bounds, self.span_from(start))),
            }
        }
    }

    fn width_window(&mut self) -> Result<WindowKind> {
        self.advance();
        let (width, span) = self.bounds()?;
        let (step, span) = self.after("STEP", Self::bounds)?.unwrap_or((width, span));
        if (step.messages.is_some() && width.messages.is_none())
            || (step.duration_ms.is_some() && width.duration_ms.is_none())
        {
            return Err(SqlError::new(&span, "STEP may use only the kinds of bound that WIDTH has"));
        }
        if step.messages > width.messages || step.duration_ms > width.duration_ms {
            return Err(SqlError::new(&span, "STEP may not exceed WIDTH"));
        }
        Ok(WindowKind::Width { width, step })
    }

    fn date(&mut self) -> Result<Date> {
        let found = match self.peek() {
            Token::String(text) => parse_iso(text).map(|ms| Date { ms, has_offset: has_offset(text) }),
            _ => None,
        };
        let found = found
            .ok_or_else(|| self.unexpected("a date or time in quotes, such as '2025-01-31T08:00:00Z'"))?;
        self.advance();
        Ok(found)
    }

    fn zone(&mut self) -> Result<Name> {
        let Token::String(text) = self.peek() else {
            return Err(self.unexpected("a time zone in quotes, such as 'Europe/Berlin'"));
        };
        let zone = Name { text: text.trim().into(), span: self.span() };
        self.advance();
        Ok(zone)
    }

    fn hold(&mut self) -> Result<Hold> {
        let span = self.span();
        let Period::Fixed(length_ms) = self.length()? else {
            return Err(SqlError::new(&span, "HOLD takes no months or years").help("write days, such as 31d"));
        };
        let by = self.after("BY", |parser| parser.list(Self::expression))?.unwrap_or_default();
        if !self.is_at(0, ")") {
            return Err(self.unexpected("`)`").help("HOLD goes last in the window"));
        }
        Ok(Hold { length_ms, by })
    }

    fn moving_window(&mut self) -> Result<Moving> {
        let (mut window, mut on_span, mut to_span) = (Moving::default(), 0..0, 0..0);
        loop {
            let start = self.span().start;
            if window.over.is_none() && self.take("OVER") {
                window.over = Some(self.length()?);
            } else if window.every.is_none() && self.take("EVERY") {
                window.every = Some(self.length()?);
            } else if window.on.is_none() && self.take("ON") {
                (window.on, on_span) = (Some(self.duration()?), self.span_from(start));
            } else if window.from.is_none() && self.take("FROM") {
                window.from = Some(self.date()?);
            } else if window.to.is_none() && self.take("TO") {
                (window.to, to_span) = (Some(self.date()?), self.span_from(start));
            } else if window.zone.is_none() && self.take("ZONE") {
                window.zone = Some(self.zone()?);
            } else if self.take("HOLD") {
                window.hold = Some(self.hold()?);
            } else if self.is_at(0, ")") {
                break;
            } else {
                return Err(self.unexpected("WIDTH, or OVER, EVERY, ON, FROM, TO, ZONE or HOLD"));
            }
        }
        match window {
            Moving { zone: Some(zone), every: None, .. } => {
                Err(SqlError::new(&zone.span, "ZONE needs EVERY"))
            }
            Moving { hold: Some(_), every: None, .. } => Err(SqlError::new(&self.span(), "HOLD needs EVERY")),
            Moving { on: Some(_), every: None, .. } => Err(SqlError::new(&on_span, "ON needs EVERY")),
            Moving { on: Some(on), every: Some(every), .. } if on.nominal_ms() > every.nominal_ms() => {
                Err(SqlError::new(&on_span, "ON may not be longer than EVERY"))
            }
            Moving { from: Some(from), to: Some(to), zone: None, .. } if to.ms <= from.ms => {
                Err(SqlError::new(&to_span, "TO must be after FROM"))
            }
            _ => Ok(window),
        }
    }
}
