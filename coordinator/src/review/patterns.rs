//! The patterns of `only` that came to nothing. Only results can tell, as a framework lists its cases when it runs.

use std::collections::HashSet;

use gpusweep_proto::Outcome;
use gpusweep_shared::{
    selection::{NONE_SELECTED, open_ended_cases_of, parent_of, unmatched},
    verdict::split_reason,
};
use itertools::Itertools;

use super::night::{Night, Observation};
use crate::records::{Misfits, Plan};

impl Night {
    pub(crate) fn unmatched_patterns(&self, plan: &Plan) -> Vec<String> {
        let disproved =
            plan.misfits.iter().filter(|it| !it.unproven.is_empty()).flat_map(|it| self.disproved(it, plan));
        plan.misfits.iter().flat_map(|it| &it.hopeless).chain(disproved).unique().cloned().collect()
    }

    fn disproved<'p>(&self, misfits: &'p Misfits, plan: &Plan) -> Vec<&'p String> {
        let programs: HashSet<_> = open_ended_cases_of(plan.jobs_for(misfits)).collect();
        let results = self.observations.iter().filter(|seen| misfits.concern(&seen.key.suite));
        let (listed, unlisted): (Vec<_>, Vec<_>) = (results.clone())
            .filter(|seen| programs.contains(parent_of(&seen.key.case)))
            .partition(|seen| !seen.key.is_whole() || split_reason(&seen.result.reason).0 == NONE_SELECTED);

        // A program that did not list its cases may have had any. If nobody hears of that, as of one that is
        // skipped every night, it excuses only the patterns that name it, and only if no other target knows better.
        let (quiet, loud): (Vec<_>, Vec<_>) =
            unlisted.into_iter().partition(|seen| seen.expected || seen.result.outcome() == Outcome::Skipped);
        let listed: HashSet<_> = listed.into_iter().map(|seen| parent_of(case(seen))).collect();
        let quiet: HashSet<_> =
            quiet.into_iter().map(case).filter(|program| !listed.contains(program)).collect();
        let mut patterns = unmatched(&misfits.unproven, results.map(case), loud.into_iter().map(case));
        patterns.retain(|pattern| !quiet.contains(parent_of(pattern)));
        patterns
    }
}

fn case(seen: &Observation) -> &str {
    &seen.key.case
}
