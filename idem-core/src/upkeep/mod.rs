//! Finding requests, and dropping what is no longer wanted of them.

mod erasure;
mod forget;
mod listing;
mod lookup;
mod retention;
mod walk;

pub use erasure::Erased;
pub use forget::{Forget, Forgotten};
pub use listing::{Filter, Summary};
pub use lookup::Lookup;
