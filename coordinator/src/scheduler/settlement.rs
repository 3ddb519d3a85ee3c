//! What an attempt does to its job. Execution is at least once, settlement at most once.

use std::collections::{BTreeMap, btree_map::Entry};

use gpusweep_proto::{Attempt, Case, CaseResult, Job, Outcome};
use gpusweep_shared::{digest::Digest, selection::printable};

use super::{Hungry, Now, Scheduler, run::ActiveRun};
use crate::records::{AttemptId, AttemptKind, AttemptRecord, AttemptRow, JobId, PartRow, Record};

/// A job is given up at its third fault.
pub(super) const MAX_FAULTS: usize = 3;

/// Longer case names lose their middle.
const MAX_CASE_NAME_BYTES: usize = 1000;

impl Scheduler {
    pub(super) fn on_attempt(&mut self, now: Now, id: AttemptId, attempt: Attempt) {
        let Attempt { results, fault, mut provenance, busy_millis, log, .. } = attempt;
        let holder = self.release(id);
        if let (Some(holder), Some(provenance)) = (&holder, &mut provenance) {
            provenance.node.clone_from(holder);
        }
        let node = holder.clone().or_else(|| Some(provenance.as_ref()?.node.clone())).unwrap_or_default();
        let row = AttemptRow {
            node,
            fault,
            busy_millis,
            recorded_millis: now.wall_millis,
            reported: true,
            ..AttemptRow::default()
        };
        let mut record = AttemptRecord { row, provenance, log, results: Vec::new() };

        if holder.is_none() {
            // The store tells a repeat, which it ignores, from an attempt that is late.
            record.row.set_kind(AttemptKind::Late);
            record.row.unsettled = results.into_iter().map(tidy).collect();
            self.write(Record::Attempt(id, record.into()));
        } else if !record.row.fault.is_empty() {
            self.rewrite_lease(id.lease);
            self.on_fault(now, id, record);
        } else if let Some(run) = self.runs.get_mut(&id.job.run) {
            self.effects.records.extend(run.settle(id, record, |job, part| complete(job, part, results)));
        }
    }

    /// Charges a job, which is in no lease or queue, with a fault of the farm.
    pub(super) fn on_fault(&mut self, now: Now, id: AttemptId, mut record: AttemptRecord) {
        let Some(part) = self.part_mut(id.job) else { return };
        let faults = part.faults.entry(id.job.index).or_default();
        faults.push(record.row.node.clone());
        if faults.len() < MAX_FAULTS {
            part.requeue(id.job.index);
            self.hungry = Hungry::All;
        } else if let Some(run) = self.runs.get_mut(&id.job.run) {
            let reason = format!(
                "farm fault: {} ({MAX_FAULTS} tries, the last on {})",
                record.row.fault, record.row.node
            );
            self.effects.records.extend(run.give_up_job(now, id.job, &reason));
        }
        record.row.set_kind(AttemptKind::Fault);
        self.write(Record::Attempt(id, record.into()));
    }
}

impl ActiveRun {
    /// Reports the cases of a job, which is in no lease or queue, as not run.
    pub(super) fn give_up_job(&mut self, now: Now, job: JobId, reason: &str) -> Option<Record> {
        let mut record = AttemptRecord::default();
        record.row.set_kind(AttemptKind::GivenUp);
        record.row.recorded_millis = now.wall_millis;
        self.settle(AttemptId { job, lease: 0 }, record, |job, part| {
            complete(job, part, job.cases.iter().map(|case| not_run(case, reason)).collect())
        })
    }

    fn settle(
        &mut self,
        id: AttemptId,
        mut record: AttemptRecord,
        results: impl FnOnce(&Job, &PartRow) -> Vec<CaseResult>,
    ) -> Option<Record> {
        let part = self.parts.get_mut(&id.job.part)?;
        let job = &self.plan.groups[part.row.group as usize].jobs[id.job.index as usize];
        record.results = results(job, &part.row);
        for result in &mut record.results {
            result.expected = self.expectations.excuse(result).unwrap_or_default().to_owned();
        }
        if part.row.confirms.is_some() {
            let results = std::mem::take(&mut record.results);
            if record.row.reported {
                record.row.set_kind(AttemptKind::Confirmation);
                record.row.unsettled = results;
            }
        }
        record.row.job_name.clone_from(&job.name);
        part.settle(id.job.index, &record.results, record.row.reported.then_some(record.row.busy_millis));
        Some(Record::Attempt(id, record.into()))
    }
}

