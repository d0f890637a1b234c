//! Whether the host can hold the keys that a benchmark would make in memory.

use anyhow::{Result, ensure};
use cuzk::filecoin::{CircuitId, Kind};
use cuzk::host::HostMemory;

const GIB: u64 = 1 << 30;
/// The scalars from which a key's points are computed.
const SETUP_GIB: u64 = 8;

pub struct Wanted {
    pub id: CircuitId,
    pub prepared: bool,
}

/// Refuses at once what would otherwise fail after the fixtures and the shape, or be killed.
pub fn check(keys: &[Wanted]) -> Result<()> {
    check_within(HostMemory::read()?.limit(), keys)
}

fn check_within(host_bytes: u64, keys: &[Wanted]) -> Result<()> {
    let keys_gib: u64 = keys.iter().map(Wanted::gib).sum();
    let needed_gib = keys_gib + SETUP_GIB;
    ensure!(
        keys_gib == 0 || needed_gib * GIB <= host_bytes,
        "without --params the keys are made in memory, which takes about {needed_gib} GiB, and \
         this host has {} GiB. Name a folder that has Filecoin's keys with --params, or make \
         development keys on {keys_gib} GiB of disk and add `--params keys`:{}",
        host_bytes / GIB,
        keys.iter().map(Wanted::command).collect::<String>()
    );
    Ok(())
}

impl Wanted {
    /// The exact size follows from the shape, which takes long to record. Small keys count as nothing.
    fn gib(&self) -> u64 {
        let (plain, prepared) = match self.id.kind() {
            _ if self.id.sector_size() < 32 * GIB => (0, 0),
            Kind::Porep => (44, 24),
            Kind::WindowPost => (57, 24),
            Kind::Snap => (33, 20),
            _ => (0, 0),
        };
        if self.prepared { plain + prepared } else { plain }
    }

    fn command(&self) -> String {
        let flag = if self.prepared { " --prepared" } else { "" };
        format!("\n  cuzk params generate {} --dir keys{flag}", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(host_gib: u64, names: &[&str], prepared: bool) -> Option<String> {
        let wanted = |name: &&str| Wanted { id: name.parse().unwrap(), prepared };
        let keys: Vec<_> = names.iter().map(wanted).collect();
        check_within(host_gib * GIB, &keys).err().map(|error| error.to_string())
    }

    #[test]
    fn a_small_host_is_told_what_the_keys_need_and_how_to_use_a_folder() {
        let message = refusal(23, &["porep-32g"], true).unwrap();
        assert!(message.contains("about 76 GiB, and this host has 23 GiB"), "{message}");
        assert!(message.ends_with("cuzk params generate porep-32g --dir keys --prepared"));
        assert!(refusal(64, &["porep-32g", "wpost-32g"], false).is_some());
    }

    #[test]
    fn keys_that_fit_are_made() {
        assert_eq!(refusal(64, &["porep-32g"], false), None);
        assert_eq!(refusal(4, &["porep-2k", "winning-32g"], true), None);
    }
}
