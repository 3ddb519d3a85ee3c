//! Watches how much memory and disk a command takes.
//!
//! It samples, because `RLIMIT_AS` would refuse the terabytes that GPU runtimes map and never
//! touch, and few sites let an agent make control groups.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use rustix::process::Pid;
use walkdir::{WalkDir, os::unix::MetadataExt};

use super::{tree, wire::Allowance};
use crate::memory::sizes;

/// Most commands are over before their first sample.
const MIN_INTERVAL: Duration = Duration::from_millis(200);

/// A file's times lag behind the clock by up to a tick.
const CLOCK_SLACK: Duration = Duration::from_millis(10);

/// A pause is at least this many times as long as the sample before it took.
const THRIFT: u32 = 50;

pub(super) struct Meter<'a> {
    allowance: Option<&'a Allowance>,
    started: SystemTime,
    pub(super) due: Instant,
}

impl<'a> Meter<'a> {
    pub(super) fn new(allowance: Option<&'a Allowance>) -> Self {
        Self { allowance, started: SystemTime::now() - CLOCK_SLACK, due: Instant::now() + MIN_INTERVAL }
    }

    /// Takes a sample if one is due, and says what the command has too much of.
    pub(super) fn sample(&mut self) -> Option<String> {
        let started = Instant::now();
        if started < self.due {
            return None;
        }
        let excess = self.memory_excess().or_else(|| self.scratch_excess());
        self.due = Instant::now() + MIN_INTERVAL.max(started.elapsed() * THRIFT);
        excess
    }

    fn memory_excess(&self) -> Option<String> {
        let limit = self.allowance?.memory_bytes;
        // While the whole node holds less, there is no need to go through its processes.
        let node = sizes(Path::new("/proc/meminfo"), ["AnonPages", "Shmem"]);
        let may_exceed = node.is_none_or(|[private, shared]| private + shared > limit);
        (may_exceed && tree::descendants().into_iter().map(memory_of).sum::<u64>() > limit)
            .then(|| format!("it took more than {} MiB of memory, the agent's `max_memory_mib`", limit >> 20))
    }

    pub(super) fn scratch_excess(&self) -> Option<String> {
        let Allowance { scratch_bytes: limit, folder, .. } = self.allowance?;
        let files = WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
        // What the job's earlier commands left is not held against this one.
        let files = files.filter(|file| file.modified().is_ok_and(|time| time >= self.started));
        // Each name of a file counts for its share.
        let taken = files.map(|file| file.blocks() * 512 / file.nlink().max(1)).sum::<u64>();
        (taken > *limit).then(|| {
            format!("it left more than {} MiB in its folder, the agent's `max_scratch_mib`", limit >> 20)
        })
    }
}

/// What a process holds that no file backs, with shared pages divided among their users if the
/// kernel tells.
fn memory_of(process: Pid) -> u64 {
    let file = |name| format!("/proc/{}/{name}", process.as_raw_pid());
    let proportional = sizes(file("smaps_rollup").as_ref(), ["Pss_Anon", "Pss_Shmem"]);
    let resident = || sizes(file("status").as_ref(), ["VmRSS"]).map(|[all]| all);
    proportional.map(|[private, shared]| private + shared).or_else(resident).unwrap_or(0)
}
