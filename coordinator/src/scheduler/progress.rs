//! What happens to runs up to their last job: submission, changes of the fleet, cancellation and deadlines.

use std::{mem, sync::Arc};

use gpusweep_proto::{Run, RunPart, RunState, millis};

use super::{
    Hungry, Mode, Now, Refusal, Scheduler,
    fleet::{Agent, Obstacle},
    leases::Loss,
    part::Part,
    run::ActiveRun,
};
use crate::records::{Durations, Plan, Record, RunNumber, RunRow};

/// The most jobs that one transaction gives up, so that heartbeats and queries get their turn.
const GIVE_UP_BATCH: usize = 500;

impl Scheduler {
    pub(super) fn on_submit(
        &mut self,
        mut row: RunRow,
        plan: Arc<Plan>,
        durations: Durations,
    ) -> Result<(), Refusal> {
        row.local_node = match &self.mode {
            Mode::Farm => None,
            Mode::Local(node) => Some(node.clone()),
            Mode::Offline => return Err(Refusal::NoCoordinator),
        };
        row.run.set_state(RunState::Waiting);
        self.write(Record::Run(row.clone()));
        let mut run = ActiveRun::new(row, plan, durations);
        run.match_targets(&self.fleet, &mut self.effects.records);
        self.runs.insert(run.row.number, run);
        self.fleet.changed = true;
        self.hungry = Hungry::All;
        Ok(())
    }

    /// Whether a run has neither ended nor been cancelled.
    pub(crate) fn is_under_way(&self, number: RunNumber) -> bool {
        self.runs.get(&number).is_some_and(|run| !run.row.cancelled)
    }

    pub(super) fn on_cancel(&mut self, now: Now, number: RunNumber, reason: &str) {
        self.release_leases_in(now, number);
        if let Some(run) = self.runs.get_mut(&number) {
            run.parts.values_mut().for_each(|part| part.give_up(reason));
            run.row.cancelled = true;
            self.effects.records.push(Record::Run(run.row.clone()));
        }
    }

    pub(super) fn expire_runs(&mut self, now: Now) {
        let is_due = |run: &&ActiveRun| {
            run.row.run.deadline.is_some_and(|deadline| millis(deadline) <= now.wall_millis)
        };
        let due: Vec<_> = self.runs.values().filter(is_due).map(|run| run.row.number).collect();
        for number in due {
            self.release_leases_in(now, number);
            if let Some(run) = self.runs.get_mut(&number) {
                let late = || "deadline: the run's time was up first".to_owned();
                run.give_up_parts(&self.fleet, |waiting| Some(waiting.unwrap_or_else(late)));
            }
        }
    }

    /// Gives up the parts that only a retired agent could have run.
    pub(super) fn give_up_without(&mut self, retired: &Agent) {
        for run in self.runs.values_mut() {
            let has = |agent: &Agent, part: &Part| {
                agent.obstacle(&run.row, &part.row) != Some(Obstacle::NotOffered)
            };
            let stranded = run.parts.values_mut().filter(|part| {
                has(retired, part)
                    && self.fleet.why_no_pilot(&run.row, &part.row).is_none()
                    && !self.fleet.agents.values().any(|agent| has(agent, part))
            });
            stranded.for_each(|part| part.give_up(&format!("no agent: {} was retired", retired.row.name)));
        }
    }

    fn release_leases_in(&mut self, now: Now, run: RunNumber) {
        let leases = self.leases.iter().filter(|(_, lease)| lease.run == run);
        for lease in leases.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_lease(now, lease, Loss::Blameless);
        }
    }

    /// Brings the runs up to date with the agents.
    pub(super) fn match_targets(&mut self, now: Now) {
        if !mem::take(&mut self.fleet.changed) {
            return;
        }
        let newcomers = mem::take(&mut self.fleet.newcomers);
        for run in self.runs.values_mut() {
            if run.parts.values().any(|part| part.row.unmatched) {
                run.match_targets(&self.fleet, &mut self.effects.records);
                self.hungry = Hungry::All;
            }
            for pilot in newcomers.iter().filter_map(|name| self.fleet.agents.get(name)) {
                run.appraise(now, &self.fleet, pilot);
            }
            run.abandon_hopeless(now, &self.fleet, &mut self.effects.records);
            run.count_slots(&self.fleet);
            // A confirmation is not worth waiting for.
            let stranded =
                run.parts.values_mut().filter(|part| part.row.confirms.is_some() && part.fleet_slots == 0);
            stranded.for_each(|part| part.give_up("no agent"));
            // A local run waits for no other machine.
            let own_agent = run.row.local_node.as_ref().and_then(|node| self.fleet.agents.get(node));
            if own_agent.is_some_and(|agent| agent.is_connected() && agent.serves(&run.row)) {
                run.give_up_parts(&self.fleet, |waiting| waiting);
            }
        }
    }

    /// Reports what was given up as not run, and stores the parts that changed.
    pub(super) fn wind_up_runs(&mut self, now: Now) {
        let records = &mut self.effects.records;
        let mut room = GIVE_UP_BATCH;
        for (&number, run) in &mut self.runs {
            let hopeless = run.take_given_up(room);
            room -= hopeless.len();
            for (job, reason) in hopeless {
                records.extend(run.give_up_job(now, job, &reason));
            }
            for part in run.parts.values_mut() {
                if mem::take(&mut part.dirty) {
                    records.push(Record::Part(number, part.row.clone()));
                }
            }
            let was_announced = mem::replace(&mut run.announced, run.parts.values().all(Part::is_done));
            self.effects.milestone |= run.announced && !was_announced;
        }
    }

    /// A run that has not ended, as the API shows it.
    pub(crate) fn active_run(&self, now: Now, number: RunNumber) -> Option<Run> {
        let run = self.runs.get(&number)?;
        let offline = self.mode == Mode::Offline;
        let parts = run.parts.values().map(|part| {
            let waiting = match (offline, &run.row.local_node) {
                _ if part.is_done() => None,
                (true, Some(_)) => Some("interrupted: `gpusweep run --resume` carries on".to_owned()),
                (true, None) => Some("no coordinator: none is running on this state folder".to_owned()),
                (false, _) if part.fleet_slots > 0 => None,
                (false, _) => run.why_waiting(&self.fleet, &part.row),
            };
            RunPart { jobs_leased: part.leased, waiting: waiting.unwrap_or_default(), ..part.row.view() }
        });
        let state =
            if (run.leased > 0 || run.announced) && !offline { RunState::Running } else { RunState::Waiting };
        Some(Run { state: state.into(), seconds_left: run.seconds_left(now), ..run.row.view(parts) })
    }
}
