//! Why a job has no proof, in words that tell an operator where to look.

use std::fmt::Display;

use cuzk::filecoin::parts::remedy;
use cuzk::{Blame, batch};

/// Longer messages have quoted their input, and lose their middle.
const MAX_MESSAGE_BYTES: usize = 1500;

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
    /// Other jobs have the room now.
    #[error("no room: {0}")]
    Full(String),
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
            Self::Room(_) | Self::Full(_) => "no_room",
            Self::Timeout(_) => "timed_out",
            Self::Cancelled(_) => "cancelled",
            Self::Internal(_) => "internal",
        }
    }

    /// A key is not to blame if the process has no means to open it.
    pub fn of_key(error: cuzk::Error) -> Self {
        match error.blame() {
            Blame::Host => Self::of_host(error),
            _ => Self::Key(error),
        }
    }

    fn of_host(error: impl Display) -> Self {
        Self::Room(format!("{error} (the host's limits, such as `ulimit -n` and `ulimit -v`)"))
    }
}

/// Adds to the error's blame the settings that could mend it.
impl From<batch::Error> for Failure {
    fn from(error: batch::Error) -> Self {
        use batch::Error as E;
        match (error.blame(), error) {
            (Blame::Input, E::Input { cause, .. }) => Self::Input(cause),
            (Blame::Key, E::Key { cause, .. }) => Self::Key(cause),
            (Blame::Device, error) => Self::Device(error.to_string()),
            (Blame::Host, error) => Self::of_host(error),
            (_, error @ E::MemoryFull) => Self::Full(format!("{error} (memory.total_budget)")),
            (_, error @ E::QueueFull(_)) => Self::Full(format!("{error} (scheduler.max_jobs)")),
            (_, error @ E::TooLarge { .. }) => Self::Room(format!("{error} (memory.total_budget)")),
            (Blame::Room, error) => {
                Self::Room(format!("{error} (gpus.vram_limit, scheduler.max_room_wait)"))
            }
            (Blame::Nobody, _) => Self::Cancelled("the daemon is stopping"),
            (_, error) => Self::Internal(error.to_string()),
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
