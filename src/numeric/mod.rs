//! PostgreSQL's `numeric`, in which each value has its own scale. Arrow's decimals have one scale for a whole column,
//! so they cannot hold a quotient or an average digit for digit.

mod integer;
mod powers;

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use arrow::datatypes::DataType;
use integer::Integer;
use num_bigint::BigInt;

/// The Arrow type of a column of [`Numeric::encode`]d values.
pub const NUMERIC: DataType = DataType::LargeBinary;

/// On either side of the point.
const MOST_DIGITS: i32 = 1000;

/// A result that cannot be exact has at least so many significant digits.
const SIGNIFICANT_DIGITS: i32 = 16;

/// `unscaled` divided by ten to the power of `scale`, which is never negative.
#[derive(Debug, Clone, Default)]
pub struct Numeric {
    unscaled: Integer,
    scale: i32,
}

#[derive(Debug, Clone, Copy)]
pub enum Rounding {
    HalfAwayFromZero,
    TowardsZero,
    Up,
    Down,
}

fn divide(dividend: &Integer, divisor: &Integer, rounding: Rounding) -> Integer {
    let quotient = dividend / divisor;
    let rest = dividend - &(&quotient * divisor);
    let step = match (rest.signum() * divisor.signum(), rounding) {
        (_, Rounding::HalfAwayFromZero) if (&rest + &rest).abs() < divisor.abs() => 0,
        (1, Rounding::HalfAwayFromZero | Rounding::Up) => 1,
        (-1, Rounding::HalfAwayFromZero | Rounding::Down) => -1,
        _ => 0,
    };
    &quotient + &Integer::Small(step)
}

impl Numeric {
    #[inline]
    pub fn new(unscaled: impl Into<i128>, scale: i32) -> Self {
        Self::scaled(Integer::Small(unscaled.into()), scale)
    }

    #[inline]
    fn scaled(unscaled: Integer, scale: i32) -> Self {
        match scale {
            0.. => Self { unscaled, scale },
            _ => Self { unscaled: &unscaled * &Integer::ten_to(-scale), scale: 0 },
        }
    }

    pub fn scale(&self) -> i32 {
        self.scale
    }

    pub fn unscaled(&self) -> Option<i128> {
        if let Integer::Small(number) = self.unscaled { Some(number) } else { None }
    }

    pub fn signum(&self) -> i8 {
        self.unscaled.signum()
    }

    /// The power of ten that the first digit stands for.
    pub fn exponent(&self) -> i32 {
        if self.signum() == 0 { 0 } else { self.unscaled.digit_count() - 1 - self.scale }
    }

