//! `lakeview query`

use std::fs::{File, Permissions};
use std::io::{IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tempfile::TempPath;

use super::lake::LakeArguments;
use super::output::{self, Format};
use crate::catalog::{Catalog, Source, User};
use crate::config::{Config, DEFAULT_FILE, DEFAULT_QUERY_MEMORY, parse_size};
use crate::sql::{Engine, Progress, Resources, Share, syntax};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    lake: LakeArguments,
    /// The directory of .view files
    #[arg(long, value_name = "DIR", requires = "lake")]
    views: Option<PathBuf>,
    /// Take the lakes and views from here [default: lakeview.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "lake")]
    config: Option<PathBuf>,
    /// [default: table, or what the name of --output says]
    #[arg(long)]
    format: Option<Format>,
    /// Write here rather than to standard output. The file appears only if the query succeeds
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What sorts, joins and aggregates may hold before they spill to disk, such as 2GB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    query_memory: Option<usize>,
    /// One SELECT statement
    #[arg(allow_hyphen_values = true)]
    sql: String,
}

impl Arguments {
    /// `private` are files that must not be read as data, should they lie in the lake.
    async fn engine(&self, private: Vec<PathBuf>) -> anyhow::Result<Engine> {
        let (catalog, query_memory, cluster) = match self.lake.open(private.clone())? {
            Some(lake) => {
                let views = self.views.as_ref().context("give the directory of views with --views DIR")?;
                (Catalog { sources: vec![Arc::new(Source::load("lake", lake, views)?)] }, DEFAULT_QUERY_MEMORY, None)
            }
            _ => {
                let file = self.config.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
                ensure!(
                    self.config.is_some() || file.exists(),
                    "there is no {DEFAULT_FILE} here; give --lake and --views, or --config"
                );
                let config = Config::load(file)?;
                (config.catalog(private)?, config.query_memory()?, config.cluster()?)
            }
        };
        let resources =
            Resources { query_memory: self.query_memory.unwrap_or(query_memory), cluster, ..Resources::default() };
        Ok(Engine::new(Arc::new(catalog), resources))
    }
}

/// Where the rows go and, for a regular file, the temporary one that takes its place at the end.
fn open_output(output: Option<&Path>) -> anyhow::Result<(File, Option<(TempPath, PathBuf)>)> {
    let Some(output) = output else { return Ok((std::io::stdout().as_fd().try_clone_to_owned()?.into(), None)) };
    let unwritable =
        || format!("cannot write {}; check that its directory exists and is yours to write", output.display());
    let existing = output.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Ok((File::create(output).with_context(unwritable)?, None));
    }
    let output = crate::lake::resolve(output)?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let temporary = tempfile::Builder::new()
        .prefix(".lakeview-")
        .permissions(permissions)
        .tempfile_in(output.parent().unwrap_or(&output));
    let (file, path) = temporary.with_context(unwritable)?.into_parts();
    Ok((file, Some((path, output))))
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let format = arguments.format.or(arguments.output.as_deref().and_then(Format::of_file)).unwrap_or(Format::Table);
    let (file, pending) = open_output(arguments.output.as_deref())?;
    ensure!(format != Format::Parquet || !file.is_terminal(), "Parquet is binary; give --output FILE");

    let private = pending.iter().map(|(temporary, _)| temporary.to_path_buf()).collect();
    let mut session = arguments.engine(private).await?.session(&User::owner(), Share::unlimited())?;
    if format == Format::Parquet {
        session.settings.output = crate::sql::Output::Parquet;
    }
    let plan = session.plan(syntax::parse(syntax::only_statement(&arguments.sql)?)?).await?;
    let (schema, rows) = (plan.schema.clone(), session.run(plan));

    let bar = ProgressBar::new(0);
    let mut out = Output { bar: file.is_terminal().then(|| bar.clone()), file };
    let writing = tokio::task::spawn_blocking(move || output::write(format, schema, rows, &mut out));
    let written = tokio::select! {
        written = writing => written?,
        never = show(&session.progress, ClearedOnDrop(bar)) => match never {},
    };
    for warning in session.progress.take_warnings() {
        eprintln!("warning: {}", printable(&warning));
    }
    match written {
        // Whoever closed the pipe has all that they wanted.
        Err(error) if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed_pipe) => return Ok(()),
        written => written?,
    }
    if session.progress.scans.load(Relaxed) > 0 && session.progress.files_taken.load(Relaxed) == 0 {
        eprintln!("note: no file was found; check the lake's path, and the view's namefilter and directoryfilter");
    }
    pending.map_or(Ok(()), |(temporary, output)| {
        temporary.persist(&output).with_context(|| format!("cannot write {}", output.display()))
    })
}

fn is_closed_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}

/// Takes the progress bar away before the first row, if both are on the terminal.
struct Output {
    file: File,
    bar: Option<ProgressBar>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        self.file.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

struct ClearedOnDrop(ProgressBar);

impl Drop for ClearedOnDrop {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// The bar draws itself only on a terminal, and a quick query never shows it.
async fn show(progress: &Progress, bar: ClearedOnDrop) -> std::convert::Infallible {
    let ClearedOnDrop(bar) = &bar;
    tokio::time::sleep(Duration::from_millis(200)).await;
    let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} files, {msg} rows, {elapsed}");
    bar.set_style(style.expect("the template is valid"));
    loop {
        if !bar.is_finished() {
            bar.update(|state| {
                state.set_len(progress.files_to_read.load(Relaxed));
                state.set_pos(progress.files_read.load(Relaxed));
            });
            bar.set_message(HumanCount(progress.rows.load(Relaxed)).to_string());
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
