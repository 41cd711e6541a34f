//! The grammar of RFC 9535, with its typing rules for functions, and `^` for the levels above a row.

use super::{Comparison, Filter, Literal, Operand, Path, Pattern, Query, Segment, Selector, compile_iregexp};

const MAX_NESTING: usize = 32;
const MAX_SEGMENTS: usize = 200;
const MAX_INDEX: i64 = (1 << 53) - 1;

#[derive(Debug, thiserror::Error)]
#[error("at character {character}, {problem}")]
pub struct PathError {
    character: usize,
    problem: String,
}

type Result<T> = std::result::Result<T, PathError>;

pub fn parse_path(text: &str) -> Result<Path> {
    let mut parser = Parser { text, at: 0, nesting: 0 };
    if !parser.eat("$") {
        return parser.fail("a path must start with $, as in $.id");
    }
    let path = parser.path()?;
    parser.finish(path)
}

/// A path that may open with `^` in place of `$`, and the number of levels that it climbs.
pub fn parse_accessor(text: &str) -> Result<(usize, Path)> {
    let up = text.bytes().take_while(|&byte| byte == b'^').count();
    if up == 0 {
        return Ok((0, parse_path(text)?));
    }
    let mut parser = Parser { text, at: up, nesting: 0 };
    let path = parser.path()?;
    parser.finish((up, path))
}

/// What stands after the `?` of a filter selector.
pub fn parse_filter(text: &str) -> Result<Filter<Query>> {
    let mut parser = Parser { text: text.trim(), at: 0, nesting: 0 };
    let filter = parser.any()?;
    parser.finish(filter)
}

