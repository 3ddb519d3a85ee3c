//! The patterns of `only` that select nothing, or may turn out to.

use gpusweep_proto::Job;
use gpusweep_shared::selection::{Selection, cases_of, open_ended_cases_of, unmatched};

use crate::records::Unproven;

/// The patterns that fit no planned case.
pub(super) struct Misfits {
    /// Those that cannot fit a case of a test framework either.
    pub(super) hopeless: Vec<String>,
    /// All of them, if there are any.
    pub(super) unproven: Option<Unproven>,
}

impl Misfits {
    /// A pattern that `except` covers is no mistake, so the jobs must still have the excepted cases.
    pub(super) fn among<'j>(
        jobs: impl Iterator<Item = &'j Job> + Clone,
        (only, except): (&[String], &[String]),
        suite: Option<&str>,
    ) -> Self {
        let not_excepted = Selection::new(&[], except);
        let misfits = unmatched(only, cases_of(jobs.clone()), []).into_iter();
        let patterns: Vec<_> = misfits.filter(|pattern| not_excepted.includes(pattern)).cloned().collect();
        Self {
            hopeless: unmatched(&patterns, [], open_ended_cases_of(jobs)).into_iter().cloned().collect(),
            unproven: (!patterns.is_empty()).then(|| Unproven { suite: suite.map(str::to_owned), patterns }),
        }
    }
}
