//! Chooses a column's type from its values. Where they could mean two things, they stay text.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::document::Node;
use super::quoted;
use super::shape::Shape;
use crate::extract::json::Position;
use crate::extract::{Extractor, Plan};
use crate::numeric::Numeric;
use crate::view::View;

const LENGTHS: [usize; 7] = [20, 50, 100, 255, 500, 1000, 2500];
const CLOCKS: [&str; 3] = ["", " H:mm[:ss]", " h:mm[:ss] a"];
/// Each with the pattern that reads the same text with day and month swapped, if there is one.
const CALENDARS: [(&str, Option<&str>); 8] = [
    ("yyyy-M-d", None),
    ("yyyy/M/d", None),
    ("M/d/yyyy", Some("d/M/yyyy")),
    ("d.M.yyyy", Some("M.d.yyyy")),
    ("d-M-yyyy", Some("M-d-yyyy")),
    ("d MMM yyyy", None),
    ("d-MMM-yyyy", None),
    ("MMM d, yyyy", None),
];

#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    pub datatype: String,
    /// In JSON.
    pub format: Option<String>,
    pub remark: Option<String>,
}

impl Choice {
    pub fn new(datatype: impl ToString) -> Self {
        Self { datatype: datatype.to_string(), format: None, remark: None }
    }

    fn formatted(datatype: &str, format: String) -> Self {
        Self { format: Some(format), ..Self::new(datatype) }
    }

