//! What the fleet's link and the service pass to each other.

use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, watch};

use super::lock;
use crate::fleet::bundle::Bundle;
use crate::fleet::status::Report;

#[derive(Clone, Default)]
pub struct Mailbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    bundle: Mutex<Option<Bundle>>,
    arrival: Notify,
    report: watch::Sender<Option<Report>>,
    /// How many probes the service has asked for, and the last that the broker has answered.
    asked: watch::Sender<u64>,
    answered: watch::Sender<u64>,
}

impl Mailbox {
    /// Leaves a bundle for the service. Of two that wait, the higher version stays.
    pub fn deliver(&self, bundle: Bundle) {
        let mut waiting = lock(&self.0.bundle);
        if waiting
            .as_ref()
            .is_none_or(|other| other.signer != bundle.signer || other.version < bundle.version)
        {
            *waiting = Some(bundle);
        }
    }

    /// Tells the service to look for a bundle.
    pub fn ring(&self) {
        self.0.arrival.notify_one();
    }

    /// Safe to cancel.
    pub async fn next_bundle(&self) -> Bundle {
        loop {
            self.0.arrival.notified().await;
            if let Some(bundle) = lock(&self.0.bundle).take() {
                return bundle;
            }
        }
    }

    /// Only a change is published.
    pub fn set_report(&self, report: Option<Report>) {
        if *self.0.report.borrow() != report {
            self.0.report.send_replace(report);
        }
    }

    pub fn reports(&self) -> watch::Receiver<Option<Report>> {
        self.0.report.subscribe()
    }

    /// Ends once the broker has answered something that was sent after this call.
    pub async fn probe(&self) {
        self.0.asked.send_modify(|count| *count += 1);
        let number = *self.0.asked.borrow();
        let mut answers = self.0.answered.subscribe();
        let _answered = answers.wait_for(|answered| *answered >= number).await;
    }

    pub fn probes(&self) -> watch::Receiver<u64> {
        self.0.asked.subscribe()
    }

    pub fn answer_probe(&self, number: u64) {
        self.0.answered.send_replace(number);
    }
}
