//! The patterns of `only` that select nothing, or may turn out to.

use std::collections::BTreeSet;

use gpusweep_proto::Job;
use gpusweep_shared::selection::{Selection, cases_of, open_ended_cases_of, unmatched};

use crate::records::Misfits;

impl Misfits {
    /// A pattern that `except` covers is no mistake, so the jobs must still have the excepted cases.
    pub(super) fn among<'j>(
        jobs: impl Iterator<Item = &'j Job> + Clone,
        (only, except): (&[String], &[String]),
        suite: Option<&str>,
    ) -> Self {
        let not_excepted = Selection::new(&[], except);
        let misfits = unmatched(only, cases_of(jobs.clone()), []).into_iter();
        let mut unproven: Vec<_> =
            misfits.filter(|pattern| not_excepted.includes(pattern)).cloned().collect();
        let hopeless: BTreeSet<_> =
            unmatched(&unproven, [], open_ended_cases_of(jobs)).into_iter().cloned().collect();
        unproven.retain(|pattern| !hopeless.contains(pattern));
        Self { suite: suite.map(str::to_owned), hopeless: hopeless.into_iter().collect(), unproven }
    }
}
