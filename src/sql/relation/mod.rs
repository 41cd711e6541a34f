//! Relational algebra, between the binder and DataFusion's plans.
//!
//! Every column of a statement has a name of its own, such as `id#7`. So an expression needs no table names, and a
//! subquery refers to the query around it simply by using columns that its own inputs lack. `decorrelate` turns such
//! subqueries into joins, and `lower` makes a plan of the result.

mod computed;
mod decorrelate;
mod deep;
mod lower;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, SortExpr, ident};

pub use computed::ComputedColumns;
pub use lower::lower;

pub type Name = String;

/// Hands out the columns' names.
#[derive(Default)]
pub struct Names(Cell<usize>);

impl Names {
    /// The hint only makes `EXPLAIN` readable.
    pub fn fresh(&self, hint: &str) -> Name {
        let number = self.0.replace(self.0.get() + 1);
        format!("{}#{number}", hint.split('#').next().unwrap_or_default())
    }

    pub fn count(&self) -> usize {
        self.0.get()
    }
}

/// Values, each after the name of its column.
pub type Outputs = Vec<(Name, Expr)>;

/// The columns as they are.
pub fn passed<'a>(columns: impl IntoIterator<Item = &'a Name>) -> Outputs {
    columns.into_iter().map(|name| (name.clone(), ident(name))).collect()
}

pub fn columns_of(expr: &Expr) -> impl Iterator<Item = &Name> {
    expr.column_refs().into_iter().map(|column| &column.name)
}

/// Joins them in halves, so that a long list makes no deep tree.
pub fn balanced(mut parts: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    let second = parts.split_off(parts.len() / 2);
    Some(join(balanced(parts, join)?, balanced(second, join)?))
}

#[derive(Debug, Clone)]
pub enum Operator {
    /// Its columns are the table's, in their order.
    Scan {
        name: String,
        table: Arc<dyn TableProvider>,
    },
    OneRow,
    Project(Outputs),
    Filter(Expr),
    /// All conditions must hold. It is of the kind inner, left, right, full, left semi or left anti.
    Join {
        kind: JoinType,
        conditions: Vec<Expr>,
    },
    Aggregate {
        groups: Outputs,
        calls: Outputs,
    },
    /// Adds a column for each call.
    Window(Outputs),
    Order {
        keys: Vec<SortExpr>,
        skip: usize,
        fetch: Option<usize>,
    },
    /// `UNION ALL`, by the columns' places.
    Union,
    /// Gives a row for each element of these arrays, side by side. With `keeps_empty`, a row with none gives NULLs.
    /// It adds the column `position`, which keeps the elements' order for whatever needs that later.
    Unnest {
        arrays: Vec<Name>,
        position: Name,
        keeps_empty: bool,
    },
    /// Its inputs are the first rows and the step, by the columns' places.
    Recursive {
        name: String,
        is_distinct: bool,
    },
    /// What the last step of that recursion gave.
    WorkTable {
        name: String,
        schema: SchemaRef,
    },
    /// Its input runs once, however many read it.
    Shared,
    /// Nothing above it is moved into its input: a user's condition must not meet rows that a SQL view hides.
    SecurityBarrier {
        view: String,
    },
}

#[derive(Debug)]
pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Relation>,
    pub columns: Vec<Name>,
    /// The columns that it uses of queries around it.
    pub outer_columns: BTreeSet<Name>,
    /// Whether a second run would give the same rows, as long as the lake stays as it is.
    is_repeatable: bool,
    /// How often it reads the work table of a recursion around it.
    pub work_tables: usize,
    /// Of its plan, in which what is read twice and not shared counts twice.
    pub size: usize,
    height: usize,
}

#[derive(Debug, Clone)]
pub struct Relation(Arc<Node>);

impl std::ops::Deref for Relation {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Operator {
    fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Project(outputs) | Self::Window(outputs) => outputs.iter().map(|(_, value)| value).collect(),
            Self::Filter(condition) => vec![condition],
            Self::Join { conditions, .. } => conditions.iter().collect(),
            Self::Aggregate { groups, calls } => groups.iter().chain(calls).map(|(_, value)| value).collect(),
            Self::Order { keys, .. } => keys.iter().map(|key| &key.expr).collect(),
            _ => Vec::new(),
        }
    }

    fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Project(outputs) | Self::Window(outputs) => outputs.iter_mut().map(|(_, value)| value).collect(),
            Self::Filter(condition) => vec![condition],
            Self::Join { conditions, .. } => conditions.iter_mut().collect(),
            Self::Aggregate { groups, calls } => groups.iter_mut().chain(calls).map(|(_, value)| value).collect(),
            Self::Order { keys, .. } => keys.iter_mut().map(|key| &mut key.expr).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether its result may depend on chance, or on the order in which rows come.
    fn is_erratic(&self) -> bool {
        // The binder casts the terms of a sum of floats, and of no other.
        let is_float = |term: &Expr| matches!(term, Expr::Cast(cast) if cast.field.data_type().is_floating());
        let is_steady = |(_, call): &(Name, Expr)| {
            let Expr::AggregateFunction(call) = call else { return false };
            ["count", "min", "max", "sum", "numeric_sum"].contains(&call.func.name())
                && !call.params.args.iter().any(is_float)
        };
        match self {
            Self::Window(_) | Self::Order { fetch: Some(_), .. } | Self::Order { skip: 1.., .. } => true,
            Self::Aggregate { calls, .. } if !calls.iter().all(is_steady) => true,
            _ => self.expressions().iter().any(|expr| expr.is_volatile()),
        }
    }
}

