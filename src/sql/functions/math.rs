//! Mathematical functions.

use super::Registry;
use super::arithmetic::checked_float;
use super::values::too_many_digits;
use crate::numeric::Numeric;
use crate::numeric::Rounding::{Down, HalfAwayFromZero, TowardsZero, Up};
use crate::sql::error::{Computed, OUT_OF_RANGE, division_by_zero, out_of_range};
use crate::sql::{SqlError, Type};

const BAD_POWER: &str = "2201F";
const BAD_BUCKETS: &str = "2201G";

fn check(is_fine: bool, code: &'static str, problem: &str) -> Computed<()> {
    if is_fine { Ok(()) } else { Err(SqlError::new(code, problem)) }
}

fn check_root(is_negative: bool) -> Computed<()> {
    check(!is_negative, BAD_POWER, "cannot take square root of a negative number")
}

/// `sign` is the operand itself, or only its sign.
fn check_logarithm(sign: f64) -> Computed<f64> {
    check(sign != 0.0, "2201E", "cannot take logarithm of zero")?;
    check(sign > 0.0 || sign.is_nan(), "2201E", "cannot take logarithm of a negative number").map(|()| sign)
}

fn check_power(base_sign: f64, exponent_sign: f64, is_whole: bool) -> Computed<()> {
    check(base_sign != 0.0 || exponent_sign >= 0.0, BAD_POWER, "zero raised to a negative power is undefined")?;
    check(
        base_sign >= 0.0 || is_whole,
        BAD_POWER,
        "a negative number raised to a non-integer power yields a complex result",
    )
}

/// For the functions that give no number outside their domain.
fn within_domain(result: f64, operand: f64) -> Computed<f64> {
    check(!result.is_nan() || operand.is_nan(), OUT_OF_RANGE, "input is out of range").map(|()| result)
}

fn logarithm(base: &Numeric, number: &Numeric) -> Computed<Numeric> {
    check_logarithm(base.signum().into())?;
    check_logarithm(number.signum().into())?;
    number.log(base).ok_or_else(division_by_zero)
}

fn greatest_common_divisor(a: i64, b: i64) -> i128 {
    let mut pair = (i128::from(a).abs(), i128::from(b).abs());
    while pair.1 != 0 {
        pair = (pair.1, pair.0 % pair.1);
    }
    pair.0
}

fn least_common_multiple(a: i64, b: i64) -> i128 {
    (i128::from(a) * i128::from(b)).abs() / greatest_common_divisor(a, b).max(1)
}

fn fitted<T: TryFrom<i128>>(number: i128, kind: Type) -> Computed<T> {
    T::try_from(number).map_err(|_| out_of_range(kind))
}

/// `share` is how far the operand lies from the first bound to the second, if it lies between them.
fn bucket(count: i32, before: bool, beyond: bool, share: impl FnOnce() -> i32) -> Computed<i32> {
    check(count > 0, BAD_BUCKETS, "count must be greater than zero")?;
    match (before, beyond) {
        (true, _) => Ok(0),
        (_, true) => count.checked_add(1).ok_or_else(|| out_of_range(Type::Int4)),
        _ => Ok(share().min(count - 1) + 1),
    }
}

fn float_bucket(operand: f64, low: f64, high: f64, count: i32) -> Computed<i32> {
    let are_numbers = !operand.is_nan() && low.is_finite() && high.is_finite();
    check(are_numbers, BAD_BUCKETS, "the operand cannot be NaN, and the bounds must be finite")?;
    check(low != high, BAD_BUCKETS, "lower bound cannot equal upper bound")?;
    let sign = (high - low).signum();
    // Halves keep the differences finite.
    let shrink = if (high - low).is_finite() { 1.0 } else { 0.5 };
    let share = (operand * shrink - low * shrink) / (high * shrink - low * shrink);
    bucket(count, operand * sign < low * sign, operand * sign >= high * sign, || (f64::from(count) * share) as i32)
}

fn numeric_bucket(operand: &Numeric, low: &Numeric, high: &Numeric, count: i32) -> Computed<i32> {
    let width = high.minus(low);
    check(width.signum() != 0, BAD_BUCKETS, "lower bound cannot equal upper bound")?;
    let distance = operand.minus(low);
    let is_beyond = operand.minus(high).signum() * width.signum() >= 0;
    bucket(count, distance.signum() * width.signum() < 0, is_beyond, || {
        let share = distance.times(&Numeric::new(count, 0)).quotient(&width, 0, TowardsZero);
        share.and_then(|share| share.unscaled()).unwrap_or(0) as i32
    })
}

