//! Picks up new, changed and removed views.
//!
//! The directories are looked at rather than watched: they are small, and may be mounts or links that are swapped whole.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Agent;
use crate::catalog::{Catalog, Source};

const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Each file's name, inode, size and time of change.
type Stamp = Vec<(PathBuf, u64, u64, i64, i64)>;

fn stamp(catalog: &Catalog) -> Stamp {
    let files = catalog.sources.iter().flat_map(|source| Source::files(&source.directory)).flatten();
    let found = files.filter_map(|file| Some((file.metadata().ok()?, file)));
    found.map(|(found, file)| (file, found.ino(), found.len(), found.ctime(), found.ctime_nsec())).collect()
}

pub async fn follow_views(agent: Arc<Agent>) {
    // What was loaded at the start has no stamp, so it is compared once.
    let (mut loaded, mut seen) = (None, None);
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let now = Some(tokio::task::block_in_place(|| stamp(&agent.access.views().engine.catalog)));
        // An editor may take several steps to save, so the files must first stand still.
        if std::mem::replace(&mut seen, now) == seen && seen != loaded {
            loaded.clone_from(&seen);
            agent.reload().await;
        }
    }
}

impl Agent {
    async fn reload(&self) {
        let old = &self.access.views().engine;
        let sources = old.catalog.sources.iter().map(|source| {
            source.reloaded().map_or_else(
                |error| {
                    tracing::error!("{error:#}");
                    source.clone()
                },
                Arc::new,
            )
        });
        let catalog = Arc::new(Catalog { sources: tokio::task::block_in_place(|| sources.collect()) });
        if catalog.sources.iter().zip(&old.catalog.sources).all(|(new, old)| new.has_texts_of(old)) {
            return;
        }
        let engine = old.succeeded_by(catalog.clone());
        for (_, fault) in engine.faults().filter(|fault| !old.faults().any(|known| known == *fault)) {
            tracing::error!("{fault}");
        }
        self.access.replace_views(engine);
        self.hub.each_subscription(|inbox| {
            let subscription = &inbox.subscription;
            let (name, source) = (&subscription.view_name, catalog.source(&subscription.source));
            let view = source.and_then(|source| source.views.get(name)).cloned();
            inbox.change_view(view.unwrap_or_else(|| Err(format!("the view {name} is gone; put it back"))));
        });
        // A view that was faulty at the start could not name its queue.
        for inbox in self.subscriptions.iter().filter(|inbox| inbox.subscription.view.is_err()) {
            if let (Some(source), view @ Ok(_)) = (catalog.source(&inbox.subscription.source), inbox.view()) {
                self.send_events_to(inbox, self.config.queue(source, &view).unwrap_or_default());
            }
        }
        tracing::info!("the views have been loaded again");
    }
}
