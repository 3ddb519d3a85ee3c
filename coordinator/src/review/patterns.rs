//! The patterns of `only` that came to nothing. Only results can tell, as a framework lists its cases when it runs.

use std::collections::HashSet;

use gpusweep_shared::{
    selection::{NONE_SELECTED, open_ended_cases_of, unmatched},
    verdict::split_reason,
};
use itertools::Itertools;

use super::night::{Night, Observation};
use crate::records::{Plan, Unproven};

impl Night {
    pub(crate) fn unmatched_patterns(&self, plan: &Plan) -> Vec<String> {
        plan.unproven.iter().flat_map(|unproven| self.unmatched(unproven, plan)).unique().cloned().collect()
    }

    fn unmatched<'p>(&self, Unproven { suite, patterns }: &'p Unproven, plan: &Plan) -> Vec<&'p String> {
        let is_meant = |name: &String| suite.as_ref().is_none_or(|suite| suite == name);
        let groups = plan.groups.iter().filter(|group| is_meant(&group.suite.name));
        let programs: HashSet<_> = open_ended_cases_of(groups.flat_map(|group| &group.jobs)).collect();
        let results = self.observations.iter().filter(|seen| is_meant(&seen.key.suite));
        // A program's own result, such as a failed build, may hide the case that a pattern is after.
        let hiding = results.clone().filter(|Observation { key, result, .. }| {
            programs.contains(&*key.case) && split_reason(&result.reason).0 != NONE_SELECTED
        });
        unmatched(patterns, results.map(|seen| &*seen.key.case), hiding.map(|seen| &*seen.key.case))
    }
}