    /// As it stands in a column.
    pub fn spelled(&self) -> String {
        let format = self.format.as_ref().map(|format| format!(r#", "format": {format}"#)).unwrap_or_default();
        format!(r#""datatype": "{}"{format}"#, self.datatype)
    }

    /// The next type to try, for values that this one has turned out not to take.
    pub fn wider(&self) -> Option<Self> {
        Some(Self::new(match self.datatype.as_str() {
            "BIGINT" => "DECIMAL",
            "JSON" => return None,
            // Avro's bytes are no text.
            "TEXT" => "BLOB",
            "BLOB" => "JSON",
            _ => "TEXT",
        }))
    }

    fn takes(&self, texts: &[&str]) -> bool {
        let view = format!(r#"{{"columns": [{{"accessor": "$", "alias": "tried", {}}}]}}"#, self.spelled());
        let Ok(view) = View::parse("tried".as_ref(), &view) else { return false };
        let lines: String = texts.iter().map(|text| quoted(text) + "\n").collect();
        Extractor::new(Arc::new(Plan::new(Arc::new(view), vec![0])))
            .json(lines.as_bytes(), Position::BetweenValues, true, &mut crate::extract::keep_all)
            .is_ok()
    }
}

pub fn text_of_length(longest: usize) -> Choice {
    Choice::new(
        LENGTHS
            .iter()
            .find(|length| **length >= 2 * longest)
            .map_or("TEXT".into(), |length| format!("VARCHAR({length})")),
    )
}

/// `name` is the field's, in lower case with `_` between its words.
pub fn choose(name: &str, shape: &Shape) -> Choice {
    let all = |is_kind: fn(&Node) -> bool| shape.values.iter().all(is_kind);
    let texts: Vec<&str> = shape.values.iter().filter_map(Node::text).filter(|text| !text.trim().is_empty()).collect();
    let chosen = match () {
        () if !shape.is_always_plain() => Some(Choice::new("JSON")),
        () if texts.is_empty() => None,
        () if all(|value| matches!(value, Node::Boolean(_))) => Some(Choice::new("BOOLEAN")),
        () if all(|value| matches!(value, Node::Number(_))) => number(name, &texts),
        // Digits in quotes are mostly identifiers, whose leading zeros count.
        () => moment(name, &texts),
    };
    chosen.unwrap_or_else(|| text_of_length(shape.longest_text))
}

fn is_named_as_time(name: &str) -> bool {
    name.split('_').any(|word| {
        ["date", "datetime", "day", "time", "timestamp", "ts", "at", "created", "updated", "birthdate"].contains(&word)
    })
}

fn number(name: &str, texts: &[&str]) -> Option<Choice> {
    if let Ok(whole) = texts.iter().map(|text| text.parse::<i64>()).collect::<Result<Vec<_>, _>>() {
        let units = [("epoch-seconds", 1e8..5e9), ("epoch-millis", 1e11..5e12), ("epoch-micros", 1e14..5e15)];
        let unit = units.iter().find(|(_, range)| {
            is_named_as_time(name) && whole.iter().all(|count| range.contains(&(*count as f64).abs()))
        });
        let remark = unit.map(|(unit, _)| format!(r#"If it is a time, write "TIMESTAMP" with "format": "{unit}"."#));
        return Some(Choice { remark, ..Choice::new("BIGINT") });
    }
    // NaN and the infinities are no decimals.
    let Ok(exact) = texts.iter().map(|text| text.parse().map(Numeric::trimmed)).collect::<Result<Vec<Numeric>, _>>()
    else {
        return Some(Choice::new("DOUBLE"));
    };
    let places = exact.iter().map(Numeric::scale).max()?;
    // A bare DECIMAL refuses a value that it would have to round, where one with a scale would round it without a word.
    let decimal = match places {
        0 if !Choice::new("DECIMAL").takes(texts) => "DECIMAL(38,0)",
        _ => "DECIMAL",
    };
    let survives = |(text, exact): (&&str, &Numeric)| {
        let back = text.parse::<f64>().ok().and_then(|float| format!("{float:e}").parse::<Numeric>().ok());
        back.is_some_and(|back| back.trimmed().to_string() == exact.to_string())
    };
    Some(Choice::new(decimal))
        .filter(|choice| choice.takes(texts))
        .or_else(|| texts.iter().zip(&exact).all(survives).then(|| Choice::new("DOUBLE")))
}

fn moment(name: &str, texts: &[&str]) -> Option<Choice> {
    static PARTIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(1[89]|2[01])\d\d(-\d\d)?$").expect("the pattern is valid"));
    if !texts.iter().all(|text| text.len() <= 40 && text.contains(|c: char| c.is_ascii_digit())) {
        return None;
    }
    let datatype = if texts.iter().any(|text| text.contains(':')) { "TIMESTAMP" } else { "DATE" };
    let is_bare_number = texts.iter().all(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    let (partial, whole): (Vec<&str>, Vec<&str>) = texts.iter().partition(|text| PARTIAL.is_match(text));
    let with_partials = Choice::formatted(datatype, r#"["iso", "yyyy[-M]"]"#.into());
    if is_bare_number && !is_named_as_time(name) {
        return None;
    } else if !partial.is_empty() {
        let remark = Some("A missing month or day counts as 1.".into());
        return (with_partials.takes(texts) && (!whole.is_empty() || is_named_as_time(name)))
            .then_some(Choice { remark, ..with_partials });
    } else if let Some(iso) = [datatype, "TIME"].map(Choice::new).into_iter().find(|choice| choice.takes(texts)) {
        return Some(iso);
    }
    let patterned = |calendar: &str| {
        CLOCKS
            .iter()
            .map(|clock| Choice::formatted(datatype, quoted(&format!("{calendar}{clock}"))))
            .find(|choice| choice.takes(texts))
    };
    CALENDARS.into_iter().chain([("yyyyMMdd", None)]).find_map(|(calendar, swapped)| {
        match (patterned(calendar), swapped.and_then(patterned)) {
            // Event Hubs Capture always writes the month first.
            (Some(first), Some(_)) if name.ends_with("enqueued_time_utc") => Some(first),
            (Some(first), Some(second)) => {
                let [first, second] = [first, second].map(|choice| choice.format.unwrap_or_default());
                let remark = format!(
                    r#"Day or month first? Once you know, write "{datatype}" with "format": {first} or {second}."#
                );
                Some(Choice { remark: Some(remark), ..text_of_length(texts.iter().map(|text| text.len()).max()?) })
            }
            (first, second) => first.or(second),
        }
    })
}
