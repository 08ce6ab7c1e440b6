//! What makes two attempts the same request.

use std::sync::Arc;

use super::Error;

const MAX_BYTES: usize = 255;

/// Whose keys these are. Take it from your authentication, never from the request.
///
/// # Example: give each user keys of their own
///
/// ```
/// use idem::{RequestId, Scope};
///
/// let ana = RequestId::new(Scope::user("A7", "ana"), "save_draft", "K1")?;
/// let ben = RequestId::new(Scope::user("A7", "ben"), "save_draft", "K1")?;
/// assert_ne!(ana, ben);
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scope {
    account: String,
    user: Option<String>,
}

impl Scope {
    /// Keys shared by everyone who acts for the account.
    pub fn account(account: impl Into<String>) -> Self {
        Self { account: account.into(), user: None }
    }

    /// Keys private to one user of the account.
    pub fn user(account: impl Into<String>, user: impl Into<String>) -> Self {
        Self { account: account.into(), user: Some(user.into()) }
    }

    /// An account's scope covers its users' requests too.
    pub(crate) fn covers(&self, id: &RequestId) -> bool {
        id.account() == self.account && self.user.as_ref().is_none_or(|user| id.user() == user)
    }

    /// Sorts just before every id that the scope covers.
    pub(crate) fn start(&self) -> RequestId {
        RequestId::of(self.clone(), String::new(), String::new())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_name("account", &self.account)?;
        self.user.as_deref().map_or(Ok(()), |user| check_name("user", user))
    }
}

/// A scope, an operation and a key. Two attempts are one request when all of them are equal, byte
/// for byte.
///
/// # Renaming an operation
///
/// If you rename an operation or change its scope, a retry finds no record and runs again. So keep the
/// stored name, or tie the change to something that a retry repeats, such as an API version.
///
/// Failing that, stop every writer. Then, in one transaction, update `operation` or `user_id` in each
/// `idem_*` table that has the column. A rolling deploy is not safe for this.
///
/// # Example: name a request by the key that its client sent
///
/// ```
/// use idem::{Error, RequestId, Scope};
///
/// let id = RequestId::new(Scope::account("A7"), "create_order", "K1")?;
/// assert_eq!(id.key(), "K1");
///
/// let empty = RequestId::new(Scope::account("A7"), "create_order", "");
/// assert!(matches!(empty, Err(Error::InvalidId { part: "key", .. })));
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Parts {
    scope: Scope,
    operation: String,
    key: String,
}

impl RequestId {
    /// Names a request.
    ///
    /// # Errors
    /// [`Error::InvalidId`] unless the key is 1 to 255 printable ASCII characters, and the account,
    /// user and operation are each 1 to 255 bytes without control characters.
    pub fn new(
        scope: Scope,
        operation: impl Into<String>,
        key: impl Into<String>,
    ) -> Result<Self, Error> {
        let (operation, key) = (operation.into(), key.into());
        scope.check()?;
        check_name("operation", &operation)?;
        check_key(&key)?;
        Ok(Self::of(scope, operation, key))
    }

    pub(crate) fn of(scope: Scope, operation: String, key: String) -> Self {
        Self(Arc::new(Parts { scope, operation, key }))
    }

    /// The scope.
    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// The account.
    pub fn account(&self) -> &str {
        &self.0.scope.account
    }

    /// The user, or the empty string when the scope is a whole account.
    pub fn user(&self) -> &str {
        self.0.scope.user.as_deref().unwrap_or_default()
    }

    /// The operation.
    pub fn operation(&self) -> &str {
        &self.0.operation
    }

    /// The key.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// The account, user, operation and key.
    pub fn parts(&self) -> [&str; 4] {
        [self.account(), self.user(), self.operation(), self.key()]
    }
}

pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    check_name("key", key)?;
    let reason = "it contains a character outside printable ASCII";
    if key.is_ascii() { Ok(()) } else { Err(Error::InvalidId { part: "key", reason }) }
}

pub(crate) fn check_name(part: &'static str, text: &str) -> Result<(), Error> {
    flaw(text).map_or(Ok(()), |reason| Err(Error::InvalidId { part, reason }))
}

/// For a name that is no part of a request id, under the same rule.
pub(crate) fn check_argument(what: &'static str, text: &str) -> Result<(), Error> {
    flaw(text).map_or(Ok(()), |reason| Err(Error::InvalidArgument { what, reason }))
}

/// Why `text` cannot be a name.
pub(crate) fn flaw(text: &str) -> Option<&'static str> {
    if text.is_empty() {
        Some("it is empty")
    } else if text.len() > MAX_BYTES {
        Some("it is longer than 255 bytes")
    } else {
        text.contains(char::is_control).then_some("it contains a control character")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(scope: Scope, operation: &str, key: &str) -> String {
        RequestId::new(scope, operation, key).unwrap_err().to_string()
    }

    #[test]
    fn each_bad_part_is_named_with_its_cause() {
        let a = || Scope::account("A7");
        for (message, part, cause) in [
            (refusal(a(), "op", ""), "key", "empty"),
            (refusal(a(), "op", &"k".repeat(256)), "key", "255"),
            (refusal(a(), "op", "k\n"), "key", "control"),
            (refusal(a(), "op", "k\x7f"), "key", "control"),
            (refusal(a(), "op", "é"), "key", "ASCII"),
            (refusal(a(), "", "k"), "operation", "empty"),
            (refusal(Scope::account("\u{9b}"), "op", "k"), "account", "control"),
            (refusal(Scope::account("é".repeat(128)), "op", "k"), "account", "255"),
            // An empty user would share the keys of the whole account.
            (refusal(Scope::user("A7", ""), "op", "k"), "user", "empty"),
        ] {
            assert!(message.contains(part) && message.contains(cause), "{message}");
        }
    }

    #[test]
    fn parts_are_kept_byte_for_byte() {
        let key = format!(" ~{}", "k".repeat(253));
        let id = RequestId::new(Scope::user("Åcme ", "u'1"), "Op", &key).unwrap();
        assert_eq!(id.parts(), ["Åcme ", "u'1", "Op", &key]);
    }
}
