//! The services of subscriptions, within a server's limits.

use std::time::Duration;

use bytes::Buf;
use opcua_types::{
    ByteString, ByteStringBody, CreateMonitoredItemsRequest, CreateSubscriptionRequest,
    DeleteMonitoredItemsRequest, DeleteSubscriptionsRequest, MonitoredItemCreateRequest, MonitoringMode,
    MonitoringParameters, NodeId, ObjectId, PublishRequest, StatusCode, SubscriptionAcknowledgement,
    TimestampsToReturn, VariableId,
};

use super::Fault;
use super::channel::call;
use super::session::Session;

/// How often a server with nothing to report is to say so.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// How long a server is to keep a subscription that gets no request.
const LIFETIME: Duration = Duration::from_secs(60);
/// Whatever a server makes of the intervals that it is asked for.
const LONGEST_KEEP_ALIVE: Duration = Duration::from_secs(3600);
const MAX_SUBSCRIPTIONS: usize = 20;

/// What a server is asked for. It may revise each.
#[derive(Clone, Copy)]
pub struct Pace {
    pub publishing: Duration,
    pub sample: Duration,
    pub queue: u32,
    pub changes_a_message: usize,
}

/// A node that the server watches.
#[derive(Clone, Copy)]
pub struct ItemId {
    subscription: u32,
    item: u32,
}

/// One answer to Publish. With no notifications, it is a keep-alive.
#[derive(Default)]
pub struct Message {
    /// Each is a DataChangeNotification, still encoded.
    pub notifications: Vec<ByteString>,
    /// How many messages before it never came.
    pub missed: u32,
}

struct Subscription {
    id: u32,
    has_items: bool,
    next_sequence: Option<u32>,
}

/// All the subscriptions of a session: one, or more where the server limits the size of each.
pub struct Subscriptions {
    all: Vec<Subscription>,
    pace: Pace,
    batch: usize,
    /// The longest that a sound server stays silent.
    pub keep_alive: Duration,
    to_acknowledge: Option<SubscriptionAcknowledgement>,
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

impl Subscriptions {
    pub async fn create(session: &mut Session, pace: Pace) -> Result<Subscriptions, Fault> {
        let limit = VariableId::Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall;
        let batch = session.batch_size(limit).await?;
        let mut subscriptions =
            Subscriptions { all: Vec::new(), pace, batch, keep_alive: Duration::ZERO, to_acknowledge: None };
        subscriptions.add_one(session).await?;
        Ok(subscriptions)
    }

    async fn add_one(&mut self, session: &mut Session) -> Result<(), Fault> {
        let intervals_in = |time: Duration| time.div_duration_f64(self.pace.publishing).ceil() as u32;
        let request = CreateSubscriptionRequest {
            request_header: session.channel.header(),
            requested_publishing_interval: milliseconds(self.pace.publishing),
            requested_lifetime_count: intervals_in(LIFETIME),
            requested_max_keep_alive_count: intervals_in(KEEP_ALIVE),
            max_notifications_per_publish: self.pace.changes_a_message as u32,
            publishing_enabled: true,
            priority: 0,
        };
        let created = call!(session.channel, CreateSubscription, request)?;
        let ms = created.revised_publishing_interval * f64::from(created.revised_max_keep_alive_count);
        let keep_alive = Duration::try_from_secs_f64(ms / 1000.0).unwrap_or(KEEP_ALIVE);
        self.keep_alive = keep_alive.clamp(self.keep_alive, LONGEST_KEEP_ALIVE);
        self.all.push(Subscription { id: created.subscription_id, has_items: false, next_sequence: None });
        Ok(())
    }

    /// Has the server watch these nodes, which come with their handles. Gives the outcome for each handle.
    pub async fn monitor(
        &mut self,
        session: &mut Session,
        mut nodes: Vec<(usize, NodeId)>,
    ) -> Result<Vec<(usize, Result<ItemId, StatusCode>)>, Fault> {
        const FULL: StatusCode = StatusCode::BadTooManyMonitoredItems;
        let mut outcomes = Vec::new();
        while !nodes.is_empty() {
            let count = self.batch.min(nodes.len());
            let results = match self.create_items(session, &nodes[..count]).await {
                Ok(results) => results,
                Err(Fault::Refused(FULL)) if count == 1 => vec![Err(FULL)],
                Err(fault)
                    if count > 1 && (fault.asks_for_less() || matches!(fault, Fault::Refused(FULL))) =>
                {
                    self.batch = count / 2;
                    continue;
                }
                Err(fault) => return Err(fault),
            };
            let is_full = results.iter().any(|result| matches!(result, Err(FULL)));
            let has_more_room = is_full && self.make_room(session).await?;
            let batch: Vec<_> = nodes.drain(..count).collect();
            for ((handle, node), result) in batch.into_iter().zip(results) {
                match result {
                    Err(FULL) if has_more_room => nodes.push((handle, node)),
                    _ => outcomes.push((handle, result)),
                }
            }
        }
        Ok(outcomes)
    }

