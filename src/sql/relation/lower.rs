//! Makes DataFusion's plan of a relation, with only the columns that are used.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, JoinConstraint, NullEquality, NullHandling, TableReference, UnnestOptions};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{
    Aggregate, Expr, Filter, Join, LogicalPlan, LogicalPlanBuilder, Projection, RecursiveQuery, Sort, SortExpr, Union,
    Window, WindowFunctionDefinition, ident,
};

use super::computed::{Bulks, ComputedColumns};
use super::deep::{Compiler, is_deep};
use super::{Name, Operator, Outputs, Relation, balanced, columns_of, window_call};
use crate::sql::execution::{Subplan, hide_error};

type Needed = BTreeSet<Name>;

/// The plan has state, and so can run only once.
pub fn lower(relation: &Relation) -> Result<LogicalPlan> {
    let needed: Needed = relation.columns.iter().cloned().collect();
    let mut lowering = Lowering::default();
    // A shared relation needs what any reader does, and all its readers are higher than it.
    let mut waiting = BTreeMap::new();
    note_shared(relation, &needed, &mut waiting);
    while let Some((_, (shared, needed))) = waiting.pop_last() {
        note_shared(&shared.inputs[0], &needed, &mut waiting);
        lowering.needed_of_shared.insert(shared.identity(), needed);
    }
    lowering.plan(relation, &needed)
}

/// By their heights and identities.
type Waiting = BTreeMap<(usize, usize), (Relation, Needed)>;

fn note_shared(relation: &Relation, needed: &Needed, waiting: &mut Waiting) {
    if let Operator::Shared = relation.operator {
        let (_, all) =
            waiting.entry((relation.height, relation.identity())).or_insert_with(|| (relation.clone(), Needed::new()));
        return all.extend(needed.iter().cloned());
    }
    let operator = pruned(&relation.operator, needed);
    for input in &relation.inputs {
        note_shared(input, &needed_of(input, relation, &operator, needed), waiting);
    }
}

/// Without the values that nothing uses.
fn pruned(operator: &Operator, needed: &Needed) -> Operator {
    let kept = |outputs: &Outputs| outputs.iter().filter(|(name, _)| needed.contains(name)).cloned().collect();
    match operator {
        Operator::Project(outputs) => Operator::Project(kept(outputs)),
        Operator::Window(calls) => Operator::Window(kept(calls)),
        Operator::Aggregate { groups, calls } => Operator::Aggregate { groups: groups.clone(), calls: kept(calls) },
        other => other.clone(),
    }
}

fn needed_of(input: &Relation, parent: &Relation, operator: &Operator, needed: &Needed) -> Needed {
    let used: BTreeSet<&Name> = operator.expressions().into_iter().flat_map(columns_of).collect();
    let is_needed = |(place, name): &(usize, &Name)| match operator {
        Operator::Project(_) | Operator::Aggregate { .. } => used.contains(name),
        Operator::Union => needed.contains(&parent.columns[*place]),
        Operator::Recursive { .. } => true,
        Operator::Unnest { arrays, .. } => needed.contains(*name) || arrays.contains(name),
        _ => needed.contains(*name) || used.contains(name),
    };
    input.columns.iter().enumerate().filter(is_needed).map(|(_, name)| name.clone()).collect()
}

fn aliased(outputs: Outputs) -> Vec<Expr> {
    outputs.into_iter().map(|(name, value)| if value == ident(&name) { value } else { value.alias(name) }).collect()
}

fn project(input: LogicalPlan, outputs: Outputs) -> Result<LogicalPlan> {
    Projection::try_new(aliased(outputs), Arc::new(input)).map(LogicalPlan::Projection)
}

/// `names` are for the table's columns, in their order.
fn scan<'a>(
    name: &str,
    table: Arc<dyn TableProvider>,
    names: impl Iterator<Item = &'a Name>,
    needed: &Needed,
) -> Result<LogicalPlan> {
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?;
    let outputs = names.zip(scan.schema().columns()).filter(|(name, _)| needed.contains(*name));
    let outputs = outputs.map(|(name, column)| (name.clone(), Expr::Column(column))).collect();
    project(scan, outputs)
}

#[derive(Default)]
struct Lowering {
    needed_of_shared: HashMap<usize, Needed>,
    shared: HashMap<usize, Arc<Subplan>>,
    key_count: usize,
    part_count: usize,
    bulks: Bulks,
}

