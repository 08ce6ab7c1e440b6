//! What the cases on retention and support add to the shop: a calendar, references and lookups.

use std::time::{Duration, SystemTime};

use idem_core::store::{JobStore, RecordStore, timestamp};
use idem_core::{Error, RequestId, State};

use crate::Fixture;
use crate::expect::Expect;
use crate::modes::Act;
use crate::shop::{Shop, key};
use crate::step::step;

pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// More records than the ledger asks a store for at once.
pub(crate) const OVER_A_PAGE: u64 = 510;

/// A fixture whose store is a [`RecordStore`].
pub(crate) trait Records: Fixture<Store: RecordStore> {}
impl<F: Fixture<Store: RecordStore>> Records for F {}

/// A fixture whose store is a [`JobStore`].
pub(crate) trait Jobs: Fixture<Store: JobStore> {}
impl<F: Fixture<Store: JobStore>> Jobs for F {}

/// The start of this day of a case. It is not a whole second, to catch a store that rounds its times.
pub(crate) fn day(number: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(1_900_000_000_123) + DAY * number
}

/// A UUIDv7 that was made at `time`.
pub(crate) fn uuid(time: SystemTime) -> String {
    let time = timestamp(time);
    format!("{:08x}-{:04x}-7000-8000-000000000000", time >> 16, time & 0xffff)
}

pub(crate) fn dated_key(time: SystemTime) -> RequestId {
    key(&uuid(time))
}

impl<F: Fixture> Shop<F> {
    #[track_caller]
    pub fn set_clock(&self, now: SystemTime) -> impl Future<Output = ()> {
        step(async move {
            self.fixture.set_clock(now).await.expect("Fixture::set_clock");
        })
    }

    /// The same process, keeping payloads, and results for `window`.
    pub fn keeping(&self, window: impl Into<Option<Duration>>) -> Self {
        self.with(|ledger| ledger.with_retention(window).with_payload_kept("create_order"))
    }

    /// Places a new order with this reference, and gives its number.
    #[track_caller]
    pub fn place_as(&self, id: &RequestId, reference: &str) -> impl Future<Output = i64> {
        step(async move {
            self.order_with(id, [Act::Write, Act::Reference(reference.into())]).await.first()
        })
    }

    /// Places a new order whose reference is `order/` and its number.
    #[track_caller]
    pub fn place(&self, id: &RequestId) -> impl Future<Output = i64> {
        step(async move { self.place_as(id, &format!("order/{}", self.writes() + 1)).await })
    }

    /// Whether the fingerprint, the result and the payload are stored, whatever the ledger shows.
    #[track_caller]
    pub fn contents(&self, id: &RequestId) -> impl Future<Output = [bool; 3]> {
        step(async move {
            let record = self.read(id).await.record.expect("the record is gone");
            [record.fingerprint, record.result, record.payload].map(|bytes| bytes.is_some())
        })
    }

    #[track_caller]
    pub fn assert_tombstone(&self, id: &RequestId) -> impl Future<Output = ()> {
        step(async move {
            assert_eq!(self.contents(id).await, [false; 3], "a tombstone has contents");
        })
    }

    /// Asserts that a retry and a lookup both say expired, and point to this [placed](Self::place)
    /// order with these times.
    #[track_caller]
    pub fn assert_expired(
        &self,
        id: &RequestId,
        number: i64,
        times: [SystemTime; 2],
    ) -> impl Future<Output = ()> {
        step(async move {
            let [created_at, expired_at] = times.map(Some);
            self.assert_refused(id, (Some(format!("order/{number}")), created_at, expired_at))
                .await;
        })
    }

    /// Asserts that a retry and a lookup both say expired, and know no more.
    #[track_caller]
    pub fn assert_forgotten(&self, id: &RequestId) -> impl Future<Output = ()> {
        step(async move {
            self.assert_refused(id, (None, None, None)).await;
        })
    }

    #[track_caller]
    fn assert_refused(
        &self,
        id: &RequestId,
        expected: (Option<String>, Option<SystemTime>, Option<SystemTime>),
    ) -> impl Future<Output = ()> {
        step(async move {
            let answer = self.order(id).await.one_of(&["expired"]);
            let Some(Error::Expired { reference, created_at, expired_at, .. }) = answer.error()
            else {
                unreachable!("checked");
            };
            let said = (reference.clone(), *created_at, *expired_at);
            assert_eq!(said, expected, "the refusal has the wrong reference or times");

            let found = self.lookup(id).await;
            assert_eq!(found.state, State::Expired, "the lookup has the wrong state");
            assert_eq!((found.reference, found.created_at, found.expires_at), expected);
            assert_eq!((found.result, found.payload), (None, None));
        })
    }
}
