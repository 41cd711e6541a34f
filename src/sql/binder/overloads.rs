//! Picks the overload of a function or an operator that PostgreSQL would. The steps are those of its manual's chapter on
//! type conversion.

use super::conversion::common_type;
use super::{Binder, Typed};
use crate::sql::error::{Computed, NO_SUCH_FUNCTION};
use crate::sql::functions::{self, Function, Parameter, time};
use crate::sql::types::{Category, Digits};
use crate::sql::{SqlError, Type};

/// An overload that can take the arguments, with the types that it then has.
#[derive(Clone)]
pub struct Candidate {
    pub function: &'static Function,
    parameters: Vec<Type>,
    returns: Type,
}

impl Candidate {
    fn of(function: &'static Function, given: &[&Type]) -> Option<Self> {
        let count = function.parameters.len();
        if given.len() != count && !(function.is_variadic && given.len() > count) {
            return None;
        }
        let declared = || (0..given.len()).map(|place| &function.parameters[place.min(count - 1)]).zip(given);
        let mut elements = Vec::new();
        for (parameter, kind) in declared().filter(|(_, kind)| ***kind != Type::Unknown) {
            match parameter {
                Parameter::Element if kind.element().is_some() => return None,
                Parameter::Element => elements.push(*kind),
                Parameter::Array => elements.push(kind.element()?),
                _ => {}
            }
        }
        let is_polymorphic = |parameter: &Parameter| matches!(parameter, Parameter::Element | Parameter::Array);
        if elements.is_empty()
            && function.parameters.iter().all(|parameter| *parameter == Parameter::Array)
            && count > 0
        {
            return None;
        }
        let has_quoted = declared().any(|(parameter, kind)| is_polymorphic(parameter) && **kind == Type::Unknown);
        let element = common_type(elements)
            .map(|kind| if has_quoted && kind.is(&Type::NUMERIC) { Type::NUMERIC } else { kind })?;
        let concrete = |parameter: &Parameter, kind: &Type| match parameter {
            Parameter::Exactly(wanted) => wanted.clone(),
            Parameter::Any if *kind == Type::Unknown => Type::Text,
            Parameter::Any => kind.clone(),
            Parameter::Element => element.clone(),
            Parameter::Array => element.clone().array(),
        };
        let parameters: Vec<Type> = declared().map(|(parameter, kind)| concrete(parameter, kind)).collect();
        let fits = declared()
            .zip(&parameters)
            .all(|((parameter, kind), wanted)| is_polymorphic(parameter) || kind.converts_to(wanted));
        fits.then(|| Self { function, parameters, returns: concrete(&function.returns, &Type::Unknown) })
    }
}

fn keep_best(candidates: &mut Vec<Candidate>, given: &[&Type], counts: fn(&Type, &Type) -> bool) {
    let score = |candidate: &Candidate| {
        given.iter().zip(&candidate.parameters).filter(|(kind, wanted)| counts(kind, wanted)).count()
    };
    let best = candidates.iter().map(score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}

/// Those that are left when all the rules have been applied.
fn narrowed(name: &str, given: &[&Type]) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> =
        functions::overloads(name).iter().filter_map(|function| Candidate::of(function, given)).collect();
    let known: Vec<&Type> = given.iter().copied().filter(|kind| **kind != Type::Unknown).collect();
    let takes_only = |candidate: &Candidate, kind: &Type| candidate.parameters.iter().all(|wanted| wanted.is(kind));
    if let ([kind], 2, true) = (&known[..], given.len(), is_operator(name))
        && let Some(same) = candidates.iter().find(|candidate| takes_only(candidate, kind))
    {
        return vec![same.clone()];
    }
    keep_best(&mut candidates, given, |kind, wanted| kind.is(wanted));
    keep_best(&mut candidates, given, |kind, wanted| {
        kind.is(wanted) || wanted.is_preferred() && wanted.category() == kind.category()
    });
    let before = candidates.clone();
    for place in (0..given.len()).filter(|place| *given[*place] == Type::Unknown) {
        let wanted: Vec<&Type> = before.iter().map(|candidate| &candidate.parameters[place]).collect();
        let category = wanted.iter().map(|kind| kind.category()).find(|category| *category == Category::String);
        let shared = wanted
            .first()
            .map(|kind| kind.category())
            .filter(|first| wanted.iter().all(|kind| kind.category() == *first));
        let Some(category) = category.or(shared) else {
            candidates.clear();
            break;
        };
        let has_preferred = wanted.iter().any(|kind| kind.category() == category && kind.is_preferred());
        candidates.retain(|own| {
            own.parameters[place].category() == category && own.parameters[place].is_preferred() == has_preferred
        });
    }
    if candidates.is_empty() {
        candidates = before;
    }
    if let Some(first) = known.first().filter(|first| candidates.len() > 1 && known.iter().all(|kind| kind.is(first))) {
        let mut takers =
            candidates.iter().filter(|candidate| candidate.parameters.iter().all(|wanted| first.converts_to(wanted)));
        if let (Some(only), None) = (takers.next(), takers.next()) {
            return vec![only.clone()];
        }
    }
    candidates
}

fn is_operator(name: &str) -> bool {
    !name.contains(|character: char| character.is_alphanumeric())
}

/// Such as `function lower(integer)` or `operator date > integer`.
fn described(name: &str, arguments: &[Typed]) -> String {
    let kinds: Vec<String> = arguments.iter().map(|argument| argument.kind.to_string()).collect();
    match &kinds[..] {
        [left, right] if is_operator(name) => format!("operator {left} {name} {right}"),
        [operand] if is_operator(name) => format!("operator {name} {operand}"),
        _ => format!("function {name}({})", kinds.join(", ")),
    }
}

