//! The methods that `Tx`, `Joined` and `Fresh` have in common.
//!
//! They are macros. A trait would have to be imported by every handler, and `Tx` and `Joined`
//! cannot deref to a shared type, since they deref to the driver.

/// Defines `set_reference` on a type with the field `notes`.
macro_rules! set_reference {
    () => {
        /// Names what the request made, such as `order/17`, for support to
        /// [`search`](crate::Ledger::search) by. It outlives the result and any erasure, so it
        /// should contain nothing personal. The last one set is kept. [`Tx`](crate::Tx) has an
        /// example.
        ///
        /// # Errors
        /// [`Error::Unstorable`] unless it is 1 to 255 bytes without control characters.
        pub fn set_reference(&self, reference: impl Into<String>) -> Result<(), Error> {
            self.notes.set_reference(reference.into())
        }
    };
}

/// Defines `enqueue` and `enqueue_with` on a type whose `outbox()` gives its notes.
macro_rules! enqueue {
    () => {
        /// Adds a follow-up, which commits with the request and which a [`Relay`](crate::Relay) then
        /// delivers at least once. A request's follow-ups are delivered in order. [`Tx`](crate::Tx)
        /// has an example.
        ///
        /// # Errors
        /// [`Error::TooLarge`], or [`Error::Unstorable`] for a body that JSON cannot express or
        /// that has more than 127 levels, or for a topic that is not 1 to 255 bytes without control
        /// characters.
        pub fn enqueue(&self, topic: &str, body: &(impl Serialize + ?Sized)) -> Result<(), Error> {
            self.enqueue_with(topic, body, crate::Schedule::now())
        }

        /// As [`enqueue`](Self::enqueue), with a delay, or in order with other requests' follow-ups.
        ///
        /// # Errors
        /// As that, and [`Error::Unstorable`] for a delay of over 100 years, or a line's name that is
        /// not 1 to 255 bytes without control characters.
        pub fn enqueue_with(
            &self,
            topic: &str,
            body: &(impl Serialize + ?Sized),
            schedule: crate::Schedule,
        ) -> Result<(), Error> {
            self.outbox().enqueue(topic, body, schedule)
        }
    };
}

/// The body of `decline_if`, for a type with `notes` whose `savepoints()` gives its transaction's.
/// Each type needs other bounds to keep the future `Send`.
macro_rules! decline_if {
    ($tx:ident, $is_refusal:ident, $part:ident) => {{
        let mark = $tx.notes.save();
        $tx.savepoints().save().await?;
        let result = $part($tx).await;
        if result.as_ref().is_ok_and(|value| !$is_refusal(value)) {
            $tx.savepoints().release().await?;
            $tx.notes.release();
            return result;
        }
        let undone = $tx.savepoints().undo().await;
        // The part's own error says more than a failure to undo it, as after a deadlock.
        let undone = undone.map(|()| $tx.notes.undo(mark));
        result.and_then(|refusal| Ok(undone.map(|()| refusal)?))
    }};
}

pub(super) use {decline_if, enqueue, set_reference};