/// Makes an agent's results the job's: exactly one for each case, and none missing.
fn complete(job: &Job, part: &PartRow, reported: Vec<CaseResult>) -> Vec<CaseResult> {
    let mut results = BTreeMap::new();
    for result in reported.into_iter().map(tidy) {
        match results.entry(result.case.clone()) {
            Entry::Vacant(entry) => drop(entry.insert(result)),
            // Of two verdicts on one case, the worse stands.
            Entry::Occupied(mut entry) if severity(&result) > severity(entry.get()) => {
                drop(entry.insert(result))
            }
            Entry::Occupied(_) => {}
        }
    }
    let listed_its_own = job.open_ended && !results.is_empty();
    for case in &job.cases {
        let missing = tidy(not_run(case, "no verdict: the suite said nothing of this case"));
        let result = match results.entry(missing.case.clone()) {
            Entry::Vacant(_) if listed_its_own => continue,
            entry => entry.or_insert(missing),
        };
        for (name, value) in &case.labels {
            result.labels.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    let placed = |result: CaseResult| CaseResult {
        suite: part.suite.clone(),
        target: part.target.clone(),
        place: part.place.to_string(),
        flaky: false,
        input_digest: if result.input_digest.is_empty() {
            job.input_digest.clone()
        } else {
            result.input_digest
        },
        ..result
    };
    results.into_values().map(placed).collect()
}

/// Leaves in a result only what its key and its JSON form can hold.
fn tidy(mut result: CaseResult) -> CaseResult {
    if result.case.len() > MAX_CASE_NAME_BYTES || result.case.contains(char::is_control) {
        result.case = storable(&result.case);
    }
    result.metrics.retain(|metric| metric.value.is_finite());
    if result.outcome() == Outcome::Unspecified {
        result.set_outcome(Outcome::NotRun);
    }
    result
}

/// Different names stay different, or one case's pass could stand for another.
fn storable(name: &str) -> String {
    let plain = printable(name);
    if plain.len() <= MAX_CASE_NAME_BYTES {
        return plain;
    }
    let mark = format!("[{:.16}]", Digest::of(name));
    let kept = (MAX_CASE_NAME_BYTES - mark.len()) / 2;
    let (head, tail) = (plain.floor_char_boundary(kept), plain.ceil_char_boundary(plain.len() - kept));
    [&plain[..head], &mark, &plain[tail..]].concat()
}

fn severity(result: &CaseResult) -> (bool, bool) {
    (result.outcome().is_failure(), result.outcome() != Outcome::Passed)
}

fn not_run(case: &Case, reason: &str) -> CaseResult {
    CaseResult {
        case: case.name.clone(),
        outcome: Outcome::NotRun.into(),
        reason: reason.to_owned(),
        ..CaseResult::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_cannot_be_stored_as_they_are_stay_apart() {
        let long = |middle| format!("p::{0}{middle}{0}_float", "é".repeat(600));
        for names in
            [[long("a"), long("b")], ["a\tb".into(), "a b".into()], ["\0_float".into(), "\n_float".into()]]
        {
            let cases = names.clone().map(|name| Case { name, ..Case::default() });
            let passed = CaseResult { outcome: Outcome::Passed.into(), ..not_run(&cases[0], "") };
            let job = Job { cases: cases.into(), ..Job::default() };
            let results = complete(&job, &PartRow::default(), vec![passed]);
            assert_eq!(results.iter().filter(|result| result.outcome() == Outcome::NotRun).count(), 1);
            for result in results {
                assert!(result.case.len() <= MAX_CASE_NAME_BYTES && !result.case.contains(char::is_control));
                assert_eq!(result.case.ends_with("_float"), names[0].ends_with("_float"));
                assert_eq!(tidy(result.clone()), result);
            }
        }
    }
}
