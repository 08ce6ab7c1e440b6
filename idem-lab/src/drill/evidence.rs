//! What happened outside the database, as the clients, the provider and the warehouse saw it.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::messages::{Attempt, Charge, Notice, Pick, Reply};

#[derive(Default)]
pub struct Evidence {
    pub told: Vec<Told>,
    pub charges: Vec<Charge>,
    /// How many calls to the provider each request made.
    pub calls: HashMap<i64, usize>,
    /// In order of arrival, repeats included.
    pub deliveries: Vec<Delivery>,
    /// Each call to the warehouse, refused or not, as the message's id and the number of its attempt.
    /// It leaves out users' messages, whose numbers start again when an operator retries them.
    pub tries: Vec<(String, u32)>,
    /// Repeats included.
    pub notices: Vec<Notice>,
    /// When the ledger's clock was being stepped forward.
    pub leaps: Vec<RangeInclusive<i64>>,
    /// When it was being stepped back, and some sessions still had the old one.
    pub two_clocks: Vec<RangeInclusive<i64>>,
}

#[derive(Clone)]
pub struct Told {
    pub attempt: Attempt,
    pub reply: Reply,
    /// Attempts from this number on were sent after the reply.
    pub before: i64,
}

#[derive(Clone)]
pub struct Delivery {
    pub id: String,
    pub pick: Pick,
    pub at: i64,
}
