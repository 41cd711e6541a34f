//! Azure Blob Storage and Data Lake Gen2: where a lake is, and who asks.

mod credential;
mod location;

pub use credential::shared_access;

use super::{Location, Signer};
use crate::connection_string::ConnectionString;
use crate::identity::Identity;

pub(super) fn locate(
    written: &str,
    connection: Option<&ConnectionString>,
    identity: Option<&Identity>,
) -> anyhow::Result<(Location, Signer)> {
    let (url, query) = written.split_once('?').map_or((written, None), |(url, query)| (url, Some(query)));
    let (location, connected) = Location::parse(url, connection)?;
    let signer = credential::choose(&location, query, connection, connected, identity)?;
    Ok((location, signer))
}
