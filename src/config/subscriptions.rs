//! The settings of subscriptions, and of their queues.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::file::{self, Mode, Start};
use super::{Config, parse_duration};
use crate::catalog::{Catalog, Loaded, Source};
use crate::events::{EventQueue, Namespace, StorageQueue};
use crate::lake::Lake;
use crate::subscription::Subscription;
use crate::target::{Address, Destination, TableName, TableSettings};
use crate::text::sql_name;

const DEFAULT_RECONCILE: Duration = Duration::from_secs(15 * 60);

type WithQueue = (Subscription, Option<Arc<dyn EventQueue>>);

impl Config {
    pub(super) fn address(&self, written: &file::Subscription) -> Result<Address> {
        self.read("target", &written.target, |target| Address::parse(target, &self.base))
    }

    fn settings_of(&self, source: &Source) -> Result<&file::Source> {
        Ok(self.file.sources.iter().find(|(name, _)| sql_name(name) == source.name).context("the source is gone")?.1)
    }

    /// With `with_events`, each comes with its queue, if it has one.
    pub fn subscriptions(&self, catalog: &Catalog, with_events: bool) -> Result<Vec<WithQueue>> {
        let one = |(name, written): (&String, &file::Subscription)| {
            let (source, view) = self.read("view", &written.view, |view| catalog.find(view))?;
            let table = match &written.table {
                Some(table) => self.read("table", table, TableName::parse)?,
                None => {
                    self.read("view", &written.view, |view| TableName::parse(view.rsplit('.').next().unwrap_or(view)))?
                }
            };
            let destination = Destination::Table(Box::new(TableSettings {
                address: self.address(written)?,
                table,
                starts_by_order: written.start == Start::Manual,
                keeps_history: written.mode == Mode::History,
                after_batch: self.optional_text("after_batch", &written.after_batch)?,
            }));
            self.subscription(name.clone(), source, view, destination, with_events)
        };
        self.file.subscriptions.iter().map(one).collect()
    }

    pub fn subscription(
        &self,
        name: String,
        source: &Source,
        view_name: &str,
        destination: Destination,
        with_events: bool,
    ) -> Result<WithQueue> {
        let view = source.views.get(view_name).context("the view is gone")?.clone();
        let queue = if with_events { self.queue(source, &view)? } else { None };
        let watches = with_events && matches!(source.lake, Lake::Local(_));
        let reconcile = self.optional("reconcile", &self.settings_of(source)?.reconcile, parse_duration)?;
        let subscription = Subscription {
            name,
            source: source.name.clone(),
            view_name: view_name.to_owned(),
            lake: source.lake.clone(),
            view,
            state_directory: destination.table().map(|_| self.state()).transpose()?,
            destination,
            reconcile: reconcile.unwrap_or(DEFAULT_RECONCILE),
            events: queue.as_ref().map(|queue| queue.kind()).or(watches.then_some("file system")),
        };
        Ok((subscription, queue))
    }

    pub fn queue(&self, source: &Source, view: &Loaded) -> Result<Option<Arc<dyn EventQueue>>> {
        let (written, Lake::Remote(lake)) = (self.settings_of(source)?, &source.lake) else { return Ok(None) };
        if let Some(queue) = written.storagequeue.as_ref().or(written.servicebus.as_ref()).filter(|_| !lake.is_azure())
        {
            return self.read("the queue", queue, |_| {
                anyhow::bail!(
                    "only Azure sends events; leave this out, and set reconcile to how often the bucket is listed"
                )
            });
        }
        if let Some(queue) = &written.storagequeue {
            let storage = self.optional_text("storage", &written.storage)?;
            return self.read("storagequeue", queue, |queue| {
                ensure!(written.servicebus.is_none(), "a source has one kind of queue; leave out this or servicebus");
                Ok(Some(Arc::new(StorageQueue::new(queue, lake.clone(), storage.as_deref())?) as _))
            });
        }
        let of_source = self.optional_text("queuename", &written.queuename)?;
        let identity = written.servicebus_identity.as_ref().or(written.identity.as_ref());
        let identity = identity.map(|identity| self.identity(identity)).transpose()?;
        let queue = self.optional("servicebus", &written.servicebus, |text| {
            let (namespace, Ok(view)) = (Namespace::parse(text, identity.as_ref())?, view) else { return Ok(None) };
            let address = view.queue.as_deref().or(of_source.as_deref()).or(namespace.entity.as_deref());
            address.map(|address| Ok(Arc::new(namespace.queue(address)?) as _)).transpose()
        });
        Ok(queue?.flatten())
    }
}
