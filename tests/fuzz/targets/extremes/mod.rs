//! A mutation that libFuzzer seldom finds, since it changes a length too: a small number becomes an extreme one.

use libfuzzer_sys::{fuzz_mutator, fuzzer_mutate};
use outstation::model::codec::encode;

const EXTREMES: [u64; 8] = [
    0,
    100_000,
    u16::MAX as u64,
    u32::MAX as u64 - 1,
    u32::MAX as u64,
    i64::MAX as u64,
    u64::MAX - 1,
    u64::MAX,
];

fuzz_mutator!(|input: &mut [u8], size: usize, most: usize, seed: u32| {
    let (way, extreme, place) = (seed % 6, EXTREMES[seed as usize / 6 % 8], seed as usize / 48 % size.max(1));
    let next = |wanted: fn(&u8) -> bool, from: usize| (from..size).find(|at| wanted(&input[*at]));
    let change = match way {
        0 => next(|byte| *byte < 16, place).map(|at| (at..at + 1, encode(&extreme))),
        1 => next(u8::is_ascii_digit, place).map(|at| {
            (at..next(|byte| !byte.is_ascii_digit(), at).unwrap_or(size), extreme.to_string().into())
        }),
        _ => None,
    };
    let Some((range, number)) = change.filter(|(_, number)| size + number.len() <= most) else {
        return fuzzer_mutate(input, size, most);
    };
    input.copy_within(range.end..size, range.start + number.len());
    input[range.start..][..number.len()].copy_from_slice(&number);
    size + number.len() - range.len()
});
