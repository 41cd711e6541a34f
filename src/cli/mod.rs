//! The command line. Results go to standard output, and progress and messages to standard error.

mod init;
mod lake;
mod output;
mod query;
mod status;
mod verify;
mod view;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::agent;
use crate::agent::orders::{Report, carry_out};
use crate::config::{Config, DEFAULT_FILE};
use crate::subscription::{Allowed, Order};
use crate::text::printable;

/// Query the JSON and Avro files in a data lake as tables, and keep database tables equal to them.
#[derive(Parser)]
#[command(name = "lakeview", version)]
enum Command {
    /// Write a working configuration, with views and sample files
    Init {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Run one SQL query on the lake
    Query(query::Arguments),
    /// Run the agent: answer queries, and keep each subscription's table up to date
    Serve {
        #[command(flatten)]
        config: ConfigArgument,
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        log_format: LogFormat,
    },
    /// Run the parts of queries that an agent sends
    Worker {
        #[command(flatten)]
        config: ConfigArgument,
        #[arg(long, value_name = "HOST:PORT")]
        listen: String,
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        log_format: LogFormat,
    },
    /// Bring every subscription's table up to date once, and exit
    Sync {
        #[command(flatten)]
        config: ConfigArgument,
        /// Go on even if most of a table's files are gone, or the lake is empty or unmounted
        #[arg(long)]
        allow_mass_delete: bool,
        /// Record refused files as rejects even if the target takes none at all
        #[arg(long)]
        allow_mass_reject: bool,
    },
    /// Compare the tables' rows with the lake, and exit with 1 if they differ
    Verify(verify::Arguments),
    /// Show each subscription's state, lag, counts and rejects
    Status {
        #[command(flatten)]
        config: ConfigArgument,
        #[arg(long)]
        json: bool,
    },
    /// Control a subscription
    #[command(subcommand)]
    Subscription(Control),
    /// Draft, check and preview views
    #[command(subcommand)]
    View(view::Command),
    /// Print a JSON Schema, with which editors complete and check a file
    Schema { of: SchemaOf },
    /// Read a password from standard input, and print what to give as password_hash
    Password,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command into a directory
    Man {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

#[derive(clap::Args)]
struct ConfigArgument {
    #[arg(long = "config", value_name = "FILE", default_value = DEFAULT_FILE)]
    file: PathBuf,
}

#[derive(clap::Args)]
struct Named {
    name: String,
    #[command(flatten)]
    config: ConfigArgument,
}

#[derive(clap::Subcommand)]
enum Control {
    /// Create the table or take an empty one, and hold changes back while you load it
    Queue(Named),
    /// Take over the rows that you have loaded, catch up with the lake, and follow it
    Distribute(Named),
    /// Stop changing the table, until resume
    Suspend(Named),
    /// Go on after a suspension, and allow a listing to remove most of the table's files
    Resume(Named),
    /// Give the table the view's columns, and load it afresh. It is emptied first, unless it keeps a history
    Reset {
        #[command(flatten)]
        named: Named,
        /// Empty a history table too
        #[arg(long)]
        discard_history: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SchemaOf {
    View,
    Config,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LogFormat {
    Text,
    /// One object a line
    Json,
}

/// Writes a result. A closed pipe is no failure.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{}", printable(line));
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        use crate::target::Command::{Distribute, Queue, Reset, Resume, Suspend};
        let (config, name, order) = match self {
            Self::Query(arguments) => return query::run(arguments).await,
            Self::View(command) => return view::run(command).await,
            Self::Schema { of } => {
                let mut schema = match of {
                    SchemaOf::View => crate::view::keys::json_schema(),
                    SchemaOf::Config => crate::config::json_schema(),
                };
                schema.sort_all_objects();
                say(&format!("{schema:#}"));
                return Ok(());
            }
            Self::Init { directory } => return init::run(&directory),
            Self::Completions { shell } => {
                // The library panics at a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "lakeview", &mut script);
                return Ok(std::io::stdout().write_all(&script)?);
            }
            Self::Man { directory } => {
                let written = std::fs::create_dir_all(&directory)
                    .and_then(|()| clap_mangen::generate_to(Self::command(), &directory));
                return written.with_context(|| format!("cannot write into {}", directory.display()));
            }
            Self::Password => return hash_password(),
            Self::Serve { config, .. } => return agent::serve(Config::load(&config.file)?, stop_signal()?).await,
            Self::Worker { config, listen, .. } => {
                return agent::worker::work(Config::load(&config.file)?, &listen, stop_signal()?).await;
            }
            Self::Verify(arguments) => return verify::run(arguments).await,
            Self::Status { config, json } => {
                let status = agent::status::status(&Config::load(&config.file)?).await?;
                say(if json { serde_json::to_string_pretty(&status)? } else { status::describe(&status)? }.trim_end());
                return Ok(());
            }
            Self::Sync { config, allow_mass_delete, allow_mass_reject } => {
                let allowed = Allowed { mass_reject: allow_mass_reject, ..Allowed::any_loss(allow_mass_delete) };
                (config, None, Order { command: None, allowed })
            }
            Self::Subscription(control) => {
                let (Named { name, config }, command) = match control {
                    Control::Queue(named) => (named, Queue),
                    Control::Distribute(named) => (named, Distribute),
                    Control::Suspend(named) => (named, Suspend),
                    Control::Resume(named) => (named, Resume),
                    Control::Reset { named, discard_history } => (named, Reset { discards_history: discard_history }),
                };
                (config, Some(name), command.into())
            }
        };
        let mut problems = Vec::new();
        for Report { subscription, answer } in carry_out(&Config::load(&config.file)?, name.as_deref(), order).await? {
            match answer {
                Ok(summary) => say(&format!("{subscription}: {summary}")),
                Err(problem) => problems.push(format!("{subscription}: {problem}")),
            }
        }
        anyhow::ensure!(problems.is_empty(), problems.join("\n"));
        Ok(())
    }
}

fn hash_password() -> anyhow::Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let password = line.trim_end_matches(['\r', '\n']);
    anyhow::ensure!(!password.is_empty(), "the password is empty; give it as one line on standard input");
    Ok(writeln!(std::io::stdout(), "{}", crate::catalog::Verifier::new(password))?)
}

/// Only our own events are logged: those of libraries may hold secrets or rows.
fn start_logging(agent: Option<LogFormat>) {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // Each message names its subscription, so in text a span would only say that twice.
    let without_spans = || filter_fn(|entry| entry.is_event());
    let layer = match agent {
        Some(LogFormat::Json) => layer.json().flatten_event(true).with_span_list(false).boxed(),
        Some(LogFormat::Text) => layer.with_filter(without_spans()).boxed(),
        None => layer.without_time().with_filter(without_spans()).boxed(),
    };
    let own = Targets::new().with_target("lakeview", if agent.is_some() { Level::INFO } else { Level::WARN });
    tracing_subscriber::registry().with(layer.with_filter(own)).init();
}

/// The future gives the exit code that the signal stands for.
fn stop_signal() -> std::io::Result<impl Future<Output = i32>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => 130,
            _ = terminate.recv() => 143,
        }
    })
}

pub fn main() -> ! {
    let command = Command::parse();
    let agent = match command {
        Command::Serve { log_format, .. } | Command::Worker { log_format, .. } => Some(log_format),
        _ => None,
    };
    start_logging(agent);
    let runtime = crate::sql::runtime();
    let ended = runtime.as_ref().map_err(|error| anyhow::anyhow!("cannot start: {error}")).and_then(|runtime| {
        // A signal drops the command, which undoes what it has begun. The agent sees to signals itself.
        runtime.block_on(runtime.spawn(async move {
            tokio::select! {
                biased;
                code = stop_signal()?, if agent.is_none() => Ok(code),
                ran = command.run() => ran.map(|()| 0),
            }
        }))?
    });
    // The runtime is not dropped, since that would wait for threads whose work nobody wants.
    std::process::exit(ended.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        1
    }))
}
