//! What a sweep remembers of each case from one review to the next. Part of store format 1.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpusweep_proto::{Confirmation, Finding, FindingKind, Outcome, Provenance};
use gpusweep_shared::selection::parent_of;
use prost::Message;

use super::{
    lines::without_numbers,
    night::{Night, Observation},
};
use crate::records::{CaseKey, fingerprint};

/// How many values of a metric are kept.
const METRIC_WINDOW: usize = 20;

/// Two cases that share these bits of their identities cost no more than news that is told twice.
const SUBJECT_BITS: u64 = u64::MAX << 32;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Ledger {
    /// The id of the run that left it.
    #[prost(string, tag = "1")]
    pub(super) run: String,
    #[prost(message, repeated, tag = "2")]
    lines: Vec<Line>,
    #[prost(btree_map = "fixed64, message", tag = "3")]
    provenances: BTreeMap<u64, Provenance>,
    /// The identities of the findings that have been reported and still held.
    #[prost(fixed64, repeated, tag = "4")]
    reported: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct Line {
    #[prost(message, required, tag = "1")]
    key: CaseKey,
    #[prost(message, required, tag = "2")]
    entry: Entry,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entry {
    /// Its last pass or failure.
    #[prost(message, optional, tag = "1")]
    pub(super) last: Option<Seen>,
    /// Whether it has been skipped since.
    #[prost(bool, tag = "2")]
    pub(super) skipped: bool,
    #[prost(string, tag = "3")]
    pub(super) first_bad_run: String,
    /// The blame for its failure, from when that was new.
    #[prost(int32, repeated, tag = "4")]
    pub(super) suspects: Vec<i32>,
    #[prost(int32, tag = "5")]
    pub(super) confirmation: i32,
    #[prost(btree_map = "string, message", tag = "6")]
    pub(super) metrics: BTreeMap<String, Series>,
    /// Whether its last pass or failure was on the list of expected failures.
    #[prost(bool, tag = "7")]
    pub(super) expected: bool,
    /// Whether another GPU of the same node passed when its failure was new.
    #[prost(bool, tag = "8")]
    pub(super) node_is_cleared: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Series {
    /// The oldest first.
    #[prost(float, repeated, tag = "1")]
    pub(super) values: Vec<f32>,
}

/// One result.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Seen {
    #[prost(string, tag = "1")]
    pub(super) run: String,
    #[prost(enumeration = "Outcome", tag = "2")]
    pub(super) outcome: i32,
    #[prost(string, tag = "3")]
    pub(super) reason: String,
    #[prost(string, tag = "4")]
    pub(super) input_digest: String,
    #[prost(fixed64, tag = "5")]
    pub(super) provenance: u64,
}

impl Ledger {
    /// What a night leaves that has none before it.
    pub(crate) fn of(night: Night) -> Self {
        let line = |seen: Observation| {
            let mut entry = Entry::default();
            entry.record(&seen);
            Line { key: seen.key, entry }
        };
        let lines = night.observations.into_iter().map(line).collect();
        Self { run: night.run, lines, provenances: night.provenances, reported: Vec::new() }
    }

    pub(super) fn take_entries(&mut self) -> HashMap<CaseKey, Entry> {
        self.lines.drain(..).map(|line| (line.key, line.entry)).collect()
    }

    pub(super) fn provenance(&self, seen: &Seen) -> Option<&Provenance> {
        self.provenances.get(&seen.provenance)
    }

    /// Becomes a night's ledger, marks which of its findings are news, and gives the run that it was of.
    pub(super) fn close(
        &mut self,
        night: &Night,
        entries: Vec<(CaseKey, Entry)>,
        findings: &mut [Finding],
        partial: bool,
    ) -> String {
        let used: HashSet<_> =
            entries.iter().filter_map(|(_, entry)| Some(entry.last.as_ref()?.provenance)).collect();
        self.provenances.extend(night.provenances.clone());
        self.provenances.retain(|fingerprint, _| used.contains(fingerprint));
        self.lines = entries.into_iter().map(|(key, entry)| Line { key, entry }).collect();

        let before: HashSet<_> = self.reported.iter().copied().collect();
        let mut reported = HashSet::new();
        if partial && !before.is_empty() {
            let seen: HashSet<_> = night.observations.iter().map(|seen| seen.key.subject()).collect();
            reported.extend(before.iter().filter(|&identity| !seen.contains(&(identity & SUBJECT_BITS))));
        }
        for finding in findings {
            finding.is_news = match finding.kind() {
                FindingKind::StillFailing => finding.first_bad_run == night.run,
                FindingKind::Missing
                | FindingKind::Disagrees
                | FindingKind::MetricMoved
                | FindingKind::UnexpectedPass => {
                    let identity = identity(finding);
                    reported.insert(identity);
                    !before.contains(&identity)
                }
                _ => true,
            };
        }
        self.reported = reported.into_iter().collect();
        std::mem::replace(&mut self.run, night.run.clone())
    }
}

/// What is the same of a finding from night to night. Its [`SUBJECT_BITS`] tell which case it is of.
fn identity(finding: &Finding) -> u64 {
    let Finding { suite, case, target, place, .. } = finding.clone();
    // An expected failure runs anywhere from night to night.
    let place = if finding.kind() == FindingKind::UnexpectedPass { String::new() } else { place };
    let key = CaseKey { suite, case, target, place };
    key.subject() | (fingerprint(&key.finding(finding.kind())) & !SUBJECT_BITS)
}

/// A file or program, by suite, name, target and place.
pub(super) type Family<'k> = [&'k str; 4];

impl CaseKey {
    pub(super) fn family(&self) -> Family<'_> {
        [&self.suite, parent_of(&self.case), &self.target, &self.place]
    }

    fn subject(&self) -> u64 {
        fingerprint(&Self { place: String::new(), ..self.clone() }) & SUBJECT_BITS
    }

    /// Whether it is a file or program, as opposed to a case in one.
    pub(super) fn is_whole(&self) -> bool {
        parent_of(&self.case).len() == self.case.len()
    }

    pub(super) fn is_peer_of(&self, other: &Self) -> bool {
        (&self.case, &self.suite, &self.target) == (&other.case, &other.suite, &other.target)
    }

    pub(super) fn finding(&self, kind: FindingKind) -> Finding {
        let Self { suite, case, target, place } = self.clone();
        Finding { kind: kind.into(), suite, case, target, place, ..Finding::default() }
    }
}

