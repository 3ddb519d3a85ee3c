//! Decides who runs what. It has no clock, randomness, storage or async.
//!
//! The driver calls [`Scheduler::handle`] for each waiting input and then [`Scheduler::advance`]
//! once. It must make the returned records durable before it sends the returned messages or
//! acknowledges an input. Each job of an active run is always in exactly one place: its part's
//! queue, one lease, or settled.

mod conclusion;
mod demand;
mod fleet;
mod leases;
#[cfg(test)]
mod makespan;
mod part;
mod placement;
mod pools;
mod progress;
mod run;
mod settlement;
#[cfg(test)]
mod simulation;
mod stand_ins;
mod targets;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use gpusweep_proto::{Attempt, Heartbeat, Hello, Inventory};

#[cfg(test)]
pub(crate) use self::demand::Presence;
pub(crate) use self::{
    conclusion::Conclusion,
    demand::Situation,
    pools::{Failure, PoolEvent},
};
use self::{fleet::Fleet, leases::Lease, run::ActiveRun};
use crate::records::{
    AttemptId, Durations, JobId, LeaseId, LeaseRow, PartRow, Place, Plan, Record, Recovered, RunNumber,
    RunRow,
};

/// How often leases and deadlines are looked at.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// What a coordinator is started for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// To serve any number of agents.
    Farm,
    /// To run one sweep with the agent of this name, in the same process.
    Local(String),
    /// To answer a query while nothing runs. No time passes for leases and runs.
    Offline,
}

/// The two clocks. Leases follow `uptime`, so that setting the date loses none.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub(crate) wall_millis: i64,
    pub(crate) uptime: Duration,
}

/// One stream of one agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Session {
    pub(crate) agent: String,
    pub(crate) number: u64,
}

#[derive(Debug)]
pub(crate) enum Input {
    Submit {
        row: Box<RunRow>,
        plan: Arc<Plan>,
        durations: Durations,
    },
    Cancel {
        run: RunNumber,
        reason: String,
    },
    Hello(Session, Box<Hello>),
    Heartbeat(Session, Heartbeat),
    Inventory(Session, Inventory),
    Goodbye(Session),
    Disconnected(Session),
    Attempts(Vec<(AttemptId, Attempt)>),
    Retire(String),
    Pool(String, PoolEvent),
    /// No pilot is wanted any more.
    ClosePools,
    /// With no reason, the agent or pool is resumed.
    Drain {
        agent: String,
        reason: Option<String>,
    },
    /// Try these jobs again, where each failed and somewhere else.
    Confirm {
        run: RunNumber,
        failures: Vec<(JobId, Place)>,
    },
    /// A run whose jobs are done has been reviewed, and ends.
    Conclude(RunNumber, Conclusion),
}

/// Why an input changed nothing.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("another agent called `{0}` is connected; give this one a --name of its own")]
    NameTaken(String),
    #[error("no agent is called `{0}`; `gpusweep agents` lists them")]
    NoSuchAgent(String),
    #[error("agent `{0}` is connected; stop it first")]
    StillConnected(String),
    #[error("no coordinator is running on this state folder; start one, or use `gpusweep run`")]
    NoCoordinator,
    #[error("the run still has jobs to do")]
    NotDone,
    #[error("this pilot is no longer wanted")]
    NotWanted,
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Welcome {
        heartbeat: Duration,
    },
    Grant(Box<Grant>),
    Drop(Vec<LeaseId>),
    /// A newer stream of the same agent has replaced this one.
    Close,
}

/// A new lease. It shares the plan, so that the driver copies no job.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) lease: LeaseRow,
    pub(crate) run_id: String,
    pub(crate) seed: u32,
    pub(crate) plan: Arc<Plan>,
    pub(crate) part: PartRow,
}

