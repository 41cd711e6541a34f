//! One run of a join.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::JoinType;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::joins::PartitionMode;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::repartition::RepartitionExec;
use futures::future::{select_all, try_join};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::{Condition, Plan, Side};
use crate::read::Spool;
use crate::sql::execution::Run;
use crate::sql::execution::bounded::execute_bounded;
use crate::sql::execution::cooperative::{cooperative, spend_part_of_turn};
use crate::sql::execution::memory::Held;
use crate::sql::execution::size::{batch_rows, bytes_of, slices, widest_row};
use crate::sql::execution::subplan::stream_as_plan;
use crate::sql::functions::closure;
use crate::sql::governor::Governor;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A side that does not fit is cut into so many parts by its keys' hashes, and a part that does not fit is cut again.
const PARTS: usize = 16;
const MOST_CUTS: u32 = 4;
/// Fewer are not worth cutting again.
const FEW_ROWS: usize = 256;

/// The rows that have come from one side.
#[derive(Clone)]
struct Gathered {
    spool: Spool,
    rows: usize,
    /// What a table of them would take.
    cost: usize,
    widest_row: usize,
}

/// The rows are copied into one array, and each has an entry in the hash table.
fn cost_of(batch: &RecordBatch) -> usize {
    2 * bytes_of(batch) + 32 * batch.num_rows()
}

impl Gathered {
    fn holding(bytes: usize) -> Self {
        Self { spool: Spool::holding(bytes), rows: 0, cost: 0, widest_row: 0 }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.cost += cost_of(&batch);
        self.widest_row = self.widest_row.max(widest_row(batch.columns()));
        Ok(self.spool.push(batch)?)
    }

    fn batches(self) -> Batches {
        stream::iter(self.spool.finish()).err_into().boxed()
    }

    /// In runs that each fit the budget.
    fn chunks(self, budget: usize) -> impl Iterator<Item = Batches> {
        let mut batches = self.spool.finish().peekable();
        std::iter::from_fn(move || {
            batches.peek()?;
            let mut cost = 0;
            let chunk = std::iter::from_fn(|| {
                let batch = batches.next_if(|_| cost <= budget)?;
                cost += batch.as_ref().map_or(0, cost_of);
                Some(batch)
            });
            Some(stream::iter(chunk.collect::<Vec<_>>()).err_into().boxed())
        })
    }
}

struct Input {
    gathered: Gathered,
    /// `None` once it has ended.
    rest: Option<SendableRecordBatchStream>,
}

impl Input {
    async fn advance(&mut self) -> Result<()> {
        let Some(rest) = &mut self.rest else { return Ok(()) };
        match rest.try_next().await? {
            Some(batch) => self.gathered.push(batch)?,
            None => self.rest = None,
        }
        Ok(())
    }

    fn batches(self) -> Batches {
        self.gathered.batches().chain(stream::iter(self.rest).flatten()).boxed()
    }
}

pub struct Joiner {
    condition: Condition,
    inputs: [SchemaRef; 2],
    output: SchemaRef,
    run: Arc<Run>,
    /// With no limit on memory, since the budget has seen to that.
    context: Arc<TaskContext>,
    held: Arc<Held>,
    /// Of the rows seen so far on the two sides together. A wide row may stand in each pair of a batch.
    widest_pair: AtomicUsize,
}

impl Drop for Joiner {
    fn drop(&mut self) {
        self.run.joins.fetch_sub(1, Relaxed);
    }
}

