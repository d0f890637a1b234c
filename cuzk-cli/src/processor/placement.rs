//! The CPUs and NUMA node that Damocles gives a processor, which must apply them itself.

#![allow(unsafe_code)]

use std::{env, io};

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::terminal::note;

/// The most nodes that Linux is built for.
const MAX_NODES: usize = 1024;

/// A setting that cannot be applied costs speed and no proof, so it gets only a warning.
pub fn apply() {
    let set = |variable: &str, apply: fn(&str) -> Result<()>| {
        let value = env::var(variable).ok().filter(|value| !value.trim().is_empty());
        if let Some(Err(cause)) = value.as_deref().map(apply) {
            note(format_args!("warning: {variable} is not applied: {cause}"));
        }
    };
    // Damocles's own processors make a cgroup for this, which needs root. Affinity does not.
    set("VC_CG_CPUSET", |list| Ok(sched_setaffinity(None, &cpus(list)?)?));
    set("VENUS_WORKER_NUMA_PREFERRED", |node| prefer_node(node.trim().parse()?));
}

/// Reads a list such as `0-3,8`.
fn cpus(list: &str) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.trim().parse()?, last.trim().parse()?);
        ensure!(first <= last && last < CpuSet::MAX_CPU, "{range:?} is not a range of CPUs");
        (first..=last).for_each(|cpu| set.set(cpu));
    }
    Ok(set)
}

fn prefer_node(node: usize) -> Result<()> {
    ensure!(node < MAX_NODES, "there is no node {node}");
    let mut mask = [0u64; MAX_NODES / 64];
    mask[node / 64] = 1 << (node % 64);
    // SAFETY: the kernel only reads the mask, and one bit fewer than it is told that there are.
    let status = unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, mask.as_ptr(), MAX_NODES + 1)
    };
    ensure!(status == 0, io::Error::last_os_error());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_cpus_is_read_as_a_cgroup_reads_it() {
        let set = cpus("0-2, 5,7-7\n").unwrap();
        assert!((0..64).filter(|&cpu| set.is_set(cpu)).eq([0, 1, 2, 5, 7]));
        assert!(["3-1", "a", "1,", "0-99999"].iter().all(|list| cpus(list).is_err()));
    }
}
