//! Receives from a Service Bus queue or topic subscription, over AMQP 1.0.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::{self, ErrorCondition, Fields};
use fe2o3_amqp::types::messaging::{AmqpValue, Body};
use fe2o3_amqp::types::primitives::{Symbol, Value};
use fe2o3_amqp::{Connection, Receiver, Session};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::event_grid;
use crate::backoff::Backoff;
use crate::connection_string::ConnectionString;
use crate::lake::Lake;
use crate::subscription::{Change, Inbox, Receipt, Standing};
use crate::tls::{self, Check};

/// Well inside a lock, which lasts a minute by default. The marks stay, and a restart lists the lake anyway.
const SETTLE_WITHIN: Duration = Duration::from_secs(20);
/// Messages asked for at a time. Their locks run from then on, so they are taken at once.
const CREDIT: u32 = 512;
/// So many may wait for a target that is down before that slows the others.
const MOST_UNSETTLED: usize = 50_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_TIMEOUT_MILLIS: u32 = 60_000;

/// It has no `Debug`, since it holds a secret.
#[derive(Clone)]
pub struct Namespace {
    host: String,
    port: u16,
    is_emulator: bool,
    key_name: String,
    key: String,
    /// Set if the key is for one queue or topic only.
    pub entity: Option<String>,
}

#[derive(Clone)]
pub struct Queue {
    namespace: Namespace,
    /// `QUEUE` or `TOPIC/Subscriptions/NAME`.
    address: String,
}

impl Namespace {
    pub fn parse(connection_string: &str) -> anyhow::Result<Self> {
        let connection = ConnectionString::parse(connection_string)?;
        let required = |key| {
            let mend = "copy it from a shared access policy that has the Listen right";
            connection
                .get(key)
                .map(str::to_owned)
                .with_context(|| format!("the connection string has no {key}; {mend}"))
        };
        let endpoint = url::Url::parse(&required("Endpoint")?).ok().filter(url::Url::has_host);
        let endpoint =
            endpoint.context("the Endpoint is malformed; it looks like sb://NAMESPACE.servicebus.windows.net/")?;
        let is_emulator = connection.is_set("UseDevelopmentEmulator");
        Ok(Self {
            host: endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase(),
            port: endpoint.port().unwrap_or(if is_emulator { 5672 } else { 5671 }),
            is_emulator,
            key_name: required("SharedAccessKeyName")?,
            key: required("SharedAccessKey")?,
            entity: connection.get("EntityPath").map(str::to_owned),
        })
    }

    pub fn queue(&self, address: &str) -> anyhow::Result<Queue> {
        if let Some(entity) = &self.entity {
            let (asked, own) = (address.to_lowercase(), entity.to_lowercase());
            let fits = asked == own || asked.starts_with(&format!("{own}/subscriptions/"));
            ensure!(fits, "the connection string is for {entity} alone, but the queue is {address}; make them agree");
        }
        Ok(Queue { namespace: self.clone(), address: address.to_owned() })
    }
}

/// The handles must outlive the receiver.
struct Link {
    receiver: Receiver,
    _session: SessionHandle<()>,
    _connection: ConnectionHandle<()>,
}

impl Queue {
    /// The same for all that name this queue. It holds no secret.
    pub fn name(&self) -> String {
        format!("{}:{}/{}", self.namespace.host, self.namespace.port, self.address.to_lowercase())
    }