impl Joiner {
    pub fn new(
        condition: &Condition,
        inputs: [SchemaRef; 2],
        output: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<Self>> {
        let run = Run::of(context);
        // A semi or anti join gives no pairs, so with no filter it would have nowhere to stop.
        let gives_pairs = matches!(condition.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full);
        let always = || JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty()));
        let filter = condition.filter.clone().or_else(|| (!gives_pairs && !condition.keys.is_empty()).then(always));
        let filter = filter.map(|filter| interruptible(&filter, run.governor.clone())).transpose()?;
        let context = Arc::new(TaskContext::default().with_session_config(context.session_config().clone()));
        run.joins.fetch_add(1, Relaxed);
        let held = Arc::new(Held::new(run.memory.clone()));
        let condition = Condition { filter, ..condition.clone() };
        Ok(Arc::new(Self { condition, inputs, output, run, context, held, widest_pair: AtomicUsize::new(0) }))
    }

    /// For the table. Half as much again may wait on the other side.
    fn budget(&self) -> usize {
        self.run.memory.allowance() / self.run.joins.load(Relaxed).max(1) / 3 * 2
    }

    pub fn run(
        self: Arc<Self>,
        inputs: [SendableRecordBatchStream; 2],
        is_partitioned: bool,
    ) -> SendableRecordBatchStream {
        let output = self.output.clone();
        let held = self.held.clone();
        let governor = self.run.governor.clone();
        let batches = stream::once(self.start(inputs, is_partitioned)).try_flatten().map(move |batch| {
            let _held = &held;
            governor.check()?;
            batch
        });
        cooperative(output, batches.boxed())
    }

    /// Reads from the side that has given less, until one has ended within the budget or both are beyond it.
    async fn start(self: Arc<Self>, inputs: [SendableRecordBatchStream; 2], is_partitioned: bool) -> Result<Batches> {
        let first_budget = self.budget();
        let mut inputs = inputs.map(|rest| Input { gathered: Gathered::holding(first_budget), rest: Some(rest) });
        // It shrinks as other queries take memory.
        while let budget = self.budget().min(first_budget)
            && let Some(least) = inputs.iter().map(|input| input.gathered.cost).min().filter(|least| *least <= budget)
        {
            if let Some(ended) = inputs.iter().position(|input| input.rest.is_none() && input.gathered.cost <= budget) {
                let has_more = inputs.iter().any(|input| input.rest.is_some()) && least > 0;
                return self.in_memory(
                    self.condition.kind,
                    inputs.map(Input::batches),
                    [Side::Left, Side::Right][ended],
                    has_more,
                );
            }
            // Partitions share their sources, and one that left a side unread could hold up the others for good.
            let wanted = inputs
                .iter_mut()
                .filter(|input| input.rest.is_some() && (is_partitioned || input.gathered.cost == least));
            select_all(wanted.map(|input| input.advance().boxed())).await.0?;
            self.held.set(inputs.iter().map(|input| input.gathered.cost).sum::<usize>().min(first_budget / 2 * 3));
            self.widest_pair.store(inputs.iter().map(|input| input.gathered.widest_row).sum(), Relaxed);
        }
        let [left, right] = inputs.map(Input::batches);
        self.in_parts([left, right], 0).await
    }

    async fn in_parts(self: Arc<Self>, [left, right]: [Batches; 2], cuts: u32) -> Result<Batches> {
        let (left, right) = try_join(self.cut(left, Side::Left, cuts), self.cut(right, Side::Right, cuts)).await?;
        let may_cut = left.len() > 1 && cuts + 1 < MOST_CUTS;
        let parts = left.into_iter().zip(right).filter(|(left, right)| left.rows + right.rows > 0);
        Ok(stream::iter(parts)
            .map(move |(left, right)| self.clone().one_part([left, right], may_cut.then_some(cuts + 1)))
            .try_flatten()
            .boxed())
    }

    /// With no keys there is one part.
    async fn cut(&self, mut batches: Batches, side: Side, cuts: u32) -> Result<Vec<Gathered>> {
        let count = if self.condition.keys.is_empty() { 1 } else { PARTS };
        let mut parts = vec![Gathered::holding(self.budget() / 8 / count); count];
        while let Some(batch) = batches.try_next().await? {
            tokio::task::coop::consume_budget().await;
            self.run.governor.check()?;
            if let [only] = &mut parts[..] {
                only.push(batch)?;
                continue;
            }
            let keys = self.condition.keys.iter().map(|(left, right)| if side == Side::Left { left } else { right });
            let keys =
                keys.map(|key| key.evaluate(&batch)?.into_array(batch.num_rows())).collect::<Result<Vec<_>>>()?;
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(&keys, &RandomState::default(), &mut hashes)?;
            let mut rows = vec![Vec::new(); PARTS];
            for (hash, row) in hashes.into_iter().zip(0u32..) {
                // Each cut takes other bits, and none takes those by which rows were sent to workers.
                let mixed = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left((cuts + 1) * PARTS.ilog2());
                rows[mixed as usize % PARTS].push(row);
            }
            for (part, rows) in parts.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
                part.push(take_record_batch(&batch, &UInt32Array::from(rows))?)?;
            }
        }
        Ok(parts)
    }

    /// `next_cut` is `None` if it is not to be cut again.
    fn one_part(self: Arc<Self>, sides: [Gathered; 2], next_cut: Option<u32>) -> Result<Batches> {
        use JoinType::{Full, Inner, Left, LeftAnti, LeftSemi, RightAnti};
        let kind = self.condition.kind;
        self.widest_pair.store(sides.iter().map(|side| side.widest_row).sum(), Relaxed);
        let smaller = if sides[0].cost <= sides[1].cost { Side::Left } else { Side::Right };
        let Gathered { cost, rows, .. } = sides[smaller as usize];
        if cost <= self.budget() {
            return self.in_memory(kind, sides.map(Gathered::batches), smaller, false);
        } else if let Some(cuts) = next_cut.filter(|_| rows > FEW_ROWS) {
            return Ok(stream::once(self.in_parts(sides.map(Gathered::batches), cuts)).try_flatten().boxed());
        }
        // The side whose unmatched rows count goes in chunks, each of which meets all of the other side.
        Ok(match kind {
            Inner => self.in_chunks(kind, sides, smaller),
            Left | LeftSemi | LeftAnti => self.in_chunks(kind, sides, Side::Left),
            Full => self
                .clone()
                .in_chunks(Left, sides.clone(), Side::Left)
                .chain(self.in_chunks(RightAnti, sides, Side::Right))
                .boxed(),
            _ => self.in_chunks(kind, sides, Side::Right),
        })
    }

    fn in_chunks(self: Arc<Self>, kind: JoinType, [left, right]: [Gathered; 2], held: Side) -> Batches {
        let (chunked, other) = if held == Side::Left { (left, right) } else { (right, left) };
        let chunks = stream::iter(chunked.chunks(self.budget()));
        let join = move |chunk| {
            let other = other.clone().batches();
            self.in_memory(kind, if held == Side::Left { [chunk, other] } else { [other, chunk] }, held, false)
        };
        chunks.map(join).try_flatten().boxed()
    }

    /// With `may_spread`, the side that is not held is worth spreading over the cores.
    fn in_memory(&self, kind: JoinType, [left, right]: [Batches; 2], held: Side, may_spread: bool) -> Result<Batches> {
        let options = self.context.session_config().options();
        let most_rows = batch_rows(self.widest_pair.load(Relaxed));
        let is_wide = most_rows < batch_rows(0);
        let input = |side: Side, mut batches: Batches| -> Result<Plan> {
            // A cross join gives as many rows at a time as it is given.
            if is_wide && side != held {
                batches =
                    batches.map_ok(move |batch| stream::iter(slices(batch, most_rows).map(Ok))).try_flatten().boxed();
            }
            let batches = Mutex::new(Some(batches));
            let plan = stream_as_plan(self.inputs[side as usize].clone(), move |_| {
                stream::iter(batches.lock().take()).flatten().boxed()
            })?;
            if side == held || !may_spread || !options.optimizer.enable_round_robin_repartition {
                return Ok(plan);
            }
            Ok(Arc::new(RepartitionExec::try_new(
                plan,
                Partitioning::RoundRobinBatch(options.execution.target_partitions),
            )?))
        };
        let inputs = [input(Side::Left, left)?, input(Side::Right, right)?];
        let join = Condition { kind, ..self.condition.clone() }.in_memory(inputs, held, PartitionMode::CollectLeft)?;
        let output = self.output.clone();
        let context = match is_wide {
            true => {
                let config = self.context.session_config().clone().with_batch_size(most_rows);
                Arc::new(TaskContext::default().with_session_config(config))
            }
            false => self.context.clone(),
        };
        Ok(execute_bounded(join, context)?.map(move |batch| padded(&batch?, &output)).boxed())
    }
}

/// The unmatched right rows of a full join lack the left's columns.
fn padded(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let lacking = &schema.fields()[..schema.fields().len() - batch.num_columns()];
    let nulls = lacking.iter().map(|field| new_null_array(field.data_type(), batch.num_rows()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        nulls.chain(batch.columns().iter().cloned()).collect(),
        &options,
    )?)
}

/// A join can make billions of pairs out of one batch. If its condition lets none through, it gives no batch to stop at.
fn interruptible(filter: &JoinFilter, governor: Governor) -> Result<JoinFilter> {
    let check = closure("while_wanted", DataType::Boolean, move |verdicts| {
        // This uses up the task's turn, so that it lets go before its next batch.
        spend_part_of_turn();
        governor.check()?;
        Ok(verdicts[0].clone())
    });
    let checked = ScalarFunctionExpr::try_new(
        Arc::new(check),
        vec![filter.expression().clone()],
        filter.schema(),
        Arc::default(),
    )?;
    Ok(JoinFilter::new(Arc::new(checked), filter.column_indices().to_vec(), filter.schema().clone()))
}
