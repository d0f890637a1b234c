//! A share of the budget for messages, and the calls that wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A call's rank, lowest first, and then its number in order of arrival.
type Place = (u64, u64);

pub struct Pool {
    pub capacity: u64,
    /// For the bytes that senders may send to the waiting calls unasked.
    pub waiting_room: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    granted: u64,
    /// The sum of the waiters' `unasked`.
    buffered: u64,
    arrivals: u64,
    waiting: BTreeMap<Place, Waiter>,
}

struct Waiter {
    bytes: u64,
    unasked: u64,
    reply: oneshot::Sender<Grant>,
}

/// Bytes of a pool, until it is dropped.
pub struct Grant {
    pool: Arc<Pool>,
    bytes: u64,
}

/// Leaves the queue when a call is dropped.
struct Queued<'a>(&'a Arc<Pool>, Place);

impl Pool {
    pub fn new(capacity: u64, waiting_room: u64) -> Arc<Self> {
        Arc::new(Self { capacity, waiting_room, state: Mutex::default() })
    }

    pub fn used(&self) -> u64 {
        let state = self.state.lock();
        state.granted + state.buffered
    }

    pub fn is_wanted(&self) -> bool {
        !self.state.lock().waiting.is_empty()
    }

    /// Waits for `bytes`, which must fit the pool. Gives nothing to a call that is last in line
    /// when the waiting room overflows.
    pub async fn grant(self: &Arc<Self>, rank: u64, bytes: u64, unasked: u64) -> Option<Grant> {
        let (reply, grant) = oneshot::channel();
        let place = self.change(|state| {
            state.arrivals += 1;
            state.buffered += unasked;
            state.waiting.insert((rank, state.arrivals), Waiter { bytes, unasked, reply });
            (rank, state.arrivals)
        });
        let _queued = Queued(self, place);
        grant.await.ok()
    }

    /// Applies `change`, and then serves the first in line for as long as they fit.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let mut served = Vec::new();
        let value = change(state);
        while let Some(first) = state.waiting.first_entry()
            && state.granted + first.get().bytes <= self.capacity
        {
            let waiter = first.remove();
            state.granted += waiter.bytes;
            state.buffered -= waiter.unasked;
            served.push(waiter);
        }
        while state.buffered > self.waiting_room
            && let Some((_, last)) = state.waiting.pop_last()
        {
            state.buffered -= last.unasked;
        }
        // A grant that nobody takes comes straight back, which needs the lock.
        drop(guard);
        for Waiter { bytes, reply, .. } in served {
            let _ = reply.send(Grant { pool: self.clone(), bytes });
        }
        value
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.pool.change(|state| state.granted -= self.bytes);
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.change(|state| {
            state.buffered -= state.waiting.remove(&self.1).map_or(0, |waiter| waiter.unasked);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_lowest_rank_is_served_first_and_the_highest_is_turned_away() {
        let pool = Pool::new(10, 3);
        let holder = pool.grant(9, 10, 1).now_or_never().unwrap().unwrap();
        let mut calls = [5, 7, 6, 1].map(|rank| Box::pin(pool.grant(rank, 6, 1)));
        assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
        let [mut five, seven, six, one] = calls;
        assert!(seven.now_or_never().unwrap().is_none());
        drop((six, holder));
        assert!((&mut five).now_or_never().is_none());
        assert_eq!(pool.used(), 6 + 1);
        drop(one);
        assert!(five.now_or_never().unwrap().is_some());
        assert_eq!((pool.used(), pool.is_wanted()), (0, false));
    }
}
