//! The example's real binary, on a real socket and a real server.

mod orders;
mod service;
mod tenants;
mod transfers;
mod webhooks;
