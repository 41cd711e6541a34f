//! `lakeview view`

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;

use super::lake::LakeArguments;
use super::output::{self, Format};
use super::say;
use crate::authoring::check::{Finding, Severity, check};
use crate::authoring::infer::{Wishes, infer};
use crate::authoring::sample;
use crate::catalog::{Catalog, Source};
use crate::config::{Config, DEFAULT_FILE};
use crate::lake::{Lake, LakeSettings};
use crate::sql::{Engine, Resources};
use crate::text::{printable, read_text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Draft a view from a sample of the lake's files
    Infer {
        #[command(flatten)]
        place: Place,
        /// Only files whose names match this regex
        #[arg(long, value_name = "RE")]
        namefilter: Option<String>,
        /// The path that drives rows. Give it again for each deeper level
        #[arg(long, value_name = "PATH")]
        from: Vec<String>,
        /// Write a view for each kind of file, and for each repeating array, into this directory
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Check views by themselves or against a lake, and exit with 1 if one has an error
    Check {
        /// Views, or directories of them [default: those of the configuration, against their lakes]
        #[arg(value_name = "FILE")]
        views: Vec<PathBuf>,
        /// A directory of views
        #[arg(long = "views", value_name = "DIR")]
        directory: Option<PathBuf>,
        #[command(flatten)]
        place: Place,
        /// Read at most so many of a view's files, from all over the lake
        #[arg(long, value_name = "COUNT", default_value_t = 1000)]
        files: usize,
    },
    /// Show a view's first rows
    Preview {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
        #[arg(long, value_name = "COUNT", default_value_t = 20)]
        rows: usize,
        #[arg(long, default_value = "table")]
        format: Format,
        /// Show them again at each save
        #[arg(long)]
        watch: bool,
    },
}

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    lake: LakeArguments,
    /// Take the lake from here [default: lakeview.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "lake")]
    config: Option<PathBuf>,
}

impl Place {
    fn catalog(&self) -> Result<Catalog> {
        let file = self.config.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
        ensure!(self.config.is_some() || file.exists(), "there is no {DEFAULT_FILE} here; give --lake, or --config");
        Config::load(file)?.catalog(Vec::new())
    }

