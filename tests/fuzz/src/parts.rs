//! An input as a list of tagged parts. A mark divides them, since a length would not survive a mutation.

use memchr::memmem;
use outstation::model::codec::encode;

const MARK: &[u8] = b"\xfe\xed\xfa\xce";
/// Stands for the length of the rest of a part, which in a record is a plan or JSON.
const REST: &[u8] = b"\xfe\xed\xbe\xef";
const SHORTEST_REST_BYTES: usize = 16;

/// Each tag is reduced to one of `tags`.
pub fn split(mut input: &[u8], tags: u8) -> Vec<(u8, &[u8])> {
    let mut parts = Vec::new();
    while !input.is_empty() {
        let end = memmem::find(input, MARK).unwrap_or(input.len());
        parts.extend(input[..end].split_first().map(|(tag, rest)| (tag % tags, rest)));
        input = input.get(end + MARK.len()..).unwrap_or_default();
    }
    parts
}

pub fn join(parts: impl IntoIterator<Item = (u8, Vec<u8>)>) -> Vec<u8> {
    parts.into_iter().flat_map(|(tag, bytes)| [&[tag], &bytes[..], MARK].concat()).collect()
}

pub fn with_length(part: &[u8]) -> Vec<u8> {
    let Some(at) = memmem::find(part, REST) else { return part.to_vec() };
    let rest = &part[at + REST.len()..];
    [&part[..at], &encode(&rest.len()), rest].concat()
}

pub fn without_length(part: &[u8]) -> Vec<u8> {
    let shortened = (0..part.len().saturating_sub(SHORTEST_REST_BYTES)).find_map(|at| {
        let (start, rest) = part.split_at(at);
        Some([start.strip_suffix(&encode(&rest.len())[..])?, REST, rest].concat())
    });
    shortened.unwrap_or_else(|| part.to_vec())
}

/// The first bytes, with zeros for those that are missing.
pub fn numbers<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

/// Changes a file as `how` says: a kind of harm, a place, and a byte.
pub fn harm(file: &mut Vec<u8>, how: &[u8]) {
    let [kind, low, high, byte] = numbers(how);
    let at = usize::from(u16::from_le_bytes([low, high])) % (file.len() + 1);
    match kind % 4 {
        0 => file.iter_mut().skip(at).take(1).for_each(|it| *it ^= byte),
        1 => file.iter_mut().skip(at).take(byte.into()).for_each(|it| *it = 0),
        2 => file.truncate(at),
        _ => file.push(byte),
    }
}