pub fn register(registry: &mut Registry) {
    const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;
    registry.add([
        function!("round", |x: f64| -> f64 { x.round_ties_even() }),
        function!("trunc", |x: f64| -> f64 { x.trunc() }),
        function!("ceil", |x: f64| -> f64 { x.ceil() }),
        function!("floor", |x: f64| -> f64 { x.floor() }),
        function!("sign", |x: f64| -> f64 { f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)) }),
        function!("round", |x: Numeric| -> Numeric { x.rounded(0, HalfAwayFromZero) }),
        function!("trunc", |x: Numeric| -> Numeric { x.rounded(0, TowardsZero) }),
        function!("ceil", |x: Numeric| -> Numeric { x.rounded(0, Up) }),
        function!("floor", |x: Numeric| -> Numeric { x.rounded(0, Down) }),
        function!("sign", |x: Numeric| -> Numeric { Numeric::new(x.signum(), 0) }),
        function!("round", |x: Numeric, places: i32| -> Numeric { x.rounded(places, HalfAwayFromZero) }),
        function!("trunc", |x: Numeric, places: i32| -> Numeric { x.rounded(places, TowardsZero) }),
        function!("scale", |x: Numeric| -> i32 { x.scale() }),
        function!("min_scale", |x: Numeric| -> i32 { x.trimmed().scale() }),
        function!("trim_scale", |x: Numeric| -> Numeric { x.trimmed() }),
        function!("div", |a: Numeric, b: Numeric| -> Numeric {
            a.quotient(&b, 0, TowardsZero).ok_or_else(division_by_zero)?
        }),
        function!("gcd", |a: i32, b: i32| -> i32 { fitted(greatest_common_divisor(a.into(), b.into()), Type::Int4)? }),
        function!("gcd", |a: i64, b: i64| -> i64 { fitted(greatest_common_divisor(a, b), Type::Int8)? }),
        function!("lcm", |a: i32, b: i32| -> i32 { fitted(least_common_multiple(a.into(), b.into()), Type::Int4)? }),
        function!("lcm", |a: i64, b: i64| -> i64 { fitted(least_common_multiple(a, b), Type::Int8)? }),
        function!("factorial", |count: i64| -> Numeric {
            check(count >= 0, OUT_OF_RANGE, "factorial of a negative number is undefined")?;
            // Past 449 the result has too many digits in any case.
            (2..=count.min(500)).fold(Numeric::new(1, 0), |product, factor| product.times(&Numeric::new(factor, 0)))
        }),
        function!("sqrt", |x: f64| -> f64 { check_root(x < 0.0).map(|()| x.sqrt())? }),
        function!("sqrt", |x: Numeric| -> Numeric { check_root(x.signum() < 0).map(|()| x.sqrt())? }),
        function!("|/", |x: f64| -> f64 { check_root(x < 0.0).map(|()| x.sqrt())? }),
        function!("cbrt", |x: f64| -> f64 { x.cbrt() }),
        function!("||/", |x: f64| -> f64 { x.cbrt() }),
        function!("exp", |x: f64| -> f64 { checked_float(x.exp(), &[x], x.is_infinite())? }),
        function!("exp", |x: Numeric| -> Numeric { x.exp().ok_or_else(too_many_digits)? }),
        function!("ln", |x: f64| -> f64 { check_logarithm(x)?.ln() }),
        function!("ln", |x: Numeric| -> Numeric { check_logarithm(x.signum().into()).map(|_| x.ln())? }),
        function!("log", |x: f64| -> f64 { check_logarithm(x)?.log10() }),
        function!("log", |x: Numeric| -> Numeric { logarithm(&Numeric::new(10, 0), &x)? }),
        function!("log", |base: Numeric, x: Numeric| -> Numeric { logarithm(&base, &x)? }),
        function!("power", |base: f64, exponent: f64| -> f64 {
            if !base.is_nan() && !exponent.is_nan() {
                check_power(base, exponent, exponent.floor() == exponent)?;
            }
            let may_be_zero = base == 0.0 || base.is_infinite() || exponent.is_infinite();
            checked_float(base.powf(exponent), &[base, exponent], may_be_zero)?
        }),
        function!("power", |base: Numeric, exponent: Numeric| -> Numeric {
            check_power(base.signum().into(), exponent.signum().into(), exponent.clone().trimmed().scale() == 0)?;
            base.power(&exponent).ok_or_else(too_many_digits)?
        }),
        function!("sin", |x: f64| -> f64 { within_domain(x.sin(), x)? }),
        function!("cos", |x: f64| -> f64 { within_domain(x.cos(), x)? }),
        function!("tan", |x: f64| -> f64 { within_domain(x.tan(), x)? }),
        function!("cot", |x: f64| -> f64 { within_domain(1.0 / x.tan(), x)? }),
        function!("asin", |x: f64| -> f64 { within_domain(x.asin(), x)? }),
        function!("acos", |x: f64| -> f64 { within_domain(x.acos(), x)? }),
        function!("atan", |x: f64| -> f64 { x.atan() }),
        function!("atan2", |y: f64, x: f64| -> f64 { y.atan2(x) }),
        function!("sinh", |x: f64| -> f64 { x.sinh() }),
        function!("cosh", |x: f64| -> f64 { x.cosh() }),
        function!("tanh", |x: f64| -> f64 { x.tanh() }),
        function!("asinh", |x: f64| -> f64 {
            if x.abs() > 1e300 { (x.abs().ln() + std::f64::consts::LN_2).copysign(x) } else { x.asinh() }
        }),
        function!("acosh", |x: f64| -> f64 {
            if x > 1e300 { x.ln() + std::f64::consts::LN_2 } else { within_domain(x.acosh(), x)? }
        }),
        function!("atanh", |x: f64| -> f64 { within_domain(x.atanh(), x)? }),
        function!("degrees", |x: f64| -> f64 { checked_float(x / RADIANS_PER_DEGREE, &[x], x == 0.0)? }),
        function!("radians", |x: f64| -> f64 { checked_float(x * RADIANS_PER_DEGREE, &[x], x == 0.0)? }),
        function!("width_bucket", |x: f64, low: f64, high: f64, count: i32| -> i32 {
            float_bucket(x, low, high, count)?
        }),
        function!("width_bucket", |x: Numeric, low: Numeric, high: Numeric, count: i32| -> i32 {
            numeric_bucket(&x, &low, &high, count)?
        }),
    ]);
}
