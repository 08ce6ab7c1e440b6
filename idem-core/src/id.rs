//! What makes two attempts the same request.

use std::sync::Arc;

use crate::Error;

const MAX_BYTES: usize = 255;

/// Whose keys these are. Take it from your authentication, never from the request.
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

    fn check(&self) -> Result<(), Error> {
        check_name("account", &self.account)?;
        self.user.as_deref().map_or(Ok(()), |user| check_name("user", user))
    }
}

/// A scope, an operation and a key. Two attempts are one request when all of them are equal, byte
/// for byte.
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
        check_name("key", &key)?;
        if !key.is_ascii() {
            let reason = "it holds a character outside printable ASCII";
            return Err(Error::InvalidId { part: "key", reason });
        }
        Ok(Self(Arc::new(Parts { scope, operation, key })))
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
}

pub(crate) fn check_name(part: &'static str, text: &str) -> Result<(), Error> {
    let reason = if text.is_empty() {
        "it is empty"
    } else if text.len() > MAX_BYTES {
        "it is longer than 255 bytes"
    } else if text.contains(char::is_control) {
        "it holds a control character"
    } else {
        return Ok(());
    };
    Err(Error::InvalidId { part, reason })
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
        assert_eq!(
            [id.account(), id.user(), id.operation(), id.key()],
            ["Åcme ", "u'1", "Op", &key]
        );
    }
}
