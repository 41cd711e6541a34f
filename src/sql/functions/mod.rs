//! PostgreSQL's functions, operators and casts, as kernels on Arrow arrays.
//!
//! A kernel captures nothing: all that it needs comes as arguments, the session's time zone included. So its name is
//! enough for a worker to find it. The binder picks among the overloads that are listed here, and refuses the rest.

#[macro_use]
mod kernel;

pub mod accumulators;
mod aggregates;
mod arithmetic;
mod arrays;
mod bytes;
pub mod casts;
mod input;
mod json;
pub mod keys;
mod math;
mod number_format;
pub mod output;
mod patterns;
mod series;
pub mod sizes;
mod text;
pub mod time;
mod values;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::{Expr, ScalarUDF};
pub use input::parse_numeric;
pub use kernel::{Context, Function, Parameter, closure, is_kernel, may_fail, name_of};
pub use values::too_many_digits;

#[derive(Default)]
struct Registry {
    /// What SQL can call, by the function's name or the operator's symbol.
    overloads: HashMap<&'static str, Vec<Function>>,
    /// What only the binder calls.
    internal: HashMap<&'static str, Function>,
}

impl Registry {
    fn add(&mut self, functions: impl IntoIterator<Item = Function>) {
        for function in functions {
            self.overloads.entry(function.name).or_default().push(function);
        }
    }

    fn add_internal(&mut self, functions: impl IntoIterator<Item = Function>) {
        self.internal.extend(functions.into_iter().map(|function| (function.name, function)));
    }
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let modules = [
        aggregates::register,
        arithmetic::register,
        arrays::register,
        bytes::register,
        casts::register,
        json::register,
        keys::register,
        math::register,
        number_format::register,
        patterns::register,
        series::register,
        sizes::register,
        text::register,
        time::register,
    ];
    modules.iter().for_each(|register| register(&mut registry));
    registry
});

/// Other names of functions, each before the name that it is registered under.
const ALIASES: [(&str, &str); 8] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("log10", "log"),
    ("pow", "power"),
    ("^", "power"),
    ("^@", "starts_with"),
    ("@", "abs"),
];

pub fn overloads(name: &str) -> &'static [Function] {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    REGISTRY.overloads.get(name).map_or(&[], Vec::as_slice)
}

/// Of functions and operators alike.
pub fn names() -> impl Iterator<Item = &'static str> {
    REGISTRY.overloads.keys().copied().chain(ALIASES.map(|(alias, _)| alias))
}

pub fn internal(name: &str) -> &'static Function {
    &REGISTRY.internal[name]
}

/// Bytes that are the same for rows of the same values, NULLs included, and are never NULL themselves.
pub fn row_key(values: Vec<Expr>) -> Expr {
    internal("row_key").call(values, arrow::datatypes::DataType::Binary)
}

/// Bytes that sort as the rows do. `directions` has `a` or `d` for each value, in upper case if its NULLs come first.
pub fn ordered_key(directions: &str, values: Vec<Expr>) -> Expr {
    let arguments = [datafusion::logical_expr::lit(directions)].into_iter().chain(values).collect();
    internal("ordered_key").call(arguments, arrow::datatypes::DataType::Binary)
}

/// The value of an expression that reads no column. `None` if it does, or fails.
pub fn constant(expr: &Expr) -> Option<datafusion::common::ScalarValue> {
    use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
    ExprSimplifier::new(SimplifyContext::default()).simplify(expr.clone()).ok()?.as_literal().cloned()
}

/// All kernels, for a worker. A plan tells it their names and the types of their results.
pub fn for_workers() -> impl Iterator<Item = Arc<ScalarUDF>> {
    static ALL: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
        let all = REGISTRY.overloads.values().flatten().chain(REGISTRY.internal.values());
        all.map(|function| Arc::new(function.as_udf(arrow::datatypes::DataType::Null))).collect()
    });
    ALL.iter().cloned()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_two_kernels_have_one_name() {
        let mut seen = HashSet::new();
        super::for_workers().for_each(|kernel| assert!(seen.insert(kernel.name().to_owned()), "{}", kernel.name()));
    }
}
