//! DataFusion works out the name and the type of each part of an expression anew from all the parts below it, again and
//! again. A sum of 500 terms would take minutes to plan. So the lower parts of a deep expression are compiled at once, and
//! the planner sees each as one call on its columns.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
    ident,
};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use crate::sql::execution::optimizer::guard_failures;
use crate::sql::governor::{self, Governor};

/// An expression that is no deeper stays as it is, and so can go to workers.
const DEEPEST: usize = 32;
const PART_DEPTH: usize = 12;

fn depth(expr: &Expr) -> usize {
    let mut below = 0;
    let _ = expr.apply_children(|child| {
        below = below.max(depth(child));
        Ok(TreeNodeRecursion::Continue)
    });
    below + 1
}

pub fn is_deep(expr: &Expr) -> bool {
    depth(expr) > DEEPEST
}

pub struct Compiler<'a> {
    /// The columns that expressions may use.
    pub schema: &'a Schema,
    /// How many parts the plan has so far.
    pub count: &'a mut usize,
}

impl Compiler<'_> {
    /// The top of it stays, and of a condition the top of each conjunct, since a join finds its keys there.
    pub fn make_shallow(&mut self, expr: Expr) -> Result<Expr> {
        let is_conjunction = matches!(&expr, Expr::BinaryExpr(both) if both.op == Operator::And);
        let shallow = expr.map_children(|child| {
            let child = if is_conjunction { self.make_shallow(child)? } else { self.in_parts(child)?.0 };
            Ok(Transformed::yes(child))
        });
        Ok(shallow?.data)
    }

    /// Also gives the depth that is left.
    fn in_parts(&mut self, expr: Expr) -> Result<(Expr, usize)> {
        let mut below = 0;
        let expr = expr.map_children(|child| {
            let (child, depth) = self.in_parts(child)?;
            below = below.max(depth);
            Ok(Transformed::yes(child))
        });
        if below < PART_DEPTH { Ok((expr?.data, below + 1)) } else { Ok((self.compile(expr?.data)?, 2)) }
    }

    fn compile(&mut self, expr: Expr) -> Result<Expr> {
        governor::check()?;
        let mut columns =
            super::columns_of(&expr).map(|name| self.schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
        columns.sort_unstable();
        let fields = columns.iter().map(|index| self.schema.field(*index).clone().with_nullable(true));
        let input = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let schema = Arc::new(DFSchema::try_from(input.clone())?);
        let volatility = if expr.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        let expr = guard_failures(simplifier.simplify(simplifier.coerce(expr, &schema)?)?)?;
        let compiled = create_physical_expr(&expr, &schema, &ExecutionProps::new(), &Default::default())?;
        *self.count += 1;
        let part = Part {
            name: format!("part_{}", self.count),
            signature: Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility),
            returns: compiled.data_type(&input)?,
            input: input.clone(),
            compiled,
        };
        Ok(ScalarUDF::new_from_impl(part).call(input.fields().iter().map(|field| ident(field.name())).collect()))
    }
}

#[derive(Debug)]
struct Part {
    name: String,
    signature: Signature,
    returns: DataType,
    input: SchemaRef,
    compiled: Arc<dyn PhysicalExpr>,
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Part {}

impl Hash for Part {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Part {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows)).with_match_field_names(false);
        let batch = RecordBatch::try_new_with_options(self.input.clone(), columns, &options)?;
        Governor::of(&call.config_options).run(|| self.compiled.evaluate(&batch))
    }
}
