//! The scheduler's rules, one scenario each.

use std::{sync::Arc, time::Duration};

use gpusweep_proto::{
    Attempt, Case, CaseResult, Heartbeat, HeldLease, Hello, Inventory, Job, Offer, Outcome, Run,
    SuiteSettings, ToolchainKind, timestamp,
};

use super::*;
use crate::records::{AttemptKind, Group, JobId, PilotRow};

pub(super) const LEASE_TIME: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(3600);

/// An OpenACC offer for each `TARGET` or `TARGET: problem`.
pub(super) fn inventory(cpu_slots: u32, offers: &[&str]) -> Inventory {
    let offer = |text: &&str| {
        let (target, problem) = text.split_once(": ").unwrap_or((text, ""));
        let kind = if target.ends_with("nvcc") { ToolchainKind::Kernel } else { ToolchainKind::Openacc };
        Offer { target: target.into(), kind: kind.into(), problem: problem.into(), ..Offer::default() }
    };
    Inventory { cpu_slots, offers: offers.iter().map(offer).collect(), gpus: Vec::new() }
}

/// A run of one case for each duration, named by its index.
pub(super) fn submission(
    number: RunNumber,
    targets: &[&str],
    millis: impl IntoIterator<Item = u32>,
) -> Input {
    let job = |(index, expected_millis): (usize, u32)| Job {
        name: index.to_string(),
        cases: vec![Case { name: index.to_string(), ..Case::default() }],
        expected_millis,
        ..Job::default()
    };
    let group = Group {
        suite: SuiteSettings { name: "suite".into(), ..SuiteSettings::default() },
        toolchain: ToolchainKind::Openacc.into(),
        targets: targets.iter().map(ToString::to_string).collect(),
        jobs: millis.into_iter().enumerate().map(job).collect(),
        ..Group::default()
    };
    let run = Run {
        id: format!("run{number}"),
        deadline: Some(timestamp(DEADLINE.as_millis() as i64)),
        ..Run::default()
    };
    let row = RunRow { number, run, ..RunRow::default() };
    Input::Submit {
        row: row.into(),
        plan: Arc::new(Plan { groups: vec![group], ..Plan::default() }),
        durations: Durations::new(),
    }
}

pub(super) fn attempt(case: u32, outcome: Outcome) -> Attempt {
    let result = CaseResult { case: case.to_string(), outcome: outcome.into(), ..CaseResult::default() };
    Attempt { results: vec![result], busy_millis: 1000, ..Attempt::default() }
}

pub(super) fn attempts_of(grant: &Grant) -> impl Iterator<Item = AttemptId> {
    let lease = &grant.lease;
    lease
        .jobs
        .iter()
        .map(|&index| AttemptId { job: JobId { run: lease.run, part: lease.part, index }, lease: lease.id })
}

/// Ends the runs whose jobs are done, as their review would.
pub(super) fn conclude_all(scheduler: &mut Scheduler) {
    for (row, _) in scheduler.awaiting_review() {
        let input = Input::Conclude(row.number, Conclusion::default());
        scheduler.handle(Now::default(), input).expect("its jobs are done");
    }
}

struct Farm {
    scheduler: Scheduler,
    now: Now,
    sessions: u64,
    /// The jobs that have been granted since this was last emptied, with their agents.
    granted: Vec<(String, AttemptId)>,
    results: Vec<CaseResult>,
    late: usize,
    concludes: bool,
}

impl Farm {
    fn new(mode: Mode) -> Self {
        let scheduler = Scheduler::new(mode, LEASE_TIME, Recovered::default(), Now::default());
        Self {
            scheduler,
            now: Now::default(),
            sessions: 0,
            granted: Vec::new(),
            results: Vec::new(),
            late: 0,
            concludes: true,
        }
    }

    fn feed(&mut self, input: Input) {
        self.scheduler.handle(self.now, input).unwrap();
        self.wait(Duration::ZERO);
    }

