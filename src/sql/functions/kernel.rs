//! One overload of a function, and its form as one of DataFusion's.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility, lit,
};
use serde::{Deserialize, Serialize};

use super::time::Zone;
use crate::sql::error::{Computed, INTERNAL};
use crate::sql::governor::{self, Governor};
use crate::sql::{SqlError, Type};

/// Makes a [`Function`] of a closure on one row's values, whose Rust types give the SQL types. A NULL gives NULL, unless
/// its parameter is an `Option`. With `[name]` in front, the body has the [`Context`].
macro_rules! function {
    ($name:expr, $([$context:ident])? |$($argument:ident: $kind:ty),*| -> $returns:ty $body:block) => {{
        use $crate::sql::functions::kernel::{Call, Function, Parameter};
        use $crate::sql::functions::values::{Read, Write};
        fn compute(call: &Call) -> $crate::sql::error::Computed<arrow::array::ArrayRef> {
            $(let $context = &call.context;)?
            let mut arguments = call.arguments.iter();
            $(let $argument = arguments.next().map(|argument| (<$kind as Read>::source(&argument.array), argument.mask));)*
            $(let $argument = $argument.expect("the binder gives each parameter an argument");)*
            let mut results = <$returns as Write>::builder(call.rows);
            for row in 0..call.rows {
                call.governor.check()?;
                $(let Some($argument) = <$kind as Read>::read(&$argument.0, row & $argument.1) else {
                    <$returns as Write>::write_null(&mut results);
                    continue;
                };)*
                #[allow(clippy::redundant_closure_call, clippy::needless_question_mark)]
                let result: $crate::sql::error::Computed<$returns> = (|| Ok($body))();
                result?.write(&mut results)?;
            }
            Ok(<$returns as Write>::finish(results))
        }
        let parameters = vec![$(Parameter::Exactly(<$kind as Read>::kind())),*];
        let function = Function::new($name, parameters, Parameter::Exactly(<$returns as Write>::kind()), compute);
        $(let $context = function.with_context(); let function = $context;)?
        function
    }};
}

/// What a kernel may need to know of the statement, besides its arguments' values.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Context {
    /// Of the arguments.
    pub types: Vec<Type>,
    pub zone: Zone,
    /// When the transaction began, in microseconds since 1970.
    pub now: i64,
    /// Under the collation "C", only ASCII letters have a case or count as letters.
    pub is_ascii: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    Exactly(Type),
    /// Of any type, whatever the others have.
    Any,
    /// Of the one type that all such parameters of a call agree on.
    Element,
    /// An array of that type.
    Array,
}

impl From<Type> for Parameter {
    fn from(kind: Type) -> Self {
        Self::Exactly(kind)
    }
}

pub struct Argument {
    /// A constant has one row.
    pub array: ArrayRef,
    /// `row & mask` is a row's index in the array.
    pub mask: usize,
}

pub struct Call<'a> {
    pub arguments: Vec<Argument>,
    pub rows: usize,
    pub returns: &'a DataType,
    pub context: Context,
    pub governor: Governor,
}

impl Call<'_> {
    /// With a value for each row, even if it is a constant.
    pub fn array(&self, index: usize) -> Computed<ArrayRef> {
        let Argument { array, .. } = &self.arguments[index];
        if array.len() == self.rows {
            return Ok(array.clone());
        }
        governor::check_size(super::sizes::bytes(array) * self.rows)?;
        Ok(ScalarValue::try_from_array(array, 0)?.to_array_of_size(self.rows)?)
    }

    pub fn arrays(&self) -> Computed<Vec<ArrayRef>> {
        (0..self.arguments.len()).map(|index| self.array(index)).collect()
    }
}

type Compute = fn(&Call) -> Computed<ArrayRef>;

#[derive(Debug, Clone)]
pub struct Function {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    pub returns: Parameter,
    /// Whether the last parameter may be given any number of times.
    pub is_variadic: bool,
    /// Whether its first argument is the [`Context`], which the binder adds.
    pub needs_context: bool,
    /// Whether the array that it gives stands for rows.
    pub returns_set: bool,
    /// Whether it may be computed for rows that a condition rules out.
    is_harmless: bool,
    /// Whether it gives an array even if all its arguments are constants.
    is_for_each_row: bool,
    compute: Compute,
}

impl Function {
    pub fn new(
        name: &'static str,
        parameters: Vec<Parameter>,
        returns: impl Into<Parameter>,
        compute: Compute,
    ) -> Self {
        Self {
            name,
            parameters,
            returns: returns.into(),
            is_variadic: false,
            needs_context: false,
            returns_set: false,
            is_harmless: false,
            is_for_each_row: false,
            compute,
        }
    }

    /// For the binder's own use, which sees to the types itself.
    pub fn untyped(name: &'static str, compute: Compute) -> Self {
        Self::new(name, Vec::new(), Parameter::Any, compute)
    }

    pub fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub fn with_context(self) -> Self {
        Self { needs_context: true, ..self }
    }

    pub fn returning_set(self) -> Self {
        Self { returns_set: true, ..self }
    }

    pub fn harmless(self) -> Self {
        Self { is_harmless: true, ..self }
    }

