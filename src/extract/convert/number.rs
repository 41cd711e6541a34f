//! Numbers. Whole numbers and decimals are read from their digits, and never pass through a float.

use std::cmp::Ordering;

use super::{Converted, Problem, spelled, trimmed};
use crate::extract::value::{Typed, Value};
use crate::view::Datatype;

/// A number in decimal notation, taken apart.
pub struct Digits<'a> {
    pub negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

/// The digits that a scale leaves over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Zero,
    BelowHalf,
    HalfOrMore,
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

impl<'a> Digits<'a> {
    /// Takes JSON's numbers, and also `+1`, `007`, `.5` and `5.`.
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = split_sign(text);
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => {
                let (negative, rest) = split_sign(rest);
                let (digits @ [_, ..], []) = split_digits(rest) else { return None };
                let size = digits.iter().fold(0, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 56));
                if negative { -size } else { size }
            }
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    fn digits(&self) -> impl Iterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// The magnitude times ten to the power of `scale`, cut to a whole number. `None` if that overflows.
    #[inline]
    pub fn scaled(&self, scale: u8) -> Option<(i128, Rest)> {
        let written = (self.whole.len() + self.fraction.len()) as i64;
        let before_point = self.whole.len() as i64 + self.exponent + i64::from(scale);
        let kept = before_point.clamp(0, written) as usize;
        let mut magnitude = match kept {
            ..=18 => self.digits().take(kept).fold(0u64, |sum, digit| sum * 10 + u64::from(digit)).into(),
            _ => {
                self.digits().take(kept).try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit.into()))?
            }
        };
        if before_point >= written {
            if before_point > written && magnitude != 0 {
                magnitude = magnitude.checked_mul(*POWERS_OF_TEN.get((before_point - written) as usize)?)?;
            }
            return Some((magnitude, Rest::Zero));
        }
        let mut dropped = self.digits().skip(kept);
        let rest = match dropped.clone().next() {
            Some(5..) if before_point >= 0 => Rest::HalfOrMore,
            _ if dropped.all(|digit| digit == 0) => Rest::Zero,
            _ => Rest::BelowHalf,
        };
        Some((magnitude, rest))
    }

    fn signed(&self, magnitude: i128) -> i128 {
        if self.negative { -magnitude } else { magnitude }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let (zeros, other_zeros) = (self.leading_zeros(), other.leading_zeros());
        let sign = |number: &Self, zeros: Option<usize>| zeros.map_or(0, |_| number.signed(1));
        let (Some(zeros), Some(other_zeros), true) = (zeros, other_zeros, self.negative == other.negative) else {
            return sign(self, zeros).cmp(&sign(other, other_zeros));
        };
        let size = |number: &Self, zeros: usize| number.whole.len() as i64 - zeros as i64 + number.exponent;
        let longest = self.digits().count().max(other.digits().count());
        let digits = self.digits().skip(zeros).chain(std::iter::repeat(0)).take(longest);
        let other_digits = other.digits().skip(other_zeros).chain(std::iter::repeat(0)).take(longest);
        let order = size(self, zeros).cmp(&size(other, other_zeros)).then_with(|| digits.cmp(other_digits));
        if self.negative { order.reverse() } else { order }
    }

    /// `None` if the number is zero.
    fn leading_zeros(&self) -> Option<usize> {
        self.digits().position(|digit| digit != 0)
    }
}

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut power = 1;
    while power < powers.len() {
        powers[power] = powers[power - 1] * 10;
        power += 1;
    }
    powers
};

/// The exact order of two numbers as written. `NaN` has none.
pub fn compare_numbers(left: &[u8], right: &[u8]) -> Option<Ordering> {
    match (Digits::parse(left), Digits::parse(right)) {
        (Some(left), Some(right)) => Some(left.compare(&right)),
        (left_digits, right_digits) => {
            // Beside NaN or an infinity, any finite number is as good as zero.
            let float =
                |digits: Option<Digits>, text| digits.map_or_else(|| fast_float2::parse(text).ok(), |_| Some(0f64));
            float(left_digits, left)?.partial_cmp(&float(right_digits, right)?)
        }
    }
}

