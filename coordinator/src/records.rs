//! What the coordinator remembers. These messages are store format 1: add fields, never reuse a tag.

mod attempts;
mod fleet;
mod plan;
mod runs;
mod services;

use std::collections::HashMap;

use gpusweep_proto::Comparison;
use prost::Message;

pub(crate) use self::{
    attempts::{AttemptKind, AttemptRecord, AttemptRow, ResultRow, Span, Verdict, VerdictRow},
    fleet::{AgentRow, Allocation, PilotRow, PoolRow},
    plan::{Channel, Group, Misfits, Plan, Recipient, Spread, WHOLE_SUITE},
    runs::{LeaseRow, PartRow, Place, RunRow},
    services::{Contact, LetterRow, ScheduleRow, TokenRow},
};

/// A run's place in the order of submission.
pub(crate) type RunNumber = u64;

/// Never reused. Leases count from 1.
pub(crate) type LeaseId = u64;

/// One job of one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId {
    pub(crate) run: RunNumber,
    pub(crate) part: u32,
    /// Its place in its part's group.
    pub(crate) index: u32,
}

/// One try at a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttemptId {
    pub(crate) job: JobId,
    /// Zero if the job was given up.
    pub(crate) lease: LeaseId,
}

/// What makes two results those of the same case.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Message)]
pub(crate) struct CaseKey {
    #[prost(string, tag = "1")]
    pub(crate) suite: String,
    #[prost(string, tag = "2")]
    pub(crate) case: String,
    #[prost(string, tag = "3")]
    pub(crate) target: String,
    /// Empty unless the sweep runs on each node or GPU.
    #[prost(string, tag = "4")]
    pub(crate) place: String,
}

/// How many milliseconds each job took last time, by suite and target and then by name.
pub(crate) type Durations = HashMap<(String, String), HashMap<String, u32>>;

/// One change to what is remembered.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    Run(RunRow),
    Part(RunNumber, PartRow),
    PartRemoved(RunNumber, u32),
    Agent(AgentRow),
    AgentRemoved(String),
    Pool(PoolRow),
    Lease(LeaseRow),
    LeaseEnded(LeaseId),
    Attempt(AttemptId, Box<AttemptRecord>),
    Token(TokenRow),
    TokenRevoked(String),
    Contact(Contact),
    Schedule(Box<ScheduleRow>),
    ScheduleRemoved(String),
    /// A run's review is in its files, and its ledger is now that of the named sweep.
    Review(RunNumber, String, Comparison),
    Letter(LetterRow),
    LetterDone(RunNumber, u32),
}

/// What the scheduler starts from.
#[derive(Debug, Default)]
pub(crate) struct Recovered {
    pub(crate) agents: Vec<AgentRow>,
    pub(crate) pools: Vec<PoolRow>,
    pub(crate) runs: Vec<RecoveredRun>,
    pub(crate) leases: Vec<LeaseRow>,
    pub(crate) last_lease: LeaseId,
}

/// A run that has not ended.
#[derive(Debug)]
pub(crate) struct RecoveredRun {
    pub(crate) row: RunRow,
    pub(crate) plan: std::sync::Arc<Plan>,
    pub(crate) parts: Vec<PartRow>,
    /// Each attempt so far, with its agent.
    pub(crate) attempts: Vec<(JobId, AttemptKind, String)>,
}

/// Names a message by its content, in 64 bits.
pub(crate) fn fingerprint(message: &impl Message) -> u64 {
    let digest = gpusweep_shared::digest::Digest::of(message.encode_to_vec());
    u64::from_be_bytes(std::array::from_fn(|byte| digest.0[byte]))
}
