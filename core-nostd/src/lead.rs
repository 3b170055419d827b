//! LEAD: values from rows that have not arrived yet.

use serde::{Deserialize, Serialize};

use crate::{Datum, Full, Handle, Held, Key, Lookup, Ring, Storage, Table};

/// The requests of one `lead` call, in order of arrival.
///
/// Each row first acts as a *probe* for the open requests of its partition, then files a request of
/// its own. Each partition's queue is threaded through one ring of fixed capacity, so a quiet
/// partition reserves nothing. The caller keeps the rows themselves, in the same order.
///
/// ```
/// use weir_core::lead::Lead;
/// use weir_core::{Inline, Number};
///
/// let mut lead = Lead::<u8, _, Inline<8>>::new(1);
/// let reading = |value| Some(Number::exact(value));
/// lead.push(&1, reading(10), None).unwrap();
/// lead.push(&2, reading(70), None).unwrap();
/// assert!(!lead.is_ready());
/// lead.push(&1, reading(11), None).unwrap();
/// assert!(lead.is_ready());
/// assert_eq!(lead.release(), Some(reading(11)));
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "K: Serialize", deserialize = "K: Deserialize<'de>"))]
pub struct Lead<K: Key, V: Datum, S: Storage> {
    offset: u64,
    requests: Ring<Request<V>, S>,
    /// The number of the oldest request. Numbers never repeat.
    first: u64,
    partitions: Table<K, Queues, S>,
}

#[derive(Default, Serialize, Deserialize)]
struct Request<V> {
    /// The default while it is open, and then the result.
    value: V,
    /// The partition, while it is open.
    open_in: Option<Handle>,
    ignore_null: bool,
    /// It ends when its queue has counted this many matches, so a probe need not visit it.
    target: u64,
    next: u64,
    #[serde(skip)]
    expiring: bool,
}

/// The requests that count nulls as matches, and those that do not.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Queues([Queue; 2]);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Queue {
    len: u32,
    head: u64,
    tail: u64,
    matches: u64,
    /// From this request on, each expires no sooner than the one before it.
    ordered_from: u64,
    /// From this request on, all expire together.
    alike_from: u64,
}

/// How a request's UNTIL relates to that of the request before it. This is what lets a probe look
/// at only the oldest requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    /// Every probe treats the two alike.
    Same,
    /// A probe that ends this one ends the earlier one too, and one that fails on either fails on both.
    Later,
    /// Nothing is known.
    Unrelated,
}

/// What a probe would do. Nothing has changed until it is given to [`Lead::commit`].
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    partition: Option<Handle>,
    cuts: [Cut; 2],
    newest: [Option<usize>; 2],
    open: bool,
}

#[derive(Clone, Copy, Debug)]
enum Cut {
    Oldest(u32),
    Marked,
}

impl Verdict {
    /// Whether a request stays open, so that the probe's value is needed.
    pub fn wants_value(&self) -> bool {
        self.open
    }

    /// The place of the request that a new one would follow, to work out its [`Expiry`].
    pub fn predecessor(&self, ignore_null: bool) -> Option<usize> {
        self.newest[usize::from(ignore_null)]
    }
}

/// The request that a row files.
pub struct Filing<V> {
    /// The result if no match comes.
    pub default: V,
    /// Whether to pass over null values.
    pub ignore_null: bool,
    /// How it relates to its [predecessor](Verdict::predecessor).
    pub expiry: Expiry,
}

impl<K: Key, V: Datum, S: Storage> Lead<K, V, S> {
    /// Each request will end with the value of its `offset`-th match.
    pub fn new(offset: u64) -> Self {
        Lead { offset: offset.max(1), requests: Ring::default(), first: 0, partitions: Table::default() }
    }

    /// How many requests have not been released.
    pub fn waiting(&self) -> usize {
        self.requests.len()
    }

    /// Takes a row of a plain `lead(value, offset, default)`. When full, [release](Self::release) first.
    pub fn push(&mut self, key: &(impl Lookup<K> + ?Sized), value: V, default: V) -> Result<(), Full> {
        let Ok(verdict) = self.examine(key, |_| Ok::<_, core::convert::Infallible>(false));
        self.commit(key, verdict, Some(&value), Filing { default, ignore_null: true, expiry: Expiry::Same })
    }

    /// Works out which requests a probe ends. `until` gets the place of a request, 0 being the oldest.
    pub fn examine<E>(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        mut until: impl FnMut(usize) -> Result<bool, E>,
    ) -> Result<Verdict, E> {
        let partition = self.partitions.find(key);
        let mut verdict = Verdict { partition, cuts: [Cut::Oldest(0); 2], newest: [None; 2], open: false };
        for (side, queue) in
            self.queues(partition).0.into_iter().enumerate().filter(|(_, queue)| queue.len > 0)
        {
            let (mut number, mut ended) = (queue.head, 0);
            let (alike, ordered) = (queue.head >= queue.alike_from, queue.head >= queue.ordered_from);
            for _ in 0..queue.len {
                let place = self.place(number);
                let expiring = until(place)?;
                ended += u32::from(expiring);
                if alike || (ordered && !expiring) {
                    ended = if alike && expiring { queue.len } else { ended };
                    break;
                }
                let next = self.requests.update(place, |request| {
                    request.expiring = expiring;
                    request.next
                });
                let Some(next) = next else { break };
                number = next;
            }
            verdict.cuts[side] = if alike || ordered { Cut::Oldest(ended) } else { Cut::Marked };
            verdict.newest[side] = Some(self.place(queue.tail));
            verdict.open |= ended < queue.len;
        }
        Ok(verdict)
    }