    fn wait(&mut self, time: Duration) {
        self.now = Now {
            wall_millis: self.now.wall_millis + time.as_millis() as i64,
            uptime: self.now.uptime + time,
        };
        let Effects { records, messages, .. } = self.scheduler.advance(self.now);
        if self.concludes {
            conclude_all(&mut self.scheduler);
        }
        for record in records {
            if let Record::Attempt(_, attempt) = record {
                self.late += usize::from(attempt.row.kind() == AttemptKind::Late);
                self.results.extend(attempt.results);
            }
        }
        for (session, message) in messages {
            if let Message::Grant(grant) = message {
                self.granted.extend(attempts_of(&grant).map(|id| (session.agent.clone(), id)));
            }
        }
    }

    fn join(&mut self, name: &str, slots: u32, offers: &[&str]) -> Session {
        self.sessions += 1;
        let session = Session { agent: name.into(), number: self.sessions };
        let hello =
            Hello { instance: name.into(), inventory: Some(inventory(slots, offers)), ..Hello::default() };
        self.feed(Input::Hello(session.clone(), hello.into()));
        session
    }

    fn running(&mut self, session: &Session, id: AttemptId) {
        let leases = vec![HeldLease { lease: id.lease, running: vec![id.job.index] }];
        self.feed(Input::Heartbeat(session.clone(), Heartbeat { leases }));
    }

    fn finish(&mut self, id: AttemptId, outcome: Outcome) {
        self.feed(Input::Attempts(vec![(id, attempt(id.job.index, outcome))]));
    }

    fn pass_everything(&mut self) {
        while let Some((_, id)) = self.granted.pop() {
            self.finish(id, Outcome::Passed);
        }
    }

    fn waiting(&self) -> Vec<(String, String)> {
        let parts = self.scheduler.active_run(self.now, 1).unwrap().parts;
        parts.into_iter().map(|part| (part.target, part.waiting)).collect()
    }

    /// Each result as `TARGET outcome cause`, sorted.
    fn outcomes(&self) -> Vec<String> {
        let line = |result: &CaseResult| {
            let cause = result.reason.split(':').next().unwrap_or_default();
            format!("{} {} {cause}", result.target, result.outcome()).trim_end().to_owned()
        };
        itertools::sorted(self.results.iter().map(line)).collect()
    }
}

#[test]
fn each_job_runs_once_on_each_target() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["h100/gcc", "h100/nvcc"]);
    farm.join("b", 1, &["h100/gcc"]);
    farm.join("c", 1, &["mi210/gcc"]);
    farm.feed(submission(1, &[], [1000]));
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["h100/gcc passed", "mi210/gcc passed"]);
    assert!(farm.scheduler.active_run(farm.now, 1).is_none());
}

#[test]
fn a_run_waits_for_the_first_agent() {
    let mut farm = Farm::new(Mode::Farm);
    farm.feed(submission(1, &[], [1000]));
    assert!(farm.waiting()[0].1.starts_with("no agent"));
    farm.join("a", 1, &["h100/gcc", "h100/nvhpc"]);
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["h100/gcc passed", "h100/nvhpc passed"]);
}

#[test]
fn a_sweep_that_asks_for_a_gpu_never_gets_the_host() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &["h100"], [1000]));
    assert_eq!(farm.waiting()[0].1, "no such target: nothing matches `h100`; this suite can run on host/gcc");
    farm.wait(DEADLINE);
    assert_eq!(farm.outcomes(), ["h100 not run no such target"]);
}

#[test]
fn a_pattern_for_another_suites_toolchain_is_no_gap() {
    let mut farm = Farm::new(Mode::Farm);
    farm.feed(submission(1, &["h100/gcc", "h100/nvcc"], [1000]));
    farm.join("a", 1, &["h100/gcc", "h100/nvcc"]);
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["h100/gcc passed"]);
    assert!(farm.scheduler.active_run(farm.now, 1).is_none());
}

