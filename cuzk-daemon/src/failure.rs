//! Why a job has no proof, in words that tell an operator where to look.

use std::fmt::Display;
use std::io::ErrorKind;

use cuzk::batch;
use cuzk::filecoin::parts::remedy;

/// Longer messages have quoted their input, and lose their middle.
const MAX_MESSAGE_BYTES: usize = 1500;
/// `ENFILE` and `EMFILE`, on every Unix.
const TOO_MANY_FILES: [i32; 2] = [23, 24];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("bad input: {0}")]
    Input(cuzk::Error),
    #[error("bad key: {0}{remedy}", remedy = remedy(.0).unwrap_or_default())]
    Key(cuzk::Error),
    #[error("bad device: {0}")]
    Device(String),
    #[error("no room: {0}")]
    Room(String),
    #[error("timed out: there was no proof within {0} s, which is scheduler.job_timeout")]
    Timeout(u64),
    #[error("{0}")]
    Cancelled(&'static str),
    #[error("internal error: {0}")]
    Internal(String),
}

impl Failure {
    /// The causes of failed jobs, as a metric's label has them.
    pub const CAUSES: [&str; 6] =
        ["bad_input", "bad_key", "bad_device", "no_room", "timed_out", "internal"];

    pub fn cause(&self) -> &'static str {
        match self {
            Self::Input(_) => "bad_input",
            Self::Key(_) => "bad_key",
            Self::Device(_) => "bad_device",
            Self::Room(_) => "no_room",
            Self::Timeout(_) => "timed_out",
            Self::Cancelled(_) => "cancelled",
            Self::Internal(_) => "internal",
        }
    }

    /// A key is not to blame if the process has no means to open it.
    pub fn of_key(error: cuzk::Error) -> Self {
        match &error {
            cuzk::Error::Io { cause, .. } if cause.kind() == ErrorKind::OutOfMemory => {
                Self::Room(format!("{error}; raise the limit on address space, `ulimit -v`"))
            }
            cuzk::Error::Io { cause, .. }
                if TOO_MANY_FILES.map(Some).contains(&cause.raw_os_error()) =>
            {
                Self::Room(format!("{error}; raise the limit on open files, `ulimit -n`"))
            }
            _ => Self::Key(error),
        }
    }
}

impl From<batch::Error> for Failure {
    fn from(error: batch::Error) -> Self {
        use batch::Error as E;
        match error {
            E::Input { cause, .. } => Self::Input(cause),
            E::Key { cause, .. } => Self::of_key(cause),
            E::TooLarge { .. } | E::MemoryFull => {
                Self::Room(format!("{error} (memory.total_budget)"))
            }
            E::QueueFull(_) => Self::Room(format!("{error} (scheduler.max_jobs)")),
            E::Device { cause: cuzk::Error::OutOfDeviceMemory { .. }, .. } => {
                Self::Room(format!("{error} (gpus.vram_limit, scheduler.max_room_wait)"))
            }
            E::Device { .. } | E::NoDevice => Self::Device(error.to_string()),
            E::Cancelled => Self::Cancelled("the daemon is stopping"),
            other => Self::Internal(other.to_string()),
        }
    }
}

/// A message of bounded length. Its start has the cause, and its end the remedy.
pub fn shorten(message: impl Display) -> String {
    let text = format!("{message:#}");
    if text.len() <= MAX_MESSAGE_BYTES {
        return text;
    }
    let start = text.floor_char_boundary(MAX_MESSAGE_BYTES / 2);
    let end = text.ceil_char_boundary(text.len() - MAX_MESSAGE_BYTES / 4);
    format!("{} ... {}", &text[..start], &text[end..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_descriptors_is_no_fault_of_the_key() {
        let failure = |code| {
            let cause = std::io::Error::from_raw_os_error(code).into();
            let cause = cuzk::Error::Io { path: "key".into(), cause };
            Failure::from(batch::Error::Key { name: String::new(), cause }).to_string()
        };
        assert!(failure(24).starts_with("no room") && failure(24).contains("ulimit -n"));
        assert!(failure(13).starts_with("bad key"));
    }

    #[test]
    fn a_long_message_keeps_its_cause_and_remedy() {
        let short = shorten(format_args!("cause: {}; remedy", "€".repeat(9000)));
        assert!(
            short.len() < MAX_MESSAGE_BYTES
                && short.starts_with("cause: €")
                && short.ends_with("€; remedy")
        );
    }
}