/// What stands on one side of a comparison, or alone, before its type is checked.
enum Term {
    Query(Query),
    Value(Operand<Query>),
    Test(Filter<Query>),
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, problem: impl Into<String>) -> Result<T> {
        Err(PathError { character: self.text[..self.at].chars().count() + 1, problem: problem.into() })
    }

    fn finish<T>(&self, parsed: T) -> Result<T> {
        match self.peek() {
            None => Ok(parsed),
            Some(_) if self.rest().trim_start().starts_with('=') => self.fail("equality is written =="),
            Some(other) => self.fail(format!(
                "{other:?} cannot stand here; a name with such a character goes in brackets, as in $['birth-date']"
            )),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn blanks(&mut self) {
        self.take_while(|c| matches!(c, ' ' | '\t' | '\n' | '\r'));
    }

    /// Takes the token with the blanks before it, or takes nothing.
    fn eat_after_blanks(&mut self, token: &str) -> bool {
        let before = self.at;
        self.blanks();
        let found = self.eat(token);
        if !found {
            self.at = before;
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        self.blanks();
        match self.peek() {
            _ if self.eat(token) => Ok(()),
            Some('=') => self.fail("equality is written =="),
            _ => self.fail(format!("{token} is expected")),
        }
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return self.fail(format!("the filter nests more than {MAX_NESTING} deep"));
        }
        self.nesting += 1;
        let parsed = parse(self);
        self.nesting -= 1;
        parsed
    }

    fn path(&mut self) -> Result<Path> {
        let mut segments = Vec::new();
        loop {
            let descendant = self.eat_after_blanks("..");
            let selectors = if descendant && self.eat("[") || !descendant && self.eat_after_blanks("[") {
                self.bracketed()?
            } else if descendant || self.eat_after_blanks(".") {
                vec![self.shorthand()?]
            } else {
                return Ok(Path { segments });
            };
            if segments.len() == MAX_SEGMENTS {
                return self.fail(format!("the path has more than {MAX_SEGMENTS} steps"));
            }
            segments.push(Segment { descendant, selectors });
        }
    }

    fn shorthand(&mut self) -> Result<Selector<Query>> {
        let first = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
        if self.eat("*") {
            Ok(Selector::Wildcard)
        } else if self.peek().is_some_and(first) {
            Ok(Selector::Name(self.take_while(|c| first(c) || c.is_ascii_digit()).to_owned()))
        } else {
            self.fail("a name or * is expected after the dot; write an index as [0] and any other name as ['name']")
        }
    }

    fn bracketed(&mut self) -> Result<Vec<Selector<Query>>> {
        let mut selectors = vec![self.selector()?];
        while self.eat_after_blanks(",") {
            selectors.push(self.selector()?);
        }
        self.expect("]")?;
        Ok(selectors)
    }

    fn selector(&mut self) -> Result<Selector<Query>> {
        self.blanks();
        if let Some(name) = self.string()? {
            return Ok(Selector::Name(name));
        } else if self.eat("*") {
            return Ok(Selector::Wildcard);
        } else if self.eat("?") {
            return Ok(Selector::Filter(self.any()?));
        }
        let start = self.index()?;
        if !self.eat_after_blanks(":") {
            return match start {
                Some(index) => Ok(Selector::Index(index)),
                None => self.fail("a quoted name, an index, a slice, * or a ?filter is expected"),
            };
        }
        let end = self.index()?;
        let step = if self.eat_after_blanks(":") { self.index()? } else { None };
        Ok(Selector::Slice { start, end, step: step.unwrap_or(1) })
    }

    fn index(&mut self) -> Result<Option<i64>> {
        self.blanks();
        let text = self.take_while(|c| c == '-' || c.is_ascii_digit());
        match text.parse::<i64>() {
            _ if text.is_empty() => Ok(None),
            Ok(index) if (-MAX_INDEX..=MAX_INDEX).contains(&index) && index.to_string() == text => Ok(Some(index)),
            _ => self.fail(format!("{text} is no index; write a whole number without leading zeros")),
        }
    }

    fn string(&mut self) -> Result<Option<String>> {
        let Some(quote @ ('\'' | '"')) = self.peek() else { return Ok(None) };
        self.at += 1;
        let mut text = String::new();
        loop {
            let Some(character) = self.peek().filter(|&c| c >= ' ') else {
                return self.fail(format!("the closing {quote} is missing"));
            };
            self.at += character.len_utf8();
            match character {
                '\\' => text.push(self.escape(quote)?),
                _ if character == quote => return Ok(Some(text)),
                _ => text.push(character),
            }
        }
    }

    fn escape(&mut self, quote: char) -> Result<char> {
        let character = match self.peek() {
            Some('b') => '\u{8}',
            Some('f') => '\u{c}',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some(same) if same == quote || same == '/' || same == '\\' => same,
            Some('u') => {
                self.at += 1;
                let mut units = vec![self.utf16_unit()?];
                if (0xD800..0xDC00).contains(&units[0]) && self.eat("\\u") {
                    units.push(self.utf16_unit()?);
                }
                return match char::decode_utf16(units).next() {
                    Some(Ok(character)) => Ok(character),
                    _ => self.fail("the escape is half of a surrogate pair"),
                };
            }
            _ => return self.fail(r"this escape is unknown; a backslash itself is written \\"),
        };
        self.at += 1;
        Ok(character)
    }

    fn utf16_unit(&mut self) -> Result<u16> {
        let digits = self.rest().get(..4).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some(unit) = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) else {
            return self.fail(r"\u needs four hexadecimal digits");
        };
        self.at += 4;
        Ok(unit)
    }

    fn any(&mut self) -> Result<Filter<Query>> {
        self.nested(|parser| parser.joined("||", Self::all, Filter::Any))
    }

    fn all(&mut self) -> Result<Filter<Query>> {
        self.joined("&&", Self::basic, Filter::All)
    }

    fn joined(
        &mut self,
        operator: &str,
        part: fn(&mut Self) -> Result<Filter<Query>>,
        join: fn(Vec<Filter<Query>>) -> Filter<Query>,
    ) -> Result<Filter<Query>> {
        let mut parts = vec![part(self)?];
        while self.eat_after_blanks(operator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn basic(&mut self) -> Result<Filter<Query>> {
        let negated = self.eat_after_blanks("!");
        let filter = if self.eat_after_blanks("(") {
            let inner = self.any()?;
            self.expect(")")?;
            inner
        } else {
            let left = self.term()?;
            match (self.comparison(), left) {
                (Some(_), _) if negated => return self.fail("a negated comparison needs parentheses: !(a == b)"),
                (Some(comparison), left) => Filter::Compare(self.as_value(left)?, comparison, self.value()?),
                (None, Term::Query(query)) => Filter::Exists(query),
                (None, Term::Test(test)) => test,
                (None, Term::Value(_)) => return self.fail("a value must be compared with ==, !=, <, <=, > or >="),
            }
        };
        Ok(if negated { Filter::Not(Box::new(filter)) } else { filter })
    }

    fn comparison(&mut self) -> Option<Comparison> {
        use Comparison::*;
        [("==", Equal), ("!=", NotEqual), ("<=", LessOrEqual), (">=", GreaterOrEqual), ("<", Less), (">", Greater)]
            .into_iter()
            .find_map(|(token, comparison)| self.eat_after_blanks(token).then_some(comparison))
    }

    fn value(&mut self) -> Result<Operand<Query>> {
        let term = self.term()?;
        self.as_value(term)
    }

    fn as_value(&self, term: Term) -> Result<Operand<Query>> {
        match term {
            Term::Value(operand) => Ok(operand),
            Term::Query(query) if query.path.is_singular() => Ok(Operand::Value(query)),
            Term::Query(_) => self.fail("this path can find several values; test them in a filter, as in @.a[?@ == 1]"),
            Term::Test(_) => self.fail("match() and search() are tests, not values; let them stand alone"),
        }
    }

    fn query(&mut self) -> Result<Query> {
        match self.term()? {
            Term::Query(query) => Ok(query),
            _ => self.fail("a path is expected"),
        }
    }

    fn term(&mut self) -> Result<Term> {
        self.blanks();
        let literal = match self.peek() {
            Some(start @ ('@' | '$')) => {
                self.at += 1;
                return Ok(Term::Query(Query { from_start: start == '$', path: self.path()? }));
            }
            Some('-' | '0'..='9') => self.number()?,
            _ => match self.string()? {
                Some(text) => Literal::Text(text),
                None => match self.take_while(|c| c.is_ascii_alphanumeric() || c == '_') {
                    "true" => Literal::Bool(true),
                    "false" => Literal::Bool(false),
                    "null" => Literal::Null,
                    name if !name.is_empty() && self.eat("(") => return self.nested(|parser| parser.call(name)),
                    _ => return self.fail("a path such as @.name, a number or 'quoted text' is expected"),
                },
            },
        };
        Ok(Term::Value(Operand::Literal(literal)))
    }

    fn number(&mut self) -> Result<Literal> {
        let start = self.at;
        let digits = |parser: &mut Self| parser.take_while(|c| c.is_ascii_digit());
        self.eat("-");
        let whole = digits(self);
        let mut valid = whole == "0" || whole.starts_with(|c| c != '0');
        if self.eat(".") {
            valid &= !digits(self).is_empty();
        }
        if self.eat("e") || self.eat("E") {
            let _signed = self.eat("+") || self.eat("-");
            valid &= !digits(self).is_empty();
        }
        let text = &self.text[start..self.at];
        if valid { Ok(Literal::Number(text.to_owned())) } else { self.fail(format!("{text} is not a JSON number")) }
    }

    fn call(&mut self, function: &str) -> Result<Term> {
        let term = match function {
            "length" => Term::Value(Operand::Length(Box::new(self.value()?))),
            "count" => Term::Value(Operand::Count(self.query()?)),
            "value" => Term::Value(Operand::Value(self.query()?)),
            "match" | "search" => {
                let (text, whole) = (self.value()?, function == "match");
                self.expect(",")?;
                let pattern = match self.value()? {
                    Operand::Literal(Literal::Text(pattern)) => Pattern::Literal(compile_iregexp(&pattern, whole)),
                    text => Pattern::Found { text, whole },
                };
                Term::Test(Filter::Matches(text, pattern))
            }
            _ => {
                return self.fail(format!("{function}() is unknown; there are length, count, value, match and search"));
            }
        };
        self.expect(")")?;
        Ok(term)
    }
}