#[test]
fn a_dead_nodes_target_is_missed_aloud_until_it_is_retired() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    let dead = farm.join("b", 1, &["h100/gcc"]);
    farm.feed(Input::Disconnected(dead));
    farm.feed(submission(1, &[], [1000]));
    farm.pass_everything();
    assert_eq!(
        farm.waiting()[0],
        ("h100/gcc".into(), "no agent: b has this target but is not connected".into())
    );
    farm.feed(Input::Retire("b".into()));
    farm.feed(submission(2, &[], [1000]));
    farm.pass_everything();
    assert!(farm.scheduler.active_run(farm.now, 2).is_none());
}

#[test]
fn an_unusable_toolchain_counts_only_where_none_works() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["h100/gcc: cannot offload", "h100/nvhpc"]);
    farm.join("b", 1, &["a100/gcc: cannot offload"]);
    farm.feed(submission(1, &[], [1000]));
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["a100/gcc not run target unusable", "h100/nvhpc passed"]);
}

#[test]
fn a_local_run_stays_incomplete_for_as_long_as_its_gpu_is_gone() {
    let mut farm = Farm::new(Mode::Local("here".into()));
    let session = farm.join("here", 1, &["h100/gcc"]);
    farm.feed(Input::Goodbye(session));
    for night in 1..=2 {
        farm.results.clear();
        farm.feed(submission(night, &[], [1000]));
        let session = farm.join("here", 1, &["host/gcc"]);
        farm.pass_everything();
        assert_eq!(farm.outcomes(), ["h100/gcc not run target gone", "host/gcc passed"]);
        farm.feed(Input::Goodbye(session));
    }
}

#[test]
fn the_longest_jobs_go_first_and_to_different_agents() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.join("b", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000, 9000, 2000, 8000]));
    let granted: Vec<_> = farm.granted.iter().map(|(agent, id)| (agent.as_str(), id.job.index)).collect();
    assert_eq!(granted, [("a", 1), ("b", 3)]);
}

#[test]
fn tiny_jobs_come_in_large_shards_once_one_has_proved_tiny() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 2, &["host/gcc"]);
    farm.feed(submission(1, &[], [10; 1000]));
    assert_eq!(farm.granted.len(), 4);
    let (_, first) = farm.granted.remove(0);
    farm.feed(Input::Attempts(vec![(first, Attempt { busy_millis: 10, ..attempt(0, Outcome::Passed) })]));
    assert_eq!(farm.granted.len(), 100);
    assert!(farm.granted.iter().all(|(_, id)| id.lease <= 2));
}

#[test]
fn a_small_run_is_not_starved_by_a_large_one() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000; 100]));
    farm.feed(submission(2, &[], [1000]));
    let (_, first) = farm.granted[0];
    farm.finish(first, Outcome::Passed);
    assert_eq!(farm.granted.last().unwrap().1.job.run, 2);
}

#[test]
fn a_failure_is_never_retried_and_a_repeat_settles_nothing() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000]));
    let (_, id) = farm.granted.remove(0);
    farm.finish(id, Outcome::Failed);
    farm.finish(id, Outcome::Passed);
    assert!(farm.granted.is_empty());
    assert_eq!((farm.outcomes(), farm.late), (vec!["host/gcc failed".to_owned()], 1));
}

#[test]
fn a_silent_agents_job_moves_elsewhere_and_its_late_result_settles_nothing() {
    let mut farm = Farm::new(Mode::Farm);
    let silent = farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000]));
    farm.join("b", 1, &["host/gcc"]);
    let (_, first) = farm.granted.remove(0);
    farm.running(&silent, first);
    farm.wait(LEASE_TIME);
    assert_eq!(farm.granted[0].0, "b");
    farm.finish(first, Outcome::Failed);
    farm.pass_everything();
    assert_eq!((farm.outcomes(), farm.late), (vec!["host/gcc passed".to_owned()], 1));
}

