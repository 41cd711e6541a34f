//! `lakeview status`

use std::fmt::Write;

use crate::agent::status::{Status, SubscriptionStatus};
use crate::target::Reject;

const REJECTS_SHOWN: usize = 10;

pub fn describe_reject(Reject { file, line, column, reason }: &Reject) -> String {
    let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
    format!("{file}{line}{}: {reason}", column.as_ref().map(|column| format!(", column {column}")).unwrap_or_default())
}

pub fn describe(status: &Status) -> Result<String, std::fmt::Error> {
    let mut text = String::from(if status.agent { "" } else { "No agent is running.\n" });
    for of @ SubscriptionStatus { name, view, table, state, files, rejects, .. } in &status.subscriptions {
        writeln!(text, "{name}: {state}, {view} to {table}")?;
        of.problem.iter().try_for_each(|problem| writeln!(text, "  {problem}"))?;
        let counts = format!("{files} files, {rejects} rejects");
        match of.target_answers {
            true => writeln!(text, "  {counts}, last change {}", of.last_change.as_deref().unwrap_or("never"))?,
            false if *files > 0 => writeln!(text, "  {counts} when the target last answered, last change unknown")?,
            false => writeln!(text, "  files, rejects and last change unknown, since the target does not answer")?,
        }
        if status.agent {
            let SubscriptionStatus { lag_seconds, pending, loaded, removed, .. } = of;
            writeln!(
                text,
                "  lag {lag_seconds:.1} s, {pending} pending, {loaded} loaded and {removed} removed since the start"
            )?;
        }
        writeln!(text, "  events: {}", of.events)?;
        for reject in of.rejected_files.iter().take(REJECTS_SHOWN) {
            writeln!(text, "  rejected {}", describe_reject(reject))?;
        }
    }
    for queue in &status.queues {
        let (name, link) = (&queue.name, if queue.connected { "connected" } else { "not connected" });
        let (received, unreadable, elsewhere) = (queue.received, queue.unreadable, queue.elsewhere);
        writeln!(
            text,
            "queue {name}: {link}, {received} messages, {unreadable} unreadable, {elsewhere} about other paths"
        )?;
    }
    for faulty in &status.faulty_views {
        writeln!(text, "faulty view {}: {}", faulty.view, faulty.fault)?;
    }
    Ok(if text.is_empty() { "The agent is running, with no subscriptions.\n".into() } else { text })
}
