//! Makes a retried request safe.

#[cfg(feature = "conformance")]
#[doc(inline)]
pub use idem_conformance as conformance;
pub use idem_core::*;
#[cfg(feature = "postgres")]
#[doc(inline)]
pub use idem_postgres as postgres;
#[cfg(feature = "sqlite")]
#[doc(inline)]
pub use idem_sqlite as sqlite;
