//! Follow-ups after their commit: the relay that delivers them, and an operator's view.

mod delivery;
mod housekeeping;
mod message;
mod operator;
mod relay;
#[cfg(feature = "testing")]
mod testing;

pub use message::{DeliveryError, Message};
pub use relay::Relay;