impl Entry {
    pub(super) fn has_failed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.outcome().is_failure())
    }

    /// Whether its failure was found to be one node's or GPU's own.
    pub(super) fn is_local(&self) -> bool {
        self.has_failed() && self.confirmation == i32::from(Confirmation::OnlyHere)
    }

    /// Adds to a finding what was known of its case.
    pub(super) fn recall(&self, finding: Finding) -> Finding {
        let last = self.last.clone().unwrap_or_default();
        Finding {
            earlier_outcome: last.outcome,
            earlier_reason: last.reason,
            earlier_run: last.run,
            first_bad_run: self.first_bad_run.clone(),
            ..finding
        }
    }

    pub(super) fn record(&mut self, seen: &Observation) {
        match seen.result.outcome() {
            Outcome::NotRun | Outcome::Unspecified => return,
            Outcome::Skipped => {
                self.skipped = true;
                return;
            }
            Outcome::Passed => self.first_bad_run.clear(),
            _ => {}
        }
        (self.last, self.skipped, self.expected) = (Some(seen.result.clone()), false, seen.expected);
        for metric in seen.measurements() {
            let values = &mut self.metrics.entry(metric.name.clone()).or_default().values;
            values.push(metric.value as f32);
            values.drain(..values.len().saturating_sub(METRIC_WINDOW));
        }
    }
}

impl Seen {
    /// Seeds, sizes and counts differ from night to night without the failure being another.
    pub(super) fn fails_like(&self, other: &Self) -> bool {
        self.outcome == other.outcome
            && (self.reason == other.reason
                || without_numbers(&self.reason) == without_numbers(&other.reason))
    }
}
