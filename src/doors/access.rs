//! The one way in: who a client is, whether there is room for it, and the session that it gets.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use parking_lot::RwLock;
use ring::hmac;
use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::catalog::{User, Verifier};
use crate::sql::error::{FORBIDDEN, IO, TOO_MANY_CONNECTIONS, WRONG_PASSWORD};
use crate::sql::{Engine, Session, Share, SqlError};

/// Clients that have not signed in yet have a room of their own, so that they cannot crowd out those that have.
const MOST_SIGNING_IN: usize = 400;
pub const SIGN_IN_WITHIN: Duration = Duration::from_secs(30);

/// After a wrong password, no other is tried for that name and address for so long.
const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_QUEUE: Duration = Duration::from_secs(20);
/// Names and addresses share so many pauses, which bounds their memory.
const PAUSES: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    pub request_bytes: usize,
    pub queries_per_user: usize,
    /// How long OData's links last unused.
    pub next_link: Duration,
    pub delta_link: Duration,
}

pub struct Account {
    pub user: User,
    verifier: Verifier,
    /// A keyed hash of the password, once it has been given, since HTTP clients give it with every request.
    known_password: OnceLock<hmac::Tag>,
    share: OnceCell<Share>,
}

/// One version of the views, with what each user's sessions start from.
pub struct Views {
    pub engine: Engine,
    sessions: HashMap<String, [OnceCell<Session>; 2]>,
}

pub struct Access {
    pub limits: Limits,
    accounts: HashMap<String, Arc<Account>>,
    views: RwLock<Arc<Views>>,
    /// It is new with each start.
    key: hmac::Key,
    lobby: Arc<Semaphore>,
    room: Arc<Semaphore>,
    pauses: (RandomState, Vec<Mutex<Instant>>),
}