#[cold]
fn out_of_range(datatype: Datatype) -> Problem {
    let wider = match datatype {
        Datatype::TinyInt | Datatype::SmallInt => "INTEGER",
        Datatype::Integer => "BIGINT",
        Datatype::BigInt => "DECIMAL(38,0)",
        Datatype::Decimal { .. } => "a DECIMAL(p,s) with more digits before the point, or DOUBLE",
        Datatype::Real => "DOUBLE",
        _ => "TEXT",
    };
    Problem::new(format!("the number is out of range for {datatype}; use a wider type, such as {wider}"))
}

#[inline(always)]
pub fn integer(value: Value, datatype: Datatype, scratch: &mut Vec<u8>) -> Converted<Option<i64>> {
    let number = match value {
        Value::Typed(Typed::Integer(number)) => number,
        _ => match whole_number(value, datatype, scratch)? {
            Some(number) => number,
            None => return Ok(None),
        },
    };
    let fits = match datatype {
        Datatype::TinyInt => u8::try_from(number).is_ok(),
        Datatype::SmallInt => i16::try_from(number).is_ok(),
        Datatype::Integer => i32::try_from(number).is_ok(),
        _ => true,
    };
    if fits { Ok(Some(number)) } else { Err(out_of_range(datatype)) }
}

fn whole_number(value: Value, datatype: Datatype, scratch: &mut Vec<u8>) -> Converted<Option<i64>> {
    let number = match value {
        // The shortest text of a large float is not its exact value.
        Value::Typed(Typed::Double(float)) if float.fract() == 0.0 => float as i128,
        Value::Typed(Typed::Float(float)) if float.fract() == 0.0 => float as i128,
        _ => {
            let Some(text) = spelled(value, datatype, scratch)? else { return Ok(None) };
            let digits = Digits::parse(text).ok_or_else(|| Problem::unfit(value, datatype))?;
            match digits.scaled(0).ok_or_else(|| out_of_range(datatype))? {
                (magnitude, Rest::Zero) => digits.signed(magnitude),
                _ => return Err(Problem::new(format!("{datatype} takes no fraction; use DECIMAL(p,s) or DOUBLE"))),
            }
        }
    };
    i64::try_from(number).map(Some).map_err(|_| out_of_range(datatype))
}

pub fn decimal(value: Value, datatype: Datatype, scratch: &mut Vec<u8>) -> Converted<Option<i128>> {
    let Datatype::Decimal { precision, scale, rounds } = datatype else { unreachable!("only decimals have 128 bits") };
    let Some(text) = spelled(value, datatype, scratch)? else { return Ok(None) };
    let digits = Digits::parse(text).ok_or_else(|| Problem::unfit(value, datatype))?;
    let (magnitude, rest) = digits.scaled(scale).ok_or_else(|| out_of_range(datatype))?;
    if rest != Rest::Zero && !rounds {
        return Err(Problem::new(
            "the number has more than the 18 decimal places of DECIMAL; use DECIMAL(p,s), which rounds to s places",
        ));
    }
    match magnitude.saturating_add((rest == Rest::HalfOrMore).into()) {
        rounded if rounded < POWERS_OF_TEN[precision as usize] => Ok(Some(digits.signed(rounded))),
        _ => Err(out_of_range(datatype)),
    }
}

#[inline(always)]
pub fn double(value: Value) -> Converted<Option<f64>> {
    match value {
        Value::Typed(Typed::Double(number)) => Ok(Some(number)),
        Value::Typed(Typed::Float(number)) => Ok(Some(number.into())),
        Value::Typed(Typed::Integer(number)) => Ok(Some(number as f64)),
        _ => parse_float(value, Datatype::Double),
    }
}

pub fn real(value: Value) -> Converted<Option<f32>> {
    match value {
        Value::Typed(Typed::Double(number)) if number.is_finite() && (number as f32).is_infinite() => {
            Err(out_of_range(Datatype::Real))
        }
        Value::Typed(Typed::Double(number)) => Ok(Some(number as f32)),
        Value::Typed(Typed::Float(number)) => Ok(Some(number)),
        Value::Typed(Typed::Integer(number)) => Ok(Some(number as f32)),
        _ => parse_float(value, Datatype::Real),
    }
}

fn parse_float<F: fast_float2::FastFloat + Into<f64>>(value: Value, datatype: Datatype) -> Converted<Option<F>> {
    let Some(text) = trimmed(value, datatype)? else { return Ok(None) };
    let number: F = fast_float2::parse(text).map_err(|_| Problem::unfit(value, datatype))?;
    if number.into().is_infinite() && Digits::parse(text).is_some() {
        return Err(out_of_range(datatype));
    }
    Ok(Some(number))
}
