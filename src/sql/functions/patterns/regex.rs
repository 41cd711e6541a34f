//! Finds the match that PostgreSQL would: of those that begin first the longest or, if the pattern's first quantifier is
//! lazy, the shortest. Rust's own rule, the first alternative that fits, gives the same start but not always the same end.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use regex_automata::hybrid::dfa::DFA;
use regex_automata::meta;
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::{Anchored, Input, MatchKind};

use super::translate::{invalid, translate};
use crate::sql::error::Computed;
use crate::sql::governor;

/// The whole match, and then each group that took part.
pub type Groups = Vec<Option<Range<usize>>>;

/// For each thread.
const MOST_KEPT: usize = 32;
/// A search can take a step for each byte and each state of its pattern. So many may take a second.
const MANY_STEPS: usize = 1 << 27;
const CHECKED_EVERY_BYTES: usize = 256;

pub struct Regex {
    first: meta::Regex,
    /// Follows every way to match.
    all: PikeVM,
    cache: RefCell<regex_automata::nfa::thompson::pikevm::Cache>,
    prefers_shortest: bool,
    /// For long texts. `None` if the pattern is too large for one.
    stepper: OnceCell<Option<(DFA, RefCell<regex_automata::hybrid::dfa::Cache>)>>,
}

impl Regex {
    fn new(pattern: &str, flags: &str, is_ascii: bool) -> Computed<Self> {
        let translated = translate(pattern, flags, is_ascii)?;
        let rejected = || invalid("it is malformed or too large");
        let first = meta::Regex::new(&translated.pattern).map_err(|_| rejected())?;
        let all = PikeVM::builder().configure(PikeVM::config().match_kind(MatchKind::All)).build(&translated.pattern);
        let all = all.map_err(|_| rejected())?;
        Ok(Self {
            first,
            cache: all.create_cache().into(),
            all,
            prefers_shortest: translated.prefers_shortest,
            stepper: OnceCell::new(),
        })
    }

    pub fn is_match(&self, text: &str) -> Computed<bool> {
        Ok(self.has_match_if_long(text, 0)?.unwrap_or_else(|| self.first.is_match(text)))
    }

    /// The library's searches cannot be stopped, so a long one is made here, a byte at a time. `None` if it is short, or
    /// cannot be made in this way.
    fn has_match_if_long(&self, text: &str, from: usize) -> Computed<Option<bool>> {
        let nfa = self.all.get_nfa();
        if (text.len() - from).saturating_mul(nfa.states().len()) < MANY_STEPS {
            return Ok(None);
        }
        let stepper = self.stepper.get_or_init(|| {
            let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
            let dfa = DFA::builder().configure(config).build_from_nfa(nfa.clone()).ok()?;
            let cache = dfa.create_cache().into();
            Some((dfa, cache))
        });
        let Some((dfa, cache)) = stepper else { return Ok(None) };
        let cache = &mut *cache.borrow_mut();
        let Ok(mut state) = dfa.start_state_forward(cache, &Input::new(text).range(from..)) else { return Ok(None) };
        for bytes in text.as_bytes()[from..].chunks(CHECKED_EVERY_BYTES) {
            governor::check()?;
            for byte in bytes {
                match dfa.next_state(cache, state, *byte) {
                    Ok(next) if next.is_match() || next.is_dead() => return Ok(Some(next.is_match())),
                    Ok(next) if !next.is_quit() => state = next,
                    _ => return Ok(None),
                }
            }
        }
        Ok(dfa.next_eoi_state(cache, state).ok().map(|end| end.is_match()))
    }

    fn find(&self, text: &str, from: usize) -> Option<Groups> {
        let start = self.first.find(Input::new(text).range(from..))?.start();
        let input = Input::new(text).range(start..).anchored(Anchored::Yes).earliest(self.prefers_shortest);
        let mut captures = self.all.create_captures();
        self.all.search(&mut self.cache.borrow_mut(), &input, &mut captures);
        captures.is_match().then(|| captures.iter().map(|group| group.map(|span| span.range())).collect())
    }

    /// After an empty match the search goes on one character later.
    pub fn matches(&self, text: &str, from: usize) -> impl Iterator<Item = Computed<Groups>> {
        let mut from = Some(from);
        std::iter::from_fn(move || {
            let groups = match self.has_match_if_long(text, from?) {
                Ok(Some(false)) => return None,
                Ok(_) => self.find(text, from?)?,
                Err(stopped) => return Some(Err(stopped)),
            };
            let whole = groups[0].clone()?;
            let step = if whole.is_empty() { text[whole.end..].chars().next().map(char::len_utf8) } else { Some(0) };
            from = step.map(|step| whole.end + step);
            Some(Ok(groups))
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
