//! Storage events from Event Grid, in its own schema or as CloudEvents.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::lake::remote::Location;
use crate::subscription::{Absence, Change};

#[derive(Debug)]
pub struct StorageEvent {
    account: Option<String>,
    is_directory: bool,
    absence: Absence,
    /// Each way to read the name and, for a rename, the old name, which may be in another container.
    names: Vec<Name>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    container: String,
    path: String,
}

impl Name {
    /// From `CONTAINER/PATH`.
    fn split(text: &str) -> Option<Self> {
        text.split_once('/').map(|(container, path)| Self { container: container.into(), path: path.into() })
    }

    fn decoded(&self) -> Option<Self> {
        let path = percent_decode_str(&self.path).decode_utf8().ok()?.into_owned();
        Some(Self { container: self.container.clone(), path })
    }

    /// What comes before the first character that may not have survived the way here, if there is one.
    fn before_mangling(&self) -> Option<&str> {
        let places = [self.path.find(char::REPLACEMENT_CHARACTER), self.path.find("??")];
        places.into_iter().flatten().min().map(|place| &self.path[..place])
    }
}

/// The events in a message that concern blobs or directories, or why it cannot be read. The reason quotes nothing.
pub fn parse(body: &[u8]) -> Result<Vec<StorageEvent>, String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(body);
    let events = match serde_json::from_str(&text) {
        Ok(Value::Array(events)) => events,
        Ok(event) => vec![event],
        Err(error) => return Err(format!("the body is not JSON ({error})")),
    };
    events.iter().filter_map(|event| parse_event(event).transpose()).collect()
}

fn parse_event(event: &Value) -> Result<Option<StorageEvent>, String> {
    let either = |own: &str, cloud_events: &str| event[own].as_str().or(event[cloud_events].as_str());
    let kind = either("eventType", "type").ok_or("the JSON has no eventType or type, so it is no Event Grid event")?;
    let (is_directory, is_rename) = match kind.strip_prefix("Microsoft.Storage.") {
        Some("BlobCreated" | "BlobDeleted" | "BlobTierChanged" | "AsyncOperationInitiated") => (false, false),
        Some("BlobRenamed") => (false, true),
        Some("DirectoryCreated" | "DirectoryDeleted") => (true, false),
        Some("DirectoryRenamed") => (true, true),
        _ => return Ok(None),
    };
    let (container, path) = (event["subject"].as_str())
        .and_then(|subject| subject.split_once("/containers/")?.1.split_once("/blobs/"))
        .ok_or("the subject is not /blobServices/default/containers/CONTAINER/blobs/PATH")?;
    let account =
        either("topic", "source").and_then(|topic| topic.rsplit('/').next()).filter(|account| !account.is_empty());

    let mut names = vec![Name { container: container.into(), path: path.into() }];
    if is_rename {
        let old = event["data"]["sourceUrl"].as_str().and_then(|url| names_in_url(url, account));
        names.extend(old.ok_or("the rename has no data.sourceUrl with a container and a path")?);
    }
    // Nothing says whether a name comes percent-encoded, and looking at a path too many does no harm.
    let decoded: Vec<Name> = names.iter().filter_map(Name::decoded).collect();
    names.extend(decoded);
    names.sort();
    names.dedup();
    let absence = if is_rename || kind.ends_with("Deleted") { Absence::Expected } else { Absence::Unexplained };
    Ok(Some(StorageEvent { account: account.map(str::to_owned), is_directory, absence, names }))
}

/// Cut as text: a URL parser would stop at a # or ? in the name, which come unescaped.
fn names_in_url(url: &str, account: Option<&str>) -> Option<Vec<Name>> {
    let (host, path) = url.split_once("://")?.1.split_once('/')?;
    let name = Name::split(path)?;
    // An emulator's URLs have the account first, where Azure's have it in the host.
    let is_azures = host.split('.').next().zip(account).is_some_and(|(own, account)| own.eq_ignore_ascii_case(account));
    let after_account = Name::split(&name.path).filter(|_| !is_azures);
    Some([name].into_iter().chain(after_account).collect())
}

