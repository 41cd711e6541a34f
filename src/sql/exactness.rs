//! Where DataFusion would give a wrong number without a word, plans are changed to give PostgreSQL's answer or an error.
//!
//! Left to itself it wraps around on overflow, cuts fractions off in casts, compares floats as decimals of 15 places,
//! and reads a quoted timestamp in nanoseconds.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions::encoding::expr_fn::decode;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr::{Between, InList, WindowFunctionDefinition};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Volatility, cast, create_udf, lit,
};
use datafusion::physical_expr_common::datum::apply;

pub fn make_exact(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
        let rewritten = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| Ok(exact(expr, &schema)))?.update_data(|expr| name.restore(expr)))
        })?;
        // A sum may have become a decimal, here or below.
        rewritten.map_data(LogicalPlan::recompute_schema)
    });
    Ok(rewritten?.data)
}

fn exact(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    // What has no type yet, such as a parameter, is planned again once it has.
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let result = type_of(&expr);
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            agree([left.as_mut(), right.as_mut()], op.negate().is_some(), type_of);
            let kernel: Kernel = match op {
                Operator::Plus => numeric::add,
                Operator::Minus => numeric::sub,
                Operator::Multiply => numeric::mul,
                _ => return Transformed::yes(expr),
            };
            if result.is_integer() && type_of(left).is_integer() && type_of(right).is_integer() {
                expr = checked(
                    &format!("checked_{op:?}"),
                    kernel,
                    &result,
                    [left.as_ref().clone(), right.as_ref().clone()],
                );
            }
        }
        Expr::Negative(inner) if result.is_signed_integer() => {
            expr = checked("checked_Minus", numeric::sub, &result, [lit(0), inner.as_ref().clone()]);
        }
        Expr::Between(Between { expr, low, high, .. }) => {
            agree([expr.as_mut(), low.as_mut(), high.as_mut()], true, type_of)
        }
        Expr::InList(InList { expr, list, .. }) => agree(std::iter::once(expr.as_mut()).chain(list), true, type_of),
        Expr::Cast(conversion) if result.is_integer() => match type_of(&conversion.expr) {
            from if from.is_floating() => *conversion.expr = round_half_even(conversion.expr.as_ref().clone()),
            DataType::Decimal128(_, 1..) | DataType::Decimal256(_, 1..) => {
                *conversion.expr = round(vec![conversion.expr.as_ref().clone()])
            }
            _ => {}
        },
        Expr::AggregateFunction(call) if call.func.name() == "sum" => widen(&mut call.params.args, type_of),
        Expr::WindowFunction(call) if matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(sum) if sum.name() == "sum") =>
        {
            widen(&mut call.params.args, type_of);
        }
        _ => return Transformed::no(expr),
    }
    Transformed::yes(expr)
}

/// Gives operands the types that PostgreSQL would: a number beside a float is a float, and in a comparison quoted text
/// is read as what stands beside it.
fn agree<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, compares: bool, type_of: impl Fn(&Expr) -> DataType) {
    let operands: Vec<(DataType, &mut Expr)> =
        operands.into_iter().map(|operand| (type_of(operand), operand)).collect();
    let kinds: Vec<DataType> = operands.iter().map(|(kind, _)| kind.clone()).collect();
    for (kind, operand) in operands {
        let quoted = operand.as_literal().and_then(|literal| literal.try_as_str()?).filter(|_| compares);
        let beside = |other: &DataType| match (other, quoted) {
            (DataType::Float32 | DataType::Float64, _) if kind.is_numeric() && !kind.is_floating() => {
                Some(cast(operand.clone(), DataType::Float64))
            }
            (DataType::Timestamp(..), _) if compares && (kind.is_string() || kind == DataType::Date32) => {
                Some(cast(operand.clone(), other.clone()))
            }
            (DataType::Decimal128(..), Some(_)) => Some(cast(operand.clone(), DataType::Decimal256(76, 38))),
            (DataType::Binary, Some(text)) => Some(decode(lit(text.strip_prefix("\\x")?), lit("hex"))),
            _ => None,
        };
        if let Some(agreed) = kinds.iter().find_map(beside) {
            *operand = agreed;
        }
    }
}

/// Sums in a type that no count of rows can overflow.
fn widen(arguments: &mut [Expr], type_of: impl Fn(&Expr) -> DataType) {
    for argument in arguments {
        *argument = match type_of(argument) {
            DataType::Int64 => as_decimal(argument.clone()),
            DataType::Decimal128(precision @ 29.., scale) => {
                cast(argument.clone(), DataType::Decimal256(precision, scale))
            }
            _ => continue,
        };
    }
}

/// Several times faster than a cast, which would check each value's precision.
fn as_decimal(integer: Expr) -> Expr {
    const DECIMAL: DataType = DataType::Decimal128(19, 0);
    unary("as_decimal", DataType::Int64, DECIMAL, integer, |integers| {
        Arc::new(integers.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from).with_data_type(DECIMAL))
    })
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> std::result::Result<ArrayRef, ArrowError>;

fn checked(name: &str, kernel: Kernel, kind: &DataType, operands: [Expr; 2]) -> Expr {
    let compute = move |operands: &[ColumnarValue]| apply(&operands[0], &operands[1], kernel);
    let function =
        create_udf(&name.to_lowercase(), vec![kind.clone(); 2], kind.clone(), Volatility::Immutable, Arc::new(compute));
    function.call(operands.map(|operand| cast(operand, kind.clone())).into())
}

fn round_half_even(number: Expr) -> Expr {
    unary("round_half_even", DataType::Float64, DataType::Float64, number, |numbers| {
        Arc::new(numbers.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
    })
}

fn unary(name: &str, from: DataType, to: DataType, operand: Expr, compute: fn(&ArrayRef) -> ArrayRef) -> Expr {
    let compute = move |operands: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(compute(&ColumnarValue::values_to_arrays(operands)?[0])))
    };
    create_udf(name, vec![from.clone()], to, Volatility::Immutable, Arc::new(compute)).call(vec![cast(operand, from)])
}
