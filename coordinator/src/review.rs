//! Sets a run against what came before it, and says what changed and what is to blame.
//!
//! Everything here is pure. Each review leaves a [`Ledger`] with the last real result of each
//! case, so the next one reads no history, however long a failure has stood.

mod absences;
mod awaited;
mod blame;
mod ledger;
mod lines;
mod metrics;
mod night;
mod patterns;
mod precedents;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use gpusweep_proto::{Comparison, Finding, FindingKind, Outcome, Suspect};
use itertools::Itertools;

pub use self::lines::{changes_between, describe, heading};
use self::{
    absences::{Absences, Fate},
    blame::Votes,
    ledger::{Entry, Seen},
    lines::Wording,
    night::Observation,
    precedents::Precedents,
};
pub(crate) use self::{
    ledger::Ledger,
    night::{Night, Retry},
};
use crate::records::{CaseKey, JobId, Place};

pub(crate) struct Review {
    /// The most urgent first.
    pub(crate) findings: Vec<Finding>,
    pub(crate) comparison: Comparison,
    pub(crate) ledger: Ledger,
    /// The job and place of each failure that passed last time.
    regressions: Vec<(JobId, Place)>,
}

impl Review {
    /// With `partial`, the night was not meant to have all of the ledger's cases.
    pub(crate) fn of(night: &Night, earlier: Option<Ledger>, partial: bool) -> Self {
        let mut reviewer = Reviewer::new(night, earlier);
        let entries = reviewer.compare(partial);
        let Reviewer { mut ledger, mut findings, regressions, .. } = reviewer;
        let baseline = ledger.close(night, entries, &mut findings, partial);
        let comparison =
            Comparison { run: night.run.clone(), baseline, ..lines::group(&findings, Wording::Nights) };
        Self { findings, comparison, ledger, regressions }
    }

    /// Sets a night against one other, of which nothing earlier is known.
    ///
    /// Two targets are meant to differ in compiler or GPU, so that casts no suspicion.
    pub(crate) fn side_by_side(
        night: &Night,
        other: Ledger,
        partial: bool,
        across_targets: bool,
    ) -> (Comparison, Vec<Finding>) {
        let mut reviewer = Reviewer::new(night, Some(other));
        reviewer.compare(partial);
        let Reviewer { ledger, mut findings, .. } = reviewer;
        for finding in &mut findings {
            finding.first_bad_run.clear();
            if across_targets {
                (finding.suspects, finding.confirmation) = Default::default();
            }
        }
        let groups = lines::group(&findings, if across_targets { Wording::Targets } else { Wording::Nights });
        (Comparison { run: night.run.clone(), baseline: ledger.run, ..groups }, findings)
    }

    /// At most `cap` jobs to try again, taken from each place in turn so that a sick GPU hides nothing.
    pub(crate) fn to_confirm(&self, cap: usize) -> Vec<(JobId, Place)> {
        let mut turns = BTreeMap::new();
        let in_turn = self.regressions.iter().unique_by(|(job, _)| (job.part, job.index)).map(|failure| {
            let turn = turns.entry((failure.0.part, &failure.1)).and_modify(|turn| *turn += 1).or_insert(0);
            (*turn, failure)
        });
        in_turn.sorted().take(cap).map(|(_, failure)| failure.clone()).collect()
    }
}

struct Reviewer<'n> {
    night: &'n Night,
    is_first: bool,
    /// Without its entries.
    ledger: Ledger,
    findings: Vec<Finding>,
    regressions: Vec<(JobId, Place)>,
}

impl<'n> Reviewer<'n> {
    fn new(night: &'n Night, earlier: Option<Ledger>) -> Self {
        let (is_first, ledger) = (earlier.is_none(), earlier.unwrap_or_default());
        Self { night, is_first, ledger, findings: Vec::new(), regressions: Vec::new() }
    }

    /// Makes the findings, and gives the entries of the next ledger.
    fn compare(&mut self, partial: bool) -> Vec<(CaseKey, Entry)> {
        let night = self.night;
        let mut entries = self.ledger.take_entries();
        self.findings = metrics::outliers(night, &entries);
        let precedents = Precedents::of(night, &entries);
        let mut updated = Vec::with_capacity(night.observations.len());
        for peers in night.observations.chunk_by(|a, b| a.key.is_peer_of(&b.key)) {
            let votes = Votes::of(peers);
            for seen in peers {
                let (key, own) = entries.remove_entry(&seen.key).unzip();
                let is_new = own.is_none() && precedents.is_new(seen);
                let entry = precedents.borrowed(seen).or(own).unwrap_or_default();
                let key = key.unwrap_or_else(|| seen.key.clone());
                if !night.is_behind(&entry) {
                    updated.push((key, self.observe(seen, votes, entry, is_new)));
                    continue;
                }
                // Its pass has fixed nothing, and its failure still has to be told.
                if seen.result.outcome() != Outcome::Passed || seen.flaky {
                    self.observe(seen, votes, entry.clone(), is_new);
                }
                updated.push((key, entry));
            }
        }
        if !entries.is_empty() {
            let absences = Absences::of(night);
            entries.retain(|key, entry| {
                let fate =
                    if partial { absences.fate_in_part(key, entry) } else { absences.fate(key, entry) };
                night.is_behind(entry) || self.miss(key, entry, fate)
            });
        }
        updated.extend(entries);
        self.findings.sort_by(|a, b| {
            (a.kind, &a.suite, &a.target, &a.case, &a.place)
                .cmp(&(b.kind, &b.suite, &b.target, &b.case, &b.place))
        });
        updated
    }

