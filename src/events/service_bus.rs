//! Receives from a Service Bus queue or topic subscription, over AMQP 1.0.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::{self, ErrorCondition, Fields};
use fe2o3_amqp::types::messaging::annotations::OwnedKey;
use fe2o3_amqp::types::messaging::{AmqpValue, Body, Message};
use fe2o3_amqp::types::primitives::{Symbol, Timestamp, Value};
use fe2o3_amqp::{Connection, Receiver, Session};
use fe2o3_amqp_cbs::client::CbsClient;
use fe2o3_amqp_cbs::token::CbsToken;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::queue::{EventQueue, MOST_UNSETTLED, Router};
use crate::connection_string::ConnectionString;
use crate::identity::{Identity, Tokens};
use crate::tls::{self, Check};

/// Messages asked for at a time. Their locks run from then on, so they are taken at once.
const CREDIT: u32 = 512;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_TIMEOUT_MILLIS: u32 = 60_000;
/// Between two tries to put a new token.
const LEAST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
enum Credential {
    Key { name: String, key: String },
    SharedAccessSignature(String),
    Entra(Arc<Tokens>),
}

/// It has no `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Namespace {
    host: String,
    port: u16,
    is_emulator: bool,
    credential: Credential,
    /// Set if the key is for one queue or topic only.
    pub entity: Option<String>,
}

pub struct ServiceBusQueue {
    namespace: Namespace,
    /// `QUEUE` or `TOPIC/Subscriptions/NAME`.
    address: String,
}

impl Namespace {
    /// From a connection string, or from the namespace's host name. Without a secret in it, `identity` signs in.
    pub fn parse(written: &str, identity: Option<&Identity>) -> anyhow::Result<Self> {
        let host = written.trim().trim_start_matches("sb://");
        let connection = ConnectionString::parse(&if host.contains('=') {
            written.into()
        } else {
            format!("Endpoint=sb://{host}")
        })?;
        let endpoint =
            connection.get("Endpoint").and_then(|text| url::Url::parse(text).ok()).filter(url::Url::has_host);
        let endpoint = endpoint
            .context("the Endpoint is missing or malformed; it looks like sb://NAMESPACE.servicebus.windows.net/")?;
        let is_emulator = connection.is_set("UseDevelopmentEmulator");
        let credential = match ["SharedAccessKeyName", "SharedAccessKey", "SharedAccessSignature"]
            .map(|key| connection.get(key))
        {
            [Some(name), Some(key), _] => Credential::Key { name: name.into(), key: key.into() },
            [_, _, Some(signature)] => Credential::SharedAccessSignature(signature.into()),
            _ => {
                let tokens =
                    identity.map(|identity| Tokens::new(identity, "https://servicebus.azure.net")).transpose()?;
                Credential::Entra(Arc::new(tokens.flatten().context(
                    "the connection string has no SharedAccessKeyName and SharedAccessKey; copy it from a shared access \
                     policy that has the Listen right, or give the source an identity",
                )?))
            }
        };
        Ok(Self {
            host: endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase(),
            port: endpoint.port().unwrap_or(if is_emulator { 5672 } else { 5671 }),
            is_emulator,
            credential,
            entity: connection.get("EntityPath").map(str::to_owned),
        })
    }

    pub fn queue(&self, address: &str) -> anyhow::Result<ServiceBusQueue> {
        if let Some(entity) = &self.entity {
            let (asked, own) = (address.to_lowercase(), entity.to_lowercase());
            let fits = asked == own || asked.starts_with(&format!("{own}/subscriptions/"));
            ensure!(fits, "the connection string is for {entity} alone, but the queue is {address}; make them agree");
        }
        Ok(ServiceBusQueue { namespace: self.clone(), address: address.to_owned() })
    }
}

struct Link {
    receiver: Receiver,
    /// When the token must be renewed, if one must.
    renew_at: Option<Instant>,
    session: SessionHandle<()>,
    _connection: ConnectionHandle<()>,
}

#[async_trait]
impl EventQueue for ServiceBusQueue {
    fn kind(&self) -> &'static str {
        "service bus"
    }

    fn name(&self) -> String {
        format!("{}:{}/{}", self.namespace.host, self.namespace.port, self.address.to_lowercase())
    }

    async fn receive(&self, router: &Router) -> anyhow::Result<()> {
        let Link { mut receiver, renew_at, mut session, _connection } =
            tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await.context("no answer")??;
        router.connected();
        let ended = tokio::select! {
            ended = pump(&mut receiver, router) => ended,
            ended = self.keep_renewing(&mut session, renew_at) => ended,
        };
        let Err(error) = ended;
        // Service Bus drops idle links as a matter of course.
        if format!("{error:?}").contains("DetachForced") { Ok(()) } else { Err(error.context("the link has ended")) }
    }
}

