//! Records in columns, compressed.
//!
//! Each body is written as its bytewise difference from the last body of its kind, so a run's id and the
//! unchanging fields of a status become zeros. This needs no knowledge of any kind.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::checkpoint::SPAN_RECORDS;
use crate::model::codec;
use crate::model::limits::RECORD_BYTES;
use crate::model::stream::Envelope;
use crate::model::time::WallTime;

/// A tenth smaller than the default, and higher levels gain nothing on so few bytes.
const LEVEL: i32 = 7;
/// A relay may join a span that is almost full to one that a relay before it joined.
const UNPACKED_BYTES: usize = 32 * RECORD_BYTES;
const UNPACKED_RECORDS: usize = 64 * SPAN_RECORDS;

#[derive(Default, Serialize, Deserialize)]
struct Columns {
    /// Kind, version, critical, and the body's length.
    shapes: Vec<(u16, u8, bool, u32)>,
    /// Each from the one before.
    times: Vec<i64>,
    #[serde(with = "serde_bytes")]
    bodies: Vec<u8>,
}

fn against<'a>(body: &'a [u8], last: Option<&'a Bytes>) -> impl Iterator<Item = (u8, u8)> {
    let last = last.into_iter().flatten().copied().chain(std::iter::repeat(0));
    body.iter().copied().zip(last)
}

pub fn pack(records: &[Envelope]) -> Vec<u8> {
    let (mut columns, mut last, mut time) = (Columns::default(), BTreeMap::new(), 0);
    for record in records {
        columns.shapes.push((record.kind, record.version, record.critical, record.body.len() as u32));
        columns.times.push(record.at.0.wrapping_sub(time).cast_signed());
        time = record.at.0;
        let before = last.insert(record.kind, &record.body);
        columns.bodies.extend(against(&record.body, before).map(|(byte, before)| byte.wrapping_sub(before)));
    }
    zstd::bulk::compress(&codec::encode(&columns), LEVEL).expect("compressing into memory does not fail")
}

pub fn unpack(bytes: &[u8]) -> Option<Vec<Envelope>> {
    let columns: Columns = codec::decode(&zstd::bulk::decompress(bytes, UNPACKED_BYTES).ok()?).ok()?;
    if !(1..=UNPACKED_RECORDS).contains(&columns.shapes.len()) || columns.times.len() != columns.shapes.len()
    {
        return None;
    }
    let (mut bodies, mut last, mut time) = (columns.bodies.as_slice(), BTreeMap::new(), 0_u64);
    let records =
        columns.shapes.into_iter().zip(columns.times).map(|((kind, version, critical, length), gap)| {
            let difference = bodies.split_off(..length as usize).filter(|body| body.len() <= RECORD_BYTES)?;
            let body: Bytes = against(difference, last.get(&kind))
                .map(|(byte, before)| byte.wrapping_add(before))
                .collect();
            last.insert(kind, body.clone());
            time = time.wrapping_add_signed(gap);
            Some(Envelope { kind, version, critical, at: WallTime(time), body })
        });
    records.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_records_come_back(fields in prop::collection::vec((0..4_u16, any::<(u8, bool, u64, Vec<u8>)>()), 1..20)) {
            let records: Vec<Envelope> = fields
                .into_iter()
                .map(|(kind, (version, critical, at, body))| Envelope { kind, version, critical, at: WallTime(at), body: body.into() })
                .collect();
            prop_assert_eq!(unpack(&pack(&records)), Some(records));
        }
    }
}
