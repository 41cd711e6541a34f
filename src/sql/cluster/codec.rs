//! Our own operators as they travel. A scan has the view's text and the lake's id, and never a credential.

use std::sync::Arc;

use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use prost::Message;
use tokio::runtime::Handle;

use super::Slice;
use crate::lake::Lake;
use crate::read::Cache;
use crate::sql::error::IO;
use crate::sql::execution::{AdaptiveJoinExec, BoundedExec};
use crate::sql::prune::Pruner;
use crate::sql::scan::LakeScan;
use crate::sql::{SqlError, ViewTable};
use crate::view::View;

/// It is one of the three.
#[derive(Message)]
struct Operator {
    #[prost(message, optional, tag = "1")]
    scan: Option<Scan>,
    #[prost(message, optional, tag = "2")]
    join: Option<PhysicalPlanNode>,
    #[prost(bool, tag = "3")]
    is_bounded: bool,
}

#[derive(Message)]
struct Scan {
    #[prost(string, tag = "1")]
    lake: String,
    #[prost(string, tag = "2")]
    view_name: String,
    #[prost(string, tag = "3")]
    view_text: String,
    #[prost(uint32, repeated, tag = "4")]
    columns: Vec<u32>,
    #[prost(string, repeated, tag = "5")]
    prefixes: Vec<String>,
    #[prost(uint64, optional, tag = "6")]
    limit: Option<u64>,
    #[prost(message, optional, tag = "7")]
    slice: Option<Slice>,
    #[prost(uint32, repeated, tag = "8")]
    pruner_columns: Vec<u32>,
    #[prost(message, optional, tag = "9")]
    pruner: Option<PhysicalExprNode>,
    #[prost(string, optional, tag = "10")]
    hidden_by: Option<String>,
}

#[derive(Clone)]
pub struct Codec {
    lakes: Vec<Lake>,
    cache: Option<Arc<Cache>>,
    network: Handle,
}

impl Codec {
    /// A plan can name only these lakes.
    pub fn new(lakes: Vec<Lake>, cache: Option<Arc<Cache>>) -> Self {
        Self { lakes, cache, network: Handle::current() }
    }
}

impl std::fmt::Debug for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(join) = node.downcast_ref::<AdaptiveJoinExec>() {
            let join = Some(PhysicalPlanNode::try_from_physical_plan(join.outline()?, self)?);
            bytes.extend(Operator { join, ..Operator::default() }.encode_to_vec());
            return Ok(());
        } else if node.is::<BoundedExec>() {
            bytes.extend(Operator { is_bounded: true, ..Operator::default() }.encode_to_vec());
            return Ok(());
        }
        let Some(scan) = node.downcast_ref::<LakeScan>().filter(|scan| scan.table.files.is_none()) else {
            return not_impl_err!("{} cannot go to a worker", node.name());
        };
        let numbers = |columns: &[usize]| columns.iter().map(|index| *index as u32).collect();
        let pruner = scan.pruner.as_deref();
        let written = Scan {
            lake: scan.table.lake.id().to_owned(),
            view_name: scan.table.view.name.clone(),
            view_text: scan.table.view.text.clone(),
            columns: numbers(&scan.columns),
            prefixes: scan.prefixes.clone(),
            limit: scan.limit.map(|limit| limit as u64),
            slice: scan.slice.clone(),
            hidden_by: scan.table.hidden_by.clone(),
            pruner_columns: numbers(pruner.map_or(&[], |pruner| &pruner.columns)),
            pruner: pruner.map(|pruner| serialize_physical_expr(&pruner.predicate, self)).transpose()?,
        };
        bytes.extend(Operator { scan: Some(written), ..Operator::default() }.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = match Operator::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))? {
            Operator { scan: Some(scan), .. } => scan,
            Operator { is_bounded: true, .. } => return Ok(BoundedExec::above(inputs[0].clone())),
            Operator { join, .. } => {
                let outline = join.unwrap_or_default().try_into_physical_plan(context, self)?;
                return AdaptiveJoinExec::in_place_of(&outline, inputs)?
                    .ok_or_else(|| internal_datafusion_err!("it is no join"));
            }
        };
        let lake = self.lakes.iter().find(|lake| lake.id() == scan.lake).ok_or_else(|| {
            SqlError::new(
                IO,
                format!("a worker has no source for the lake {}; add one to its configuration", scan.lake),
            )
        })?;
        let view = View::from_text(&scan.view_name, &scan.view_text);
        let view = Arc::new(view.map_err(|mistake| internal_datafusion_err!("{}", mistake.problem))?);
        let indexes = |numbers: Vec<u32>| numbers.into_iter().map(|number| number as usize).collect::<Vec<_>>();
        let pruner = scan.pruner.map(|predicate| {
            Pruner::on(&view, indexes(scan.pruner_columns), |schema| {
                parse_physical_expr(&predicate, context, schema, self)
            })
        });
        let table = ViewTable::new("", &scan.view_name, lake.clone(), view, self.cache.clone(), self.network.clone());
        let table = table.behind(scan.hidden_by);
        Ok(Arc::new(LakeScan {
            prefixes: scan.prefixes,
            pruner: pruner.transpose()?.map(Arc::new),
            limit: scan.limit.map(|limit| limit as usize),
            slice: scan.slice,
            ..LakeScan::new(table, indexes(scan.columns), true)
        }))
    }
}