#[test]
fn a_job_that_kills_its_agent_is_given_up_and_its_neighbour_is_not() {
    let mut farm = Farm::new(Mode::Farm);
    farm.feed(submission(1, &[], [2000, 1000]));
    for _ in 0..settlement::MAX_FAULTS {
        let session = farm.join("a", 1, &["host/gcc"]);
        let killer = farm.granted.iter().rfind(|(_, id)| id.job.index == 0).unwrap().1;
        farm.running(&session, killer);
        farm.feed(Input::Disconnected(session));
        farm.granted.clear();
    }
    farm.join("a", 1, &["host/gcc"]);
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["host/gcc not run farm fault", "host/gcc passed"]);
}

#[test]
fn a_case_without_a_verdict_is_not_run_and_the_worse_of_two_stands() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000]));
    let mut twice = attempt(7, Outcome::Crashed);
    twice.results.extend(attempt(7, Outcome::Passed).results);
    farm.feed(Input::Attempts(vec![(farm.granted[0].1, twice)]));
    assert_eq!(farm.outcomes(), ["host/gcc crashed", "host/gcc not run no verdict"]);
}

#[test]
fn a_namesake_is_refused_while_the_first_is_connected() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &[]);
    let hello = Hello { instance: "another process".into(), ..Hello::default() };
    let refused =
        farm.scheduler.handle(farm.now, Input::Hello(Session { agent: "a".into(), number: 9 }, hello.into()));
    assert_eq!(refused, Err(Refusal::NameTaken("a".into())));
}

#[test]
fn a_new_failure_is_tried_again_here_and_elsewhere_and_stays_a_failure() {
    let mut farm = Farm { concludes: false, ..Farm::new(Mode::Farm) };
    farm.join("a", 4, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000]));
    farm.join("b", 4, &["host/gcc"]);
    let (_, failed) = farm.granted.remove(0);
    farm.finish(failed, Outcome::Failed);
    farm.feed(Input::Confirm {
        run: 1,
        failures: vec![(failed.job, Place { node: "a".into(), gpu: String::new() })],
    });
    let agents = itertools::sorted(farm.granted.iter().map(|(agent, _)| agent.as_str())).collect::<String>();
    assert_eq!(agents, "aaabbb");
    assert!(farm.scheduler.awaiting_review().is_empty());
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["host/gcc failed"]);
    assert_eq!(farm.scheduler.awaiting_review().len(), 1);
}

impl Farm {
    /// With a pool of `h100/gcc` whose pilots hold 26 jobs and work for ten minutes.
    fn with_pool() -> Self {
        let mut farm = Self::new(Mode::Farm);
        let pool = "name = 'pool'\nmodel = 'h100'\nopenacc = 'gcc'\ncpus = 1\ntime_limit = '690s'";
        farm.scheduler.open_pools([&toml::from_str(pool).expect("it is a pool")]);
        farm
    }

    fn tell_pool(&mut self, event: PoolEvent) {
        self.feed(Input::Pool("pool".into(), event));
    }

    fn submit_pilot(&mut self, name: &str) {
        self.tell_pool(PoolEvent::Planned(PilotRow { name: name.into(), ..PilotRow::default() }));
    }

    fn join_as_pilot(&mut self, name: &str, millis_left: u64) -> Session {
        self.submit_pilot(name);
        self.sessions += 1;
        let session = Session { agent: name.into(), number: self.sessions };
        let pilot = Some(gpusweep_proto::Pilot { name: name.into(), node: "node".into(), millis_left });
        let hello = Hello { pilot, inventory: Some(inventory(2, &["h100/gcc"])), ..Hello::default() };
        self.feed(Input::Hello(session.clone(), hello.into()));
        session
    }

    fn situation(&self) -> Situation {
        self.scheduler.situations(self.now).remove(0)
    }
}

#[test]
fn a_pool_is_asked_only_for_what_it_can_run_and_no_agent_has_taken() {
    let mut farm = Farm::with_pool();
    farm.feed(submission(1, &[], [1000; 28].into_iter().chain([601_000; 30])));
    assert_eq!(farm.outcomes(), ["h100/gcc not run too long"; 30]);
    assert_eq!(farm.situation().demand.pilots, 2);
    farm.join_as_pilot("pilot", 600_000);
    assert_eq!(farm.situation().demand.pilots, 1);
    farm.feed(submission(2, &["mi210"], [1000; 100]));
    farm.pass_everything();
    assert!(!farm.situation().is_needed);
}