    /// Notes what is worth saying of a case without a result, and says whether its entry stays.
    fn miss(&mut self, key: &CaseKey, entry: &mut Entry, fate: Fate) -> bool {
        match fate {
            Fate::Reported(kind) => self.findings.push(entry.recall(key.finding(kind))),
            Fate::Skipped => {
                let reason = "skipped with its whole file or program".to_owned();
                let skip = |kind| Finding {
                    outcome: Outcome::Skipped.into(),
                    reason: reason.clone(),
                    ..entry.recall(key.finding(kind))
                };
                self.findings.extend(
                    (entry.last.is_some() && !entry.skipped).then(|| skip(FindingKind::NewlySkipped)),
                );
                self.findings.extend(
                    (entry.has_failed() && !entry.expected).then(|| unfixed(skip(FindingKind::StillFailing))),
                );
                entry.skipped = true;
            }
            Fate::Kept | Fate::Forgotten => {}
        }
        matches!(fate, Fate::Kept | Fate::Skipped)
    }

    /// Notes what is worth saying of a result, and gives its new entry.
    fn observe(&mut self, seen: &Observation, peers: Votes, mut entry: Entry, is_new: bool) -> Entry {
        let earlier = entry.last.as_ref().map(Seen::outcome);
        let outcome = seen.result.outcome();
        let has_spread = outcome.is_failure() && self.is_elsewhere(seen, &entry);
        let failed_before = entry.has_failed() && !has_spread;
        let kind = match outcome {
            Outcome::NotRun | Outcome::Unspecified => Some(FindingKind::Missing),
            Outcome::Skipped => (earlier.is_some() && !entry.skipped).then_some(FindingKind::NewlySkipped),
            Outcome::Passed if seen.expected => Some(FindingKind::UnexpectedPass),
            Outcome::Passed if seen.flaky => Some(FindingKind::LateFailure),
            Outcome::Passed => failed_before.then_some(FindingKind::Fixed),
            _ if seen.expected => None,
            _ if !failed_before && !self.is_first => Some(FindingKind::NewFailure),
            _ if entry.last.as_ref().is_some_and(|last| !last.fails_like(&seen.result)) => {
                Some(FindingKind::ReasonChanged)
            }
            _ => Some(FindingKind::StillFailing),
        };
        if outcome.is_failure() && !failed_before {
            entry.first_bad_run.clone_from(&self.night.run);
            (entry.suspects, entry.confirmation) = Default::default();
        }

        let odd_one_out = blame::disagrees(seen, peers);
        if let Some(kind) = kind {
            let mut finding = self.finding(kind, seen, &entry);
            match kind {
                FindingKind::NewFailure | FindingKind::ReasonChanged => {
                    finding.set_confirmation(blame::confirmation(self.night, seen, peers));
                    finding.suspects = blame::suspects(&finding, is_new).map_into().collect();
                    (entry.suspects, entry.confirmation) = (finding.suspects.clone(), finding.confirmation);
                    entry.node_is_cleared = blame::clears_node(self.night, seen);
                    self.regressions.extend(
                        (earlier == Some(Outcome::Passed) || has_spread)
                            .then(|| (seen.job, self.night.place_of(seen))),
                    );
                }
                FindingKind::StillFailing => {
                    if entry.is_local() && peers.most_fail() {
                        (entry.suspects, entry.confirmation) = Default::default();
                    }
                    (finding.suspects, finding.confirmation) = (entry.suspects.clone(), entry.confirmation)
                }
                _ => {}
            }
            self.findings.push(finding);
        }
        if outcome == Outcome::Skipped && failed_before && !seen.expected {
            self.findings.push(unfixed(self.finding(FindingKind::StillFailing, seen, &entry)));
        }
        if odd_one_out && kind != Some(FindingKind::NewFailure) && !seen.expected {
            let finding = Finding {
                suspects: vec![Suspect::Node.into()],
                ..self.finding(FindingKind::Disagrees, seen, &entry)
            };
            self.findings.push(finding);
        }
        entry.record(seen);
        entry
    }

    /// What one node or GPU was found to do is no precedent for a failure on another.
    fn is_elsewhere(&self, seen: &Observation, entry: &Entry) -> bool {
        let last = entry.last.as_ref().filter(|_| entry.is_local() && seen.key.place.is_empty());
        last.is_some_and(|last| {
            let before = self.ledger.provenance(last).map(Place::from).unwrap_or_default();
            let now = self.night.place_of(seen);
            before.node != now.node || (entry.node_is_cleared && before.gpu != now.gpu)
        })
    }

    fn finding(&self, kind: FindingKind, seen: &Observation, entry: &Entry) -> Finding {
        let is_change = matches!(
            kind,
            FindingKind::NewFailure
                | FindingKind::ReasonChanged
                | FindingKind::Fixed
                | FindingKind::NewlySkipped
        );
        let differences = entry.last.as_ref().filter(|_| is_change).map(|last| {
            blame::differences(
                (&last.input_digest, self.ledger.provenance(last)),
                (&seen.result.input_digest, self.night.provenance(seen)),
            )
        });
        Finding {
            differences: differences.unwrap_or_default(),
            ..entry.recall(self.night.finding(kind, seen))
        }
    }
}

/// To be skipped is not to be fixed.
fn unfixed(skip: Finding) -> Finding {
    Finding { reason: skip.earlier_reason.clone(), ..skip }
}
