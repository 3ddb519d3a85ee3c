//! What to make of a case that the ledger has, or a rerun awaits, and the night does not.

use std::collections::{HashMap, HashSet};

use gpusweep_proto::{Finding, FindingKind, Outcome};
use gpusweep_shared::selection::{matches_target, parent_of};

use super::{
    ledger::{Entry, Family},
    night::{Night, Observation},
};
use crate::records::{CaseKey, WHOLE_SUITE};

/// How many vanished cases a run names. Its row is in every list of runs.
const MAX_VANISHED: usize = 100;

impl Night {
    /// Those of these cases that have no result where they are awaited, and nothing to explain it.
    pub(crate) fn vanished(&self, awaited: &[CaseKey]) -> Vec<Finding> {
        if awaited.is_empty() {
            return Vec::new();
        }
        let present: HashSet<_> = self.observations.iter().map(|seen| &seen.key).collect();
        let absences = Absences::of(self);
        let vanished = awaited.iter().filter(|key| !present.contains(key) && absences.has_vanished(key));
        vanished.take(MAX_VANISHED).map(|key| key.finding(FindingKind::Vanished)).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// Something kept it from having a result.
    Kept,
    /// Its file or program was skipped as a whole.
    Skipped,
    /// It is gone, which is worth saying.
    Reported(FindingKind),
    Forgotten,
}

/// What may explain why a case has no result.
#[derive(Default)]
pub(super) struct Absences<'n> {
    /// By suite and file or program, the targets or patterns on which it was not run.
    not_run: HashMap<(&'n str, &'n str), Vec<&'n str>>,
    families: HashMap<Family<'n>, Results>,
    /// By suite, file or program and target, whether it runs on each node or GPU.
    spread: HashMap<[&'n str; 3], bool>,
    picks_cases: bool,
}

/// The results of a file or program.
#[derive(Clone, Copy, Default)]
struct Results {
    /// Its own outcome, such as that of a failed build, unless it is a pass.
    stand_in: Option<Outcome>,
    of_cases: bool,
    a_case_passed: bool,
    /// It listed its cases, and none was selected.
    none_selected: bool,
}

impl<'n> Absences<'n> {
    pub(super) fn of(night: &'n Night) -> Self {
        let mut absences = Self { picks_cases: night.picks_cases, ..Self::default() };
        for seen @ Observation { key, result, .. } in &night.observations {
            if result.outcome() == Outcome::NotRun {
                let targets = absences.not_run.entry((&key.suite, parent_of(&key.case))).or_default();
                if !targets.contains(&key.target.as_str()) {
                    targets.push(&key.target);
                }
            }
            absences.spread.insert([&key.suite, parent_of(&key.case), &key.target], !key.place.is_empty());
            let (results, passed) =
                (absences.families.entry(key.family()).or_default(), result.outcome() == Outcome::Passed);
            if key.is_whole() {
                results.stand_in = (!passed).then(|| result.outcome());
                results.none_selected = seen.has_none_selected();
            } else {
                results.of_cases = true;
                results.a_case_passed |= passed;
            }
        }
        absences
    }

    /// A partial night can show only that a file or program no longer fails as a whole.
    pub(super) fn fate_in_part(&self, key: &CaseKey, entry: &Entry) -> Fate {
        let failed_to_build = entry.last.as_ref().is_some_and(|last| last.outcome() == Outcome::BuildFailed);
        match self.fate(key, entry) {
            fixed @ Fate::Reported(FindingKind::Fixed) if failed_to_build => fixed,
            // A pattern may still have left out the cases that it takes, so it is not called fixed.
            Fate::Reported(FindingKind::Fixed) if !self.picks_cases => Fate::Forgotten,
            _ => Fate::Kept,
        }
    }

    pub(super) fn fate(&self, key: &CaseKey, entry: &Entry) -> Fate {
        if let Some(fate) = self.excuse(key) {
            return fate;
        }
        let results = self.results_of(key);
        let spread = self.spread.get(&[&*key.suite, parent_of(&key.case), &key.target]);
        match &entry.last {
            None => Fate::Forgotten,
            // The sweep's `each` has changed.
            Some(_) if spread == Some(&key.place.is_empty()) => Fate::Forgotten,
            Some(_) if !(key.is_whole() && results.of_cases) => Fate::Reported(FindingKind::Vanished),
            // A file or program has a result of its own only while it fails as a whole.
            Some(last) if last.outcome().is_failure() && results.a_case_passed => {
                Fate::Reported(FindingKind::Fixed)
            }
            Some(_) => Fate::Forgotten,
        }
    }

    fn has_vanished(&self, key: &CaseKey) -> bool {
        let results = self.results_of(key);
        results.none_selected || !(self.excuse(key).is_some() || (key.is_whole() && results.of_cases))
    }

    /// Its fate, if another result speaks for it.
    fn excuse(&self, key: &CaseKey) -> Option<Fate> {
        let not_run = [parent_of(&key.case), WHOLE_SUITE].map(|name| self.not_run.get(&(&key.suite, name)));
        if not_run.into_iter().flatten().flatten().any(|target| matches_target(target, &key.target)) {
            return Some(Fate::Kept);
        }
        let results = self.results_of(key);
        let stand_in = results.stand_in.filter(|_| !results.of_cases)?;
        Some(if stand_in == Outcome::Skipped { Fate::Skipped } else { Fate::Kept })
    }

    fn results_of(&self, key: &CaseKey) -> Results {
        self.families.get(&key.family()).copied().unwrap_or_default()
    }
}
