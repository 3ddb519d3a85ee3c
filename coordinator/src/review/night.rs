//! One run's results, reduced to what a review needs.

use std::collections::{BTreeMap, HashSet};

use gpusweep_proto::{CaseResult, Finding, FindingKind, Metric, Outcome, Provenance};

use super::ledger::{Entry, Seen};
use crate::records::{CaseKey, JobId, Place, Verdict, VerdictRow};

#[derive(Debug, Default)]
pub(crate) struct Night {
    /// The run's id.
    pub(super) run: String,
    /// By suite, case and target.
    pub(super) observations: Vec<Observation>,
    /// By fingerprint.
    pub(crate) provenances: BTreeMap<u64, Provenance>,
    pub(crate) retries: BTreeMap<JobId, Vec<Retry>>,
    /// The ids of the runs that began after it. Some may have ended before it.
    pub(crate) later_runs: HashSet<String>,
    /// Whether it was asked for single cases of a file or program.
    pub(crate) picks_cases: bool,
}

#[derive(Debug)]
pub(super) struct Observation {
    pub(super) key: CaseKey,
    pub(super) result: Seen,
    pub(super) job: JobId,
    pub(super) metrics: Vec<Metric>,
    pub(super) expected: bool,
    pub(super) flaky: bool,
}

/// A further attempt at a job that had a new failure.
#[derive(Debug)]
pub(crate) struct Retry {
    pub(crate) place: Place,
    pub(crate) results: Vec<CaseResult>,
}

impl Night {
    pub(crate) fn new(run: &str) -> Self {
        Self { run: run.to_owned(), ..Self::default() }
    }

    /// Results must come in the store's order.
    pub(crate) fn add(&mut self, names: [&str; 3], row: VerdictRow, job: JobId, failed_late: bool) {
        let [suite, case, target] = names.map(str::to_owned);
        let flaky = failed_late && row.result.outcome() == Outcome::Passed;
        let Verdict { outcome, reason, metrics, input_digest, place, expected } = row.result;
        let provenance = row.provenance.unwrap_or_default();
        self.observations.push(Observation {
            key: CaseKey { suite, case, target, place },
            result: Seen { run: self.run.clone(), outcome, reason, input_digest, provenance },
            job,
            metrics,
            expected: !expected.is_empty(),
            flaky,
        });
    }

    /// Makes its results pass for those of another target, whatever their places, to set two targets side by side.
    pub(crate) fn renamed(mut self, target: &str) -> Self {
        for Observation { key, .. } in &mut self.observations {
            (key.target, key.place) = (target.to_owned(), String::new());
        }
        // Of the places of one case, the worst speaks for the target.
        let rank = |seen: &Observation| {
            (!seen.result.outcome().is_failure(), seen.result.outcome() != Outcome::NotRun)
        };
        self.observations.sort_by(|a, b| a.key.cmp(&b.key).then(rank(a).cmp(&rank(b))));
        self.observations.dedup_by(|a, b| a.key == b.key);
        self
    }

    /// Whether an entry is of a later run, so that this night has nothing to add to it.
    pub(super) fn is_behind(&self, entry: &Entry) -> bool {
        entry.last.as_ref().is_some_and(|last| self.later_runs.contains(&last.run))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.observations.is_empty()
    }

    pub(super) fn provenance(&self, seen: &Observation) -> Option<&Provenance> {
        self.provenances.get(&seen.result.provenance)
    }

    pub(super) fn place_of(&self, seen: &Observation) -> Place {
        self.provenance(seen).map(Place::from).unwrap_or_default()
    }

    pub(super) fn finding(&self, kind: FindingKind, seen: &Observation) -> Finding {
        let mut finding = Finding {
            outcome: seen.result.outcome,
            reason: seen.result.reason.clone(),
            ..seen.key.finding(kind)
        };
        if finding.place.is_empty() {
            finding.place = self.place_of(seen).to_string();
        }
        finding
    }
}
