//! What follows a run's last job: further attempts at its new failures, and then its end.

use std::{collections::BTreeMap, iter, sync::Arc};

use gpusweep_proto::{Finding, RunState, timestamp};

use super::{Hungry, Refusal, Scheduler, fleet::Fleet, part::Part, run::ActiveRun};
use crate::records::{JobId, PartRow, Place, Plan, Record, RunNumber, RunRow};

/// How often a new failure is tried in each place. A test that fails half of the time then
/// passes for a reproducible failure once in sixteen.
const REPEATS: usize = 3;

/// What a run's review adds to its row.
#[derive(Clone, Debug, Default)]
pub(crate) struct Conclusion {
    pub(crate) baseline: Option<RunNumber>,
    pub(crate) ended_millis: i64,
    pub(crate) unmatched_patterns: Vec<String>,
    pub(crate) vanished: Vec<Finding>,
}

impl Scheduler {
    /// The runs whose jobs are all done. Each waits for [`super::Input::Conclude`].
    pub(crate) fn awaiting_review(&self) -> Vec<(RunRow, Arc<Plan>)> {
        let done = self.runs.values().filter(|run| run.parts.values().all(Part::is_done));
        done.map(|run| (run.row.clone(), Arc::clone(&run.plan))).collect()
    }

    /// Does nothing for a run that has been cancelled or confirmed.
    pub(super) fn on_confirm(&mut self, number: RunNumber, failures: Vec<(JobId, Place)>) {
        let Some(run) = self.runs.get_mut(&number) else { return };
        if run.row.cancelled || run.parts.values().any(|part| part.row.confirms.is_some()) {
            return;
        }
        let mut suspects = BTreeMap::<_, Vec<_>>::new();
        for (job, place) in failures {
            let Some(part) = run.parts.get(&job.part) else { continue };
            for place in second_opinions(&self.fleet, run, &part.row, &place) {
                suspects.entry((job.part, place)).or_default().push(job.index);
            }
        }
        for ((original, place), suspects) in suspects {
            let row = PartRow {
                confirms: Some(original),
                jobs: suspects.len() as u32,
                done: 0,
                tally: Default::default(),
                given_up: None,
                suspects,
                place,
                ..run.parts[&original].row.clone()
            };
            iter::repeat_n(row, REPEATS).for_each(|row| run.add_part(row));
        }
        self.fleet.changed = true;
        self.hungry = Hungry::All;
    }

    pub(super) fn on_conclude(&mut self, number: RunNumber, conclusion: Conclusion) -> Result<(), Refusal> {
        let is_done = |run: &ActiveRun| run.parts.values().all(Part::is_done);
        let done = self.runs.extract_if(number..=number, |_, run| is_done(run)).next();
        let (_, ActiveRun { row, .. }) = done.ok_or(Refusal::NotDone)?;
        self.write(Record::Run(row.concluded(conclusion)));
        self.effects.milestone = true;
        Ok(())
    }
}

impl RunRow {
    /// The row of a run that has ended.
    pub(crate) fn concluded(mut self, conclusion: Conclusion) -> Self {
        let Conclusion { baseline, ended_millis, unmatched_patterns, vanished } = conclusion;
        (self.run.unmatched_patterns, self.run.vanished) = (unmatched_patterns, vanished);
        self.run.set_state(if self.cancelled { RunState::Cancelled } else { RunState::Finished });
        self.run.ended = Some(timestamp(ended_millis));
        Self { baseline, ..self }
    }
}

/// The place of a failure and one other of its target, on another node if possible.
fn second_opinions(fleet: &Fleet, run: &ActiveRun, part: &PartRow, failed_at: &Place) -> Vec<Place> {
    let anywhere = PartRow { place: Place::default(), ..part.clone() };
    let able = fleet.agents.values().filter(|agent| agent.obstacle(&run.row, &anywhere).is_none());
    let places = able.flat_map(|agent| {
        let offers = agent
            .row
            .inventory
            .offers
            .iter()
            .filter(|offer| offer.target == part.target && offer.kind == part.toolchain);
        let gpus: Vec<_> = offers.flat_map(|offer| offer.gpus.clone()).collect();
        // A job that never got as far as a GPU is a matter of its node.
        let gpus = if failed_at.gpu.is_empty() { vec![String::new()] } else { gpus };
        gpus.into_iter().map(|gpu| Place { node: agent.row.node().to_owned(), gpu })
    });
    let (same, others): (Vec<_>, Vec<_>) = places.partition(|place| place == failed_at);
    same.into_iter().chain(others.into_iter().min_by_key(|place| place.node == failed_at.node)).collect()
}
