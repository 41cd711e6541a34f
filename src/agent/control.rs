//! How a command reaches the agent that holds the state directory: one line of JSON each way, on loopback.
//!
//! The port and a secret stand in a file in that directory, so whoever may read it may give orders. A Unix socket
//! would do the same, but its path can have only about 100 bytes.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::state::{State, secret};
use super::{Order, Report, place};
use crate::subscription::Inbox;
use crate::text::fingerprint;

pub const FILE: &str = "control";
const LONGEST_ORDER: u64 = 4096;

/// Announces itself, and gives the future that takes orders.
pub async fn listen(state: &State, subscriptions: Vec<Arc<Inbox>>) -> Result<impl Future<Output = ()> + use<>> {
    let (listener, secret) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, secret());
    state.write(FILE, &format!("{} {secret}", listener.local_addr()?))?;
    Ok(crate::doors::accept(listener, move |socket| {
        let (secret, subscriptions) = (secret.clone(), subscriptions.clone());
        async move { drop(answer(socket, &secret, &subscriptions).await) }
    }))
}

async fn answer(mut socket: TcpStream, secret: &str, subscriptions: &[Arc<Inbox>]) -> Result<()> {
    let mut line = String::new();
    tokio::time::timeout(
        Duration::from_secs(10),
        BufReader::new((&mut socket).take(LONGEST_ORDER)).read_line(&mut line),
    )
    .await??;
    let (given, order): (String, Order) = serde_json::from_str(&line)?;
    // Comparing hashes takes a time that tells nothing of the secret.
    ensure!(fingerprint(&given) == fingerprint(secret));
    let reports = match place(subscriptions, &order) {
        Ok(reports) => Ok(reports.await),
        Err(error) => Err(error.to_string()),
    };
    Ok(socket.write_all(&serde_json::to_vec(&reports)?).await?)
}

pub async fn send(state: &Path, order: &Order) -> Result<Vec<Report>> {
    let exchange = async {
        let announced = std::fs::read_to_string(state.join(FILE))?;
        let (address, secret) = announced.trim().split_once(' ').context("no agent is announced")?;
        let mut socket = TcpStream::connect(address.parse::<SocketAddr>()?).await?;
        socket.write_all(format!("{}\n", serde_json::to_string(&(secret, order))?).as_bytes()).await?;
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply).await?;
        anyhow::Ok(serde_json::from_slice::<Result<Vec<Report>, String>>(&reply)?)
    };
    let busy =
        || format!("another lakeview holds {} and does not answer; wait for it to end, and try again", state.display());
    exchange.await.ok().with_context(busy)?.map_err(anyhow::Error::msg)
}