fn names(outputs: &Outputs) -> impl Iterator<Item = Name> {
    outputs.iter().map(|(name, _)| name.clone())
}

impl Relation {
    pub fn new(operator: Operator, inputs: Vec<Self>, columns: Vec<Name>) -> Self {
        let given: BTreeSet<&Name> = inputs.iter().flat_map(|input| &input.columns).collect();
        let used = operator.expressions().into_iter().flat_map(columns_of).filter(|name| !given.contains(name));
        let outer_columns = used.chain(inputs.iter().flat_map(|input| &input.outer_columns)).cloned().collect();
        let is_shared = matches!(operator, Operator::Shared);
        let work_tables = match operator {
            Operator::WorkTable { .. } => 1,
            Operator::Recursive { .. } => inputs[0].work_tables,
            _ => inputs.iter().map(|input| input.work_tables).sum(),
        };
        Self(Arc::new(Node {
            is_repeatable: is_shared || !operator.is_erratic() && inputs.iter().all(|input| input.is_repeatable),
            size: inputs.iter().filter(|_| !is_shared).map(|input| input.size).fold(1, usize::saturating_add),
            height: 1 + inputs.iter().map(|input| input.height).max().unwrap_or(0),
            work_tables,
            outer_columns,
            operator,
            inputs,
            columns,
        }))
    }

    pub fn one_row() -> Self {
        Self::new(Operator::OneRow, Vec::new(), Vec::new())
    }

    /// An operator that keeps its input's columns.
    pub fn then(self, operator: Operator) -> Self {
        let mut columns = self.columns.clone();
        if let Operator::Unnest { position, .. } = &operator {
            columns.push(position.clone());
        }
        Self::new(operator, vec![self], columns)
    }

    pub fn project(self, outputs: Outputs) -> Self {
        let columns = names(&outputs).collect();
        Self::new(Operator::Project(outputs), vec![self], columns)
    }

    /// Keeps its columns, and adds these.
    pub fn extend(self, more: Outputs) -> Self {
        if more.is_empty() {
            return self;
        }
        let outputs = passed(&self.columns).into_iter().chain(more).collect();
        self.project(outputs)
    }

    pub fn filter(self, conditions: Vec<Expr>) -> Self {
        balanced(conditions, Expr::and)
            .into_iter()
            .fold(self, |input, condition| input.then(Operator::Filter(condition)))
    }

    /// The right side must not use the left's columns. [`Relation::lateral`] allows that.
    pub fn join(self, right: Self, kind: JoinType, conditions: Vec<Expr>) -> Self {
        match (&self.operator, &right.operator) {
            (Operator::OneRow, _) if kind == JoinType::Inner => return right.filter(conditions),
            (_, Operator::OneRow) if kind == JoinType::Inner => return self.filter(conditions),
            _ => {}
        }
        let keeps_right = !matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti);
        let columns = self.columns.iter().chain(right.columns.iter().filter(|_| keeps_right)).cloned().collect();
        Self::new(Operator::Join { kind, conditions }, vec![self, right], columns)
    }

    pub fn aggregate(self, groups: Outputs, calls: Outputs) -> Self {
        let columns = names(&groups).chain(names(&calls)).collect();
        Self::new(Operator::Aggregate { groups, calls }, vec![self], columns)
    }

    pub fn window(self, calls: Outputs) -> Self {
        if calls.is_empty() {
            return self;
        }
        let columns = self.columns.iter().cloned().chain(names(&calls)).collect();
        Self::new(Operator::Window(calls), vec![self], columns)
    }

    /// Keeps, of each set of rows that agree in `partition`, those within these places of the order.
    pub fn top_of_each(
        self,
        partition: Vec<Expr>,
        keys: Vec<SortExpr>,
        skip: usize,
        fetch: Option<usize>,
        names: &Names,
    ) -> Self {
        let number = names.fresh("place");
        let call = window_call(datafusion::functions_window::row_number::row_number_udwf(), partition, keys);
        let bound = |count: usize| datafusion::logical_expr::lit(count as u64);
        let after = (skip > 0).then(|| ident(&number).gt(bound(skip)));
        let within = fetch.map(|fetch| ident(&number).lt_eq(bound(skip + fetch)));
        let outputs = passed(&self.columns);
        self.window(vec![(number, call)]).filter(after.into_iter().chain(within).collect()).project(outputs)
    }

    /// Whether it can run apart from the plan around it.
    fn stands_alone(&self) -> bool {
        self.outer_columns.is_empty() && self.work_tables == 0
    }

    /// `None` if two readers could not be given the same rows.
    pub fn for_many_readers(self) -> Option<Self> {
        match self.is_repeatable {
            true => Some(self),
            false => self.stands_alone().then(|| self.then(Operator::Shared)),
        }
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

/// A call of a ranking function.
pub fn window_call(
    function: Arc<datafusion::logical_expr::WindowUDF>,
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
) -> Expr {
    let mut call = datafusion::logical_expr::expr::WindowFunction::new(function, Vec::new());
    call.params.partition_by = partition;
    call.params.order_by = order;
    call.params.window_frame = datafusion::logical_expr::WindowFrame::new(Some(true));
    call.into()
}
