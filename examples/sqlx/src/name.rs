//! The name of a tenant or a wallet, checked as it is read.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let valid = plain && (1..=64).contains(&name.len());
        valid.then_some(Self(name)).ok_or("a name is 1 to 64 letters, digits or hyphens")
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
