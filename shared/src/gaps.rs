//! What keeps a run from being complete. Each exit status, report, page and message asks here, so that they agree.

use std::{collections::BTreeMap, fmt};

use gpusweep_proto::{Finding, Run, Tally};

use crate::target::model_of;

/// Something that a run lacks, and that none of its results shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap<'r> {
    /// It has not ended.
    Unfinished,
    /// A suite said nothing at all on some GPU model.
    Skipped {
        /// The suite's name.
        suite: &'r str,
        /// The GPU model.
        model: &'r str,
    },
    /// This pattern of `only` selected no case.
    Unmatched(&'r str),
    /// A rerun has no result for a case where the earlier run had one.
    Vanished(&'r Finding),
}

impl<'r> Gap<'r> {
    /// The gaps of a run.
    pub fn all_of(run: &'r Run) -> impl Iterator<Item = Self> {
        // Until then, any suite may yet say something.
        let skipped = run.has_ended().then(|| skipped_suites(run)).into_iter().flatten();
        let unmatched = run.unmatched_patterns.iter().map(|pattern| Self::Unmatched(pattern));
        let unfinished = (!run.has_ended()).then_some(Self::Unfinished).into_iter();
        unfinished.chain(skipped).chain(unmatched).chain(run.vanished.iter().map(Self::Vanished))
    }
}

impl fmt::Display for Gap<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished => f.write_str("The run has not ended, so these are its results so far."),
            Self::Skipped { suite, model } => write!(f, "Every case of {suite} was skipped on {model}."),
            Self::Unmatched(pattern) => write!(f, "No case matches `{pattern}`."),
            Self::Vanished(Finding { suite, case, target, place, .. }) => {
                let place = if place.is_empty() { String::new() } else { format!(" ({place})") };
                write!(f, "`{case}` of {suite} was not run again on {target}{place}.")
            }
        }
    }
}

/// Whether a run has done all that was asked of it, whatever the outcomes.
pub fn is_complete(run: &Run) -> bool {
    run.parts.iter().flat_map(|part| part.tally).all(|tally| tally.not_run == 0)
        && Gap::all_of(run).next().is_none()
}

fn skipped_suites(run: &Run) -> impl Iterator<Item = Gap<'_>> {
    let mut tallies = BTreeMap::<_, Vec<Tally>>::new();
    for part in &run.parts {
        tallies.entry((part.suite.as_str(), model_of(&part.target))).or_default().extend(part.tally);
    }
    let sums = tallies.into_iter().map(|(place, tallies)| (place, tallies.into_iter().sum::<Tally>()));
    sums.filter(|(_, tally)| tally.skipped > 0 && tally.skipped == tally.total())
        .map(|((suite, model), _)| Gap::Skipped { suite, model })
}
