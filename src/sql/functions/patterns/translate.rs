//! Respells one of PostgreSQL's regular expressions for Rust's engine. They differ in escapes, classes and flags.

use crate::sql::SqlError;
use crate::sql::error::{BAD_ARGUMENT, Computed, unsupported};

pub struct Translated {
    pub pattern: String,
    pub prefers_shortest: bool,
}

pub fn invalid(problem: &str) -> SqlError {
    SqlError::new("2201B", format!("invalid regular expression: {problem}"))
}

struct Translator<'a> {
    rest: &'a str,
    is_ascii: bool,
    ignores_case: bool,
    /// Whether `.` and a negated class stop at a line's end.
    dot_stops_at_lines: bool,
    /// Whether `^` and `$` match at each line.
    anchors_at_lines: bool,
    ignores_space: bool,
    is_literal: bool,
}

pub fn translate(pattern: &str, flags: &str, is_ascii: bool) -> Computed<Translated> {
    let mut translator = Translator {
        rest: pattern,
        is_ascii,
        ignores_case: false,
        dot_stops_at_lines: false,
        anchors_at_lines: false,
        ignores_space: false,
        is_literal: false,
    };
    translator.set_flags(&flags.replace('g', ""))?;
    if !translator.is_literal {
        translator.take_options()?;
    }
    if translator.is_literal {
        let pattern =
            translator.rest.chars().map(|character| format!("[{}]", translator.range(character, character))).collect();
        return Ok(Translated { pattern, prefers_shortest: false });
    }
    let whole = translator.alternatives(0)?;
    if !translator.rest.is_empty() {
        return Err(invalid("parentheses () not balanced"));
    }
    Ok(Translated { pattern: whole.pattern, prefers_shortest: whole.is_lazy == Some(true) })
}

/// The bytes of the `[…]` that the text opens with.
pub fn bracket_length(text: &str) -> Option<usize> {
    let mut at = 1 + usize::from(text[1..].starts_with('^'));
    at += usize::from(text[at..].starts_with(']'));
    loop {
        at += text[at..].find([']', '['])?;
        if text[at..].starts_with(']') {
            return Some(at + 1);
        }
        at += if text[at..].starts_with("[:") { text[at..].find(":]")? + 2 } else { 1 };
    }
}

#[derive(Default)]
struct Piece {
    pattern: String,
    /// `None` if its length is fixed. The first piece that has a wish decides for those around it.
    is_lazy: Option<bool>,
}

/// What an escape stands for.
enum Escape {
    Character(char),
    /// The inside of a `[…]`, or a whole one that is negated.
    Class(String),
    Assertion(String),
}

const MOST_NESTED: usize = 50;

