//! Time zones, by the names and offsets that PostgreSQL knows.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::{in_range, is_infinite};
use crate::notation::MICROS_PER_SECOND;
use crate::sql::SqlError;
use crate::sql::error::{BAD_ARGUMENT, Computed};
use crate::sql::functions::Registry;
use crate::sql::functions::values::{Interval, Timestamp, TimestampTz};

/// Each is a fixed offset, in minutes east of Greenwich, even where a zone with daylight saving has the same name.
const ABBREVIATIONS: [(&str, i32); 33] = [
    ("UTC", 0),
    ("UCT", 0),
    ("UT", 0),
    ("GMT", 0),
    ("Z", 0),
    ("ZULU", 0),
    ("WET", 0),
    ("BST", 60),
    ("CET", 60),
    ("MET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("IST", 120),
    ("JST", 540),
    ("KST", 540),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("AST", -240),
    ("ADT", -180),
    ("EST", -300),
    ("EDT", -240),
    ("CST", -360),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
    ("AKST", -540),
    ("AKDT", -480),
    ("HST", -600),
];

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone {
    name: String,
    rules: TimeZone,
}

impl Default for Zone {
    fn default() -> Self {
        Self { name: "UTC".into(), rules: TimeZone::UTC }
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name
    }
}

impl TryFrom<String> for Zone {
    type Error = SqlError;

    fn try_from(name: String) -> Computed<Self> {
        Self::named(&name)
    }
}

impl Zone {
    /// As `SET TIME ZONE` reads it: a bare number counts hours east of Greenwich.
    pub fn of_session(setting: &str) -> Computed<Self> {
        match setting.parse::<f64>() {
            Ok(hours) if hours.abs() < 24.0 => Self::east((hours * 3600.0) as i32),
            _ => Self::named(setting),
        }
    }

    /// As `AT TIME ZONE` and literals read it.
    pub fn abbreviated_or_named(name: &str) -> Computed<Self> {
        match ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, minutes)) => Self::east(minutes * 60),
            None => Self::named(name),
        }
    }

    pub(super) fn east(seconds: i32) -> Computed<Self> {
        Self::named(&format!("<{}>{}", super::show_offset(seconds, false), super::show_offset(-seconds, false)))
    }

    fn named(name: &str) -> Computed<Self> {
        if name == "UTC" {
            return Ok(Self::default());
        } else if let Ok(rules) = TimeZone::get(name) {
            return Ok(Self { name: rules.iana_name().unwrap_or(name).to_owned(), rules });
        }
        let rules = posix_offset(name).map(TimeZone::fixed).ok_or_else(|| {
            SqlError::new(
                BAD_ARGUMENT,
                format!("time zone \"{name}\" not recognized; write one like 'America/Chicago'"),
            )
        })?;
        Ok(Self { name: name.to_ascii_uppercase(), rules })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_utc(&self) -> bool {
        self.name == "UTC"
    }

    /// In seconds east of Greenwich.
    pub fn offset_at(&self, instant: i64) -> i32 {
        self.rules.to_offset(nearest_known(instant)).seconds()
    }

    pub(super) fn abbreviation_at(&self, instant: i64) -> String {
        match self.rules.iana_name() {
            Some(_) => self.rules.to_offset_info(nearest_known(instant)).abbreviation().to_owned(),
            None => split_posix(&self.name).0.trim_matches(['<', '>']).to_owned(),
        }
    }

    /// What the zone's clocks show at the instant.
    pub fn local(&self, instant: i64) -> Computed<i64> {
        if is_infinite(instant) {
            return Ok(instant);
        }
        in_range(instant.checked_add(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND))
    }

    /// Of a time that the clocks skip or show twice, PostgreSQL takes the later instant.
    pub fn instant(&self, local: i64) -> Computed<i64> {
        if is_infinite(local) || self.is_utc() {
            return Ok(local);
        }
        let offset = match self.rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(nearest_known(local))).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        in_range(local.checked_sub(i64::from(offset.seconds()) * MICROS_PER_SECOND))
    }
}

/// The library's instants end a day short of the year 10,000.
fn nearest_known(micros: i64) -> jiff::Timestamp {
    let known = jiff::Timestamp::from_second(micros.div_euclid(MICROS_PER_SECOND));
    known.unwrap_or(if micros < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX })
}

/// The label, and the offset after it.
fn split_posix(name: &str) -> (&str, &str) {
    let bracketed = name.starts_with('<').then(|| name.find('>').map(|end| end + 1)).flatten();
    name.split_at(bracketed.or_else(|| name.find(|c: char| !c.is_ascii_alphabetic())).unwrap_or(0))
}

/// In POSIX's notation, such as `UTC+3` or `-05:00`, hours count west of Greenwich.
fn posix_offset(name: &str) -> Option<Offset> {
    let (_, offset) = split_posix(name);
    let mut parts = offset.strip_prefix(['+', '-']).unwrap_or(offset).split(':');
    let mut seconds = 0;
    for (part, unit) in parts.by_ref().take(3).zip([3600, 60, 1]) {
        let count: u8 = part.parse().ok().filter(|count| *count < 60 && !part.starts_with('+'))?;
        seconds += i32::from(count) * unit;
    }
    Offset::from_seconds(if offset.starts_with('-') { seconds } else { -seconds })
        .ok()
        .filter(|_| parts.next().is_none())
}

/// Finding a zone takes longer than using it, and a column's rows mostly name the same one.
pub fn with_zone<T>(name: &str, work: impl FnOnce(&Zone) -> Computed<T>) -> Computed<T> {
    thread_local!(static LAST: std::cell::RefCell<Option<(String, Zone)>> = const { std::cell::RefCell::new(None) });
    LAST.with_borrow_mut(|last| match last {
        Some((known, zone)) if known == name => work(zone),
        _ => work(&last.insert((name.to_owned(), Zone::abbreviated_or_named(name)?)).1),
    })
}

fn offset_micros(offset: Interval) -> Computed<i64> {
    match offset.months == 0 && offset.days == 0 {
        true => Ok(offset.nanoseconds / 1_000_000_000 * MICROS_PER_SECOND),
        false => Err(SqlError::new(BAD_ARGUMENT, "an interval time zone must not include months or days")),
    }
}

pub fn register(registry: &mut Registry) {
    registry.add([
        function!("timezone", |zone: &str, at: TimestampTz| -> Timestamp {
            Timestamp(with_zone(zone, |zone| zone.local(at.0))?)
        }),
        function!("timezone", |zone: &str, at: Timestamp| -> TimestampTz {
            TimestampTz(with_zone(zone, |zone| zone.instant(at.0))?)
        }),
        function!("timezone", |offset: Interval, at: TimestampTz| -> Timestamp {
            Timestamp(in_range(super::finite(at.0)?.checked_add(offset_micros(offset)?))?)
        }),
        function!("timezone", |offset: Interval, at: Timestamp| -> TimestampTz {
            TimestampTz(in_range(super::finite(at.0)?.checked_sub(offset_micros(offset)?))?)
        }),
    ]);
}