impl StorageEvent {
    /// What the event means for one lake, which may be nothing.
    pub fn changes(&self, lake: &Location) -> Vec<Change> {
        if self.account.as_ref().is_some_and(|account| !account.eq_ignore_ascii_case(&lake.account)) {
            return Vec::new();
        }
        let directory_change = |directory: &str, absence| match directory.strip_prefix(&lake.directory) {
            _ if lake.directory.starts_with(directory) => Some(match absence {
                Absence::Expected => Change::Directory(String::new(), absence),
                Absence::Unexplained => Change::Everything,
            }),
            below => below.map(|below| Change::Directory(below.to_owned(), absence)),
        };
        let mut files = Vec::new();
        let mut changes = Vec::new();
        for name in self.names.iter().filter(|name| name.container == lake.container) {
            // Only a listing can then tell the name. It may be right as it stands, though.
            if let Some(intact) = name.before_mangling() {
                let directory = &intact[..intact.rfind('/').map_or(0, |slash| slash + 1)];
                changes.extend(directory_change(directory, Absence::Unexplained));
            }
            if self.is_directory {
                changes.extend(directory_change(&format!("{}/", name.path.trim_end_matches('/')), self.absence));
            } else {
                files.extend(name.path.strip_prefix(&lake.directory).map(str::to_owned));
            }
        }
        changes.extend((!files.is_empty()).then_some(Change::Files(files, self.absence)));
        changes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Absence::{Expected, Unexplained};
    use super::*;

    fn changes(kind: &str, account: &str, subject: &str, data: Value) -> Vec<Change> {
        let lake = Location::parse("abfss://main@acct.dfs.core.windows.net/FHIR", None).unwrap().0;
        let (kind, topic) =
            (format!("Microsoft.Storage.{kind}"), format!("/subscriptions/0/storageAccounts/{account}"));
        let subject = format!("/blobServices/default/containers/{subject}");
        let own = json!([{"eventType": kind, "topic": topic, "subject": subject, "data": data}]);
        let cloud = json!({"type": kind, "source": topic, "subject": subject, "data": data, "specversion": "1.0"});
        let [own, cloud] = [own, cloud].map(|body| -> Vec<Change> {
            parse(body.to_string().as_bytes()).unwrap().iter().flat_map(|event| event.changes(&lake)).collect()
        });
        assert_eq!(own, cloud);
        own
    }

    fn files(paths: &[&str], absence: Absence) -> Change {
        Change::Files(paths.iter().map(|path| path.to_string()).collect(), absence)
    }

    fn from(source: &str) -> Value {
        json!({"sourceUrl": format!("https://acct.dfs.core.windows.net/{source}")})
    }

    #[test]
    fn a_blob_event_marks_every_reading_of_its_name() {
        let of = |kind, account, path: &str| changes(kind, account, &format!("main/blobs/FHIR/{path}"), json!({}));
        assert_eq!(of("BlobCreated", "acct", "a/blobs/p#1.json"), [files(&["a/blobs/p#1.json"], Unexplained)]);
        assert_eq!(of("BlobDeleted", "ACCT", "p%201"), [files(&["p 1", "p%201"], Expected)]);
        for mangled in ["a/\u{fffd}.json", "a/x??.json", "a/??/b.json"] {
            let listed = Change::Directory("a/".into(), Unexplained);
            assert_eq!(of("BlobDeleted", "acct", mangled), [listed, files(&[mangled], Expected)]);
        }
    }

    #[test]
    fn a_rename_marks_both_names_together() {
        let renamed = |to, source| changes("BlobRenamed", "acct", to, from(source));
        assert_eq!(renamed("main/blobs/FHIR/new", "main/FHIR/old?#"), [files(&["new", "old?#"], Expected)]);
        assert_eq!(renamed("main/blobs/out/new", "main/FHIR/old"), [files(&["old"], Expected)]);
        let both = ["new/", "old/"].map(|directory| Change::Directory(directory.into(), Expected));
        assert_eq!(changes("DirectoryRenamed", "acct", "main/blobs/FHIR/new", from("main/FHIR/old")), both);
        let root = [Change::Directory(String::new(), Expected)];
        assert_eq!(changes("DirectoryRenamed", "acct", "main/blobs/archive", from("main/FHIR")), root);
    }

    #[test]
    fn a_rename_between_containers_marks_the_name_that_is_in_the_lake() {
        let renamed = |to, source| changes("BlobRenamed", "acct", to, source);
        assert_eq!(renamed("main/blobs/FHIR/new", from("landing/FHIR/old")), [files(&["new"], Expected)]);
        assert_eq!(renamed("archive/blobs/FHIR/new", from("main/FHIR/old")), [files(&["old"], Expected)]);
        assert_eq!(renamed("archive/blobs/new", from("acct/main/FHIR/old")), []);
        let in_emulator = json!({"sourceUrl": "http://127.0.0.1:10000/acct/main/FHIR/old"});
        assert_eq!(renamed("archive/blobs/new", in_emulator), [files(&["old"], Expected)]);
    }

    #[test]
    fn other_events_mean_nothing() {
        assert_eq!(changes("BlobCreated", "other", "main/blobs/FHIR/a", json!({})), []);
        assert_eq!(changes("BlobCreated", "acct", "other/blobs/FHIR/a", json!({})), []);
        assert_eq!(changes("DirectoryDeleted", "acct", "main/blobs/FHIR2", json!({})), []);
        assert_eq!(changes("LifecyclePolicyCompleted", "acct", "", json!({})), []);
    }

    #[test]
    fn an_unreadable_message_has_a_reason() {
        for body in ["", "hello", "{}", "[1]", r#"{"eventType":"Microsoft.Storage.BlobCreated","subject":"x"}"#] {
            assert!(parse(body.as_bytes()).is_err(), "{body}");
        }
    }
}
