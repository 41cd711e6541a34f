//! Finds the match that PostgreSQL would: of those that begin first the longest or, if the pattern's first quantifier is
//! lazy, the shortest. Rust's own rule, the first alternative that fits, gives the same start but not always the same end.

use std::cell::RefCell;
use std::ops::Range;

use regex_automata::meta;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::{Anchored, Input, MatchKind};

use super::translate::{invalid, translate};
use crate::sql::error::Computed;

/// The whole match, and then each group that took part.
pub type Groups = Vec<Option<Range<usize>>>;

/// For each thread.
const MOST_KEPT: usize = 32;

pub struct Regex {
    first: meta::Regex,
    /// Follows every way to match.
    all: PikeVM,
    cache: RefCell<regex_automata::nfa::thompson::pikevm::Cache>,
    prefers_shortest: bool,
}

impl Regex {
    fn new(pattern: &str, flags: &str, is_ascii: bool) -> Computed<Self> {
        let translated = translate(pattern, flags, is_ascii)?;
        let rejected = || invalid("it is malformed or too large");
        let first = meta::Regex::new(&translated.pattern).map_err(|_| rejected())?;
        let all = PikeVM::builder().configure(PikeVM::config().match_kind(MatchKind::All)).build(&translated.pattern);
        let all = all.map_err(|_| rejected())?;
        Ok(Self { first, cache: all.create_cache().into(), all, prefers_shortest: translated.prefers_shortest })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    fn find(&self, text: &str, from: usize) -> Option<Groups> {
        let start = self.first.find(Input::new(text).range(from..))?.start();
        let input = Input::new(text).range(start..).anchored(Anchored::Yes).earliest(self.prefers_shortest);
        let mut captures = self.all.create_captures();
        self.all.search(&mut self.cache.borrow_mut(), &input, &mut captures);
        captures.is_match().then(|| captures.iter().map(|group| group.map(|span| span.range())).collect())
    }

    /// After an empty match the search goes on one character later.
    pub fn matches(&self, text: &str, from: usize) -> impl Iterator<Item = Groups> {
        let mut from = Some(from);
        std::iter::from_fn(move || {
            let groups = self.find(text, from?)?;
            let whole = groups[0].clone()?;
            let step = if whole.is_empty() { text[whole.end..].chars().next().map(char::len_utf8) } else { Some(0) };
            from = step.map(|step| whole.end + step);
            Some(groups)
        })
    }
}

struct Kept {
    pattern: String,
    flags: String,
    is_ascii: bool,
    regex: Regex,
}

/// Compiling takes far longer than matching, so the last few are kept.
pub fn with_regex<T>(
    pattern: &str,
    flags: &str,
    is_ascii: bool,
    work: impl FnOnce(&Regex) -> Computed<T>,
) -> Computed<T> {
    thread_local!(static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) });
    KEPT.with_borrow_mut(|kept| {
        if let Some(known) =
            kept.iter().find(|known| known.pattern == pattern && known.flags == flags && known.is_ascii == is_ascii)
        {
            return work(&known.regex);
        }
        let regex = Regex::new(pattern, flags, is_ascii)?;
        kept.truncate(MOST_KEPT - 1);
        kept.insert(0, Kept { pattern: pattern.into(), flags: flags.into(), is_ascii, regex });
        work(&kept[0].regex)
    })
}