#[test]
fn a_pilot_passes_over_the_jobs_that_would_outlast_it() {
    let mut farm = Farm::with_pool();
    farm.join_as_pilot("old", 60_000);
    farm.feed(submission(1, &[], [1000, 300_000]));
    farm.pass_everything();
    assert_eq!(farm.outcomes(), ["h100/gcc passed"]);
    assert_eq!(farm.situation().demand.pilots, 1);
    farm.join_as_pilot("new", 600_000);
    assert_eq!(farm.granted[0].0, "new");
}

#[test]
fn a_job_that_keeps_outlasting_its_pilots_is_given_up_and_they_do_not_linger() {
    let mut farm = Farm::with_pool();
    farm.feed(submission(1, &[], [1000]));
    for name in ["first", "second", "third"] {
        let session = farm.join_as_pilot(name, 20_000);
        let (_, id) = farm.granted.pop().unwrap();
        farm.running(&session, id);
        farm.wait(Duration::from_secs(20));
        farm.feed(Input::Goodbye(session));
    }
    assert_eq!(farm.outcomes(), ["h100/gcc not run farm fault"]);
    assert!(farm.scheduler.fleet.agents.is_empty());
}

#[test]
fn pilots_that_fail_together_count_once_and_the_back_off_shows() {
    let mut farm = Farm::with_pool();
    farm.feed(submission(1, &[], [1000]));
    for name in ["a", "b", "c", "d", "e"] {
        farm.submit_pilot(name);
        let failure = Some(Failure { node: String::new(), reason: "no account".into() });
        farm.tell_pool(PoolEvent::Ended { pilot: name.into(), failure });
    }
    assert_eq!(
        farm.waiting()[0].1,
        "no pilot: in pool pool, the next try is at 1970-01-01T00:00:30Z: no account"
    );
    assert_eq!(farm.situation().allowance, 0);
    farm.wait(Duration::from_secs(30));
    assert_eq!(farm.situation().allowance, 1);
    farm.feed(Input::Drain { agent: "pool".into(), reason: None });
    assert_eq!(farm.situation().allowance, usize::MAX);
}

#[test]
fn a_closed_pool_takes_no_pilot_that_was_decided_on_before() {
    let mut farm = Farm::with_pool();
    farm.feed(Input::ClosePools);
    let planned = Input::Pool("pool".into(), PoolEvent::Planned(PilotRow::default()));
    assert_eq!(farm.scheduler.handle(farm.now, planned), Err(Refusal::NotWanted));
}

#[test]
fn a_run_of_many_parts_is_given_up_in_small_transactions() {
    let mut farm = Farm::new(Mode::Farm);
    farm.feed(submission(1, &["a", "b", "c", "d"], [1000; 400]));
    farm.feed(Input::Cancel { run: 1, reason: "cancelled".into() });
    let mut totals = vec![farm.results.len()];
    while farm.scheduler.next_deadline().is_some() {
        farm.wait(Duration::ZERO);
        totals.push(farm.results.len());
    }
    assert_eq!(totals, [500, 1000, 1500, 1600]);
}

#[test]
fn the_time_left_is_not_guessed_from_the_first_few_jobs() {
    let mut farm = Farm::new(Mode::Farm);
    farm.join("a", 1, &["host/gcc"]);
    farm.feed(submission(1, &[], [1000; 100]));
    let estimates = (0..50).map(|_| {
        farm.wait(Duration::from_millis(100));
        let (_, id) = farm.granted.remove(0);
        farm.finish(id, Outcome::Passed);
        farm.scheduler.active_run(farm.now, 1).unwrap().seconds_left
    });
    let estimates: Vec<_> = estimates.collect();
    assert_eq!((&estimates[..9], estimates[49]), (&[None; 9][..], Some(5.0)));
}
