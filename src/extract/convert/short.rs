//! The usual JSON numbers, read without a loop, whose end a processor would guess wrongly for each.
//!
//! Each function is given the bytes from a checked number's start on, and its length. `None` leaves it to `number`.

use wide::u8x16;

use super::number::POWERS_OF_TEN;

/// A number of up to 16 characters, less its sign.
struct Short {
    negative: bool,
    /// The characters, the first in the lowest byte. What follows them is anything.
    text: u128,
    len: u32,
    /// A bit for each character that is no digit.
    others: u32,
}

impl Short {
    #[inline(always)]
    fn new((rest, len): (&[u8], usize)) -> Option<Self> {
        let negative = rest.first() == Some(&b'-');
        let (text, len) = (*rest[usize::from(negative)..].first_chunk::<16>()?, (len - usize::from(negative)) as u32);
        let values = u8x16::from_array(text) - u8x16::splat(b'0');
        let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask();
        (1..=16).contains(&len).then(|| Self {
            negative,
            text: u128::from_le_bytes(text),
            len,
            others: !digits & ((1 << len) - 1),
        })
    }
}

/// The value of the first `len` digits. Neighbours are joined in pairs, then fours, then eights.
#[inline(always)]
fn value(text: u128, len: u32) -> i64 {
    let eight = |digits: u64| {
        let pairs = (digits & 0x0f0f_0f0f_0f0f_0f0f).wrapping_mul(10 << 8 | 1) >> 8;
        let fours = (pairs & 0x00ff_00ff_00ff_00ff).wrapping_mul(100 << 16 | 1) >> 16;
        (fours & 0x0000_ffff_0000_ffff).wrapping_mul(10_000 << 32 | 1) >> 32
    };
    let digits = text << (128 - 8 * len);
    (eight(digits as u64) * 100_000_000 + eight((digits >> 64) as u64)) as i64
}

#[inline(always)]
pub fn integer(number: (&[u8], usize)) -> Option<i64> {
    let Short { negative, text, len, .. } = Short::new(number).filter(|short| short.others == 0)?;
    Some(if negative { -value(text, len) } else { value(text, len) })
}

#[inline(always)]
pub fn double(number: (&[u8], usize)) -> Option<f64> {
    if let Some(Short { negative, text, len, others }) = Short::new(number)
        && let point = others.trailing_zeros()
        && others.is_power_of_two()
        && (text >> (8 * point)) as u8 == b'.'
    {
        let whole = (1 << (8 * point)) - 1;
        // Up to 15 digits and the power of ten are both exact as floats, so their quotient is rounded rightly.
        let magnitude = value(text & whole | text >> 8 & !whole, len - 1) as f64
            / POWERS_OF_TEN[(len - 1 - point) as usize] as i64 as f64;
        return Some(if negative { -magnitude } else { magnitude });
    }
    fast_float2::parse(&number.0[..number.1]).ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    #[test]
    fn they_agree_with_the_standard_library() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..50_000 {
            let mut digits =
                |most| (random.random::<u64>() % 10u64.pow(random.random_range(1..most)), random.random_range(0..4));
            let ((whole, sign), (fraction, zeros), (_, form)) = (digits(19), digits(18), digits(2));
            let (sign, zeros) = (["-", "", "", ""][sign], &"000"[..zeros]);
            let text = [
                format!("{sign}{whole}"),
                format!("{sign}{whole}e{}", fraction % 9),
                format!("{sign}{whole}.{zeros}{fraction}"),
            ];
            let (text, padded) = (&text[form.min(2)], format!("{},1.2345678901234567", text[form.min(2)]));
            let number = (padded.as_bytes(), text.len());
            assert_eq!(super::double(number).map(f64::to_bits), text.parse().ok().map(f64::to_bits), "{text}");
            assert_eq!(super::integer(number), text.parse().ok().filter(|_| whole < 10u64.pow(16)), "{text}");
        }
    }
}
