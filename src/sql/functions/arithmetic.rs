//! Operators on numbers. DataFusion's own wrap around on overflow, and cut a quotient off after four more places.

use arrow::array::{ArrayRef, Datum, Scalar};
use arrow::compute::kernels::numeric;
use arrow::error::ArrowError;

use super::Registry;
use super::casts::narrowed;
use super::kernel::{Call, Function};
use crate::numeric::Numeric;
use crate::sql::Type;
use crate::sql::error::{Computed, division_by_zero, out_of_range};

/// On whole numbers of one size, or on decimals whose result is known to fit.
fn checked(call: &Call, kernel: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>) -> Computed<ArrayRef> {
    let operand = |index: usize| -> Box<dyn Datum> {
        let array = call.arguments[index].array.clone();
        if array.len() == call.rows { Box::new(array) } else { Box::new(Scalar::new(array)) }
    };
    let result = kernel(&*operand(0), &*operand(1)).map_err(|error| match error {
        ArrowError::DivideByZero => division_by_zero(),
        _ => out_of_range(Type::nearest(call.returns)),
    })?;
    // Arrow gives a decimal a precision of its own choice.
    Ok(arrow::array::make_array(result.to_data().into_builder().data_type(call.returns.clone()).build()?))
}

/// PostgreSQL refuses to make an infinity out of finite numbers, or a zero out of a product that is not one.
pub fn checked_float(result: f64, operands: &[f64], may_be_zero: bool) -> Computed<f64> {
    let overflows = result.is_infinite() && operands.iter().all(|operand| operand.is_finite());
    if overflows || result == 0.0 && !may_be_zero { Err(out_of_range(Type::Float8)) } else { Ok(result) }
}

fn sum(left: f64, right: f64) -> Computed<f64> {
    checked_float(left + right, &[left, right], true)
}

fn product(left: f64, right: f64) -> Computed<f64> {
    checked_float(left * right, &[left, right], left == 0.0 || right == 0.0)
}

fn quotient(left: f64, right: f64) -> Computed<f64> {
    if right == 0.0 && !left.is_nan() {
        return Err(division_by_zero());
    }
    checked_float(left / right, &[left, right], left == 0.0 || right.is_infinite())
}

macro_rules! on_integers {
    ($registry:ident, $($rust:ty),*) => {$(
        $registry.add([
            function!("-", |x: $rust| -> $rust { x.checked_neg().ok_or_else(|| out_of_range(<$rust as Write>::kind()))? }),
            function!("abs", |x: $rust| -> $rust { x.checked_abs().ok_or_else(|| out_of_range(<$rust as Write>::kind()))? }),
            function!("&", |a: $rust, b: $rust| -> $rust { a & b }),
            function!("|", |a: $rust, b: $rust| -> $rust { a | b }),
            function!("#", |a: $rust, b: $rust| -> $rust { a ^ b }),
            function!("~", |x: $rust| -> $rust { !x }),
        ]);
    )*};
}

pub fn register(registry: &mut Registry) {
    let on_fixed = [
        Function::untyped("+", |call| checked(call, numeric::add)).harmless(),
        Function::untyped("-", |call| checked(call, numeric::sub)).harmless(),
        Function::untyped("*", |call| checked(call, numeric::mul)).harmless(),
        Function::untyped("/", |call| checked(call, numeric::div)),
        Function::untyped("%", |call| checked(call, numeric::rem)),
    ];
    for kind in [Type::Int2, Type::Int4, Type::Int8] {
        registry.add(on_fixed.clone().map(|mut function| {
            function.parameters = vec![kind.clone().into(); 2];
            function.returns = kind.clone().into();
            function
        }));
    }
    registry.add_internal(on_fixed);
    on_integers!(registry, i16, i32, i64);
    registry.add([
        // C widens a short before it shifts it.
        function!("<<", |x: i16, bits: i32| -> i16 { i32::from(x).wrapping_shl(bits as u32) as i16 }),
        function!(">>", |x: i16, bits: i32| -> i16 { i32::from(x).wrapping_shr(bits as u32) as i16 }),
        function!("<<", |x: i32, bits: i32| -> i32 { x.wrapping_shl(bits as u32) }),
        function!(">>", |x: i32, bits: i32| -> i32 { x.wrapping_shr(bits as u32) }),
        function!("<<", |x: i64, bits: i32| -> i64 { x.wrapping_shl(bits as u32) }),
        function!(">>", |x: i64, bits: i32| -> i64 { x.wrapping_shr(bits as u32) }),
        function!("+", |a: Numeric, b: Numeric| -> Numeric { a.plus(&b) }).harmless(),
        function!("-", |a: Numeric, b: Numeric| -> Numeric { a.minus(&b) }).harmless(),
        function!("*", |a: Numeric, b: Numeric| -> Numeric { a.times(&b) }).harmless(),
        function!("/", |a: Numeric, b: Numeric| -> Numeric { a.divided_by(&b).ok_or_else(division_by_zero)? }),
        function!("%", |a: Numeric, b: Numeric| -> Numeric { a.remainder(&b).ok_or_else(division_by_zero)? }),
        function!("-", |x: Numeric| -> Numeric { x.negated() }),
        function!("abs", |x: Numeric| -> Numeric { x.abs() }),
        function!("+", |a: f64, b: f64| -> f64 { sum(a, b)? }).harmless(),
        function!("-", |a: f64, b: f64| -> f64 { sum(a, -b)? }).harmless(),
        function!("*", |a: f64, b: f64| -> f64 { product(a, b)? }).harmless(),
        function!("/", |a: f64, b: f64| -> f64 { quotient(a, b)? }),
        function!("-", |x: f64| -> f64 { -x }),
        function!("abs", |x: f64| -> f64 { x.abs() }),
        // A double has so many more digits that rounding twice does no harm.
        function!("+", |a: f32, b: f32| -> f32 { narrowed(sum(a.into(), b.into())?)? }),
        function!("-", |a: f32, b: f32| -> f32 { narrowed(sum(a.into(), (-b).into())?)? }),
        function!("*", |a: f32, b: f32| -> f32 { narrowed(product(a.into(), b.into())?)? }),
        function!("/", |a: f32, b: f32| -> f32 { narrowed(quotient(a.into(), b.into())?)? }),
        function!("-", |x: f32| -> f32 { -x }),
        function!("abs", |x: f32| -> f32 { x.abs() }),
    ]);
    // PostgreSQL lacks it, and OData has it.
    registry.add([function!("%", |a: f64, b: f64| -> f64 { quotient(0.0, b).map(|_| a % b)? })]);
    let remainders: Vec<Function> = registry.overloads["%"].clone();
    registry.add(remainders.into_iter().map(|function| function.named("mod")));
}