    /// From the configuration it is that of the source that has the view, or else of the only one.
    fn lake(&self, view: Option<&Path>) -> Result<Lake> {
        if let Some(lake) = self.lake.open(Vec::new())? {
            return Ok(lake);
        }
        let (catalog, directory) =
            (self.catalog()?, view.and_then(|view| Some(view.canonicalize().ok()?.parent()?.to_owned())));
        let source = catalog
            .sources
            .iter()
            .find(|source| directory.is_some() && source.directory.canonicalize().ok() == directory);
        Ok(source
            .or(catalog.only_source())
            .context("the configuration has several lakes; name one with --lake")?
            .lake
            .clone())
    }
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Infer { place, namefilter, from, out } => {
            let wishes = Wishes { name_filter: namefilter, from, all_views: out.is_some(), like: None };
            let drafts = infer(&place.lake(None)?, &wishes).await?;
            let Some(out) = out else { return Ok(std::io::stdout().write_all(drafts[0].text().as_bytes())?) };
            let files: Vec<PathBuf> = drafts.iter().map(|draft| out.join(format!("{}.view", draft.name))).collect();
            if let Some(file) = files.iter().find(|file| file.exists()) {
                bail!("{} exists, and no view is overwritten; name another directory, or remove it", file.display());
            }
            for (file, draft) in files.iter().zip(&drafts) {
                let written = std::fs::create_dir_all(&out).and_then(|()| std::fs::write(file, draft.text()));
                written.with_context(|| format!("cannot write {}", file.display()))?;
                say(&format!("{}: {} columns", file.display(), draft.columns.len()));
            }
            Ok(())
        }
        Command::Check { mut views, directory, place, files } => {
            views.extend(directory);
            check_all(views, &place, files).await
        }
        Command::Preview { file, place, rows, format, watch } => {
            let (lake, mut shown) = (place.lake(Some(&file))?, None);
            if !watch {
                return preview(&file, &lake, rows, format).await;
            }
            loop {
                let now = Some(std::fs::read(&file).ok());
                if std::mem::replace(&mut shown, now) != shown {
                    eprint!("{}", if std::io::stdout().is_terminal() { "\x1b[2J\x1b[H" } else { "" });
                    preview(&file, &lake, rows, format)
                        .await
                        .unwrap_or_else(|error| eprintln!("error: {}", printable(&format!("{error:#}"))));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn name_of(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// As a compiler shows it.
fn shown(file: &Path, text: &str, Finding { line, column, width, severity, message, mend }: &Finding) -> String {
    let source = text.lines().nth(line - 1).unwrap_or_default().replace('\t', " ");
    let (severity, margin) = (format!("{severity:?}").to_lowercase(), " ".repeat(line.to_string().len()));
    let marks = " ".repeat(column - 1) + &"^".repeat(*width);
    let mend = if mend.is_empty() { String::new() } else { format!("\n {margin} = {mend}") };
    format!(
        "{}:{line}:{column}: {severity}: {message}\n {line} | {source}\n {margin} | {marks}{mend}\n",
        file.display()
    )
}

async fn check_all(mut given: Vec<PathBuf>, place: &Place, most_files: usize) -> Result<()> {
    let has_lake = given.is_empty() || place.config.is_some() || place.lake.lake.is_some();
    if given.is_empty() {
        given = place
            .catalog()
            .context("name the views to check")?
            .sources
            .iter()
            .map(|source| source.directory.clone())
            .collect();
    }
    let mut files = Vec::new();
    for path in given {
        files.extend(if path.is_dir() { Source::files(&path)? } else { vec![path] });
    }
    ensure!(!files.is_empty(), "there is no .view or .sql file to check");
    let mut errors = 0;
    for file in &files {
        if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
            let fault = sql_fault(file, place).await?;
            say(&fault.as_ref().map_or(format!("{}: fine", file.display()), |fault| format!("error: {fault}\n")));
            errors += usize::from(fault.is_some());
            continue;
        }
        let (text, lake) = (read_text(file)?, has_lake.then(|| place.lake(Some(file))).transpose()?);
        let checked = check(&name_of(file), &text, lake.as_ref(), most_files.max(1)).await?;
        checked.findings.iter().for_each(|finding| say(&shown(file, &text, finding)));
        let own = checked.findings.iter().filter(|finding| finding.severity == Severity::Error).count();
        if own == 0 {
            let scope = if has_lake {
                format!(" on {} of its {} files", checked.files.len(), checked.taken)
            } else {
                String::new()
            };
            say(&format!("{}: fine{scope}", file.display()));
        }
        errors += own;
    }
    ensure!(errors == 0, "the views have {errors} error{}", if errors == 1 { "" } else { "s" });
    Ok(())
}

/// A SQL view is planned on the views beside it, which reads no file.
async fn sql_fault(file: &Path, place: &Place) -> Result<Option<String>> {
    let (name, directory) = (crate::text::sql_name(&name_of(file)), file.canonicalize()?.with_file_name(""));
    let is_its = |source: &Source| source.directory.canonicalize().is_ok_and(|own| own == directory);
    let catalog = match place.catalog().ok().filter(|catalog| catalog.sources.iter().any(|source| is_its(source))) {
        Some(catalog) => catalog,
        None => {
            let lake = Lake::new(LakeSettings { location: ".".into(), ..LakeSettings::default() })?;
            Catalog { sources: vec![Arc::new(Source::load("lake", lake, &directory)?)] }
        }
    };
    let view = catalog.sources.iter().find(|source| is_its(source)).map(|source| format!("{}.{name}", source.name));
    let engine = Engine::new(Arc::new(catalog), Resources::default());
    Ok(engine.faults().find(|(own, _)| Some(own) == view.as_ref()).map(|(_, fault)| fault.clone()))
}

async fn preview(file: &Path, lake: &Lake, most_rows: usize, format: Format) -> Result<()> {
    const FILES: usize = 50;
    let text = read_text(file)?;
    let checked = check(&name_of(file), &text, Some(lake), FILES.max(most_rows)).await?;
    let findings = || checked.findings.iter().filter(|finding| finding.severity != Severity::Note);
    if let Some(view) = checked.view.clone() {
        let (schema, mut batches) = (view.schema(), Vec::new());
        sample::run(lake, view, &checked.files, Some(most_rows), |batch| {
            batches.push(Ok(batch));
            Ok(())
        })
        .await?;
        tokio::task::spawn_blocking(move || {
            output::write(format, schema, futures::stream::iter(batches).boxed(), &mut std::io::stdout())
        })
        .await??;
    }
    findings().for_each(|finding| eprintln!("{}", printable(&shown(file, &text, finding))));
    ensure!(findings().all(|finding| finding.severity != Severity::Error), "the view has errors");
    Ok(())
}
