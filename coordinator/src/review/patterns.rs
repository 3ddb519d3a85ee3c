//! The patterns of `only` that came to nothing. Only results can tell, as a framework lists its cases when it runs.

use gpusweep_proto::{Outcome, Run};
use gpusweep_shared::{
    selection::{NONE_SELECTED, Selection},
    verdict::split_reason,
};
use itertools::Itertools;

use super::night::{Night, Observation};
use crate::records::{Plan, WHOLE_SUITE};

impl Night {
    pub(crate) fn unmatched_patterns(&self, run: &Run, plan: &Plan) -> Vec<String> {
        if run.is_rerun() {
            return Vec::new();
        }
        // Those of the command line replace the file's, and each may be meant for any suite.
        if !run.only.is_empty() {
            return run.only.iter().filter(|it| !any_match(it, self.observations.iter())).cloned().collect();
        }
        let suites = plan.groups.iter().map(|group| &group.suite).unique_by(|suite| &suite.name);
        let unmatched = suites.flat_map(|suite| {
            let own = move || self.observations.iter().filter(|seen| seen.key.suite == suite.name);
            let not_excepted = Selection::new(&[], &suite.except);
            suite.only.iter().filter(move |it| not_excepted.includes(it) && !any_match(it, own()))
        });
        unmatched.unique().cloned().collect()
    }
}

/// A result of a whole suite or program, such as a failed build, may hide the case that a pattern is after.
fn any_match<'n>(pattern: &str, mut observations: impl Iterator<Item = &'n Observation>) -> bool {
    let selection = Selection::of(pattern);
    observations.any(|Observation { key, result, .. }| {
        let hides_cases = key.is_whole()
            && result.outcome() != Outcome::Passed
            && split_reason(&result.reason).0 != NONE_SELECTED;
        key.case == WHOLE_SUITE || selection.may_include(&key.case, hides_cases)
    })
}
