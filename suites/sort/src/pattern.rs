//! The keys that kernels are given.

use std::iter;

use fastrand::Rng;

use crate::key::{Bits, Key, Order};

/// How the keys of a segment are chosen and arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pattern {
    Random,
    Sorted,
    Reversed,
    Constant,
    FewDistinct,
    /// Each bit is set one time in eight, which skews the digits of a radix sort.
    LowEntropy,
    OrganPipe,
    OneSwap,
    /// The values at and next to both ends of the type, and around zero.
    Extremes,
    /// Zeros, infinities and subnormal numbers, of both signs.
    Specials,
    /// Quiet and signalling NaNs of both signs, among other keys.
    Nans,
    /// Distinct `f32` keys that fall in steps of one through zero.
    Countdown,
}

impl Pattern {
    pub(crate) const FOR_ANY_KEY: [Self; 9] = [
        Self::Random,
        Self::Sorted,
        Self::Reversed,
        Self::Constant,
        Self::FewDistinct,
        Self::LowEntropy,
        Self::OrganPipe,
        Self::OneSwap,
        Self::Extremes,
    ];
    pub(crate) const FOR_FLOATS: [Self; 2] = [Self::Specials, Self::Nans];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Random => "random",
            Self::Sorted => "sorted",
            Self::Reversed => "reversed",
            Self::Constant => "constant",
            Self::FewDistinct => "few-distinct",
            Self::LowEntropy => "low-entropy",
            Self::OrganPipe => "organ-pipe",
            Self::OneSwap => "one-swap",
            Self::Extremes => "extremes",
            Self::Specials => "specials",
            Self::Nans => "nans",
            Self::Countdown => "countdown",
        }
    }

    /// Appends the bytes of one segment's keys. Only [`Pattern::Nans`] has NaNs.
    pub(crate) fn append(self, key: Key, order: Order, size: usize, random: &mut Rng, bytes: &mut Vec<u8>) {
        if self == Self::Random && key.infinity().is_none() {
            let start = bytes.len();
            bytes.resize(start + size * key.bytes(), 0);
            return random.fill(&mut bytes[start..]);
        }
        let choices = self.choices(key, random);
        let mut keys: Vec<_> = (0..size)
            .map(|index| {
                let bits = match self {
                    Self::Countdown => (size as f32 / 2.0 - index as f32).to_bits().into(),
                    Self::LowEntropy => number(key, random.u64(..) & random.u64(..) & random.u64(..)),
                    Self::Nans if random.bool() => number(key, random.u64(..)),
                    _ if choices.is_empty() => number(key, random.u64(..)),
                    _ => choices[random.usize(..choices.len())],
                };
                let tag = if key == Key::Record { random.u32(..) } else { 0 };
                Bits::from(bits) | Bits::from(tag) << 64
            })
            .collect();
        self.arrange(&mut keys, |bits| order.rank(key, bits), random);
        for bits in keys {
            bytes.extend_from_slice(&bits.to_le_bytes()[..key.bytes()]);
        }
    }

    /// The values to draw from. None means any.
    fn choices(self, key: Key, random: &mut Rng) -> Vec<u64> {
        let sign = key.sign();
        let any = iter::repeat_with(|| number(key, random.u64(..)));
        let with_both_signs = |values: &[u64]| values.iter().flat_map(|&bits| [bits, bits | sign]).collect();
        let Some(infinity) = key.infinity() else {
            return match self {
                Self::Constant => any.take(1).collect(),
                Self::FewDistinct => any.take(4).collect(),
                Self::Extremes => with_both_signs(&[0, 1, sign - 2, sign - 1]),
                _ => Vec::new(),
            };
        };
        let least_normal = 1 << infinity.trailing_zeros();
        match self {
            Self::Constant => any.take(1).collect(),
            Self::FewDistinct => any.take(4).collect(),
            Self::Extremes => with_both_signs(&[least_normal, least_normal + 1, infinity - 2, infinity - 1]),
            Self::Specials => with_both_signs(&[0, 0, 1, least_normal - 1, infinity]),
            Self::Nans => with_both_signs(&[infinity, infinity | 1, infinity | least_normal >> 1, sign - 1]),
            _ => Vec::new(),
        }
    }

    fn arrange(self, keys: &mut [Bits], rank: impl Fn(Bits) -> u64, random: &mut Rng) {
        let size = keys.len();
        let sort = |keys: &mut [Bits]| keys.sort_by_cached_key(|&bits| rank(bits));
        match self {
            Self::Sorted => sort(keys),
            Self::Reversed => {
                sort(keys);
                keys.reverse();
            }
            Self::OrganPipe => {
                let (rising, falling) = keys.split_at_mut(size / 2);
                sort(rising);
                sort(falling);
                falling.reverse();
            }
            Self::OneSwap if size > 1 => {
                sort(keys);
                // Neighbours are what a sort that stops early overlooks.
                let first = random.usize(..size - 1);
                keys.swap(first, if random.bool() { first + 1 } else { random.usize(first + 1..size) });
            }
            _ => {}
        }
    }
}

/// Makes a key of random bits that is no NaN.
fn number(key: Key, bits: u64) -> u64 {
    let bits = bits & key.mask();
    let is_nan = key.infinity().is_some_and(|infinity| bits & !key.sign() > infinity);
    if is_nan { bits ^ key.sign() >> 1 } else { bits }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use itertools::Itertools;

    use super::*;

    fn floats(pattern: Pattern, size: usize) -> Vec<f32> {
        let mut bytes = Vec::new();
        pattern.append(Key::F32, Order::Ascending, size, &mut Rng::with_seed(1), &mut bytes);
        bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }

    #[test]
    fn only_the_pattern_of_nans_has_any() {
        for pattern in Pattern::FOR_ANY_KEY.into_iter().chain(Pattern::FOR_FLOATS) {
            let keys = floats(pattern, 5000);
            assert_eq!(keys.len(), 5000);
            assert_eq!(keys.iter().any(|key| key.is_nan()), pattern == Pattern::Nans, "{pattern:?}");
        }
    }

    #[test]
    fn patterns_are_what_their_names_say() {
        let falls = |pattern| floats(pattern, 100).iter().tuple_windows().filter(|(a, b)| a > b).count();
        let distinct = |pattern| floats(pattern, 500).iter().map(|key| key.to_bits()).unique().collect_vec();
        assert_eq!([Pattern::Sorted, Pattern::Reversed].map(falls), [0, 99]);
        assert_matches!(falls(Pattern::OneSwap), 1 | 2);
        assert_matches!(falls(Pattern::OrganPipe), 49 | 50);
        assert_eq!([Pattern::Constant, Pattern::FewDistinct].map(|pattern| distinct(pattern).len()), [1, 4]);
        let has = |pattern, keys: &[f32]| keys.iter().all(|key| distinct(pattern).contains(&key.to_bits()));
        assert!(has(Pattern::Extremes, &[f32::MIN, f32::MAX, f32::MIN_POSITIVE]));
        assert!(has(Pattern::Specials, &[0.0, -0.0, f32::NEG_INFINITY, f32::from_bits(1)]));
        assert!(has(Pattern::Nans, &[0x7fc0_0000, 0xffc0_0000, 0x7f80_0001].map(f32::from_bits)));
        let countdown = floats(Pattern::Countdown, 101);
        assert_eq!((countdown[0], countdown[100]), (50.5, -49.5));
    }
}
