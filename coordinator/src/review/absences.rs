//! What to make of a case that the ledger has and the night does not.

use std::collections::HashMap;

use gpusweep_proto::{FindingKind, Outcome};
use gpusweep_shared::selection::{matches_target, parent_of};

use super::{
    ledger::{Entry, Family},
    night::{Night, Observation},
};
use crate::records::{CaseKey, WHOLE_SUITE};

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
}

impl<'n> Absences<'n> {
    pub(super) fn of(night: &'n Night) -> Self {
        let mut absences = Self { picks_cases: night.picks_cases, ..Self::default() };
        for Observation { key, result, .. } in &night.observations {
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
        let not_run = [parent_of(&key.case), WHOLE_SUITE].map(|name| self.not_run.get(&(&key.suite, name)));
        let farm_is_to_blame =
            not_run.into_iter().flatten().flatten().any(|target| matches_target(target, &key.target));
        let results = self.families.get(&key.family()).copied().unwrap_or_default();
        match results.stand_in.filter(|_| !results.of_cases) {
            _ if farm_is_to_blame => return Fate::Kept,
            Some(Outcome::Skipped) => return Fate::Skipped,
            Some(_) => return Fate::Kept,
            None => {}
        }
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
}
