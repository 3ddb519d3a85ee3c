//! How the program ends.

use std::{io, path::PathBuf, process::ExitCode};

use gpusweep_coordinator::{CoordinatorError, StateError};
use gpusweep_proto::Run;
use gpusweep_shared::{credentials::ConnectError, gaps::is_complete, settings::SettingsError};
use gpusweep_site::{ReportError, ServeError};
use tonic::{Code, Status};

use crate::output::notice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success = 0,
    Failures = 1,
    BadInput = 2,
    Incomplete = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl Exit {
    pub(crate) fn of(run: &Run) -> Self {
        if run.tally.unwrap_or_default().unexpected() > 0 {
            Self::Failures
        } else if !run.unmatched_patterns.is_empty() {
            Self::BadInput
        } else if !is_complete(run) {
            Self::Incomplete
        } else {
            Self::Success
        }
    }

    /// This status tells of a run, so it stands although the reader of what was printed has left.
    pub(crate) fn after(self, printing: Result<(), Error>) -> Result<Self, Error> {
        printing.map(|()| self).or_else(|error| if error.is_closed_pipe() { Ok(self) } else { Err(error) })
    }
}

/// Why a command could not do its work.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The text gives the cause and the remedy.
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Coordinator(#[from] CoordinatorError),
    #[error(transparent)]
    Agent(#[from] gpusweep_agent::AgentError),
    #[error(transparent)]
    Node(#[from] gpusweep_agent::NodeError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Report(ReportError),
    #[error("{}", explain(.0))]
    Call(#[from] Status),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<ReportError> for Error {
    fn from(error: ReportError) -> Self {
        if let ReportError::Call(status) = error { Self::Call(status) } else { Self::Report(error) }
    }
}

impl Error {
    pub(crate) fn writing(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Write { path: path.into(), cause }
    }

    /// Whoever reads our output has seen enough, as `head` does.
    fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }

    /// Tells the user, and gives the exit status.
    pub(crate) fn report(self) -> Exit {
        if self.is_closed_pipe() {
            return Exit::Success;
        }
        notice(format_args!("error: {self}"));
        match self {
            Self::Call(status) if is_outage(&status) => Exit::Incomplete,
            Self::Coordinator(
                CoordinatorError::Store(_) | CoordinatorError::GaveUp | CoordinatorError::Internal(_),
            )
            | Self::Io(_) => Exit::Incomplete,
            _ => Exit::BadInput,
        }
    }
}

/// Whether a call failed through no fault of its own.
pub(crate) fn is_outage(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal)
}

/// The coordinator's own words, or else the root of what kept the call from it.
fn explain(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last() {
        // The TLS library's error is wrapped so that only its text can be had.
        Some(root) if root.to_string().contains("peer certificate") => format!(
            "the credentials' `address` or `ca` does not fit the coordinator ({root}); copy the file from it again"
        ),
        Some(root) => format!(
            "cannot reach the coordinator: {root}; check that it runs, and the credentials' `address`"
        ),
        None => status.message().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use gpusweep_proto::{RunPart, RunState, Tally};

    use super::*;

    fn exit_of(parts: &[(&str, &str, Tally)]) -> Exit {
        let part = |&(suite, target, tally): &(&str, &str, _)| RunPart {
            suite: suite.into(),
            target: target.into(),
            tally: Some(tally),
            ..RunPart::default()
        };
        Exit::of(&Run {
            state: RunState::Finished.into(),
            tally: Some(parts.iter().map(|part| part.2).sum()),
            parts: parts.iter().map(part).collect(),
            ..Run::default()
        })
    }

    #[test]
    fn failures_win_over_gaps_and_a_skipped_suite_is_a_gap() {
        let none = Tally::default();
        let (passed, skipped) = (Tally { passed: 1, ..none }, Tally { skipped: 1, ..none });
        assert_eq!(exit_of(&[("a", "h100/gcc", passed), ("a", "h100", skipped)]), Exit::Success);
        assert_eq!(exit_of(&[("a", "h100/gcc", passed), ("a", "mi210/gcc", skipped)]), Exit::Incomplete);
        assert_eq!(exit_of(&[("a", "host", Tally { not_run: 1, ..passed })]), Exit::Incomplete);
        assert_eq!(exit_of(&[("a", "host", Tally { not_run: 1, crashed: 1, ..none })]), Exit::Failures);
        assert_eq!(exit_of(&[("a", "host", Tally { failed: 1, expected: 1, ..none })]), Exit::Success);
        assert_eq!(exit_of(&[("a", "host", Tally { flaky: 1, ..passed })]), Exit::Failures);
    }
}
