//! Receives from an Azure Storage queue, by asking it over and over.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::queue::{EventQueue, MOST_UNSETTLED, Router};
use crate::connection_string::ConnectionString;
use crate::lake::remote::{Call, RemoteLake, Signer, shared_access};

/// The most that one request gives.
const MESSAGES_AT_ONCE: usize = 32;
const MOST_REQUESTS: usize = 8;
const HIDDEN_FOR: Duration = Duration::from_secs(60);
/// An empty queue is asked less and less often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct StorageQueue {
    /// It makes and signs the requests.
    lake: Arc<RemoteLake>,
    /// Without a query.
    url: String,
    signer: Option<Signer>,
}

#[derive(Deserialize)]
struct Messages {
    #[serde(rename = "QueueMessage", default)]
    all: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Message {
    message_id: String,
    pop_receipt: String,
    #[serde(default)]
    message_text: String,
}

impl StorageQueue {
    /// From a queue's name in the lake's account, or its URL. `storage` is the source's connection string.
    pub fn new(written: &str, lake: Arc<RemoteLake>, storage: Option<&str>) -> Result<Self> {
        let (url, query) =
            written.trim().split_once('?').map_or((written.trim(), None), |(url, query)| (url, Some(query)));
        let (connection, location) = (storage.map(ConnectionString::parse).transpose()?, lake.location());
        let url = match connection.as_ref().and_then(|connection| connection.get("QueueEndpoint")) {
            _ if url.contains("://") => url.trim_end_matches('/').to_owned(),
            Some(endpoint) => format!("{}/{url}", endpoint.trim_end_matches('/')),
            // The emulator has its queues on the next port.
            None => format!(
                "{}/{url}",
                location.endpoint.replacen(".blob.", ".queue.", 1).replacen(":10000/", ":10001/", 1)
            ),
        };
        let is_private = |url: url::Url| url.scheme() == "https" || url.host_str().is_some_and(crate::tls::is_loopback);
        let is_as_safe = query.is_some() || location.endpoint.starts_with("http:") || url.parse().is_ok_and(is_private);
        ensure!(is_as_safe, "the lake's credential would go to this queue unencrypted; write https://");
        let name = url.rsplit('/').next().unwrap_or_default();
        let is_name = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        ensure!(is_name && name.len() >= 3, "a queue's name has 3 to 63 lower-case letters, digits and hyphens");
        Ok(Self { url, signer: query.map(shared_access).transpose()?, lake })
    }

    /// `suffix` follows the queue's name.
    async fn call(&self, method: Method, suffix: &str, body: &str) -> Result<bytes::Bytes> {
        let headers = [(http::header::CONTENT_LENGTH, body.len().to_string())];
        let (url, signer) = (format!("{}{suffix}", self.url), self.signer.as_ref());
        let headers = if [Method::GET, Method::DELETE].contains(&method) { &[][..] } else { &headers };
        let reply = self.lake.send(Call { method, url: &url, headers, body, signer }).await?;
        // One that was hidden for too long has come again, under another receipt.
        let is_fine =
            reply.status.is_success() || ["MessageNotFound", "PopReceiptMismatch"].contains(&reply.error_code());
        let mend = "check the queue's name, and for an identity the role Storage Queue Data Contributor";
        ensure!(is_fine, "storage answers {} {}; {mend}", reply.status.as_u16(), reply.error_code());
        Ok(reply.body)
    }

    async fn fetch(&self) -> Result<Vec<Message>> {
        let suffix = format!("/messages?numofmessages={MESSAGES_AT_ONCE}&visibilitytimeout={}", HIDDEN_FOR.as_secs());
        let xml = self.call(Method::GET, &suffix, "").await?;
        let messages: Messages = quick_xml::de::from_reader(&*xml).ok().context("the answer is not a queue's")?;
        Ok(messages.all)
    }

    async fn remove(&self, message: Message) -> Result<()> {
        let [id, receipt] =
            [&message.message_id, &message.pop_receipt].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        let id = id.to_string().replace("%2D", "-");
        self.call(Method::DELETE, &format!("/messages/{id}?popreceipt={receipt}"), "").await.map(drop)
    }

    /// These queues have no dead letters, so it goes to a queue beside this one, as Azure Functions has it.
    async fn set_aside(&self, message: Message) -> Result<()> {
        let text = quick_xml::escape::escape(&message.message_text);
        let body = format!("<QueueMessage><MessageText>{text}</MessageText></QueueMessage>");
        // Whoever may not make the queue may still find it made.
        let _ = self.call(Method::PUT, "-poison", "").await;
        match self.call(Method::POST, "-poison/messages?messagettl=-1", &body).await {
            Ok(_) => self.remove(message).await,
            Err(error) => {
                tracing::warn!("cannot move the message to {}-poison, so it stays: {error}", self.url);
                Ok(())
            }
        }
    }

    fn handle<'a>(&'a self, message: Message, router: &Router) -> BoxFuture<'a, Result<()>> {
        // Event Grid has written both plain text and base64, and no JSON of an event is valid base64.
        let text = message.message_text.trim();
        match router.route(Ok(BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into())), Some(HIDDEN_FOR)) {
            Ok(settled) => settled.then(|()| self.remove(message)).boxed(),
            Err(_) => self.set_aside(message).boxed(),
        }
    }
}

#[async_trait]
impl EventQueue for StorageQueue {
    fn kind(&self) -> &'static str {
        "storage queue"
    }

    fn name(&self) -> String {
        self.url.clone()
    }

    async fn receive(&self, router: &Router) -> Result<()> {
        let (mut unsettled, mut fetching, mut pause) =
            (FuturesUnordered::new(), FuturesUnordered::new(), SHORTEST_PAUSE);
        let fetch_after = |pause| tokio::time::sleep(pause).then(|()| self.fetch());
        fetching.push(fetch_after(Duration::ZERO));
        loop {
            let messages = tokio::select! {
                Some(settled) = unsettled.next() => {
                    (settled as Result<()>)?;
                    continue;
                }
                Some(messages) = fetching.next(), if unsettled.len() < MOST_UNSETTLED => messages?,
            };
            router.connected();
            pause = if messages.is_empty() { LONGEST_PAUSE.min(pause * 2) } else { SHORTEST_PAUSE };
            // Each full answer brings two more requests, and any other just keeps one going.
            match messages.len() {
                MESSAGES_AT_ONCE => {
                    (fetching.len()..MOST_REQUESTS).take(2).for_each(|_| fetching.push(fetch_after(Duration::ZERO)))
                }
                _ => fetching.extend(fetching.is_empty().then(|| fetch_after(pause))),
            }
            unsettled.extend(messages.into_iter().map(|message| self.handle(message, router)));
        }
    }
}
