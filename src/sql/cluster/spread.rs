//! Chooses which parts of a plan go to the workers, and which files to which worker.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedCodec, DistributedExec, DistributedExt,
    DistributedLeafExec, RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::FutureExt;
use http::{HeaderMap, HeaderValue};
use url::Url;

use super::codec::Codec;
use super::{Crew, QUERY_HEADER, worker};
use crate::lake::Lake;
use crate::sql::execution::BoundedExec;
use crate::sql::scan::LakeScan;

/// It runs its input many times, and a stage runs only once.
const RECURSION: &str = "RecursiveQueryExec";
/// Two share state with their inputs, and `generate_series` would lose its choice of columns on the way.
const STAY_HERE: [&str; 3] = ["AnalyzeExec", RECURSION, "LazyMemoryExec"];

/// One task's part of the files. Each file goes to the seat that draws highest for it, so a worker that comes or goes moves
/// only its own files, and the others' caches hold.
#[derive(Clone, prost::Message)]
pub struct Slice {
    #[prost(uint32, repeated, tag = "1")]
    seats: Vec<u32>,
    #[prost(uint32, tag = "2")]
    own: u32,
}

impl Slice {
    pub fn has(&self, path: &str) -> bool {
        let path = u64::from(crc32fast::hash(path.as_bytes())) << 32;
        // SplitMix64's finish. Every worker must draw the same, whatever its machine.
        let draw = |seat: u32| {
            let mix = |bits: u64, (shift, factor): (u32, u64)| (bits ^ bits >> shift).wrapping_mul(factor);
            [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)].into_iter().fold(path | u64::from(seat), mix)
        };
        (0..).zip(&self.seats).max_by_key(|(_, seat)| draw(**seat)).is_some_and(|(index, _)| self.own == index)
    }
}

/// Where each task runs.
#[derive(Clone)]
struct Seats(Vec<(Url, u32)>);

impl Seats {
    fn of(crew: &Crew) -> Self {
        let seat = |(url, _): &(Url, _)| (url.clone(), crc32fast::hash(url.as_str().as_bytes()));
        let mut seats: Vec<_> = crew.members.iter().map(seat).collect();
        // The library keeps a stage of one task on the agent.
        if let [(url, only)] = &seats[..] {
            seats.push((url.clone(), !only));
        }
        Self(seats)
    }

    fn slices(&self, scan: &LakeScan, event: ScaleUpLeafNodeEvent) -> Result<ScaleUpLeafNodeEventResponse> {
        let seats: Vec<u32> = self.0.iter().map(|(_, seat)| *seat).cycle().take(event.task_count).collect();
        let slice = |own| Arc::new(LakeScan { slice: Some(Slice { seats: seats.clone(), own }), ..scan.clone() }) as _;
        let leaf = DistributedLeafExec::try_new(event.plan.clone(), (0..event.task_count as u32).map(slice))?;
        Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(leaf)))
    }
}

impl WorkerResolver for Seats {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.iter().map(|(url, _)| url.clone()).collect())
    }
}

pub fn is_spread(config: &SessionConfig) -> bool {
    config.get_extension::<Seats>().is_some()
}

pub fn over(crew: &Crew, state: SessionState, lakes: Vec<Lake>) -> Result<SessionState> {
    let seats = Seats::of(crew);
    let mut headers = HeaderMap::new();
    headers.insert(QUERY_HEADER, HeaderValue::from_str(&crew.query).expect("it is letters and digits"));
    let (tasks, for_slices, for_routes) = (seats.0.len(), seats.clone(), seats.clone());
    let mut config = state
        .config()
        .clone()
        .with_extension(Arc::new(seats.clone()))
        .with_distributed_worker_resolver(seats)
        .with_distributed_channel_resolver(crew.links.clone())
        .with_distributed_user_codec(Codec::new(lakes, None))
        .with_distributed_passthrough_headers(headers)?
        .with_distributed_metrics_collection(false)?
        // Otherwise each side of a union would have only some of the workers, and its files would change hands.
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent| {
            event.plan.is::<LakeScan>().then(|| Ok(DesiredTaskCountEventResponse::desired(tasks)))
        })
        .with_distributed_scale_up_leaf_node_handler(move |event: ScaleUpLeafNodeEvent| {
            Some(for_slices.slices(event.plan.downcast_ref()?, event))
        })
        .with_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
            let urls = for_routes.0.iter().map(|(url, _)| url.clone()).cycle().take(event.task_count);
            Some(Ok(RouteTasksEventResponse::new(urls.collect())))
        });
    let options = config.options_mut();
    options.execution.target_partitions = options.execution.target_partitions.max(2);
    options.optimizer.repartition_joins = true;

    let builder = SessionStateBuilder::new().with_default_features().with_config(config.clone());
    let rule = Spread { as_on_worker: worker::state(builder).task_ctx() };
    Ok(SessionStateBuilder::new_from_existing(state)
        .with_config(config)
        .with_physical_optimizer_rule(Arc::new(rule))
        .build())
}

