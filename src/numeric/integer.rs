//! A whole number of any size, which allocates only when it outgrows 128 bits.

use std::cmp::Ordering;
use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use num_bigint::{BigInt, Sign};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Integer {
    Small(i128),
    /// Never one that would fit in `Small`.
    Large(BigInt),
}

impl Default for Integer {
    fn default() -> Self {
        Self::Small(0)
    }
}

impl From<BigInt> for Integer {
    fn from(number: BigInt) -> Self {
        i128::try_from(&number).map_or(Self::Large(number), Self::Small)
    }
}

impl Integer {
    pub fn ten_to(power: i32) -> Self {
        10i128.checked_pow(power as u32).map_or_else(|| Self::Large(BigInt::from(10).pow(power as u32)), Self::Small)
    }

    pub fn big(&self) -> BigInt {
        match self {
            Self::Small(number) => (*number).into(),
            Self::Large(number) => number.clone(),
        }
    }

    pub fn signum(&self) -> i8 {
        match self {
            Self::Small(number) => number.signum() as i8,
            Self::Large(number) if number.sign() == Sign::Minus => -1,
            Self::Large(_) => 1,
        }
    }

    pub fn abs(&self) -> Self {
        if self.signum() < 0 { -self } else { self.clone() }
    }

    /// Of decimal digits. Zero has one.
    pub fn digit_count(&self) -> i32 {
        match self {
            Self::Small(number) => number.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1,
            Self::Large(number) => number.magnitude().to_radix_be(10).len() as i32,
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $checked:ident;)*) => {$(
        impl $operator for &Integer {
            type Output = Integer;

            #[inline]
            fn $method(self, other: Self) -> Integer {
                if let (Integer::Small(left), Integer::Small(right)) = (self, other)
                    && let Some(result) = left.$checked(*right)
                {
                    return Integer::Small(result);
                }
                self.big().$method(other.big()).into()
            }
        }
    )*};
}

operators! {
    Add add checked_add;
    Sub sub checked_sub;
    Mul mul checked_mul;
    Div div checked_div;
    Rem rem checked_rem;
}

impl Neg for &Integer {
    type Output = Integer;

    fn neg(self) -> Integer {
        &Integer::Small(0) - self
    }
}

impl Ord for Integer {
    fn cmp(&self, other: &Self) -> Ordering {
        (self - other).signum().cmp(&0)
    }
}

impl PartialOrd for Integer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Small(number) => f.write_str(itoa::Buffer::new().format(*number)),
            Self::Large(number) => number.fmt(f),
        }
    }
}