    /// False if the limit is not that of one subscription, or the server allows no more of them.
    async fn make_room(&mut self, session: &mut Session) -> Result<bool, Fault> {
        if !self.newest().has_items || self.all.len() == MAX_SUBSCRIPTIONS {
            return Ok(false);
        }
        match self.add_one(session).await {
            Err(Fault::Refused(StatusCode::BadTooManySubscriptions)) => Ok(false),
            added => added.map(|()| true),
        }
    }

    fn newest(&mut self) -> &mut Subscription {
        self.all.last_mut().expect("there is one from the start")
    }

    async fn create_items(
        &mut self,
        session: &mut Session,
        nodes: &[(usize, NodeId)],
    ) -> Result<Vec<Result<ItemId, StatusCode>>, Fault> {
        let Pace { sample, queue, .. } = self.pace;
        let item = |(handle, node): &(usize, NodeId)| MonitoredItemCreateRequest {
            item_to_monitor: node.into(),
            monitoring_mode: MonitoringMode::Reporting,
            requested_parameters: MonitoringParameters {
                client_handle: *handle as u32,
                sampling_interval: milliseconds(sample),
                queue_size: queue,
                discard_oldest: true,
                ..Default::default()
            },
        };
        let subscription = self.newest();
        let request = CreateMonitoredItemsRequest {
            request_header: session.channel.header(),
            subscription_id: subscription.id,
            timestamps_to_return: TimestampsToReturn::Both,
            items_to_create: Some(nodes.iter().map(item).collect()),
        };
        let results = call!(session.channel, CreateMonitoredItems, request)?.results;
        let results = results.filter(|results| results.len() == nodes.len()).ok_or_else(Fault::malformed)?;
        let mut outcomes = Vec::new();
        for result in results {
            if result.status_code.is_bad() {
                outcomes.push(Err(result.status_code));
            } else {
                subscription.has_items = true;
                outcomes.push(Ok(ItemId { subscription: subscription.id, item: result.monitored_item_id }));
            }
        }
        Ok(outcomes)
    }

    pub async fn remove(&mut self, session: &mut Session, items: &[ItemId]) -> Result<(), Fault> {
        for subscription in &self.all {
            let own = items.iter().filter(|id| id.subscription == subscription.id);
            let ids: Vec<u32> = own.map(|id| id.item).collect();
            for batch in ids.chunks(self.batch) {
                let request = DeleteMonitoredItemsRequest {
                    request_header: session.channel.header(),
                    subscription_id: subscription.id,
                    monitored_item_ids: Some(batch.into()),
                };
                call!(session.channel, DeleteMonitoredItems, request)?;
            }
        }
        Ok(())
    }

    pub async fn delete(self, session: &mut Session) -> Result<(), Fault> {
        let request = DeleteSubscriptionsRequest {
            request_header: session.channel.header(),
            subscription_ids: Some(self.all.iter().map(|subscription| subscription.id).collect()),
        };
        call!(session.channel, DeleteSubscriptions, request).map(drop)
    }

    /// Waits for the next message. The server queues changes while no such request is with it.
    pub async fn publish(&mut self, session: &mut Session) -> Result<Message, Fault> {
        let request = PublishRequest {
            request_header: session.channel.header_for_waiting(self.keep_alive),
            subscription_acknowledgements: Some(self.to_acknowledge.take().into_iter().collect()),
        };
        let response = call!(session.channel, Publish, request)?;
        let mut message = Message::default();
        let data = response.notification_message.notification_data.unwrap_or_default();
        let subscription = self.all.iter_mut().find(|known| known.id == response.subscription_id);
        let Some(subscription) = subscription.filter(|_| !data.is_empty()) else { return Ok(message) };

        let sequence_number = response.notification_message.sequence_number;
        message.missed = subscription.next_sequence.map_or(0, |next| sequence_number.saturating_sub(next));
        subscription.next_sequence = sequence_number.checked_add(1);
        self.to_acknowledge =
            Some(SubscriptionAcknowledgement { subscription_id: subscription.id, sequence_number });
        for body in data.into_iter().filter_map(|object| object.into_inner_as::<ByteStringBody>()) {
            if *body.encoding_id() == ObjectId::DataChangeNotification_Encoding_DefaultBinary {
                message.notifications.push(body.into_raw());
            } else if *body.encoding_id() == ObjectId::StatusChangeNotification_Encoding_DefaultBinary {
                let status = StatusCode::from(body.raw_body().as_ref().try_get_u32_le()?);
                return Err(Fault::Other(format!("the server ended the subscription with {status}")));
            }
        }
        Ok(message)
    }
}
