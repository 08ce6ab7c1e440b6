//! A saved JSON body as a form, with nested names as Stripe writes them.
//!
//! Every attempt makes the form anew, so a change here would change the repeats of requests in doubt.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use url::form_urlencoded::byte_serialize;

/// The ledger's own limit.
const DEEPEST: usize = 128;

type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The form, in at most `limit` bytes, or why there is none.
pub(super) fn of(json: &str, limit: usize) -> Result<String, &'static str> {
    let members: Members = serde_json::from_str(json)
        .map_err(|_| "it is not a JSON object, so it cannot be sent as a form")?;
    let mut form = Form { text: String::new(), name: String::new(), limit };
    for (name, value) in members {
        form.add(&escape_name(&name), value, 1)?;
    }
    Ok(form.text)
}

struct Form {
    text: String,
    /// The full name of the value that is being added.
    name: String,
    limit: usize,
}

impl Form {
    fn add(&mut self, suffix: &str, value: &RawValue, level: usize) -> Result<(), &'static str> {
        if level > DEEPEST {
            return Err("it is nested more than 128 levels deep");
        }
        let outer = self.name.len();
        self.name += suffix;
        match value.get().as_bytes() {
            [b'{', ..] => {
                for (name, member) in read::<Members>(value)? {
                    // Such a name is often a user's text, as in metadata.
                    if name.contains(['[', ']']) {
                        return Err("a nested name has a bracket, which would reshape the form");
                    }
                    self.add(&format!("[{}]", escape_name(&name)), member, level + 1)?;
                }
            }
            [b'[', ..] => {
                for (index, element) in read::<Vec<_>>(value)?.into_iter().enumerate() {
                    self.add(&format!("[{index}]"), element, level + 1)?;
                }
            }
            b"null" => {}
            [b'"', ..] => self.push(&read::<String>(value)?)?,
            // Stripe refuses an exponent. Any other number keeps its digits.
            [b'-' | b'0'..=b'9', ..] if value.get().contains(['e', 'E']) => {
                self.push(&read::<f64>(value)?.to_string())?;
            }
            _ => self.push(value.get())?,
        }
        self.name.truncate(outer);
        Ok(())
    }

    fn push(&mut self, value: &str) -> Result<(), &'static str> {
        let joint = if self.text.is_empty() { "" } else { "&" };
        self.text.extend([joint, &self.name, "="]);
        self.text.extend(byte_serialize(value.as_bytes()));
        // A form can be far larger than its JSON, since a name is repeated for each value under it.
        if self.text.len() > self.limit {
            return Err("as a form it is larger than the ledger's size limit");
        }
        Ok(())
    }
}

fn read<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Result<T, &'static str> {
    serde_json::from_str(value.get())
        .map_err(|_| "it contains a number or a text that a form cannot")
}

/// Brackets stay, so a member of the body itself can be given its nested name directly.
fn escape_name(name: &str) -> String {
    String::from_iter(byte_serialize(name.as_bytes())).replace("%5B", "[").replace("%5D", "]")
}