impl ServiceBusQueue {
    async fn connect(&self) -> anyhow::Result<Link> {
        let Namespace { host, port, is_emulator, credential, .. } = &self.namespace;
        let socket =
            TcpStream::connect((host.as_str(), *port)).await.context("check the connection string's Endpoint")?;
        socket.set_nodelay(true)?;
        let builder = Connection::builder()
            .container_id(format!("lakeview-{:016x}", rand::random::<u64>()))
            .hostname(Some(host.as_str()).filter(|_| !is_emulator))
            .idle_time_out(IDLE_TIMEOUT_MILLIS)
            .sasl_profile(match credential {
                Credential::Key { name, key } => SaslProfile::Plain { username: name.clone(), password: key.clone() },
                _ => SaslProfile::Anonymous,
            });
        let opened = if *is_emulator {
            builder.open_with_stream(socket).await
        } else {
            let connector = tokio_rustls::TlsConnector::from(Arc::new(tls::client(Check::IssuerAndName, None)?));
            builder
                .open_with_stream(connector.connect(host.clone().try_into()?, socket).await.context("TLS failed")?)
                .await
        };
        let mut connection = opened.context("signing in failed; check SharedAccessKeyName and SharedAccessKey")?;
        let mut session = Session::begin(&mut connection).await?;
        let renew_at = self.put_token(&mut session).await?;
        let link = Receiver::builder()
            .name("lakeview")
            .source(self.address.as_str())
            .credit_mode(CreditMode::Manual)
            .auto_accept(false);
        let receiver =
            link.attach(&mut session).await.context("check the queue's name, and the right to listen to it")?;
        Ok(Link { receiver, renew_at, session, _connection: connection })
    }

    /// Returns when the next one is due. The links to `$cbs` are made anew each time, since idle ones are dropped.
    async fn put_token(&self, session: &mut SessionHandle<()>) -> anyhow::Result<Option<Instant>> {
        let mut from_entra = None;
        let (token, renew_at) = match &self.namespace.credential {
            Credential::Key { .. } => return Ok(None),
            Credential::SharedAccessSignature(text) => {
                (CbsToken::new(text.clone(), "servicebus.windows.net:sastoken", None), None)
            }
            Credential::Entra(tokens) => {
                let token = tokens.get().await.context("cannot get a token; check the identity")?;
                from_entra = Some((tokens, token.text.clone()));
                let ends = chrono::Utc::now() + token.ends_at.saturating_duration_since(Instant::now());
                (
                    CbsToken::new(token.text, "jwt", Timestamp::from_milliseconds(ends.timestamp_millis())),
                    Some(token.renew_at),
                )
            }
        };
        let mut claims = CbsClient::attach(session).await?;
        let put = claims.put_token(format!("sb://{}/{}", self.namespace.host, self.address), token).await;
        let _ = claims.close().await;
        if let (Err(_), Some((tokens, text))) = (&put, from_entra) {
            tokens.refused(&text).await;
        }
        put.context("the token is refused; an identity needs the role Azure Service Bus Data Receiver")
            .map(|()| renew_at)
    }

    async fn keep_renewing(
        &self,
        session: &mut SessionHandle<()>,
        mut due: Option<Instant>,
    ) -> anyhow::Result<Infallible> {
        while let Some(at) = due {
            tokio::time::sleep_until(at.max(Instant::now() + LEAST_PAUSE)).await;
            due = tokio::time::timeout(CONNECT_TIMEOUT, self.put_token(session))
                .await
                .context("no answer to a token")??;
        }
        std::future::pending().await
    }
}

fn lock_left(message: &Message<Body<Value>>) -> Option<Duration> {
    let Value::Timestamp(end) = message.message_annotations.as_ref()?.get(&OwnedKey::from("x-opt-locked-until"))?
    else {
        return None;
    };
    Some(Duration::from_millis((end.milliseconds() - chrono::Utc::now().timestamp_millis()).max(0) as u64))
}

fn body_bytes(body: &Body<Value>) -> Result<Vec<u8>, String> {
    match body {
        Body::Data(sections) => Ok(sections.iter().flat_map(|section| section.0.iter().copied()).collect()),
        Body::Value(AmqpValue(Value::String(text))) => Ok(text.clone().into_bytes()),
        Body::Value(AmqpValue(Value::Binary(bytes))) => Ok(bytes.to_vec()),
        _ => Err("the body is neither text nor bytes".into()),
    }
}

/// Service Bus delivers a message again after any other kind of rejection.
async fn dead_letter(receiver: &Receiver, delivery: DeliveryInfo, reason: String) -> anyhow::Result<()> {
    let pairs = [("DeadLetterReason", "UnreadableEvent"), ("DeadLetterErrorDescription", &reason)];
    let info: Fields = pairs.into_iter().map(|(key, text)| (Symbol::from(key), Value::from(text))).collect();
    let condition = ErrorCondition::Custom("com.microsoft:dead-letter".into());
    Ok(receiver.reject(delivery, definitions::Error::new(condition, Some(reason), Some(info))).await?)
}

/// Runs until the link fails. What is then unsettled will be delivered again.
async fn pump(receiver: &mut Receiver, router: &Router) -> anyhow::Result<Infallible> {
    let mut unsettled = FuturesUnordered::new();
    loop {
        if receiver.credit() < CREDIT / 2 && unsettled.len() < MOST_UNSETTLED {
            receiver.set_credit(CREDIT).await?;
        }
        let delivery = tokio::select! {
            biased;
            Some(delivery) = unsettled.next() => {
                receiver.accept(delivery as DeliveryInfo).await?;
                continue;
            }
            received = receiver.recv::<Body<Value>>() => received,
        };
        let (info, lock, body) = match delivery {
            Ok(delivery) => (DeliveryInfo::from(&delivery), lock_left(delivery.message()), body_bytes(delivery.body())),
            Err(RecvError::MessageDecode(error)) => (error.info, None, Err("the message is not valid AMQP".into())),
            Err(error) => bail!(error),
        };
        match router.route(body, lock) {
            Ok(settled) => unsettled.push(settled.map(|()| info)),
            Err(reason) => dead_letter(receiver, info, reason).await?,
        }
    }
}
