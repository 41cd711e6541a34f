//! The templates of `to_char`, `to_date` and `to_timestamp`, such as `YYYY-MM-DD`.

use std::cell::RefCell;

/// Where one begins another, the longer comes first. Each counts in upper case and in lower case.
const PATTERNS: [&str; 53] = [
    "A.D.", "A.M.", "AD", "AM", "B.C.", "BC", "CC", "DAY", "DDD", "DD", "DY", "D", "FF1", "FF2", "FF3", "FF4", "FF5",
    "FF6", "FX", "HH24", "HH12", "HH", "IDDD", "ID", "IW", "IYYY", "IYY", "IY", "I", "J", "MI", "MM", "MONTH", "MON",
    "MS", "OF", "P.M.", "PM", "Q", "RM", "SSSSS", "SSSS", "SS", "TZH", "TZM", "TZ", "US", "WW", "W", "Y,YYY", "YYYY",
    "YYY", "YY",
];
const CAPITALIZED: [(&str, &str); 4] = [("Day", "DAY"), ("Dy", "DY"), ("Month", "MONTH"), ("Mon", "MON")];

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Upper,
    Lower,
    Capitalized,
}

#[derive(Clone, Copy)]
pub struct Field {
    /// In upper case.
    pub pattern: &'static str,
    pub case: Case,
    /// False after `FM`.
    pub is_padded: bool,
    /// The case of a `TH` after it.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub enum Item {
    Field(Field),
    Character { character: char, is_quoted: bool },
}

fn take(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|tail| *rest = tail).is_some()
}

fn take_either_case(rest: &mut &str, upper: &str) -> Option<Case> {
    take(rest, upper).then_some(Case::Upper).or_else(|| take(rest, &upper.to_ascii_lowercase()).then_some(Case::Lower))
}

fn take_field(rest: &mut &str) -> Option<Field> {
    // Names are English in any case, so `TM` only ends their padding.
    let has_fill_mode = take_either_case(rest, "FM").is_some();
    let is_translated = !has_fill_mode && take_either_case(rest, "TM").is_some();
    let capitalized =
        CAPITALIZED.iter().find(|(spelling, _)| take(rest, spelling)).map(|(_, pattern)| (*pattern, Case::Capitalized));
    let mut patterns = PATTERNS.into_iter().chain(["Y"]);
    let (pattern, case) =
        capitalized.or_else(|| patterns.find_map(|pattern| Some((pattern, take_either_case(rest, pattern)?))))?;
    let ordinal = take_either_case(rest, "TH");
    if ordinal.is_none() {
        take(rest, "SP");
    }
    let is_name = matches!(pattern, "DAY" | "MONTH");
    Some(Field { pattern, case, is_padded: !(has_fill_mode || is_translated && is_name), ordinal })
}

fn parse(mut rest: &str) -> Vec<Item> {
    let mut items = Vec::new();
    let mut is_quoted = false;
    loop {
        if !is_quoted && let Some(field) = take_field(&mut rest) {
            items.push(Item::Field(field));
            continue;
        }
        let mut characters = rest.chars();
        match characters.next() {
            None => return items,
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || characters.as_str().starts_with('"') => {
                items.push(Item::Character { character: characters.next().unwrap_or('\\'), is_quoted });
            }
            Some(character) => items.push(Item::Character { character, is_quoted }),
        }
        rest = characters.as_str();
    }
}

/// A column's rows mostly have one template, so the last is kept.
pub fn with_items<T>(template: &str, work: impl FnOnce(&[Item]) -> T) -> T {
    thread_local!(static LAST: RefCell<(String, Vec<Item>)> = RefCell::default());
    LAST.with_borrow_mut(|last| {
        if last.0 != template {
            *last = (template.to_owned(), parse(template));
        }
        work(&last.1)
    })
}
