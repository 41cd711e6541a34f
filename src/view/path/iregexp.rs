//! The regexes of `match()` and `search()`, which RFC 9535 takes from I-Regexp (RFC 9485).

use regex::bytes::Regex;

/// `None` if the pattern is no regex. With `whole`, it must match all of the text.
pub fn compile_iregexp(pattern: &str, whole: bool) -> Option<Regex> {
    let mut translated = String::with_capacity(pattern.len());
    let (mut escaped, mut in_class) = (false, false);
    for character in pattern.chars() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '[' | '&' | '~' if in_class => translated.push('\\'), // Set operators to `regex`, plain characters here.
            '[' => in_class = true,
            ']' => in_class = false,
            '.' if !in_class => {
                translated.push_str(r"[^\n\r]");
                continue;
            }
            _ => {}
        }
        translated.push(character);
    }
    // Parsed alone first, since the group around it would balance a pattern such as `a)(b`.
    regex_syntax::parse(&translated).ok()?;
    Regex::new(&if whole { format!(r"\A(?:{translated})\z") } else { translated }).ok()
}