    /// Routes the queue's events to the subscriptions that they concern, for ever.
    ///
    /// `own` are those that named this queue. While another writer has taken over one of them, or may have since all are
    /// suspended, nothing is received: each message would be one that the successor never sees.
    pub async fn receive(self, own: Vec<Arc<Inbox>>, all: Vec<Arc<Inbox>>) {
        let until = |should_receive: bool| {
            let own = &own;
            async move {
                let any_is = |standing| own.iter().any(|inbox| inbox.standing() == standing);
                while (any_is(Standing::Following) && !any_is(Standing::Replaced)) != should_receive {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        loop {
            tokio::select! {
                () = until(false) => tracing::warn!("no longer receiving from {}, while its subscriptions stand still", self.name()),
                () = self.keep_receiving(&own, &all) => {}
            }
            until(true).await;
        }
    }

    async fn keep_receiving(&self, own: &[Arc<Inbox>], all: &[Arc<Inbox>]) {
        let (name, mut backoff, mut last_problem) = (self.name(), Backoff::default(), String::new());
        loop {
            match tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await.context("no answer").and_then(|link| link)
            {
                Ok(mut link) => {
                    own.iter().for_each(|inbox| _ = inbox.notify([Change::Everything], &None));
                    tracing::info!("receiving events from {name}");
                    last_problem.clear();
                    let mut elsewhere = 0;
                    let Err(error) = pump(&mut link.receiver, all, &mut elsewhere).await;
                    // Service Bus drops idle links as a matter of course.
                    tracing::info!("the link to {name} ended ({error}), after {elsewhere} messages about other paths");
                }
                Err(error) => {
                    if std::mem::replace(&mut last_problem, format!("{error:#}")) != last_problem {
                        tracing::error!(
                            "cannot receive from {name}: {last_problem}; until then, only listings find changes"
                        );
                    }
                }
            }
            tokio::time::sleep(backoff.next_pause()).await;
        }
    }

    async fn connect(&self) -> anyhow::Result<Link> {
        let Namespace { host, port, is_emulator, key_name, key, .. } = &self.namespace;
        let socket =
            TcpStream::connect((host.as_str(), *port)).await.context("check the connection string's Endpoint")?;
        socket.set_nodelay(true)?;
        let builder = Connection::builder()
            .container_id(format!("lakeview-{:016x}", rand::random::<u64>()))
            .hostname(Some(host.as_str()).filter(|_| !is_emulator))
            .idle_time_out(IDLE_TIMEOUT_MILLIS)
            .sasl_profile(SaslProfile::Plain { username: key_name.clone(), password: key.clone() });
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
        let link = Receiver::builder()
            .name("lakeview")
            .source(self.address.as_str())
            .credit_mode(CreditMode::Manual)
            .auto_accept(false);
        let receiver =
            link.attach(&mut session).await.context("check the queue's name, and that the key has the Listen right")?;
        Ok(Link { receiver, _session: session, _connection: connection })
    }
}

fn body_bytes(body: &Body<Value>) -> Result<Vec<u8>, String> {
    match body {
        Body::Data(sections) => Ok(sections.iter().flat_map(|section| section.0.iter().copied()).collect()),
        Body::Value(AmqpValue(Value::String(text))) => Ok(text.clone().into_bytes()),
        Body::Value(AmqpValue(Value::Binary(bytes))) => Ok(bytes.to_vec()),
        _ => Err("the body is neither text nor bytes".into()),
    }
}

/// Returns whether the message concerned any subscription.
fn route(body: &Body<Value>, subscriptions: &[Arc<Inbox>], receipt: &Receipt) -> Result<bool, String> {
    let (events, mut concerned) = (event_grid::parse(&body_bytes(body)?)?, false);
    for inbox in subscriptions {
        if let Lake::Azure(lake) = &inbox.lake {
            concerned |= inbox.notify(events.iter().flat_map(|event| event.changes(lake.location())), receipt);
        }
    }
    Ok(concerned)
}

/// Service Bus delivers a message again after any other kind of rejection.
async fn dead_letter(receiver: &Receiver, delivery: DeliveryInfo, reason: String) -> anyhow::Result<()> {
    tracing::warn!(
        "a message goes to the dead-letter queue: {reason}; let only Event Grid's storage events into this queue"
    );
    let pairs = [("DeadLetterReason", "UnreadableEvent"), ("DeadLetterErrorDescription", &reason)];
    let info: Fields = pairs.into_iter().map(|(key, text)| (Symbol::from(key), Value::from(text))).collect();
    let condition = ErrorCondition::Custom("com.microsoft:dead-letter".into());
    Ok(receiver.reject(delivery, definitions::Error::new(condition, Some(reason), Some(info))).await?)
}

/// Runs until the link fails. What is then unsettled will be delivered again.
async fn pump(
    receiver: &mut Receiver,
    subscriptions: &[Arc<Inbox>],
    elsewhere: &mut u64,
) -> anyhow::Result<std::convert::Infallible> {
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
        let delivery = match delivery {
            Ok(delivery) => delivery,
            Err(RecvError::MessageDecode(error)) => {
                dead_letter(receiver, error.info, "the message is not valid AMQP".into()).await?;
                continue;
            }
            Err(error) => bail!(error),
        };
        let (info, (sender, committed)) = (DeliveryInfo::from(&delivery), oneshot::channel::<()>());
        match route(delivery.body(), subscriptions, &Some(Arc::new(sender))) {
            Ok(concerned) => {
                *elsewhere += u64::from(!concerned);
                unsettled.push(async {
                    let _ = tokio::time::timeout(SETTLE_WITHIN, committed).await;
                    info
                });
            }
            Err(reason) => dead_letter(receiver, info, reason).await?,
        }
    }
}