    pub fn for_each_row(self) -> Self {
        Self { is_for_each_row: true, ..self }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    pub(super) fn as_udf(&'static self, returns: DataType) -> ScalarUDF {
        let spelled = |parameter: &Parameter| match parameter {
            Parameter::Exactly(kind) => kind.to_string(),
            other => format!("{other:?}").to_lowercase(),
        };
        let parameters: Vec<String> = self.parameters.iter().map(spelled).collect();
        ScalarUDF::new_from_impl(Kernel {
            name: format!("{}<{}>", self.name, parameters.join(",")),
            function: self,
            returns,
        })
    }

    /// A call on constants is worked out at once, unless that fails: no row may ever reach it.
    pub fn call(&'static self, arguments: Vec<Expr>, returns: DataType) -> Expr {
        match (!self.is_for_each_row).then(|| self.fold(&arguments, &returns)).flatten() {
            Some(Ok(value)) => lit(value),
            _ => self.as_udf(returns).call(arguments),
        }
    }

    /// `None` unless all arguments are constants.
    pub fn fold(&self, arguments: &[Expr], returns: &DataType) -> Option<Computed<ScalarValue>> {
        let constants: Vec<&ScalarValue> = arguments.iter().map(Expr::as_literal).collect::<Option<_>>()?;
        let constants: Vec<_> = constants.into_iter().cloned().map(ColumnarValue::Scalar).collect();
        Some(
            self.invoke(&constants, 1, returns, Governor::current())
                .and_then(|result| Ok(ScalarValue::try_from_array(&result, 0)?)),
        )
    }

    fn invoke(
        &self,
        arguments: &[ColumnarValue],
        rows: usize,
        returns: &DataType,
        governor: Governor,
    ) -> Computed<ArrayRef> {
        let (context, arguments) = match arguments {
            [ColumnarValue::Scalar(ScalarValue::Utf8(Some(context))), rest @ ..] if self.needs_context => {
                (serde_json::from_str(context).map_err(|error| SqlError::new(INTERNAL, error))?, rest)
            }
            _ => (Context::default(), arguments),
        };
        let argument = |value: &ColumnarValue| match value {
            ColumnarValue::Array(array) => Ok(Argument { array: array.clone(), mask: usize::MAX }),
            ColumnarValue::Scalar(constant) => constant.to_array().map(|array| Argument { array, mask: 0 }),
        };
        let arguments: Vec<Argument> = arguments.iter().map(argument).collect::<Result<_>>()?;
        let sizes: Vec<usize> = arguments.iter().map(|argument| argument.array.get_buffer_memory_size()).collect();
        let call = Call { arguments, rows, returns, context, governor };
        call.governor.check()?;
        call.governor.run_on(&sizes, || (self.compute)(&call))
    }
}

/// As SQL knows the function.
pub fn name_of(call: &datafusion::logical_expr::expr::ScalarFunction) -> &str {
    call.func.inner().downcast_ref::<Kernel>().map_or(call.name(), |kernel| kernel.function.name)
}

pub fn is_kernel(call: &datafusion::logical_expr::expr::ScalarFunction) -> bool {
    call.func.inner().is::<Kernel>()
}

/// Whether computing it could raise an error for a row that an earlier condition rules out.
pub fn may_fail(expr: &Expr) -> bool {
    let fails = |part: &Expr| match part {
        Expr::ScalarFunction(call) => {
            call.func.inner().downcast_ref::<Kernel>().is_none_or(|kernel| !kernel.function.is_harmless)
        }
        _ => false,
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

static ANY_ARGUMENTS: LazyLock<Signature> = LazyLock::new(|| {
    Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable)
});

#[derive(Debug)]
struct Kernel {
    name: String,
    function: &'static Function,
    returns: DataType,
}

type Closure = dyn Fn(&[ColumnarValue]) -> Result<ColumnarValue> + Send + Sync;

struct Captured {
    name: String,
    returns: DataType,
    compute: Arc<Closure>,
}

impl std::fmt::Debug for Captured {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

macro_rules! udf {
    ($kind:ty, |$own:ident, $call:ident| $invoke:block) => {
        impl PartialEq for $kind {
            fn eq(&self, other: &Self) -> bool {
                self.name == other.name && self.returns == other.returns
            }
        }

        impl Eq for $kind {}

        impl Hash for $kind {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.name.hash(state);
            }
        }

        impl ScalarUDFImpl for $kind {
            fn name(&self) -> &str {
                &self.name
            }

            fn signature(&self) -> &Signature {
                &ANY_ARGUMENTS
            }

            fn return_type(&self, _: &[DataType]) -> Result<DataType> {
                // Whatever makes planning slow, it asks this again and again.
                governor::check()?;
                Ok(self.returns.clone())
            }

            fn invoke_with_args(&$own, $call: ScalarFunctionArgs) -> Result<ColumnarValue> $invoke
        }
    };
}

udf!(Kernel, |self, call| {
    let invoke = |rows| self.function.invoke(&call.args, rows, call.return_type(), Governor::of(&call.config_options));
    if call.number_rows == 0 {
        return Ok(ColumnarValue::Array(new_empty_array(call.return_type())));
    } else if self.function.is_for_each_row
        || call.args.iter().any(|argument| matches!(argument, ColumnarValue::Array(_)))
    {
        return Ok(ColumnarValue::Array(invoke(call.number_rows)?));
    }
    let result = invoke(1)?;
    ScalarValue::try_from_array(&result, 0).map(ColumnarValue::Scalar)
});

udf!(Captured, |self, call| { (self.compute)(&call.args) });

/// A function that knows something of this process, and so cannot go to a worker.
pub fn closure(
    name: impl ToString,
    returns: DataType,
    compute: impl Fn(&[ColumnarValue]) -> Result<ColumnarValue> + Send + Sync + 'static,
) -> ScalarUDF {
    ScalarUDF::new_from_impl(Captured { name: name.to_string(), returns, compute: Arc::new(compute) })
}