    /// Carries out the latest verdict, counts `matched` if the probe qualifies, and files its request.
    /// When full, it changes nothing.
    pub fn commit(
        &mut self,
        key: &(impl Lookup<K> + ?Sized),
        verdict: Verdict,
        matched: Option<&V>,
        filing: Filing<V>,
    ) -> Result<(), Full> {
        if !self.requests.has_room_for(1) {
            return Err(Full(()));
        }
        let partition = match verdict.partition {
            Some(partition) => partition,
            None => self.partitions.insert(key.to_key(), Queues::default()).map_err(|_| Full(()))?,
        };
        let mut queues = self.queues(Some(partition));
        for (side, queue) in queues.0.iter_mut().enumerate() {
            match verdict.cuts[side] {
                Cut::Oldest(count) => (0..count).for_each(|_| self.end_head(queue, None)),
                Cut::Marked => self.end_marked(queue),
            }
            if let Some(value) = matched.filter(|value| side == 0 || !value.is_null()) {
                queue.matches += 1;
                while queue.len > 0
                    && self.request(queue.head).is_some_and(|head| head.target <= queue.matches)
                {
                    self.end_head(queue, Some(value));
                }
            }
        }
        let Filing { default: value, ignore_null, expiry } = filing;
        let queue = &mut queues.0[usize::from(ignore_null)];
        let number = self.first + self.waiting() as u64;
        if expiry != Expiry::Same {
            queue.alike_from = number;
        }
        if expiry == Expiry::Unrelated {
            queue.ordered_from = number;
        }
        self.enqueue(queue, number);
        let target = queue.matches.saturating_add(self.offset);
        self.partitions.update(partition, |_, saved| *saved = queues);
        let request =
            Request { value, open_in: Some(partition), ignore_null, target, next: 0, expiring: false };
        self.requests.push(request).map_err(|_| Full(()))
    }

    /// Whether the oldest request has ended.
    pub fn is_ready(&self) -> bool {
        self.requests.get(0).is_some_and(|request| request.open_in.is_none())
    }

    /// Takes the oldest request's result. One that is still open gives its default.
    pub fn release(&mut self) -> Option<V> {
        let request = self.requests.pop()?;
        self.first += 1;
        if let Some(partition) = request.open_in {
            let is_empty = self.partitions.update(partition, |_, Queues(queues)| {
                let queue = &mut queues[usize::from(request.ignore_null)];
                (queue.head, queue.len) = (request.next, queue.len.saturating_sub(1));
                queues.iter().all(|queue| queue.len == 0)
            });
            if is_empty == Some(true) {
                self.partitions.remove(partition);
            }
        }
        if self.requests.is_empty() && self.partitions.heap_bytes() > Table::<K, Queues, S>::cost_of(8) {
            // Otherwise a past crowd of partitions would go on counting against the caller's limit.
            self.partitions = Table::default();
        }
        Some(request.value)
    }

    fn queues(&self, partition: Option<Handle>) -> Queues {
        partition
            .and_then(|partition| self.partitions.get(partition))
            .map(|(_, queues)| *queues)
            .unwrap_or_default()
    }

    fn place(&self, number: u64) -> usize {
        number.wrapping_sub(self.first) as usize
    }

    fn request(&self, number: u64) -> Option<&Request<V>> {
        self.requests.get(self.place(number))
    }

    fn enqueue(&mut self, queue: &mut Queue, number: u64) {
        match queue.len {
            0 => queue.head = number,
            _ => drop(self.requests.update(self.place(queue.tail), |tail| tail.next = number)),
        }
        (queue.tail, queue.len) = (number, queue.len + 1);
    }

    fn end_head(&mut self, queue: &mut Queue, value: Option<&V>) {
        self.requests.update(self.place(queue.head), |request| {
            if let Some(value) = value {
                request.value = value.clone();
            }
            (request.open_in, queue.head) = (None, request.next);
        });
        queue.len -= 1;
    }

    fn end_marked(&mut self, queue: &mut Queue) {
        let mut rest = *queue;
        queue.len = 0;
        while rest.len > 0
            && let Some(&Request { expiring, next, .. }) = self.request(rest.head)
        {
            if expiring {
                self.end_head(&mut rest, None);
            } else {
                self.enqueue(queue, rest.head);
                (rest.head, rest.len) = (next, rest.len - 1);
            }
        }
    }
}

impl Held for Queues {
    fn nominal_bytes() -> usize {
        96
    }
}

impl<V: Held> Held for Request<V> {
    fn nominal_bytes() -> usize {
        32 + V::nominal_bytes()
    }

    fn heap_bytes(&self) -> usize {
        self.value.heap_bytes()
    }
}

impl<K: Key, V: Datum, S: Storage> Held for Lead<K, V, S> {
    fn heap_bytes(&self) -> usize {
        self.requests.heap_bytes() + self.partitions.heap_bytes()
    }
}