impl Lowering {
    /// It has exactly the needed columns, in the relation's order.
    fn plan(&mut self, relation: &Relation, needed: &Needed) -> Result<LogicalPlan> {
        let plan = self.with_extra_columns(relation, needed)?;
        let wanted = relation.columns.iter().filter(|name| needed.contains(*name));
        match wanted.clone().eq(plan.schema().fields().iter().map(|field| field.name())) {
            true => Ok(plan),
            false => project(plan, super::passed(wanted)),
        }
    }

    fn with_extra_columns(&mut self, relation: &Relation, needed: &Needed) -> Result<LogicalPlan> {
        if let Operator::Shared = relation.operator {
            return self.shared(relation, needed);
        }
        crate::sql::governor::check()?;
        let mut operator = pruned(&relation.operator, needed);
        let inputs =
            relation.inputs.iter().map(|input| self.plan(input, &needed_of(input, relation, &operator, needed)));
        // Deep expressions are compiled here, and an error may quote their constants.
        let inputs = inputs.collect::<Result<Vec<_>>>().map_err(|error| match &operator {
            Operator::SecurityBarrier { view } => hide_error(view, &error.into()).into(),
            _ => error,
        })?;
        self.make_shallow(&mut operator, &inputs)?;
        let mut inputs = inputs.into_iter();
        let mut input = || inputs.next().expect("the operator has its inputs");
        let own_names = || relation.columns.iter().filter(|name| needed.contains(*name));
        match operator {
            Operator::Scan { name, table } => scan(&name, table, relation.columns.iter(), needed),
            Operator::OneRow => LogicalPlanBuilder::empty(true).build(),
            Operator::Project(outputs) => self.compute(input(), outputs),
            Operator::Filter(condition) => Filter::try_new(condition, Arc::new(input())).map(LogicalPlan::Filter),
            Operator::Join { kind, conditions } => {
                let [left, right] = [input(), input()].map(Arc::new);
                let filter = balanced(conditions, Expr::and);
                Join::try_new(
                    left,
                    right,
                    Vec::new(),
                    filter,
                    kind,
                    JoinConstraint::On,
                    NullEquality::NullEqualsNothing,
                    false,
                )
                .map(LogicalPlan::Join)
            }
            Operator::Aggregate { groups, calls } if groups.is_empty() && calls.is_empty() => {
                LogicalPlanBuilder::empty(true).build()
            }
            Operator::Aggregate { groups, calls } => {
                // Filters are moved below a grouping by its expressions' names, so those must be plain columns.
                let input = input();
                let given = input.schema().fields().iter().map(|field| field.name());
                let mut outputs = super::passed(given.filter(|name| groups.iter().all(|(group, _)| group != *name)));
                let columns = groups.iter().map(|(name, _)| ident(name)).collect();
                outputs.extend(groups);
                Aggregate::try_new(Arc::new(self.compute(input, outputs)?), columns, aliased(calls))
                    .map(LogicalPlan::Aggregate)
            }
            Operator::Window(calls) => self.window(input(), calls),
            // DataFusion's sort cannot keep no rows.
            Operator::Order { fetch: Some(0), .. } => {
                Filter::try_new(datafusion::logical_expr::lit(false), Arc::new(input())).map(LogicalPlan::Filter)
            }
            Operator::Order { mut keys, skip, fetch } => {
                let mut plan = self.with_key_columns(input(), keys.iter_mut().map(|key| &mut key.expr))?;
                if !keys.is_empty() {
                    plan = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
                }
                if skip == 0 && fetch.is_none() {
                    Ok(plan)
                } else {
                    LogicalPlanBuilder::from(plan).limit(skip, fetch)?.build()
                }
            }
            Operator::Union => {
                let inputs = inputs.map(|input| self.renamed(input, own_names())).collect::<Result<_>>()?;
                Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union)
            }
            Operator::Unnest { arrays, position, keeps_empty } => {
                let handling = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
                let columns = arrays.into_iter().map(Column::new_unqualified).collect();
                let options = UnnestOptions::new().with_null_handling(handling);
                let plan = LogicalPlanBuilder::from(input()).unnest_columns_with_options(columns, options)?.build()?;
                let numbered = needed
                    .contains(&position)
                    .then(|| (position, window_call(row_number_udwf(), Vec::new(), Vec::new())));
                self.window(plan, numbered.into_iter().collect())
            }
            Operator::Recursive { name, is_distinct } => {
                let first = self.renamed(input(), relation.columns.iter())?;
                let step = self.renamed(input(), relation.columns.iter())?;
                RecursiveQuery::try_new(name, first, step, is_distinct).map(LogicalPlan::RecursiveQuery)
            }
            Operator::WorkTable { name, schema } => {
                scan(&name, Arc::new(CteWorkTable::new(&name, schema)), relation.columns.iter(), needed)
            }
            Operator::SecurityBarrier { view } => {
                scan("view", Arc::new(Subplan::barrier(input(), view)), own_names(), needed)
            }
            Operator::Shared => unreachable!("it was seen to above"),
        }
    }

    fn make_shallow(&mut self, operator: &mut Operator, inputs: &[LogicalPlan]) -> Result<()> {
        for expr in operator.expressions_mut().into_iter().filter(|expr| is_deep(expr)) {
            let fields = inputs.iter().flat_map(|input| input.schema().fields().iter().cloned());
            let schema = Schema::new(fields.collect::<Vec<_>>());
            *expr = Compiler { schema: &schema, count: &mut self.part_count }.make_shallow(std::mem::take(expr))?;
        }
        Ok(())
    }

    fn compute(&mut self, input: LogicalPlan, outputs: Outputs) -> Result<LogicalPlan> {
        let large = outputs.iter().filter(|(name, value)| self.bulks.note(name, value)).map(|(name, _)| name.clone());
        let large = large.collect();
        Ok(ComputedColumns::mark(project(input, outputs)?, large))
    }

    fn renamed<'a>(&mut self, plan: LogicalPlan, names: impl Iterator<Item = &'a Name>) -> Result<Arc<LogicalPlan>> {
        let outputs = names.cloned().zip(plan.schema().columns().into_iter().map(Expr::Column)).collect();
        self.compute(plan, outputs).map(Arc::new)
    }

    fn shared(&mut self, relation: &Relation, needed: &Needed) -> Result<LogicalPlan> {
        let all = self.needed_of_shared[&relation.identity()].clone();
        if !self.shared.contains_key(&relation.identity()) {
            let subplan = Subplan::shared(self.plan(&relation.inputs[0], &all)?);
            self.shared.insert(relation.identity(), Arc::new(subplan));
        }
        let names = relation.columns.iter().filter(|name| all.contains(*name));
        scan("shared", self.shared[&relation.identity()].clone(), names, needed)
    }

    /// Keys are computed ahead of a sort, since DataFusion can fail to see that it has sorted by an expression.
    fn with_key_columns<'a>(
        &mut self,
        input: LogicalPlan,
        keys: impl Iterator<Item = &'a mut Expr>,
    ) -> Result<LogicalPlan> {
        let mut computed = Outputs::new();
        for key in keys.filter(|key| key.try_as_col().is_none()) {
            if computed.iter().all(|(_, known)| known != key) {
                self.key_count += 1;
                computed.push((format!("key {}", self.key_count), key.clone()));
            }
            *key = computed.iter().find(|(_, known)| known == key).map(|(name, _)| ident(name)).unwrap_or_default();
        }
        if computed.is_empty() {
            return Ok(input);
        }
        let outputs = super::passed(input.schema().fields().iter().map(|field| field.name()));
        project(input, [outputs, computed].concat())
    }

    /// The calls of one node must want one order. Those on whole partitions get their own, since they can spill.
    fn window(&mut self, input: LogicalPlan, mut calls: Outputs) -> Result<LogicalPlan> {
        let keys = calls
            .iter_mut()
            .filter_map(|(_, call)| if let Expr::WindowFunction(call) = call { Some(&mut call.params) } else { None });
        let keys =
            keys.flat_map(|call| call.partition_by.iter_mut().chain(call.order_by.iter_mut().map(|key| &mut key.expr)));
        let mut plan = self.with_key_columns(input, keys)?;
        let order_of = |call: &Expr| -> Option<(Vec<Expr>, Vec<SortExpr>, bool)> {
            let Expr::WindowFunction(call) = call else { return None };
            let frame = &call.params.window_frame;
            let aggregates_whole = matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
                && frame.start_bound.is_unbounded()
                && frame.end_bound.is_unbounded();
            Some((call.params.partition_by.clone(), call.params.order_by.clone(), aggregates_whole))
        };
        while let Some(order) = calls.first().map(|(_, call)| order_of(call)) {
            let alike = calls.extract_if(.., |(_, call)| order_of(call) == order).collect();
            plan = LogicalPlan::Window(Window::try_new(aliased(alike), Arc::new(plan))?);
        }
        Ok(plan)
    }
}