    /// The nearest float, which may be an infinity.
    pub fn to_f64(&self) -> f64 {
        match self.unscaled {
            // Both are exact, so there is one rounding.
            Integer::Small(number) if number.unsigned_abs() < 1 << 53 && self.scale <= 22 => {
                number as i64 as f64 / 10f64.powi(self.scale)
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    #[inline]
    fn unscaled_at(&self, scale: i32) -> Integer {
        if scale == self.scale { self.unscaled.clone() } else { &self.unscaled * &Integer::ten_to(scale - self.scale) }
    }

    pub fn negated(&self) -> Self {
        Self { unscaled: -&self.unscaled, scale: self.scale }
    }

    pub fn abs(&self) -> Self {
        Self { unscaled: self.unscaled.abs(), scale: self.scale }
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self { unscaled: &self.unscaled_at(scale) + &other.unscaled_at(scale), scale }
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    pub fn times(&self, other: &Self) -> Self {
        Self { unscaled: &self.unscaled * &other.unscaled, scale: self.scale + other.scale }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.minus(other).signum().cmp(&0)
    }

    /// `None` for a division by zero.
    pub fn remainder(&self, divisor: &Self) -> Option<Self> {
        let scale = self.scale.max(divisor.scale);
        (divisor.signum() != 0).then(|| Self::scaled(&self.unscaled_at(scale) % &divisor.unscaled_at(scale), scale))
    }

    /// PostgreSQL sets the scale by a guess at the quotient's size, which it makes from the first digits in base 10,000.
    pub fn divided_by(&self, divisor: &Self) -> Option<Self> {
        let weight = self.weight() - divisor.weight() - i32::from(self.first_group() <= divisor.first_group());
        self.quotient(divisor, result_scale(4 * weight, [self, divisor]), Rounding::HalfAwayFromZero)
    }

    /// With exactly so many places.
    pub fn quotient(&self, divisor: &Self, scale: i32, rounding: Rounding) -> Option<Self> {
        let common = self.scale.max(scale + divisor.scale);
        (divisor.signum() != 0).then(|| {
            Self::scaled(divide(&self.unscaled_at(common), &divisor.unscaled_at(common - scale), rounding), scale)
        })
    }

    /// The power of 10,000 that the first digit in that base stands for.
    fn weight(&self) -> i32 {
        self.exponent().div_euclid(4)
    }

    /// The first digit in base 10,000.
    fn first_group(&self) -> Integer {
        match self.scale + 4 * self.weight() {
            excess @ 0.. => &self.unscaled.abs() / &Integer::ten_to(excess),
            lacking => &self.unscaled.abs() * &Integer::ten_to(-lacking),
        }
    }

    /// With exactly so many places. Fewer than none round to tens, hundreds and so on.
    pub fn rounded(&self, places: i32, rounding: Rounding) -> Self {
        match places.clamp(-2 * MOST_DIGITS, 2 * MOST_DIGITS) {
            places if places >= self.scale => Self::scaled(self.unscaled_at(places), places),
            places => Self::scaled(divide(&self.unscaled, &Integer::ten_to(self.scale - places), rounding), places),
        }
    }

    /// With no zeros at the end of its places.
    pub fn trimmed(mut self) -> Self {
        let ten = Integer::Small(10);
        while self.scale > 0 && (&self.unscaled % &ten).signum() == 0 {
            self = Self { unscaled: &self.unscaled / &ten, scale: self.scale - 1 };
        }
        self
    }

    /// Whether it has no more digits than a column may hold.
    #[inline]
    pub fn is_within_limits(&self) -> bool {
        self.scale <= MOST_DIGITS && (self.unscaled().is_some() || self.exponent() < MOST_DIGITS)
    }

    /// Appends the scale, and then the unscaled value in two's complement, both with their lowest byte first.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.scale as u16).to_le_bytes());
        match &self.unscaled {
            Integer::Small(number) => out.extend_from_slice(&number.to_le_bytes()),
            Integer::Large(number) => out.extend_from_slice(&number.to_signed_bytes_le()),
        }
    }

    #[inline]
    pub fn decode(encoded: &[u8]) -> Self {
        let (scale, digits) = encoded.split_first_chunk().unwrap_or((&[0, 0], &[]));
        let unscaled = match digits.try_into() {
            Ok(bytes) => Integer::Small(i128::from_le_bytes(bytes)),
            Err(_) => BigInt::from_signed_bytes_le(digits).into(),
        };
        Self { unscaled, scale: u16::from_le_bytes(*scale).into() }
    }

    /// Appends bytes that sort as the values do, and are the same for equal values such as 1.5 and 1.50: the sign, the
    /// exponent, the digits less the zeros at their end, and a stop.
    pub fn write_key(&self, out: &mut Vec<u8>) {
        let flip = if self.signum() < 0 { 0xff } else { 0 };
        let exponent = (self.exponent() as u32 ^ 1 << 31).to_be_bytes();
        let text = self.unscaled.to_string();
        let digits = text.trim_start_matches('-').trim_end_matches('0').bytes();
        out.push((self.signum() + 1) as u8);
        out.extend(exponent.into_iter().chain(digits).chain([0]).map(|byte| byte ^ flip));
    }
}

/// The places of an inexact result whose first digit is guessed to stand for this power of ten.
fn result_scale<const N: usize>(exponent: i32, operands: [&Numeric; N]) -> i32 {
    operands.iter().map(|operand| operand.scale).fold(SIGNIFICANT_DIGITS - exponent, i32::max).min(MOST_DIGITS)
}

impl FromStr for Numeric {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let text = text.trim_ascii();
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(drop)?);
        let is_within_bounds = (number.len() as i64).max(scale.abs()) <= 2 * i64::from(MOST_DIGITS);
        let unsigned = whole.strip_prefix(['+', '-']).unwrap_or(whole);
        if !is_within_bounds || !unsigned.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            return Err(());
        }
        let digits = [whole, fraction].concat();
        let unscaled = digits.parse().map(Integer::Small).or_else(|_| digits.parse::<BigInt>().map(Integer::from));
        Ok(Self::scaled(unscaled.map_err(drop)?, scale as i32))
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        crate::notation::write_decimal(&self.unscaled.to_string(), self.scale.into(), &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Numeric {
        text.parse().unwrap()
    }

    fn written(text: &str, write: fn(&Numeric, &mut Vec<u8>)) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&number(text), &mut bytes);
        bytes
    }

    #[test]
    fn quotients_have_the_digits_that_postgresql_gives() {
        let quotient = |a, b| number(a).divided_by(&number(b)).unwrap().to_string();
        assert_eq!(quotient("1", "3"), "0.33333333333333333333");
        assert_eq!(quotient("10", "4"), "2.5000000000000000");
        assert_eq!(quotient("-200000.00", "3"), "-66666.666666666667");
        assert!(number("1").divided_by(&number("0.0")).is_none());
    }

    #[test]
    fn keys_sort_as_numbers_and_encoded_values_come_back_whole() {
        let large = "9".repeat(50);
        let sorted = ["-100", "-99.9", "-1.51", "-1.5", "-0.001", "0.00", "0.001", "0.0011", "1.50", "10.01", &large];
        assert!(sorted.map(|text| written(text, Numeric::write_key)).is_sorted());
        assert_eq!(sorted.map(|text| Numeric::decode(&written(text, Numeric::encode)).to_string()), sorted);
        assert_eq!(written("-1.5", Numeric::write_key), written("-1.500", Numeric::write_key));
    }
}
