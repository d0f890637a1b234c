//! What can be told of a message without decoding it, or from its first bytes alone.

use cuzk::batch::Priority;

use crate::wire::SubmitProofRequest;

/// Encoders write fields in the order of their numbers, so the kind and the priority follow a
/// request id of at most 256 bytes.
pub const HEAD_BYTES: usize = 320;

const SUBMIT: usize = 1;
const PROOF_KIND: usize = 2;
const PRIORITY: usize = 5;
const VANILLA_PROOFS: usize = 11;

/// Where a method's message has its `SubmitProofRequest`.
#[derive(Clone, Copy)]
pub enum Layout {
    Bare,
    Wrapped,
}

enum Value<'a> {
    Number(usize),
    /// As many of them as are there.
    Bytes(&'a [u8]),
    /// A group, which this protocol does not use, or no protobuf at all. Nothing follows it.
    Unreadable,
}

fn fields(mut rest: &[u8]) -> impl Iterator<Item = (usize, Value<'_>)> {
    let varint = |rest: &mut &[u8]| prost::decode_length_delimiter(rest).ok();
    std::iter::from_fn(move || {
        let key = varint(&mut rest)?;
        let length = match key & 7 {
            0 => return Some((key >> 3, Value::Number(varint(&mut rest)?))),
            1 => 8,
            2 => varint(&mut rest)?,
            5 => 4,
            _ => {
                rest = &[];
                return Some((key >> 3, Value::Unreadable));
            }
        };
        Some((key >> 3, Value::Bytes(rest.split_off(..length.min(rest.len()))?)))
    })
}

impl Layout {
    pub fn of(path: &str) -> Option<Self> {
        match path.strip_prefix("/cuzk.v1.ProvingEngine/")? {
            "SubmitProof" => Some(Self::Bare),
            "Prove" => Some(Self::Wrapped),
            _ => None,
        }
    }

    fn visit(self, message: &[u8], visit: &mut impl FnMut(usize, Value)) {
        for field in fields(message) {
            match (self, field) {
                (Self::Wrapped, (SUBMIT, Value::Bytes(inner))) => Self::Bare.visit(inner, visit),
                (Self::Bare, (number, value)) | (_, (number, value @ Value::Unreadable)) => {
                    visit(number, value)
                }
                _ => {}
            }
        }
    }

    /// The priority of a job, as far as the `head` of its message shows it.
    pub fn priority(self, head: &[u8]) -> Priority {
        let mut known = SubmitProofRequest::default();
        self.visit(head, &mut |number, value| match (number, value) {
            (PROOF_KIND, Value::Number(kind)) => known.proof_kind = kind as i32,
            (PRIORITY, Value::Number(priority)) => known.priority = priority as i32,
            _ => {}
        });
        known.rank()
    }

    /// The number of vanilla proofs, unless the message cannot be read to its end.
    pub fn vanilla_proofs(self, message: &[u8]) -> Option<usize> {
        let mut count = Some(0);
        self.visit(message, &mut |number, value| match value {
            Value::Unreadable => count = None,
            _ => count = count.map(|count| count + usize::from(number == VANILLA_PROOFS)),
        });
        count
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::wire::ProveRequest;

    #[test]
    fn the_head_shows_the_priority_that_the_whole_message_has() {
        for (proof_kind, priority) in (0..5).flat_map(|kind| (0..5).map(move |rank| (kind, rank))) {
            let submit = SubmitProofRequest {
                request_id: "x".repeat(256),
                proof_kind,
                priority,
                sector_size: u64::MAX,
                registered_proof: u64::MAX,
                vanilla_proofs: vec![vec![11 << 3 | 2; 1 << 15]; 3],
                ..Default::default()
            };
            let wrapped = ProveRequest { submit: Some(submit.clone()) }.encode_to_vec();
            for (layout, bytes) in
                [(Layout::Bare, submit.encode_to_vec()), (Layout::Wrapped, wrapped)]
            {
                assert_eq!(layout.priority(&bytes[..HEAD_BYTES]), submit.rank());
                assert_eq!(layout.vanilla_proofs(&bytes), Some(3));
                assert_eq!(layout.vanilla_proofs(&bytes.repeat(2)), Some(6));
                assert_eq!(layout.vanilla_proofs(&[&[6 << 3 | 3][..], &bytes].concat()), None);
            }
        }
    }
}
