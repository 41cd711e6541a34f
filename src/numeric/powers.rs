//! Roots, logarithms and powers, with as many places as PostgreSQL gives them.
//!
//! Each is worked out with spare digits, and then rounded. `None` stands for a result with too many digits, and the
//! caller rules out operands that have no result at all.

use std::f64::consts::{LN_10, LOG10_E};

use super::Rounding::{HalfAwayFromZero, TowardsZero};
use super::{Integer, MOST_DIGITS, Numeric, result_scale};

const SPARE_DIGITS: i32 = 24;

impl Numeric {
    pub fn sqrt(&self) -> Self {
        self.sqrt_to(result_scale(2 * self.weight() + 1, [self]))
    }

    /// With exactly so many places.
    pub fn sqrt_to(&self, scale: i32) -> Self {
        let root = self.rounded(2 * (scale + 1), TowardsZero).unscaled_at(2 * (scale + 1)).big().sqrt();
        Self::scaled(root.into(), scale + 1).rounded(scale, HalfAwayFromZero)
    }

    pub fn exp(&self) -> Option<Self> {
        let exponent = self.to_f64() * LOG10_E;
        self.exp_to(exponent, result_scale(exponent.clamp(-1e6, 1e6) as i32, [self]))
    }

    pub fn ln(&self) -> Self {
        let scale = result_scale(self.ln_exponent(), [self]);
        self.ln_to(scale + SPARE_DIGITS).rounded(scale, HalfAwayFromZero)
    }

    /// `None` if the base is 1.
    pub fn log(&self, base: &Self) -> Option<Self> {
        let scale = result_scale(self.ln_exponent() - base.ln_exponent(), [self, base]);
        let places = scale + SPARE_DIGITS + 2 * base.ln_exponent().abs();
        self.ln_to(places).quotient(&base.ln_to(places), scale, HalfAwayFromZero)
    }

    /// A negative base needs a whole exponent, and zero one that is not negative.
    pub fn power(&self, exponent: &Self) -> Option<Self> {
        let whole = exponent.clone().trimmed();
        if self.signum() == 0 {
            let scale = if whole.scale == 0 { result_scale(0, [self, exponent]) } else { result_scale(0, []) };
            return Some(Self::new(exponent.signum() == 0, 0).rounded(scale, TowardsZero));
        }
        let size = exponent.to_f64() * self.approximate_ln() * LOG10_E;
        let scale = result_scale(size.clamp(-1e6, 1e6) as i32, [self, exponent]);
        let count = whole.unscaled().filter(|_| whole.scale == 0).and_then(|count| i16::try_from(count).ok());
        if let Some(count) = count.filter(|count| i32::from(*count).abs() * self.unscaled.digit_count() <= 4000) {
            let times = u32::from(count.unsigned_abs());
            let exact = Self::scaled(self.unscaled.big().pow(times).into(), self.scale * times as i32);
            let one = Self::new(1, 0);
            return if count < 0 {
                one.quotient(&exact, scale, HalfAwayFromZero)
            } else {
                exact.quotient(&one, scale, HalfAwayFromZero)
            };
        }
        let places = scale + SPARE_DIGITS + size.clamp(0.0, MOST_DIGITS.into()) as i32 + exponent.exponent().max(0);
        let magnitude = self.abs().ln_to(places).times(exponent).exp_to(size, scale)?;
        let is_odd = (&whole.unscaled % &Integer::Small(2)).signum() != 0;
        Some(if self.signum() < 0 && is_odd { magnitude.negated() } else { magnitude })
    }

    /// Of the magnitude, also where that lies beyond the floats.
    fn approximate_ln(&self) -> f64 {
        match self.to_f64().abs() {
            float if float.is_normal() => float.ln(),
            _ => self.shifted(-self.exponent()).to_f64().abs().ln() + f64::from(self.exponent()) * LN_10,
        }
    }

    /// PostgreSQL's guess at the power of ten of the logarithm's first digit.
    fn ln_exponent(&self) -> i32 {
        let excess = self.minus(&Self::new(1, 0));
        match excess.abs().compare(&Self::new(1, 1)).is_le() {
            true => excess.exponent(),
            false => self.approximate_ln().abs().log10() as i32,
        }
    }

    fn shifted(&self, digits: i32) -> Self {
        Self::scaled(self.unscaled.clone(), self.scale - digits)
    }

    /// Right but for its last few places.
    fn ln_to(&self, places: i32) -> Self {
        let one = Integer::ten_to(places);
        let mantissa = self.shifted(places - self.exponent()).rounded(0, TowardsZero).unscaled;
        let mut sum = fixed_point_ln(mantissa, &one);
        if self.exponent() != 0 {
            let ln_ten = fixed_point_ln(&one * &Integer::Small(10), &one);
            sum = &sum + &(&ln_ten * &Integer::Small(self.exponent().into()));
        }
        Self::scaled(sum, places)
    }

    /// `size` is about the result's logarithm to the base ten.
    fn exp_to(&self, size: f64, scale: i32) -> Option<Self> {
        const HALVINGS: u32 = 16;
        if size >= f64::from(MOST_DIGITS) {
            return None;
        } else if size < -f64::from(scale + 2) {
            return Some(Self::new(0, scale));
        }
        let places = scale + SPARE_DIGITS + size.max(0.0) as i32;
        let one = Integer::ten_to(places);
        let small = &self.shifted(places).rounded(0, TowardsZero).unscaled / &Integer::Small(1 << HALVINGS);
        let mut sum = one.clone();
        let mut term = one.clone();
        for count in 1.. {
            term = &(&term * &small) / &(&one * &Integer::Small(count));
            if term.signum() == 0 {
                break;
            }
            sum = &sum + &term;
        }
        for _ in 0..HALVINGS {
            sum = &(&sum * &sum) / &one;
        }
        Some(Self::scaled(sum, places).rounded(scale, HalfAwayFromZero))
    }
}

/// Of a number from 1 to 10, counted in parts of `one`. Square roots bring it near 1, where the series of artanh is quick.
fn fixed_point_ln(mut number: Integer, one: &Integer) -> Integer {
    const ROOTS: u32 = 4;
    for _ in 0..ROOTS {
        number = (&number * one).big().sqrt().into();
    }
    let mut power = &(&(&number - one) * one) / &(&number + one);
    let square = &(&power * &power) / one;
    let mut sum = Integer::default();
    for odd in (1..).step_by(2) {
        if power.signum() == 0 {
            break;
        }
        sum = &sum + &(&power / &Integer::Small(odd));
        power = &(&power * &square) / one;
    }
    &sum * &Integer::Small(2 << ROOTS)
}
