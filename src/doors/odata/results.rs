//! The results that have a next link. Clients often abandon them, and one whose query still runs holds threads and buffers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::pages::{Paged, expired};
use crate::sql::SqlError;

/// Past so many, a user's result that was used least lately ends.
const RESULTS_PER_USER: usize = 128;
/// Past so many of a user's that run, or that run and are idle, the one that was used least lately is wound up.
const RUNNING_PER_USER: usize = 32;
const IDLE_PER_USER: usize = 8;
const IDLE_AFTER: Duration = Duration::from_secs(10);

pub type Shared = Arc<tokio::sync::Mutex<Paged>>;

struct Open {
    result: Shared,
    used: Instant,
    is_wound_up: bool,
}

impl Open {
    /// One that is locked is making a page.
    fn is_complete(&self) -> bool {
        self.result.try_lock().is_ok_and(|result| result.is_complete())
    }

    fn is_being_read(&self) -> bool {
        Arc::strong_count(&self.result) > 1
    }
}

pub struct Results {
    pub lifetime: Duration,
    /// By user and id.
    open: Mutex<HashMap<String, HashMap<String, Open>>>,
}

impl Results {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, open: Mutex::default() }
    }

    /// For a result whose first page has been made. It waits until the user's others have made room.
    pub async fn keep(&self, user: &str, result: Paged) {
        if result.is_complete() {
            return;
        }
        let surplus = {
            let mut open = self.open.lock();
            let own = open.entry(user.to_owned()).or_default();
            if own.len() >= RESULTS_PER_USER {
                let least =
                    own.iter().min_by_key(|(_, open)| (!open.is_complete(), open.used)).map(|(id, _)| id.clone());
                own.remove(&least.unwrap_or_default());
            }
            let surplus = take_surplus(own, RUNNING_PER_USER - 1);
            own.insert(
                result.id.clone(),
                Open { result: Arc::new(result.into()), used: Instant::now(), is_wound_up: false },
            );
            surplus
        };
        wind_up(surplus).await;
    }

    /// The result, and the number of the page. It counts as a use.
    pub fn find(&self, user: &str, token: &str) -> Result<(Shared, usize), SqlError> {
        let found = || {
            let (id, number) = token.split_once('-')?;
            let mut all = self.open.lock();
            let open = all.get_mut(user)?.get_mut(id).filter(|open| self.is_alive(open))?;
            open.used = Instant::now();
            Some((open.result.clone(), number.parse().ok()?))
        };
        found().ok_or_else(expired)
    }

    fn is_alive(&self, open: &Open) -> bool {
        open.used.elapsed() < self.lifetime || open.is_being_read()
    }

    pub async fn sweep(&self) {
        let mut surplus = Vec::new();
        for own in self.open.lock().values_mut() {
            own.retain(|_, open| self.is_alive(open));
            surplus.extend(take_surplus(own, RUNNING_PER_USER));
        }
        wind_up(surplus).await;
    }
}

/// Those of one user's results that are to be wound up.
fn take_surplus(own: &mut HashMap<String, Open>, most_running: usize) -> Vec<Shared> {
    let mut running: Vec<&mut Open> =
        own.values_mut().filter(|open| !open.is_wound_up && !open.is_complete()).collect();
    let too_many = running.len().saturating_sub(most_running);
    running.retain(|open| !open.is_being_read());
    running.sort_unstable_by_key(|open| open.used);
    let idle = running.iter().filter(|open| open.used.elapsed() > IDLE_AFTER).count();
    let surplus = running.into_iter().take(too_many.max(idle.saturating_sub(IDLE_PER_USER)));
    let mark = |open: &mut Open| {
        open.is_wound_up = true;
        open.result.clone()
    };
    surplus.map(mark).collect()
}

/// In tasks of their own, which go on if the caller's client leaves.
async fn wind_up(results: Vec<Shared>) {
    let tasks = results.into_iter().map(|result| tokio::spawn(async move { result.lock().await.wind_up().await }));
    futures::future::join_all(tasks).await;
}
