//! `lakeview verify`

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::status::describe_reject;
use super::{ConfigArgument, say};
use crate::agent::{orders, status};
use crate::config::{Config, parse_duration};
use crate::subscription::Subscription;
use crate::subscription::verify::{Verdict, verify};
use crate::target::Command;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this subscription
    name: Option<String>,
    #[command(flatten)]
    config: ConfigArgument,
    /// Write the files that differ again
    #[arg(long)]
    repair: bool,
    /// How long a difference must last to count [default: 5s while an agent runs, and otherwise 250ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let config = Config::load(&arguments.config.file)?;
    let subscriptions = config.subscriptions(&config.catalog(Vec::new())?, false)?;
    let usual_wait = Duration::from_millis(if status::agent_runs(&config).await? { 5000 } else { 250 });
    let mut problems = Vec::new();
    for (subscription, _) in orders::chosen(&subscriptions, |(of, _)| &of.name, arguments.name.as_deref())? {
        let checked = check(&config, subscription, arguments.wait.unwrap_or(usual_wait), arguments.repair).await;
        problems.extend(checked.err().map(|error| format!("{}: {error:#}", subscription.name)));
    }
    ensure!(problems.is_empty(), problems.join("\n"));
    Ok(())
}

async fn check(config: &Config, subscription: &Subscription, wait: Duration, repairs: bool) -> Result<()> {
    let (name, settings) = (&subscription.name, subscription.destination.table().context("it has no table")?);
    let mut verdict = verify(subscription, settings, wait).await?;
    list_differences(name, &verdict);
    verdict.rejects.iter().for_each(|reject| say(&format!("{name}: rejected {}", describe_reject(reject))));
    if repairs && !verdict.differences.is_empty() {
        let files: Vec<String> = verdict.differences.into_keys().collect();
        let count = files.len();
        for report in orders::carry_out(config, Some(name), Command::Repair(files).into()).await? {
            report.answer.map_err(|problem| anyhow!(problem))?;
        }
        say(&format!("{name}: repaired {count} files"));
        verdict = verify(subscription, settings, wait).await?;
        list_differences(name, &verdict);
    }
    let (table, differing) = (&settings.table, verdict.differences.len());
    let mend = if repairs { "something keeps changing the table" } else { "mend them with --repair" };
    ensure!(differing == 0, "{table} differs from the lake in {differing} files; {mend}");
    let subject =
        if verdict.is_staging { format!("the ledger of the staging table {table}") } else { table.to_string() };
    let restless = if verdict.restless > 0 {
        format!(", of which {} changed too often to tell", verdict.restless)
    } else {
        String::new()
    };
    let finding = match verdict.rejects.len() {
        0 => "equals the lake".to_owned(),
        count => format!("matches the lake but for {count} rejected files, whose rows are absent or old"),
    };
    say(&format!("{name}: {subject} {finding}: {} files{restless}", verdict.files));
    Ok(())
}

fn list_differences(name: &str, verdict: &Verdict) {
    for (file, difference) in &verdict.differences {
        say(&format!("{name}: {} {file}", format!("{difference:?}").to_lowercase()));
    }
}
