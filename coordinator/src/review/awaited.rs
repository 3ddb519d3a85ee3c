//! The cases that a rerun was to repeat and did not. Neither another place nor a program's own result speaks for one.

use std::collections::{HashMap, HashSet};

use gpusweep_proto::{Finding, FindingKind, Outcome};
use gpusweep_shared::selection::{matches_target, parent_of};
use itertools::Itertools;

use super::night::{Night, Observation};
use crate::records::CaseKey;

/// How many a run names. Its row is in every list of runs.
const MAX_NAMED: usize = 100;

impl Night {
    /// Those of these cases that have no result, and the files and programs among them that have yet to pass as a whole.
    pub(crate) fn left_open<'k>(&self, awaited: &'k [CaseKey]) -> Vec<&'k CaseKey> {
        let troubled: HashSet<_> = (self.observations.iter())
            .filter(|seen| {
                !seen.key.is_whole()
                    && (seen.flaky || !matches!(seen.result.outcome(), Outcome::Passed | Outcome::Skipped))
                    && !seen.expected
            })
            .map(|seen| seen.key.family())
            .collect();
        let wholes = awaited.iter().filter(|key| key.is_whole() && troubled.contains(&key.family()));
        wholes.chain(self.lacking(awaited)).collect()
    }

    fn lacking<'k>(&self, awaited: &'k [CaseKey]) -> Vec<&'k CaseKey> {
        if awaited.is_empty() {
            return Vec::new();
        }
        // What failed as a whole or was not run may be a file for its cases, a node for its GPUs, and a pattern of targets.
        let mut targets = HashMap::<[&str; 3], Vec<&str>>::new();
        for Observation { key: CaseKey { suite, case, target, place }, .. } in &self.observations {
            let node = place.split_once('/').map_or(place.as_str(), |(node, _)| node);
            for (case, place) in [case, parent_of(case)].into_iter().cartesian_product([place, node, ""]) {
                let targets = targets.entry([suite, case, place]).or_default();
                targets.extend((!targets.contains(&target.as_str())).then_some(target.as_str()));
            }
        }
        let has_result = |CaseKey { suite, case, target, place }: &CaseKey| {
            let mut targets = targets.get(&[suite.as_str(), case, place]).into_iter().flatten();
            targets.any(|other| other == target || matches_target(target, other))
        };
        awaited.iter().filter(|key| !has_result(key)).collect()
    }

    pub(crate) fn vanished(&self, awaited: &[CaseKey]) -> Vec<Finding> {
        self.lacking(awaited)
            .into_iter()
            .take(MAX_NAMED)
            .map(|key| key.finding(FindingKind::Vanished))
            .collect()
    }
}
