//! Puts the parts together: `serve` runs them all, and `orders` only the subscriptions.

mod adapter;
mod control;
mod listeners;
mod metrics;
pub mod orders;
mod reload;
mod state;
pub mod status;
pub mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use state::State;

use crate::catalog::{User, Verifier};
use crate::config::Config;
use crate::doors::Access;
use crate::events::{EventQueue, Hub};
use crate::sql::{Engine, Resources};
use crate::subscription::Inbox;

/// What the parts of a running agent share.
struct Agent {
    config: Config,
    state_directory: PathBuf,
    access: Arc<Access>,
    /// Those of the configuration, and not the streams.
    subscriptions: Vec<Arc<Inbox>>,
    hub: Hub,
    lag_history: status::LagHistory,
    /// For parts that start later.
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl Agent {
    fn send_events_to(&self, inbox: &Arc<Inbox>, queue: Option<Arc<dyn EventQueue>>) {
        self.hub.add(inbox, queue).into_iter().for_each(|task| _ = self.tasks.send(task));
    }
}

/// A part that has failed must end the process, or a table would quietly fall behind.
async fn first_failure(tasks: &mut JoinSet<()>) -> anyhow::Error {
    while let Some(ended) = tasks.join_next().await {
        if let Err(error) = ended {
            return anyhow::anyhow!(
                "a part of the agent failed, which is a fault in lakeview; please report it: {error}"
            );
        }
    }
    std::future::pending().await
}

/// Runs until `stop` ends. A batch that is under way is then rolled back, and made again after the next start.
pub async fn serve(config: Config, stop: impl Future) -> Result<()> {
    // Everything is checked before anything is changed.
    let catalog = Arc::new(config.catalog(Vec::new())?);
    let (subscriptions, mut users, listen) =
        (config.subscriptions(&catalog, true)?, config.users(&catalog)?, config.listen()?);
    let (engine, limits) =
        (Engine::new(catalog, Resources { cluster: config.cluster()?, ..config.resources()? }), config.limits()?);
    let state_directory = config.state()?;
    let held = || format!("another lakeview holds {}; stop it, or set another `state`", state_directory.display());
    let state = State::lock(&state_directory)?.with_context(held)?;

    for (_, fault) in engine.faults() {
        tracing::error!("{fault}");
    }
    if users.is_empty() && [&listen.postgres, &listen.grpc, &listen.http].iter().any(|door| door.is_some()) {
        let (password, file) = state.admin_password()?;
        tracing::info!("there are no [users], so sign in as admin, with the password in {}", file.display());
        users.push((User { name: "admin".into(), ..User::owner() }, Verifier::new(&password)));
    }
    let (subscriptions, queues): (Vec<_>, Vec<_>) = subscriptions.into_iter().unzip();
    let (subscriptions, runs): (Vec<_>, Vec<_>) =
        subscriptions.into_iter().map(|subscription| subscription.start()).unzip();
    let ((later, mut starting), mut tasks) = (mpsc::unbounded_channel(), JoinSet::new());
    let access = Arc::new(Access::new(users, engine, limits));
    let (hub, lag_history) = Default::default();
    let agent = Arc::new(Agent { config, state_directory, access, subscriptions, hub, lag_history, tasks: later });

    tasks.spawn(control::listen(&state, agent.clone()).await?);
    listeners::open(&listen, &agent, &mut tasks).await?;
    for ((inbox, run), queue) in agent.subscriptions.iter().zip(runs).zip(queues) {
        if inbox.subscription.events.is_none() {
            let (name, every) = (&inbox.subscription.name, inbox.subscription.reconcile);
            tracing::warn!(
                "{name} has no queue, and follows the lake only by a listing every {every:?}; set servicebus or storagequeue"
            );
        }
        tasks.spawn(run);
        agent.send_events_to(inbox, queue);
    }
    tasks.spawn(reload::follow_views(agent.clone()));
    tasks.spawn(status::sample_lag(agent.clone()));
    let mut stop = std::pin::pin!(stop);
    loop {
        tokio::select! {
            Some(task) = starting.recv() => drop(tasks.spawn(task)),
            failed = first_failure(&mut tasks) => return Err(failed),
            _ = &mut stop => break,
        }
    }
    // A part that is in a call that blocks is not waited for long.
    let _ = tokio::time::timeout(std::time::Duration::from_secs(5), tasks.shutdown()).await;
    tracing::info!("stopped");
    Ok(())
}
