//! Loading what a starting coordinator carries on with.

use std::{collections::BTreeSet, sync::Arc};

use gpusweep_proto::{RunState, millis, timestamp};
use itertools::Itertools;

use super::{
    Result, Store,
    keys::{self, ResultKey, Setting},
    rows::Transaction,
};
use crate::records::{AttemptKind, Contact, Durations, Recovered, RecoveredRun, RunNumber, RunRow, TokenRow};

/// How far back to look for a run whose timings help to order the next.
const MAX_RUNS_SEARCHED: usize = 1000;

impl Store {
    pub(crate) fn recover(&self) -> Result<Recovered> {
        let active = self.active_runs()?.into_iter();
        Ok(Recovered {
            agents: self.rows.all(keys::AGENTS)?,
            pools: self.rows.all(keys::POOLS)?,
            runs: active.map(|row| self.recover_run(row)).collect::<Result<_>>()?,
            leases: self.rows.all(keys::LEASES)?,
            last_lease: self.rows.get(&Setting::LastLease.key())?.unwrap_or(0),
        })
    }

    pub(crate) fn active_runs(&self) -> Result<Vec<RunRow>> {
        self.rows.all(keys::ACTIVE_RUNS)?.into_iter().map(|number| self.run(number)).collect()
    }

    pub(crate) fn tokens(&self) -> Result<Vec<TokenRow>> {
        self.rows.all(keys::TOKENS)
    }

    pub(crate) fn contact(&self) -> Result<Option<Contact>> {
        self.rows.get(&Setting::Contact.key())
    }

    fn recover_run(&self, row: RunRow) -> Result<RecoveredRun> {
        let attempts = self
            .attempts_under(row.number, &keys::attempts(row.number))
            .map(|attempt| attempt.map(|(id, row)| (id.job, row.kind(), row.node)));
        Ok(RecoveredRun {
            plan: Arc::new(self.plan(row.number)?),
            parts: self.parts(row.number)?,
            attempts: attempts.collect::<Result<_>>()?,
            row,
        })
    }

    /// How long each job took in the last finished run of a sweep.
    pub(crate) fn durations(&self, sweep: &str) -> Result<Durations> {
        let mut durations = Durations::new();
        let is_model = |row: &RunRow| row.run.sweep == sweep && row.run.state() == RunState::Finished;
        let mut runs = self.runs_before(RunNumber::MAX).take(MAX_RUNS_SEARCHED);
        let Some(last) = runs.find(|row| row.as_ref().map_or(true, is_model)).transpose()? else {
            return Ok(durations);
        };
        for part in self.parts(last.number)? {
            let known = durations.entry((part.suite, part.target)).or_default();
            for attempt in self.attempts_under(last.number, &keys::attempts_in(last.number, part.number)) {
                let (_, attempt) = attempt?;
                if attempt.kind() == AttemptKind::Settled {
                    known.insert(attempt.job_name, attempt.busy_millis);
                }
            }
        }
        Ok(durations)
    }

    /// The run that `gpusweep run --resume` takes up on a machine, of one sweep or of any.
    pub(crate) fn resumable_run(&self, node: &str, sweep: Option<&str>) -> Result<Option<RunRow>> {
        let Some(last) = self.last_local_run(node, sweep, RunNumber::MAX)? else { return Ok(None) };
        // Retention may have removed the later run that let this one be packed.
        let is_sealed = self.is_given_to_packing(last.number)?;
        Ok((last.run.state() != RunState::Finished && !is_sealed).then_some(last))
    }

    pub(super) fn last_local_run(
        &self,
        node: &str,
        sweep: Option<&str>,
        before: RunNumber,
    ) -> Result<Option<RunRow>> {
        let is_own = |row: &RunRow| {
            row.local_node.as_deref() == Some(node) && sweep.is_none_or(|name| name == row.run.sweep)
        };
        self.runs_before(before).filter_ok(is_own).next().transpose()
    }

    /// Makes the jobs that a run gave up wait again, under a new deadline. What could not be planned stays as it is.
    ///
    /// Only for use before the driver starts.
    pub(crate) fn reopen(&self, mut row: RunRow, now_millis: i64) -> Result<()> {
        let number = row.number;
        // No coordinator could start on a run that is under way and has lost its plan to retention.
        let plan = self.plan(number)?;
        let mut transaction = Transaction::new(&self.rows);
        let mut parts = self.parts(number)?;
        parts.retain(|part| plan.groups[part.group as usize].unavailable.is_none());
        let mut reopened = BTreeSet::new();
        for attempt in self.attempts_under(number, &keys::attempts(number)) {
            let (id, attempt) = attempt?;
            let stopped = parts.iter_mut().find(|part| part.number == id.job.part && part.given_up.is_some());
            if let (AttemptKind::GivenUp, Some(part)) = (attempt.kind(), stopped) {
                part.done -= 1;
                reopened.insert(id.job);
                transaction.remove(keys::attempt(id))?;
            }
        }
        for found in self.rows.prefix(&keys::results(number)) {
            let key = found?.key;
            let job = ResultKey::parse(number, &key)?.job;
            if let Some(part) =
                parts.iter_mut().find(|part| part.number == job.part && reopened.contains(&job))
            {
                part.tally.not_run -= 1;
                transaction.remove(key.to_vec())?;
            }
        }
        for mut part in parts {
            part.given_up = None;
            transaction.put(keys::part(number, part.number), &part)?;
        }

        let allowed = row.run.deadline.map_or(0, millis) - row.run.submitted.map_or(0, millis);
        row.run.deadline = Some(timestamp(now_millis + allowed));
        row.run.set_state(RunState::Waiting);
        (row.run.ended, row.cancelled) = (None, false);
        row.run.unmatched_patterns.clear();
        row.run.vanished.clear();
        transaction.put(keys::active_run(number), &number)?;
        transaction.put(keys::run(number), &row)?;
        transaction.commit()
    }
}