impl Access {
    pub fn new(users: Vec<(User, Verifier)>, engine: Engine, limits: Limits) -> Self {
        let account = |(user, verifier): (User, Verifier)| {
            let (known_password, share) = Default::default();
            (user.name.clone(), Arc::new(Account { user, verifier, known_password, share }))
        };
        let accounts: HashMap<_, _> = users.into_iter().map(account).collect();
        Self {
            limits,
            views: RwLock::new(Views::new(engine, &accounts)),
            accounts,
            key: hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>()),
            lobby: Arc::new(Semaphore::new(MOST_SIGNING_IN)),
            room: Arc::new(Semaphore::new(limits.connections)),
            pauses: (RandomState::new(), (0..PAUSES).map(|_| Mutex::new(Instant::now())).collect()),
        }
    }

    pub fn views(&self) -> Arc<Views> {
        self.views.read().clone()
    }

    /// Queries that are running go on with the old ones.
    pub fn replace_views(&self, engine: Engine) {
        *self.views.write() = Views::new(engine, &self.accounts);
    }

    pub fn enter_lobby(&self) -> Option<OwnedSemaphorePermit> {
        self.lobby.clone().try_acquire_owned().ok()
    }

    pub fn enter_room(&self) -> Result<OwnedSemaphorePermit, SqlError> {
        self.room.clone().try_acquire_owned().map_err(|_| {
            let most = self.limits.connections;
            SqlError::new(
                TOO_MANY_CONNECTIONS,
                format!("lakeview has {most} connections already; close some, and try again"),
            )
        })
    }

    fn sign(&self, purpose: &str, text: &str) -> hmac::Tag {
        hmac::sign(&self.key, format!("{purpose} {text}").as_bytes())
    }

    /// A name that is nobody's has a steady salt too, so that the exchange does not tell who exists.
    pub fn verifier(&self, name: &str) -> Verifier {
        let nobody = || Verifier::of_nobody(self.sign("salt", name).as_ref()[..16].to_vec());
        self.accounts.get(name).map_or_else(nobody, |account| account.verifier.clone())
    }

    /// Lets `proves` judge one guess. Guesses take turns, the right ones too, or a guesser could send many at once and take
    /// the quick answer for the right one.
    pub async fn try_guess<T>(
        &self,
        from: IpAddr,
        name: &str,
        proves: impl Future<Output = Option<T>>,
    ) -> Result<(Arc<Account>, T), SqlError> {
        // One machine can have all the addresses of a /64.
        let network = match from.to_canonical() {
            IpAddr::V4(address) => u128::from(address.to_bits()),
            IpAddr::V6(address) => address.to_bits() >> 64 << 64,
        };
        let pause = &self.pauses.1[self.pauses.0.hash_one((network, name)) as usize % PAUSES];
        let mut paused_until = tokio::time::timeout(LONGEST_QUEUE, pause.lock()).await.map_err(|_| {
            SqlError::new(TOO_MANY_CONNECTIONS, "too many wrong passwords come from this address; try again later")
        })?;
        if *paused_until > Instant::now() {
            tokio::time::sleep_until(*paused_until).await;
        }
        // Set first, since the client may leave while its guess is judged.
        *paused_until = Instant::now() + PAUSE;
        if let (Some(proof), Some(account)) = (proves.await, self.accounts.get(name)) {
            *paused_until = Instant::now();
            return Ok((account.clone(), proof));
        }
        drop(paused_until);
        // What was typed as the name is not logged, since that is sometimes a password.
        tracing::warn!("a sign-in from {from} failed");
        tokio::time::sleep(PAUSE).await;
        Err(SqlError::new(WRONG_PASSWORD, format!("password authentication failed for user \"{name}\"")))
    }

    pub async fn try_password(&self, from: IpAddr, name: &str, password: &str) -> Result<Arc<Account>, SqlError> {
        let (given, account) = (self.sign("password", password), self.accounts.get(name));
        let proves = async {
            if account
                .and_then(|account| account.known_password.get())
                .is_some_and(|known| known.as_ref() == given.as_ref())
            {
                return Some(());
            }
            let (verifier, password) = (self.verifier(name), password.to_owned());
            let is_right = tokio::task::spawn_blocking(move || verifier.accepts(&password)).await.ok()?;
            account.filter(|_| is_right).map(|account| _ = account.known_password.set(given))
        };
        Ok(self.try_guess(from, name, proves).await?.0)
    }

    /// It stands for the password until the agent stops.
    pub fn token(&self, account: &Account) -> String {
        let name = &account.user.name;
        BASE64_URL_SAFE_NO_PAD.encode([self.sign("token", name).as_ref(), name.as_bytes()].concat())
    }

    pub fn try_token(&self, token: &str) -> Option<Arc<Account>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (tag, name) = bytes.split_at_checked(ring::digest::SHA256_OUTPUT_LEN)?;
        hmac::verify(&self.key, &[b"token ", name].concat(), tag).ok()?;
        self.accounts.get(std::str::from_utf8(name).ok()?).cloned()
    }

    /// For a door that sends Arrow's types.
    pub async fn session(&self, account: &Account) -> Result<Session, SqlError> {
        let fix_scales = async |mut session: Session| {
            session.settings.output = crate::sql::Output::Arrow;
            Ok(session)
        };
        self.session_of_kind(0, &self.views(), account, fix_scales).await
    }

    /// `prepare` runs once for each user, and adds what only PostgreSQL's clients know of.
    pub async fn postgres_session<F: Future<Output = Result<Session, SqlError>>>(
        &self,
        views: &Views,
        account: &Account,
        prepare: impl FnOnce(Session) -> F,
    ) -> Result<Session, SqlError> {
        self.session_of_kind(1, views, account, prepare).await
    }

    async fn session_of_kind<F: Future<Output = Result<Session, SqlError>>>(
        &self,
        kind: usize,
        views: &Views,
        account: &Account,
        prepare: impl FnOnce(Session) -> F,
    ) -> Result<Session, SqlError> {
        let make = || async {
            let share = account
                .share
                .get_or_try_init(|| async {
                    Share::new(self.limits.queries_per_user, &views.engine.resources.total_memory)
                })
                .await;
            let share = share.map_err(|error| SqlError::new(IO, format!("cannot start threads: {error}")))?;
            prepare(views.engine.session(&account.user, share.clone())?).await
        };
        Ok(views.sessions[&account.user.name][kind].get_or_try_init(make).await?.fork())
    }
}

impl Account {
    pub fn check_admin(&self) -> Result<(), SqlError> {
        if self.user.is_admin { Ok(()) } else { Err(SqlError::new(FORBIDDEN, "this is for admins; sign in as one")) }
    }
}

impl Views {
    fn new(engine: Engine, accounts: &HashMap<String, Arc<Account>>) -> Arc<Self> {
        Arc::new(Self { engine, sessions: accounts.keys().map(|name| (name.clone(), Default::default())).collect() })
    }
}

/// The tables of `pg_catalog` refer to the database that holds them, which would keep it for good.
impl Drop for Views {
    fn drop(&mut self) {
        let sessions = self.sessions.values().flatten().filter_map(OnceCell::get);
        for database in sessions.filter_map(|session| session.context.catalog(crate::sql::DATABASE)) {
            let _ = database.deregister_schema("pg_catalog", true);
        }
    }
}
