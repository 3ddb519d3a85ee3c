//! What a run has to do, and who hears of it.

use gpusweep_proto::{Job, SuiteSettings, ToolchainKind};
use prost::{Enumeration, Message};

use super::CaseKey;

/// The name of the one case of a suite that could not be planned.
pub(crate) const WHOLE_SUITE: &str = "*";

/// What a run has to do on each of its targets. It never changes, and lives in a file.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Plan {
    #[prost(message, repeated, tag = "1")]
    pub(crate) groups: Vec<Group>,
    /// The text of the expected-failures file.
    #[prost(string, tag = "2")]
    pub(crate) expected: String,
    /// The most jobs to confirm.
    #[prost(uint32, tag = "3")]
    pub(crate) confirm: u32,
    #[prost(message, repeated, tag = "4")]
    pub(crate) recipients: Vec<Recipient>,
    // Tags 5 and 16 are taken in stored plans.
    /// The sweep's `deadline`. A scheduled run may get less.
    #[prost(int64, tag = "17")]
    pub(crate) allowed_millis: i64,
    #[prost(message, repeated, tag = "18")]
    pub(crate) misfits: Vec<Misfits>,
    /// The earlier results that a rerun is to repeat.
    #[prost(message, repeated, tag = "19")]
    pub(crate) awaited: Vec<CaseKey>,
}

/// Patterns of `only` that fit no planned case.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Misfits {
    /// Without it, they may be meant for any suite.
    #[prost(string, optional, tag = "1")]
    pub(crate) suite: Option<String>,
    /// Those that name no program whose cases are yet to be listed.
    #[prost(string, repeated, tag = "2")]
    pub(crate) hopeless: Vec<String>,
    /// The others, on which the results decide.
    #[prost(string, repeated, tag = "3")]
    pub(crate) unproven: Vec<String>,
}

impl Misfits {
    pub(crate) fn concern(&self, suite: &str) -> bool {
        self.suite.as_ref().is_none_or(|own| own == suite)
    }
}

impl Plan {
    /// The jobs that these patterns may be meant for.
    pub(crate) fn jobs_for<'p>(&'p self, misfits: &'p Misfits) -> impl Iterator<Item = &'p Job> + Clone {
        self.groups.iter().filter(|group| misfits.concern(&group.suite.name)).flat_map(|group| &group.jobs)
    }

    /// Whether it lacks a suite or a file. Then any pattern may have had a case, and the run is incomplete anyway.
    pub(crate) fn has_unknown_cases(&self) -> bool {
        self.groups.iter().any(|group| group.unavailable.is_some())
    }

    pub(crate) fn has_suite(&self, name: &str) -> bool {
        self.groups.iter().any(|group| group.suite.name == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Spread {
    Target = 0,
    Node = 1,
    Gpu = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum Channel {
    Json = 0,
    Chat = 1,
    Command = 2,
}

/// Someone who hears of runs.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct Recipient {
    #[prost(enumeration = "Channel", tag = "1")]
    pub(crate) channel: i32,
    /// A webhook's address, which is a secret, or a command's words.
    #[prost(string, repeated, tag = "2")]
    pub(crate) address: Vec<String>,
    /// Where a command runs.
    #[prost(string, tag = "3")]
    pub(crate) folder: String,
    #[prost(bool, tag = "4")]
    pub(crate) only_news: bool,
}

impl std::fmt::Debug for Recipient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.channel())
    }
}

/// The jobs of one suite that need one kind of toolchain.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Group {
    #[prost(message, required, tag = "1")]
    pub(crate) suite: SuiteSettings,
    #[prost(enumeration = "ToolchainKind", tag = "2")]
    pub(crate) toolchain: i32,
    /// Patterns. None means every suitable target.
    #[prost(string, repeated, tag = "3")]
    pub(crate) targets: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    pub(crate) jobs: Vec<Job>,
    #[prost(enumeration = "Spread", tag = "5")]
    pub(crate) spread: i32,
    /// Why its cases cannot be run on any target. Its jobs only name them.
    #[prost(string, optional, tag = "6")]
    pub(crate) unavailable: Option<String>,
}