pub fn no_overload(name: &str, arguments: &[Typed]) -> SqlError {
    let has = |wanted: fn(&Type) -> bool| arguments.iter().any(|argument| wanted(&argument.kind));
    let hint = match is_operator(name) {
        true if has(|kind| kind.category() == Category::DateTime) && has(Type::is_integer) => {
            "write a date in quotes, such as '2000-01-01', and a length of time as an interval"
        }
        true if name == "+" && has(|kind| *kind == Type::Text) => "join texts with ||, or cast them to numbers",
        _ if has(|kind| *kind == Type::Json) => "cast the json to jsonb, or take its text with ->>",
        _ => "check the number of values, and cast them to types that it takes",
    };
    SqlError::new(NO_SUCH_FUNCTION, format!("{} does not exist; {hint}", described(name, arguments)))
}

/// The digits of a `numeric` result, where the arguments tell them.
fn digits_of(name: &str, arguments: &[Typed]) -> Option<Digits> {
    let first = arguments.first()?;
    let places = |index: usize| arguments.get(index)?.kind.digits()?.most_places().map(i32::from);
    let varying = |places: i32| Some(Digits::Varying { most_places: places.try_into().ok() });
    let rounded = |places: i32| match first.kind.digits()?.fixed() {
        Some((whole, _)) if places <= 38 => Some(Digits::of(whole + 1, places.max(0))),
        _ => varying(places.max(0)),
    };
    match (name, arguments) {
        ("abs" | "-", [_]) => first.kind.digits(),
        ("round" | "trunc" | "ceil" | "floor" | "sign", [_]) => rounded(0),
        ("round" | "trunc", [_, places]) => rounded(places.constant_integer()? as i32),
        ("+" | "-" | "%" | "mod", [_, _]) => varying(places(0)?.max(places(1)?)),
        ("*", [_, _]) => varying(places(0)? + places(1)?),
        ("extract", [unit, from]) => Some(Digits::of(18, time::extracted_places(unit.constant_text()?, &from.kind)?)),
        _ => None,
    }
}

impl Binder<'_> {
    pub(super) fn overload(&self, name: &str, arguments: &mut [Typed]) -> Computed<Candidate> {
        let pick =
            |arguments: &[Typed]| narrowed(name, &arguments.iter().map(|argument| &argument.kind).collect::<Vec<_>>());
        let mut candidates = pick(arguments);
        if candidates.is_empty() {
            let as_text: Vec<Typed> = arguments.iter().cloned().map(Typed::json_column_as_text).collect();
            candidates = pick(&as_text);
            if !candidates.is_empty() {
                arguments.clone_from_slice(&as_text);
            }
        }
        match candidates.len() {
            0 => Err(no_overload(name, arguments)),
            1 => Ok(candidates.swap_remove(0)),
            _ => {
                Err(SqlError::new("42725", format!("{} is not unique; cast its arguments", described(name, arguments))))
            }
        }
    }

    /// Calls a function or an operator. One that returns a set gives the array of its rows.
    pub(super) fn function(&self, name: &str, mut arguments: Vec<Typed>) -> Computed<Typed> {
        let Candidate { function, parameters, returns } = self.overload(name, &mut arguments)?;
        let declared = function.parameters.iter().chain(function.parameters.last().into_iter().cycle());
        let converted =
            arguments.into_iter().zip(&parameters).zip(declared).map(|((argument, wanted), declared)| match declared {
                Parameter::Exactly(_) => self.coerce(argument, wanted),
                _ => self.convert(argument, wanted),
            });
        let arguments = converted.collect::<Computed<Vec<_>>>()?;
        if let Some(result) = self.on_fixed_decimals(function.name, &arguments) {
            return Ok(result);
        }
        let expr = function.call(self.kernel_arguments(function, &arguments, &[]), returns.arrow());
        let is_ascii = arguments.iter().any(|argument| argument.is_ascii) && returns.holds(|kind| *kind == Type::Text);
        let result = Typed { is_ascii, ..Typed::new(expr, returns) };
        match digits_of(function.name, &arguments).filter(|_| result.kind == Type::NUMERIC) {
            Some(digits @ Digits::Varying { .. }) => Ok(Typed { kind: Type::Numeric(digits), ..result }),
            Some(digits) => self.convert(result, &Type::Numeric(digits)),
            None => Ok(result),
        }
    }

    /// Arrow's decimals are far faster than ours, where the result is sure to fit them.
    fn on_fixed_decimals(&self, operator: &str, operands: &[Typed]) -> Option<Typed> {
        if let ("extract", [_, Typed { kind: Type::Date | Type::Timestamp, .. }]) = (operator, operands) {
            return Some(self.internal(operator, operands, Type::Numeric(digits_of(operator, operands)?)));
        }
        let [Typed { kind: Type::Numeric(left), .. }, Typed { kind: Type::Numeric(right), .. }] = operands else {
            return None;
        };
        let (left_whole, left_scale) = left.fixed()?;
        let (right_whole, right_scale) = right.fixed()?;
        let digits = match operator {
            "+" | "-" => Digits::of(left_whole.max(right_whole) + 1, left_scale.max(right_scale)),
            "*" => Digits::of(left_whole + right_whole, left_scale + right_scale),
            _ => return None,
        };
        digits.fixed().map(|_| self.internal(operator, operands, Type::Numeric(digits)))
    }
}
