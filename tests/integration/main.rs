//! All tests that need files, processes or servers. They are one binary, since each would take long to link.
//!
//! Run them with `scripts/test`, which installs Azurite, PostgreSQL and RabbitMQ.

mod azure;
mod cases;
mod command_line;
mod large_files;
mod reference;
mod story;
mod subscriptions;
mod support;
mod wire;