/// Hands the library each largest part of the plan that reads a view and can travel. What is above stays on the agent.
#[derive(Debug)]
struct Spread {
    as_on_worker: Arc<TaskContext>,
}

impl Spread {
    /// Whether a worker would read the same plan out of its bytes.
    fn travels(&self, plan: &Arc<dyn ExecutionPlan>) -> bool {
        let codec = DistributedCodec::new_combined_with_user(self.as_on_worker.session_config());
        let shown = |plan: &dyn ExecutionPlan| displayable(plan).set_show_schema(true).indent(true).to_string();
        plan.exists(|node| Ok(STAY_HERE.contains(&node.name()))).is_ok_and(|stays| !stays)
            && physical_plan_to_bytes_with_extension_codec(plan.clone(), &codec)
                .and_then(|bytes| physical_plan_from_bytes_with_extension_codec(&bytes, &self.as_on_worker, &codec))
                .is_ok_and(|read| shown(&*read) == shown(&**plan))
    }

    fn distributed(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let state = SessionStateBuilder::new()
            .with_config(self.as_on_worker.session_config().clone())
            .with_query_planner(Arc::new(Given(with_limits_apart(plan.clone())?)))
            .with_distributed_planner()
            .build();
        // It waits only for our handlers, which never do.
        let planned = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).now_or_never();
        Ok(planned.transpose()?.filter(|plan| plan.is::<DistributedExec>()))
    }
}

/// The library moves a gathering above a broadcast, with its limit. Each worker would then keep other rows.
fn with_limits_apart(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let parted = plan.transform_up(|node| match node.downcast_ref::<CoalescePartitionsExec>() {
        Some(gather) if node.fetch().is_some() => {
            let all = Arc::new(CoalescePartitionsExec::new(gather.input().clone()));
            Ok(Transformed::yes(Arc::new(GlobalLimitExec::new(all, 0, node.fetch())) as _))
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(parted?.data)
}

/// Rows come back as one partition, so the node above must not count on how they were parted.
fn may_be_gathered(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let parting = plan.output_partitioning();
    parting.partition_count() == 1
        || plan.output_ordering().is_none()
            && matches!(parting, Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_))
}

impl PhysicalOptimizerRule for Spread {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let spread = plan.transform_down(|node| {
            if node.name() == RECURSION || !node.exists(|node| Ok(node.is::<LakeScan>()))? {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            crate::sql::governor::check()?;
            // It goes only together with the node above it.
            let is_candidate = !BoundedExec::is_needed_above(&node) && may_be_gathered(&node);
            let spread = if is_candidate && self.travels(&node) { self.distributed(&node)? } else { None };
            Ok(spread.map_or(Transformed::no(node), |spread| Transformed::new(spread, true, TreeNodeRecursion::Jump)))
        });
        Ok(spread?.data)
    }

    fn name(&self) -> &str {
        "Spread"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The library takes a physical plan only from a planner.
#[derive(Debug)]
struct Given(Arc<dyn ExecutionPlan>);

#[async_trait]
impl QueryPlanner for Given {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_shared_evenly_and_stay_put_when_another_seat_goes() {
        let owner = |seats: &[u32], path: &str| {
            let owns = |own: &u32| Slice { seats: seats.to_vec(), own: *own }.has(path);
            let [only] = (0..seats.len() as u32).filter(owns).collect::<Vec<_>>()[..] else { panic!("{path}") };
            seats[only as usize]
        };
        let mut counts = [0; 3];
        for path in (0..9000).map(|number| format!("2027/patient-{number}.json")) {
            let seat = owner(&[0, 1, 2], &path);
            counts[seat as usize] += 1;
            assert!(seat == 1 || owner(&[0, 2], &path) == seat);
        }
        assert!(counts.iter().all(|count| (2800..3200).contains(count)), "{counts:?}");
    }
}
