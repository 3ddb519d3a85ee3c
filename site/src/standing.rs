//! How much attention a result or a run needs, and the badge that says so.

use gpusweep_proto::{CaseResult, Outcome, Run, RunState, Tally};
use gpusweep_shared::{gaps::is_complete, wording::plural};

/// How much attention something needs, from the most down. Each has a sign as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Standing {
    Bad,
    Missing,
    Accepted,
    Busy,
    Silent,
    Good,
}

impl Standing {
    pub(crate) fn of(result: &CaseResult) -> Self {
        match result.outcome() {
            _ if result.is_unexpected() => Self::Bad,
            Outcome::Passed => Self::Good,
            Outcome::Skipped => Self::Silent,
            outcome if outcome.is_failure() => Self::Accepted,
            _ => Self::Missing,
        }
    }

    pub(crate) fn of_tally(tally: Tally) -> Self {
        let worst = Self::shares(tally).into_iter().filter(|&(it, count)| count > 0 && it != Self::Silent);
        worst.map(|(standing, _)| standing).min().unwrap_or(Self::Silent)
    }

    /// How many results have each standing.
    pub(crate) fn shares(tally: Tally) -> [(Self, u32); 5] {
        [
            (Self::Good, tally.passed.saturating_sub(tally.flaky)),
            (Self::Accepted, tally.expected),
            (Self::Bad, tally.unexpected()),
            (Self::Missing, tally.not_run),
            (Self::Silent, tally.skipped),
        ]
    }

    /// Its name in the style sheet and in addresses.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bad => "unexpected",
            Self::Missing => "missing",
            Self::Accepted => "expected",
            Self::Busy => "busy",
            Self::Silent => "silent",
            Self::Good => "good",
        }
    }

    /// What results of this standing are called.
    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Bad => "unexpected failures",
            Self::Missing => "not run",
            Self::Accepted => "expected failures",
            Self::Busy => "under way",
            Self::Silent => "skipped",
            Self::Good => "passed",
        }
    }

    pub(crate) fn sign(self) -> char {
        match self {
            Self::Bad => '✗',
            Self::Missing => '!',
            Self::Accepted => '≈',
            Self::Busy => '▸',
            Self::Silent => '–',
            Self::Good => '✓',
        }
    }
}

/// A few words on how something stands.
#[derive(askama::Template)]
#[template(
    ext = "html",
    source = r#"<span class="badge {{ standing.name() }}">{{ standing.sign() }} {{ text }}</span>"#
)]
pub(crate) struct Badge {
    pub(crate) standing: Standing,
    pub(crate) text: String,
}

impl Badge {
    pub(crate) fn new(standing: Standing, text: impl Into<String>) -> Self {
        Self { standing, text: text.into() }
    }

    pub(crate) fn of(result: &CaseResult) -> Self {
        let standing = Standing::of(result);
        let remark = match standing {
            _ if result.flaky => ", but flaky",
            Standing::Accepted => ", as expected",
            _ => "",
        };
        Self::new(standing, format!("{}{remark}", result.outcome()))
    }

    /// It agrees with the run's exit status.
    pub(crate) fn of_run(run: &Run) -> Self {
        let tally = run.tally.unwrap_or_default();
        let mut badge = match run.state() {
            RunState::Running => Self::new(Standing::Busy, "running"),
            _ if !run.has_ended() => Self::new(Standing::Busy, "waiting"),
            _ if tally.unexpected() > 0 => {
                Self::new(Standing::Bad, plural(tally.unexpected(), "unexpected failure"))
            }
            RunState::Cancelled => Self::new(Standing::Missing, "cancelled"),
            _ if !is_complete(run) => Self::new(Standing::Missing, "incomplete"),
            _ => Self::new(Standing::Good, "nothing unexpected"),
        };
        if run.partial {
            badge.text += if run.is_rerun() { ", in a rerun" } else { ", in a partial run" };
        }
        badge
    }
}

#[cfg(test)]
mod tests {
    use gpusweep_proto::RunPart;

    use super::*;

    #[test]
    fn a_run_looks_good_only_if_its_exit_status_is_zero() {
        let standing = |tally, state: RunState| {
            let parts = vec![RunPart { tally: Some(tally), ..RunPart::default() }];
            Badge::of_run(&Run { state: state.into(), tally: Some(tally), parts, ..Run::default() }).standing
        };
        let passed = Tally { passed: 1, ..Tally::default() };
        assert_eq!(standing(Tally { failed: 1, expected: 1, ..passed }, RunState::Finished), Standing::Good);
        assert_eq!(standing(passed, RunState::Running), Standing::Busy);
        assert_eq!(standing(Tally { flaky: 1, ..passed }, RunState::Finished), Standing::Bad);
        assert_eq!(standing(Tally { not_run: 1, ..passed }, RunState::Finished), Standing::Missing);
        assert_eq!(standing(Tally { skipped: 1, ..Tally::default() }, RunState::Finished), Standing::Missing);
    }
}
