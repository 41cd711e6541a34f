//! How the subscriptions do: by the agent if one runs, and otherwise by what their targets hold.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Agent;
use super::control::{self, Request};
use crate::config::Config;
use crate::events::QueueStatus;
use crate::sql::{Engine, Resources};
use crate::subscription::{Inbox, Subscription};
use crate::target::{Inspector, Phase, Reject};

const TARGET_ANSWERS_WITHIN: Duration = Duration::from_secs(5);
const REJECTS_SHOWN: u32 = 100;
const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES: usize = 900;

#[derive(Serialize, Deserialize)]
pub struct Status {
    /// Whether one runs.
    pub agent: bool,
    pub subscriptions: Vec<SubscriptionStatus>,
    pub queues: Vec<QueueStatus>,
    pub faulty_views: Vec<FaultyView>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SubscriptionStatus {
    pub name: String,
    pub view: String,
    pub table: String,
    pub state: String,
    pub problem: Option<String>,
    pub events: String,
    pub files: u64,
    pub pending: u64,
    pub lag_seconds: f64,
    /// Files, since the agent started.
    pub loaded: u64,
    pub removed: u64,
    pub rejects: u64,
    pub last_change: Option<String>,
    /// Whether the target could be asked. If not, `last_change` is unknown, and the counts are the agent's last, if any.
    pub target_answers: bool,
    /// The first few.
    pub rejected_files: Vec<Reject>,
    /// Seconds since 1970, and the lag then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_history: Option<VecDeque<(i64, f64)>>,
}

#[derive(Serialize, Deserialize)]
pub struct FaultyView {
    pub view: String,
    pub fault: String,
}

/// By subscription.
pub(super) type LagHistory = Mutex<BTreeMap<String, VecDeque<(i64, f64)>>>;

impl SubscriptionStatus {
    fn new(subscription: &Subscription) -> Self {
        Self {
            name: subscription.name.clone(),
            view: format!("{}.{}", subscription.source, subscription.view_name),
            table: subscription.destination.to_string(),
            state: "stopped".into(),
            events: subscription.events.unwrap_or("listings only").into(),
            ..Self::default()
        }
    }

    /// It asks nothing of the target.
    pub(super) fn of_running(inbox: &Inbox) -> Self {
        let (figures, (pending, lag)) = (inbox.figures(), inbox.backlog());
        Self {
            state: figures.standing.name().into(),
            problem: figures.problem,
            files: figures.files,
            pending: pending as u64,
            lag_seconds: lag.as_millis() as f64 / 1000.0,
            loaded: figures.loaded,
            removed: figures.removed,
            rejects: figures.rejects,
            ..Self::new(&inbox.subscription)
        }
    }

    /// Adds what the target holds.
    async fn completed(mut self, subscription: &Subscription) -> Self {
        let ask = async {
            let mut table =
                Inspector::connect(subscription.destination.table().context("it has no table")?, "").await?;
            anyhow::Ok((table.contents().await?, table.rejects(REJECTS_SHOWN).await?))
        };
        match tokio::time::timeout(TARGET_ANSWERS_WITHIN, ask).await.context("the target does not answer").flatten() {
            Ok((contents, rejects)) => {
                (self.files, self.rejects, self.last_change) = (contents.files, contents.rejects, contents.last_change);
                self.rejected_files = rejects;
                self.target_answers = true;
                if self.state == "stopped" && contents.phase != Phase::Following {
                    (self.state, self.problem) =
                        (contents.phase.name().into(), Some(contents.phase.explain(&self.name)));
                }
            }
            Err(error) => _ = self.problem.get_or_insert(error.to_string()),
        }
        self
    }
}

fn faulty_views(engine: &Engine) -> Vec<FaultyView> {
    engine.faults().map(|(view, fault)| FaultyView { view, fault: fault.clone() }).collect()
}

impl Agent {
    pub(super) async fn status(&self, with_history: bool) -> Status {
        let subscriptions = self.subscriptions.iter().map(|inbox| {
            let lag_history = with_history
                .then(|| self.lag_history.lock().get(&inbox.subscription.name).cloned().unwrap_or_default());
            SubscriptionStatus { lag_history, ..SubscriptionStatus::of_running(inbox) }.completed(&inbox.subscription)
        });
        let (subscriptions, queues) = (join_all(subscriptions).await, self.hub.queues());
        Status { agent: true, subscriptions, queues, faulty_views: faulty_views(&self.access.views().engine) }
    }
}

pub(super) async fn sample_lag(agent: Arc<Agent>) {
    loop {
        for inbox in &agent.subscriptions {
            let (mut all, sample) = (agent.lag_history.lock(), SubscriptionStatus::of_running(inbox));
            let history = all.entry(sample.name).or_default();
            history.drain(..history.len().saturating_sub(SAMPLES - 1));
            history.push_back((chrono::Utc::now().timestamp(), sample.lag_seconds));
        }
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
}

/// Whether an agent holds the configuration's state directory, and answers.
pub async fn agent_runs(config: &Config) -> Result<bool> {
    Ok(control::send::<()>(&config.state()?, &Request::Nothing).await.is_ok())
}

pub async fn status(config: &Config) -> Result<Status> {
    if agent_runs(config).await? {
        return control::send(&config.state()?, &Request::Status).await;
    }
    let catalog = Arc::new(config.catalog(Vec::new())?);
    let subscriptions = config.subscriptions(&catalog, true).or_else(|_| config.subscriptions(&catalog, false))?;
    let subscriptions =
        subscriptions.iter().map(|(subscription, _)| SubscriptionStatus::new(subscription).completed(subscription));
    let engine = Engine::new(catalog, Resources::default());
    Ok(Status {
        agent: false,
        subscriptions: join_all(subscriptions).await,
        queues: Vec::new(),
        faulty_views: faulty_views(&engine),
    })
}
