//! A server's image, between its feed, its saved record and the status.
//!
//! It reads no clock and touches no socket, so the crash simulation runs it too.

use std::cell::RefCell;

use super::config::Server;
use super::image::Image;
use crate::link::expiry::{Expiry, Moment, RowTime};
use crate::link::sending::omissions::{Omission, Omissions};
use crate::link::{Feed, Reporter, SavedRecord};

/// Connections read it while rows come in, and no borrow lasts over an await.
pub struct Served<'a> {
    server: &'a Server,
    image: RefCell<Image<'a>>,
    omissions: RefCell<Omissions>,
    saved: SavedRecord,
    reporter: Reporter,
}

impl<'a> Served<'a> {
    /// Call [`Served::take_rows`] before the first request, or a client may see a value again that
    /// had been replaced before a crash.
    pub fn new(
        server: &'a Server,
        feed: &Feed,
        saved: SavedRecord,
        reporter: &Reporter,
        now: Moment,
    ) -> Self {
        reporter.count("values_refused", 0);
        // The record is another link's if the sink had another type. Then there are no values yet.
        let values = postcard::from_bytes(&saved.get()).unwrap_or_default();
        let expiry = Expiry::of_feed(server.expires, feed, now);
        let image = Image::new(&server.registers, values, |value| {
            expiry.deadline_ms(RowTime { ts: value.ts, is_unsynced: value.unsynced, is_inherited: true })
        });
        let omissions = RefCell::new(Omissions::new(reporter));
        Served { server, image: RefCell::new(image), omissions, saved, reporter: reporter.clone() }
    }

    /// Takes every row that has been committed.
    pub async fn take_rows(&self, feed: &mut Feed, now: Moment) {
        let end = feed.end();
        let expiry = Expiry::of_feed(self.server.expires, feed, now);
        let mut last = None;
        while let Some((position, record)) = feed.peek().await {
            if let Some(deadline_ms) = expiry.row_deadline_ms(position, &record) {
                for refusal in self.image.borrow_mut().update(&record, deadline_ms, now.wall_ms) {
                    self.reporter.problem("values_refused", 1, refusal);
                }
                self.reporter.reading();
                self.reporter.count("rows_sent", 1);
            } else {
                self.omissions.borrow_mut().count(position, &record, Omission::Expired);
            }
            feed.advance();
            last = Some(position);
            if position + 1 >= end {
                break;
            }
        }
        if let Some(position) = last {
            let values = self.image.borrow().save();
            self.saved.set(postcard::to_stdvec(&values).expect("writing to a Vec cannot fail"));
            feed.accept(position);
        }
    }

    /// See [`Image::answer`].
    pub fn answer(&self, request: &[u8], now: Moment) -> Vec<u8> {
        self.image.borrow().answer(request, now.monotonic_ms)
    }
}