/// What to write, and what to send once that is done.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub(crate) records: Vec<Record>,
    pub(crate) messages: Vec<(Session, Message)>,
    /// A run has finished its jobs, or has ended.
    pub(crate) milestone: bool,
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    mode: Mode,
    lease_time: Duration,
    fleet: Fleet,
    runs: BTreeMap<RunNumber, ActiveRun>,
    leases: BTreeMap<LeaseId, Lease>,
    last_lease: LeaseId,
    /// The agents that may have room for something that is waiting.
    hungry: Hungry,
    next_check: Duration,
    effects: Effects,
}

#[derive(Debug)]
enum Hungry {
    These(BTreeSet<String>),
    All,
}

impl Scheduler {
    /// Carries on from stored state. Each lease gets its full time again.
    pub(crate) fn new(mode: Mode, lease_time: Duration, stored: Recovered, now: Now) -> Self {
        let runs = stored.runs.into_iter().map(|run| (run.row.number, ActiveRun::recover(run))).collect();
        let mut scheduler = Self {
            mode,
            lease_time,
            fleet: Fleet::new(stored.agents, stored.pools),
            runs,
            leases: BTreeMap::new(),
            last_lease: stored.last_lease,
            hungry: Hungry::All,
            next_check: now.uptime,
            effects: Effects::default(),
        };
        scheduler.recover_leases(stored.leases, now);
        scheduler
    }

    pub(crate) fn handle(&mut self, now: Now, input: Input) -> Result<(), Refusal> {
        match input {
            Input::Submit { row, plan, durations } => self.on_submit(*row, plan, durations)?,
            Input::Cancel { run, reason } => self.on_cancel(now, run, &reason),
            Input::Hello(session, hello) => self.on_hello(now, session, *hello)?,
            Input::Heartbeat(session, heartbeat) => self.on_heartbeat(now, &session, &heartbeat),
            Input::Inventory(session, inventory) => self.on_inventory(&session, inventory),
            Input::Goodbye(session) => self.on_goodbye(now, &session),
            Input::Disconnected(session) => self.on_disconnected(&session),
            Input::Attempts(attempts) => {
                attempts.into_iter().for_each(|(id, attempt)| self.on_attempt(now, id, attempt))
            }
            Input::Retire(name) => self.on_retire(now, name)?,
            Input::Pool(name, event) => self.on_pool_event(now, &name, event)?,
            Input::ClosePools => self.on_close_pools(),
            Input::Drain { agent, reason } => self.on_drain(agent, reason)?,
            Input::Confirm { run, failures } => self.on_confirm(run, failures),
            Input::Conclude(run, conclusion) => self.on_conclude(run, conclusion)?,
        }
        Ok(())
    }

    /// Lets time pass, hands out work and settles what was given up.
    pub(crate) fn advance(&mut self, now: Now) -> Effects {
        if self.mode != Mode::Offline {
            if now.uptime >= self.next_check {
                self.next_check = now.uptime + CHECK_INTERVAL;
                self.expire_leases(now);
                self.expire_runs(now);
            }
            self.match_targets(now);
            self.place(now);
        }
        self.wind_up_runs(now);
        mem::take(&mut self.effects)
    }

    /// The uptime at which to call [`Scheduler::advance`] even if no input comes.
    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        if self.runs.values().any(ActiveRun::has_jobs_to_give_up) {
            return Some(Duration::ZERO);
        }
        (self.mode != Mode::Offline && !self.runs.is_empty()).then_some(self.next_check)
    }

    fn write(&mut self, record: Record) {
        self.effects.records.push(record);
    }

    /// Sends a message if the agent is connected. Heartbeats repair what it misses.
    fn send(&mut self, agent: &str, message: Message) {
        if let Some(session) = self.fleet.session_of(agent) {
            self.effects.messages.push((session, message));
        }
    }
}

impl Hungry {
    fn add(&mut self, agent: &str) {
        if let Self::These(agents) = self {
            agents.insert(agent.to_owned());
        }
    }
}
