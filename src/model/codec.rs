//! The one binary encoding: bincode 2 with variable-length integers, always decoded under a limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use bincode::BorrowDecode;
use bincode::config::standard;
use bincode::de::read::SliceReader;
use bincode::de::{Decoder, DecoderImpl};
use bincode::serde::BorrowCompat;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::limits::BLOB_BYTES;

/// Without a limit, nine bytes can claim a length that aborts the process.
const DECODE_BYTES: usize = 4 * BLOB_BYTES;
/// bincode counts a number at its full width, although it may have been written as one byte.
const DECODED_PER_BYTE: usize = size_of::<u128>();

#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct Malformed(pub String);

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    encode_into(value, &mut bytes);
    bytes
}

pub fn encode_into(value: &impl Serialize, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, standard()).expect("plain data encodes into memory");
}

/// Bytes after the value are ignored, which lets a later version append fields.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), standard().with_limit::<DECODE_BYTES>(), ());
    // A text is allocated before it is read, and the limit is a constant. So all that these bytes cannot
    // need of it is used up first.
    decoder
        .claim_bytes_read(DECODE_BYTES.saturating_sub((bytes.len() + 1).saturating_mul(DECODED_PER_BYTE)))
        .and_then(|()| BorrowCompat::borrow_decode(&mut decoder))
        .map(|BorrowCompat(value)| value)
        .map_err(|error| Malformed(error.to_string()))
}

/// For `deserialize_with`. serde's own way goes through a `String`, and a plan has several texts for each target.
pub fn shared_text<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<str>, D::Error> {
    struct Text;

    impl Visitor<'_> for Text {
        type Value = Arc<str>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Arc<str>, E> {
            Ok(text.into())
        }
    }

    from.deserialize_str(Text)
}

/// For `deserialize_with`, from bincode. A map that is built from all its entries at once is built sooner, and takes
/// half the memory of one that gets them in turn.
pub fn packed<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord, V: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<K, V>, D::Error> {
    Ok(Vec::<(K, V)>::deserialize(from)?.into_iter().collect())
}

/// Whole files and job output inside JSON messages: `#[serde(with = "base64")]`.
pub mod base64 {
    use data_encoding::BASE64;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64.decode(String::deserialize(from)?.as_bytes()).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_refused_before_memory_is_taken_for_it() {
        let claim = encode(&(200_u64 << 20));
        assert_eq!(decode::<String>(&claim).unwrap_err().0, "LimitExceeded");
        let narrow = vec![1_u128; 1000];
        assert_eq!(decode::<Vec<u128>>(&encode(&narrow)).unwrap(), narrow);
    }
}
