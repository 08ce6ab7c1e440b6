//! A part of a payload whose compared form has changed.

use std::cell::Cell;

use serde::{Serialize, Serializer};

/// A part of a payload that used to be compared as `before`, and is now compared as `now`, which is
/// also what it serialises as. The HTTP layer's `AsSent` is built on it.
///
/// A request that is stored with one in its payload is marked. A retry matches any record by `now`,
/// and a record with no mark by `before` too. A record has only that one mark. So a payload can be
/// revised in this way only once, and not at all if it has an `AsSent`, which uses the mark.
///
/// # Example: tell apart amounts that used to be compared without their currency
///
/// ```
/// use idem::{Error, RequestId, Revised, Scope};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let ledger = idem::Ledger::new(store);
/// let id = RequestId::new(Scope::account("A7"), "pay", "K1")?;
/// ledger.execute(&id, &500, async |_| Ok::<_, Error>(())).await?; // before the deploy
///
/// let amount = Revised { now: (500, "EUR"), before: 500 };
/// assert!(ledger.execute(&id, &amount, async |_| Ok::<_, Error>(())).await?.replayed);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Revised<N, B> {
    /// The form that new requests are stored with.
    pub now: N,
    /// The form that earlier requests were stored with.
    pub before: B,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Now,
    /// As `Now`, once a [`Revised`] has been serialised.
    Marked,
    Before,
}

thread_local! {
    // Tells each `Revised` which form to write. It is a thread-local because one may be anywhere in
    // a payload, and serde passes it nothing but the serializer.
    static PASS: Cell<Pass> = const { Cell::new(Pass::Now) };
}

fn during<T>(pass: Pass, serialise: impl FnOnce() -> T) -> (T, Pass) {
    let _restore = scopeguard::guard(PASS.replace(pass), |outer| PASS.set(outer));
    (serialise(), PASS.get())
}

/// Also says whether `serialise` met a [`Revised`].
pub(super) fn as_now<T>(serialise: impl FnOnce() -> T) -> (T, bool) {
    let (value, pass) = during(Pass::Now, serialise);
    (value, pass == Pass::Marked)
}

pub(super) fn as_before<T>(serialise: impl FnOnce() -> T) -> T {
    during(Pass::Before, serialise).0
}

impl<N: Serialize, B: Serialize> Serialize for Revised<N, B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if PASS.get() == Pass::Before {
            return self.before.serialize(serializer);
        }
        PASS.set(Pass::Marked);
        self.now.serialize(serializer)
    }
}

impl<N, B> std::fmt::Debug for Revised<N, B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Revised").finish_non_exhaustive()
    }
}
