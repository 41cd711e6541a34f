//! RabbitMQ, a real AMQP 1.0 broker, in the place of Service Bus.

use std::sync::LazyLock;

use fe2o3_amqp::types::messaging::{Body, Data, Message};
use fe2o3_amqp::types::primitives::{Binary, Value as AmqpValue};
use fe2o3_amqp::{Connection, Receiver, Sender, Session};
use serde_json::{Value, json};

use super::azurite::{ACCOUNT, Container};
use super::service::Service;
use super::{block_on, free_port};

static SERVER: LazyLock<(u16, Service)> = LazyLock::new(|| {
    let [port, mapper, cluster] = [free_port(), free_port(), free_port()];
    let configuration = format!(
        "listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\nlog.console = true\n\
         default_user = listen\ndefault_pass = secretkey\ndeprecated_features.permit.transient_nonexcl_queues = true\n\
         deprecated_features.permit.amqp_address_v1 = true\n"
    );
    let script = format!(
        "export ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT={mapper} RABBITMQ_DIST_PORT={cluster} RABBITMQ_NODENAME=test@localhost \
         RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD/logs \
         RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins RABBITMQ_ALLOW_INPUT= RUNNING_UNDER_SYSTEMD=true; epmd & exec rabbitmq-server"
    );
    (
        port,
        Service::start(
            &script,
            &[("rabbitmq.conf", &configuration), ("plugins", "[].")],
            port,
            "Server startup complete",
        ),
    )
});

pub fn port() -> u16 {
    SERVER.0
}

pub fn connection_string(port: u16) -> String {
    format!(
        "Endpoint=sb://127.0.0.1:{port}/;SharedAccessKeyName=listen;SharedAccessKey=secretkey;UseDevelopmentEmulator=true"
    )
}

/// An event in Event Grid's own schema, about a path below the directory `FHIR`.
pub fn event(container: &Container, kind: &str, path: &str, old_path: Option<&str>) -> Value {
    let url = |path| format!("https://{ACCOUNT}.dfs.core.windows.net/{}/FHIR/{path}", container.name);
    json!({
        "topic": format!("/subscriptions/0/resourceGroups/g/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}"),
        "subject": format!("/blobServices/default/containers/{}/blobs/FHIR/{path}", container.name),
        "eventType": format!("Microsoft.Storage.{kind}"),
        "eventTime": "2027-01-01T00:00:00.0000000Z",
        "data": old_path.map_or(json!({"url": url(path)}), |old| json!({"sourceUrl": url(old), "destinationUrl": url(path)})),
    })
}

pub fn as_cloud_event(event: Value) -> Value {
    json!({"specversion": "1.0", "source": event["topic"], "subject": event["subject"], "type": event["eventType"], "data": event["data"]})
}

pub struct Queue(pub String);

impl Queue {
    fn with_session<T>(&self, work: impl AsyncFnOnce(&mut fe2o3_amqp::session::SessionHandle<()>) -> T) -> T {
        let url = format!("amqp://listen:secretkey@127.0.0.1:{}", port());
        block_on(async {
            let mut connection = Connection::open("test", url.as_str()).await.unwrap();
            let mut session = Session::begin(&mut connection).await.unwrap();
            let done = work(&mut session).await;
            session.end().await.unwrap();
            connection.close().await.unwrap();
            done
        })
    }

    /// Each in a data section, as Event Grid sends it.
    pub fn send(&self, bodies: impl IntoIterator<Item = impl ToString>) {
        self.with_session(async |session| {
            let mut sender = Sender::attach(session, "test", self.0.as_str()).await.unwrap();
            for body in bodies {
                let message = Message::builder().body(Data(Binary::from(body.to_string()))).build();
                assert!(sender.send(message).await.unwrap().is_accepted());
            }
            sender.close().await.unwrap();
        });
    }

    /// Takes what is left in the queue, and counts it.
    pub fn drain(&self) -> usize {
        const LAST: &str = "the last";
        self.send([LAST]);
        self.with_session(async |session| {
            let (mut receiver, mut count) = (Receiver::attach(session, "test", self.0.as_str()).await.unwrap(), 0);
            loop {
                let delivery = receiver.recv::<Body<AmqpValue>>().await.unwrap();
                receiver.accept(&delivery).await.unwrap();
                if matches!(delivery.body(), Body::Data(sections) if sections[0].0.as_slice() == LAST.as_bytes()) {
                    receiver.close().await.unwrap();
                    return count;
                }
                count += 1;
            }
        })
    }
}
