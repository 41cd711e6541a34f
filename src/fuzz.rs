//! Gives the small parsers damaged copies of good input, from a seed. They may refuse it, but never panic.

use rand::prelude::*;

use crate::extract::json::Position;
use crate::extract::{Extractor, Plan};
use crate::lake::{Lake, LakeSettings};
use crate::view::View;

const ROUNDS: u64 = 1500;
const PIECES: [&str; 24] = [
    "",
    "é",
    "🙂",
    "\0",
    "'",
    "\"",
    "\\",
    "%",
    "%ff",
    "/",
    "//",
    ":",
    ";",
    "=",
    "?",
    "@",
    "[",
    "]",
    "-",
    ".",
    " ",
    "${",
    "0",
    "99999999999999999999",
];

fn damaged(random: &mut StdRng, samples: &[&str]) -> String {
    let mut text = samples.choose(random).unwrap().to_string();
    for _ in 0..random.random_range(0..4) {
        let start = text.floor_char_boundary(random.random_range(0..=text.len()));
        let end = text.floor_char_boundary(start + [0, 1, 2, 9, 999].choose(random).unwrap());
        let piece = if random.random_ratio(1, 5) {
            text[start..end].repeat(3)
        } else {
            PIECES.choose(random).unwrap().to_string()
        };
        text.replace_range(start..end, &piece);
    }
    text
}

/// Some of the input must be taken and some refused, or little was tried.
fn fuzz(is_taken: impl Fn(&mut StdRng) -> bool) {
    let taken = (0..ROUNDS).filter(|seed| is_taken(&mut StdRng::seed_from_u64(*seed))).count() as u64;
    assert!((ROUNDS / 100..ROUNDS).contains(&taken), "{taken}");
}

#[test]
fn date_patterns_and_their_values() {
    let pairs = [
        ("yyyy-MM-dd'T'HH:mm:ss[.SSSSSS]XXX", "2027-01-31T23:59:59.123456+05:30"),
        ("M/d/yyyy h:mm:ss a", "1/31/2027 9:05:07 PM"),
        ("EEE, dd MMM yyyy HH:mm:ss Z", "Sun, 31 Jan 2027 23:59:59 +0100"),
        ("yyyy[-M[-d]]", "9999-12"),
        ("epoch-millis", "1801439999123.5"),
        ("iso", "0001-01-01T00:00:00.5+14:00"),
    ];
    fuzz(|random| {
        let (pattern, value) = *pairs.choose(random).unwrap();
        let (format, datatype) = (damaged(random, &[pattern]), ["DATE", "TIME", "TIMESTAMP"].choose(random));
        let column = serde_json::json!({"accessor": "$", "alias": "a", "datatype": datatype, "format": format});
        let Ok(view) = View::from_text("t", &format!(r#"{{"columns": [{column}]}}"#)) else { return false };
        let plan = std::sync::Arc::new(Plan::new(view.into(), vec![0]));
        let read = |_: &u32| {
            let json = serde_json::Value::from(damaged(random, &[value])).to_string();
            Extractor::new(plan.clone())
                .json(json.as_bytes(), Position::BetweenValues, true, &mut crate::extract::keep_all)
                .is_ok()
        };
        (0..20).filter(read).count() > 0
    });
}

#[test]
fn connection_strings_and_addresses() {
    let connections = [
        "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=a2V5;EndpointSuffix=core.windows.net",
        "BlobEndpoint=https://a.blob.core.windows.net/;SharedAccessSignature=sv=2023&sig=a%2Bb",
        "Endpoint=sb://n.servicebus.windows.net/;SharedAccessKeyName=k;SharedAccessKey=a2V5;EntityPath=q",
    ];
    let targets = ["postgres://u:p@127.0.0.1:5432/d?sslmode=disable", "sqlite:a.db", "hdbsql://u:p@127.0.0.1:443"];
    fuzz(|random| {
        let connection = damaged(random, &connections);
        let _ = crate::events::Namespace::parse(&connection, None).map(|namespace| namespace.queue("q"));
        let _ = crate::config::parse_duration(&damaged(random, &["1.5h", "15m"]));
        let _ = crate::config::parse_size(&damaged(random, &["1.5GB", "0"]));
        // What is taken goes on to load the system's certificates, which is slow.
        if random.random_ratio(1, 10) {
            let location = damaged(
                random,
                &["abfss://c@a.dfs.core.windows.net/d", "https://a.blob.core.windows.net/c/d%20e?sig=a"],
            );
            let _ = Lake::new(LakeSettings {
                location,
                connection_string: Some(connection.clone()),
                ..LakeSettings::default()
            });
            let _ = crate::target::Address::parse(&damaged(random, &targets), "".as_ref());
        }
        crate::connection_string::ConnectionString::parse(&connection).is_ok()
    });
}

#[test]
fn events() {
    let events = [
        r#"[{"eventType":"Microsoft.Storage.BlobCreated","subject":"/blobServices/default/containers/c/blobs/d/a.json",
            "data":{"url":"https://a.blob.core.windows.net/c/d/a.json"}}]"#,
        r#"{"type":"Microsoft.Storage.DirectoryRenamed","subject":"/blobServices/default/containers/c/blobs/d/x",
            "data":{"sourceUrl":"https://a.dfs.core.windows.net/c/d/x%20y","destinationUrl":"https://a.dfs.core.windows.net/c/d/x"}}"#,
    ];
    let [endpoint, account, container, directory] =
        ["https://a.blob.core.windows.net", "a", "c", "d/"].map(String::from);
    let lake = crate::lake::remote::Location { endpoint, account, container, directory };
    fuzz(|random| {
        let events = crate::events::event_grid::parse(damaged(random, &events).as_bytes()).unwrap_or_default();
        events.iter().flat_map(|event| event.changes(&lake)).count() > 0
    });
}