impl Translator<'_> {
    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn set_flags(&mut self, flags: &str) -> Computed<()> {
        for flag in flags.chars() {
            match flag {
                'i' | 'c' => self.ignores_case = flag == 'i',
                'x' | 't' => self.ignores_space = flag == 'x',
                'q' => self.is_literal = true,
                'n' | 'm' | 'p' | 'w' | 's' => {
                    self.dot_stops_at_lines = !matches!(flag, 'w' | 's');
                    self.anchors_at_lines = !matches!(flag, 'p' | 's');
                }
                'b' | 'e' => return Err(unsupported("basic and extended regular expressions", "leave out the flag")),
                _ => return Err(SqlError::new(BAD_ARGUMENT, format!("invalid regular expression option: \"{flag}\""))),
            }
        }
        Ok(())
    }

    fn take_options(&mut self) -> Computed<()> {
        self.is_literal = self.take("***=");
        if self.is_literal {
            return Ok(());
        }
        self.take("***:");
        let options = self.rest.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        if let Some((flags, rest)) = options.filter(|(flags, _)| flags.starts_with(char::is_alphabetic)) {
            self.rest = rest;
            self.set_flags(flags)?;
        }
        Ok(())
    }

    fn skip_space(&mut self) {
        while self.ignores_space && (self.rest.starts_with(char::is_whitespace) || self.rest.starts_with('#')) {
            self.rest = if self.take("#") {
                self.rest.split_once('\n').map_or("", |(_, rest)| rest)
            } else {
                self.rest.trim_start()
            };
        }
    }

    fn alternatives(&mut self, depth: usize) -> Computed<Piece> {
        if depth > MOST_NESTED {
            return Err(invalid("it nests too deeply"));
        }
        let mut branches = vec![self.branch(depth)?];
        while self.take("|") {
            branches.push(self.branch(depth)?);
        }
        if branches.len() == 1 {
            return Ok(branches.swap_remove(0));
        }
        // Where branches of fixed lengths compete, a group takes the longest.
        if branches.iter().all(|branch| branch.is_lazy.is_none()) {
            let length = |branch: &Piece| regex_syntax::parse(&branch.pattern).ok()?.properties().minimum_len();
            branches.sort_by_cached_key(|branch| std::cmp::Reverse(length(branch)));
        }
        let patterns: Vec<String> = branches.into_iter().map(|branch| branch.pattern).collect();
        Ok(Piece { pattern: patterns.join("|"), is_lazy: Some(false) })
    }

    fn branch(&mut self, depth: usize) -> Computed<Piece> {
        let mut branch = Piece::default();
        loop {
            self.skip_space();
            if self.rest.is_empty() || self.rest.starts_with(['|', ')']) {
                return Ok(branch);
            }
            let piece = self.quantified(depth)?;
            branch.pattern += &piece.pattern;
            branch.is_lazy = branch.is_lazy.or(piece.is_lazy);
        }
    }

    fn starts_bound(&self) -> bool {
        self.rest.strip_prefix('{').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    }

    fn quantified(&mut self, depth: usize) -> Computed<Piece> {
        let fixed = |pattern: String| Piece { pattern, is_lazy: None };
        let at_lines = if self.anchors_at_lines { "m" } else { "-m" };
        if self.starts_bound() || self.rest.starts_with(['*', '+', '?']) {
            return Err(invalid("quantifier operand invalid"));
        }
        let mut atom = match self.next().unwrap_or_default() {
            anchor @ ('^' | '$') => return Ok(fixed(format!("(?{at_lines}:{anchor})"))),
            '(' => self.group(depth)?,
            '[' => fixed(self.bracket()?),
            '.' => fixed(if self.dot_stops_at_lines { "." } else { "(?s:.)" }.into()),
            '\\' => match self.escape()? {
                Escape::Character(character) => fixed(format!("[{}]", self.range(character, character))),
                Escape::Class(class) => fixed(format!("[{class}]")),
                Escape::Assertion(assertion) => return Ok(fixed(assertion)),
            },
            character => fixed(format!("[{}]", self.range(character, character))),
        };
        self.skip_space();
        let length = match self.rest.chars().next() {
            Some('*' | '+' | '?') => 1,
            _ if self.starts_bound() => self.rest.find('}').ok_or_else(|| invalid("braces {} not balanced"))? + 1,
            _ => return Ok(atom),
        };
        let (quantifier, rest) = self.rest.split_at(length);
        self.rest = rest;
        if quantifier
            .trim_matches(['{', '}'])
            .split(',')
            .any(|count| length > 1 && !count.is_empty() && count.parse::<u8>().is_err())
        {
            return Err(invalid("invalid repetition count(s)"));
        }
        let is_lazy = self.take("?");
        atom.pattern += quantifier;
        atom.pattern.extend(is_lazy.then_some('?'));
        if length == 1 || quantifier.contains(',') {
            atom.is_lazy = Some(is_lazy);
        }
        // `SIMILAR TO` marks the part ahead of the wanted one so.
        if quantifier == "{1,1}" && is_lazy {
            atom.pattern = format!("(?U:{})", atom.pattern);
        }
        Ok(atom)
    }

    fn group(&mut self, depth: usize) -> Computed<Piece> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|opening| self.rest.starts_with(opening)) {
            return Err(unsupported(
                "lookahead and lookbehind in regular expressions",
                "match the context, and capture the rest",
            ));
        }
        if self.rest.starts_with("?#") {
            return Err(unsupported("comments in regular expressions", "leave them out"));
        }
        let opening = if self.take("?:") { "(?:" } else { "(" };
        let inside = self.alternatives(depth + 1)?;
        match self.take(")") {
            true => Ok(Piece { pattern: format!("{opening}{})", inside.pattern), ..inside }),
            false => Err(invalid("parentheses () not balanced")),
        }
    }

    /// For the inside of a `[…]`, with the other case if that is ignored.
    fn range(&self, first: char, last: char) -> String {
        let spelled = |character: char| format!("\\x{{{:x}}}", character as u32);
        let mut inside = format!("{}-{}", spelled(first), spelled(last));
        for character in
            (first..=last).filter(|character| self.ignores_case && (character.is_ascii() || !self.is_ascii))
        {
            let cases = [character.to_lowercase().collect::<Vec<_>>(), character.to_uppercase().collect()];
            inside.extend(
                cases
                    .into_iter()
                    .filter(|other| other.len() == 1 && other[0] != character)
                    .map(|other| spelled(other[0])),
            );
        }
        inside
    }

    fn class(&self, name: &str) -> Computed<String> {
        let name = if self.ignores_case && matches!(name, "upper" | "lower") { "alpha" } else { name };
        let beyond_ascii = match name {
            "alpha" | "alnum" | "word" => r"\p{Alphabetic}",
            "upper" => r"\p{Uppercase}",
            "lower" => r"\p{Lowercase}",
            "space" => r"[\s--[\x{85}\x{a0}\x{2007}\x{202f}]]",
            "punct" => r"[[\p{P}\p{S}]--\p{Alphabetic}]",
            "print" => r"[^\p{Cc}\p{Cn}\p{Zl}\p{Zp}]",
            "graph" => r"[^\p{Cc}\p{Cn}\s]",
            "digit" | "xdigit" | "blank" | "ascii" => "",
            "<" | ">" => return Err(unsupported("[[:<:]] and [[:>:]]", r"write \m and \M")),
            "cntrl" => return Ok(r"\p{Cc}".into()),
            _ => return Err(invalid("invalid character class")),
        };
        Ok(format!("[:{name}:]{}", if self.is_ascii { "" } else { beyond_ascii }))
    }

    fn escape(&mut self) -> Computed<Escape> {
        let malformed = || invalid("invalid escape \\ sequence");
        let boundary =
            |kind: &str, is_ascii: bool| Escape::Assertion(format!("(?{}:{kind})", if is_ascii { "-u" } else { "u" }));
        let letter = self.next().ok_or_else(malformed)?;
        if let Some(place) = "abBefnrtv".find(letter) {
            return Ok(Escape::Character(char::from(b"\x07\x08\\\x1b\x0c\n\r\t\x0b"[place])));
        }
        Ok(match letter {
            'd' | 's' | 'w' | 'D' | 'S' | 'W' => {
                let name = ["digit", "space", "word"]["dsw".find(letter.to_ascii_lowercase()).unwrap_or(0)];
                Escape::Class(format!("[{}{}]", if letter.is_uppercase() { "^" } else { "" }, self.class(name)?))
            }
            'A' => Escape::Assertion(r"\A".into()),
            'Z' => Escape::Assertion(r"\z".into()),
            'y' => boundary(r"\b", self.is_ascii),
            'Y' => boundary(r"\B", self.is_ascii),
            'm' => boundary(r"\b{start}", self.is_ascii),
            'M' => boundary(r"\b{end}", self.is_ascii),
            'u' | 'U' | 'x' => {
                let available = self.rest.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(self.rest.len());
                let count = [4, 8, available]["uUx".find(letter).unwrap_or(0)];
                let code = self.rest[..available].get(..count).and_then(|digits| u32::from_str_radix(digits, 16).ok());
                let character = code.and_then(char::from_u32).ok_or_else(malformed)?;
                self.rest = &self.rest[count..];
                Escape::Character(character)
            }
            '0'..='9' => {
                return Err(unsupported(
                    "back references and octal escapes in regular expressions",
                    "compare the groups of regexp_match",
                ));
            }
            _ if letter.is_ascii_alphabetic() => return Err(malformed()),
            _ => Escape::Character(letter),
        })
    }

    fn bracket_item(&mut self) -> Computed<Escape> {
        let unbalanced = || invalid("brackets [] not balanced");
        if self.rest.starts_with("[.") || self.rest.starts_with("[=") {
            return Err(unsupported("collating elements in regular expressions", "write the characters themselves"));
        } else if self.take("[:") {
            let (name, rest) = self.rest.split_once(":]").ok_or_else(unbalanced)?;
            self.rest = rest;
            return self.class(name).map(Escape::Class);
        }
        match self.next().ok_or_else(unbalanced)? {
            '\\' => self.escape(),
            character => Ok(Escape::Character(character)),
        }
    }

    fn bracket(&mut self) -> Computed<String> {
        let is_negated = self.take("^");
        let mut inside = String::new();
        while inside.is_empty() || !self.take("]") {
            let first = self.bracket_item()?;
            let is_range = !self.rest.starts_with("-]") && self.take("-");
            inside += &match (first, is_range.then(|| self.bracket_item()).transpose()?) {
                (Escape::Class(class), None) => class,
                (Escape::Character(only), None) => self.range(only, only),
                (Escape::Character(first), Some(Escape::Character(last))) if first <= last => self.range(first, last),
                _ => return Err(invalid("invalid character range")),
            };
        }
        Ok(match is_negated {
            true => format!("[^{inside}{}]", if self.dot_stops_at_lines { "\\n" } else { "" }),
            false => format!("[{inside}]"),
        })
    }
}
