//! What each operation's last claim in `execute_in` reported. SeaORM can read only a count of rows
//! from the message that claims. So it sends this as a guess, and needs another round trip only if
//! the count says that the guess was wrong.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MOST: usize = 1024;

/// The ledger's schema, the role, and the operation's horizon or nothing.
pub(crate) type Guess = [Vec<u8>; 3];

#[derive(Default)]
pub(crate) struct Guesses(Mutex<HashMap<String, Guess>>);

impl Guesses {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Guess>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(&self, operation: &str) -> Guess {
        self.lock().get(operation).cloned().unwrap_or_default()
    }

    pub fn learn(&self, operation: &str, guess: Guess) {
        let mut guesses = self.lock();
        if guesses.len() >= MOST {
            guesses.clear();
        }
        guesses.insert(operation.into(), guess);
    }
}
