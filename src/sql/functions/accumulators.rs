//! The aggregates that cannot be made of DataFusion's own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use super::values::{List, Read, collect};
use crate::numeric::{NUMERIC, Numeric};
use crate::sql::error::{Computed, out_of_range};

/// All of them, for a worker.
pub fn for_workers() -> Vec<Arc<AggregateUDF>> {
    vec![numeric_sum(false), numeric_sum(true), float_moments()]
}

/// It sees to `DISTINCT` itself, since DataFusion would apply that to the bytes.
pub fn numeric_sum(is_distinct: bool) -> Arc<AggregateUDF> {
    Arc::new(if is_distinct { Own::DistinctNumericSum } else { Own::NumericSum }.into())
}

/// Of pairs of floats `(y, x)`, the array of their count, the two sums, and the sums of the deviations' products:
/// `[n, Sx, Sy, Sxx, Syy, Sxy]`. Variances, correlations and regressions follow from these.
pub fn float_moments() -> Arc<AggregateUDF> {
    Arc::new(Own::FloatMoments.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Own {
    NumericSum,
    DistinctNumericSum,
    FloatMoments,
}

impl AggregateUDFImpl for Own {
    fn name(&self) -> &str {
        match self {
            Self::NumericSum => "numeric_sum",
            Self::DistinctNumericSum => "distinct_numeric_sum",
            Self::FloatMoments => "float_moments",
        }
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if *self == Self::FloatMoments { DataType::new_list(DataType::Float64, true) } else { NUMERIC })
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let element = if *self == Self::FloatMoments { DataType::Float64 } else { NUMERIC };
        Ok(vec![Arc::new(Field::new(format!("{}[state]", call.name), DataType::new_list(element, true), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self {
            Self::NumericSum => Box::new(Total::default()),
            Self::DistinctNumericSum => Box::new(Total { seen: Some(BTreeMap::new()), ..Total::default() }),
            Self::FloatMoments => Box::new(Moments::default()),
        })
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if *self == Self::FloatMoments { Ok(Box::new(SlidingMoments::default())) } else { self.accumulator(call) }
    }
}

fn scalar<T: super::values::Write>(value: T) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&collect([Ok(value)].into_iter())?, 0)
}

#[derive(Debug, Default)]
struct Total {
    sum: Numeric,
    /// How many terms have each scale. The sum has the largest, also after a term has left a window.
    scales: Vec<usize>,
    /// For `DISTINCT`, the terms by their keys.
    seen: Option<BTreeMap<Vec<u8>, Numeric>>,
}

impl Total {
    fn total(&self) -> Option<Numeric> {
        let scale = self.scales.iter().rposition(|count| *count > 0)?;
        Some(self.sum.rounded(scale as i32, crate::numeric::Rounding::TowardsZero))
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for term in Numeric::all(&arrays[0]).flatten() {
            if let Some(seen) = &mut self.seen {
                let mut key = Vec::new();
                term.write_key(&mut key);
                if seen.insert(key, term.clone()).is_some() {
                    continue;
                }
            }
            let scale = term.scale() as usize;
            self.scales.resize(self.scales.len().max(scale + 1), 0);
            self.scales[scale] += 1;
            self.sum = self.sum.plus(&term);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.seen.is_none()
    }

    fn retract_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for term in Numeric::all(&arrays[0]).flatten() {
            self.scales[term.scale() as usize] -= 1;
            self.sum = self.sum.minus(&term);
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        scalar(self.total())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let terms: List<Numeric> = match &self.seen {
            Some(seen) => seen.values().cloned().collect(),
            None => self.total().into_iter().collect(),
        };
        Ok(vec![scalar(terms)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|terms| self.update_batch(&[terms]))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + 8 * self.scales.len() + self.seen.as_ref().map_or(0, |seen| seen.len() * 160)
    }
}

/// Updated by the method of Youngs and Cramer, as in PostgreSQL.
#[derive(Debug, Default, Clone, Copy)]
pub struct Moments {
    pub count: f64,
    pub sum_x: f64,
    pub sum_y: f64,
    pub xx: f64,
    pub yy: f64,
    pub xy: f64,
}

impl Moments {
    pub fn from_array(List(numbers): List<Option<f64>>) -> Self {
        let [count, sum_x, sum_y, xx, yy, xy] = std::array::from_fn(|index| numbers[index].unwrap_or_default());
        Self { count, sum_x, sum_y, xx, yy, xy }
    }

    /// A term that is not finite makes its deviations NaN, and an overflow makes them infinite.
    pub fn checked(self) -> Computed<Self> {
        match self.xx.is_infinite() || self.yy.is_infinite() {
            true => Err(out_of_range(crate::sql::Type::Float8)),
            false => Ok(self),
        }
    }

    fn of_pair(y: f64, x: f64) -> Self {
        // Zero, or NaN for a number that is not finite.
        let [x_spread, y_spread] = [x, y].map(|number| if number.is_finite() { 0.0 } else { f64::NAN });
        Self { count: 1.0, sum_x: x, sum_y: y, xx: x_spread, yy: y_spread, xy: x_spread + y_spread }
    }

    fn merged(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let x_gap = other.sum_x * self.count - self.sum_x * other.count;
        let y_gap = other.sum_y * self.count - self.sum_y * other.count;
        let weight = count * self.count * other.count;
        // An overflow of the sum is kept in its deviations.
        let deviations = |sum: f64, known: f64, gap: f64| match sum.is_infinite() && !known.is_nan() {
            true => f64::INFINITY,
            false => known + gap * gap / weight,
        };
        Self {
            count,
            sum_x: self.sum_x + other.sum_x,
            sum_y: self.sum_y + other.sum_y,
            xx: deviations(self.sum_x + other.sum_x, self.xx + other.xx, x_gap),
            yy: deviations(self.sum_y + other.sum_y, self.yy + other.yy, y_gap),
            xy: self.xy + other.xy + x_gap * y_gap / weight,
        }
    }
}

/// Nothing for a row with a NULL.
fn pairs(arrays: &[ArrayRef]) -> impl Iterator<Item = Moments> {
    let pairs = f64::all(&arrays[0]).zip(f64::all(&arrays[1]));
    pairs.map(|(y, x)| y.zip(x).map_or_else(Moments::default, |(y, x)| Moments::of_pair(y, x)))
}

impl Accumulator for Moments {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        *self = pairs(arrays).fold(*self, Self::merged);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        scalar(List(vec![self.count, self.sum_x, self.sum_y, self.xx, self.yy, self.xy]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        *self = List::all(&states[0]).flatten().map(Self::from_array).fold(*self, Self::merged);
        Ok(())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Floats cannot be taken out of a sum again: a large one would leave its rounding behind, and a NaN itself. So a frame
/// is kept as an older part, whose every tail has been summed, and a newer part.
#[derive(Debug, Default)]
struct SlidingMoments {
    /// The whole older part comes last.
    older_tails: Vec<Moments>,
    newer: VecDeque<Moments>,
    newer_total: Moments,
}

impl Accumulator for SlidingMoments {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for pair in pairs(arrays) {
            self.newer.push_back(pair);
            self.newer_total = self.newer_total.merged(pair);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for _ in 0..arrays[0].len() {
            if self.older_tails.is_empty() {
                let mut tail = Moments::default();
                while let Some(pair) = self.newer.pop_back() {
                    tail = pair.merged(tail);
                    self.older_tails.push(tail);
                }
                self.newer_total = Moments::default();
            }
            self.older_tails.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.older_tails.last().copied().unwrap_or_default().merged(self.newer_total).evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        datafusion::common::internal_err!("a window's frames are never merged")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Moments>() * (self.older_tails.len() + self.newer.len())
    }
}

/// The statistic that PostgreSQL has under this name, or the sum or mean of `x`.
pub fn statistic(name: &str, moments: Moments) -> Option<f64> {
    let Moments { count, sum_x, sum_y, xx, yy, xy } = moments;
    let of_sample = |products: f64| (count > 1.0).then(|| products / (count - 1.0));
    match name {
        "regr_count" => Some(count),
        _ if count == 0.0 => None,
        "sum" => Some(sum_x),
        "avg" | "regr_avgx" => Some(sum_x / count),
        "regr_avgy" => Some(sum_y / count),
        "var_pop" => Some(xx / count),
        "var_samp" => of_sample(xx),
        "stddev_pop" => Some((xx / count).sqrt()),
        "stddev_samp" => of_sample(xx).map(f64::sqrt),
        "covar_pop" => Some(xy / count),
        "covar_samp" => of_sample(xy),
        "regr_sxx" => Some(xx),
        "regr_syy" => Some(yy),
        "regr_sxy" => Some(xy),
        _ if xx == 0.0 => None,
        "regr_slope" => Some(xy / xx),
        "regr_intercept" => Some((sum_y - sum_x * xy / xx) / count),
        "regr_r2" => Some(if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
        _ => (yy != 0.0).then(|| xy / (xx * yy).sqrt()),
    }
}
