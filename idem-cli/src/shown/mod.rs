//! How a request, a job and a follow-up are shown, by every command that shows one.

pub mod follow_up;
pub mod job;
pub mod request;
