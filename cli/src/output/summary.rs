//! The end of a run: its suites' tables, what went wrong grouped by cause, and the counts.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use gpusweep_coordinator::describe;
use gpusweep_proto::{CaseResult, Comparison, FindingGroup, FindingKind, Outcome, Run};
use gpusweep_shared::{suite::Suites, verdict::split_reason};
use itertools::Itertools;

use super::{matrix::Matrix, status};

/// The most details that are shown for one cause.
const MAX_DETAILS: usize = 3;

const MAX_DETAIL_CHARS: usize = 110;

pub(super) const FLAKY: &str = "flaky: it passed, but a late attempt failed";

/// The most lines for each kind of change.
const MAX_CHANGES: usize = 8;

pub(crate) struct Summary {
    matrices: Vec<Matrix>,
    failures: Causes,
    not_run: Causes,
    skipped: Causes,
}

/// Results by cause and then by detail.
#[derive(Default)]
pub(crate) struct Causes(BTreeMap<String, BTreeMap<String, Alike>>);

/// Results with one reason.
struct Alike {
    count: u64,
    example: String,
}

impl Summary {
    pub(crate) fn new(run: &Run, suites: &Suites) -> Self {
        let matrices = run.suites.iter().flat_map(|entry| {
            let tables = suites.get(&entry.kind).map_or(&[][..], |suite| suite.tables());
            tables.iter().map(|table| Matrix::new(&entry.name, *table))
        });
        Self {
            matrices: matrices.collect(),
            failures: Causes::default(),
            not_run: Causes::default(),
            skipped: Causes::default(),
        }
    }

    pub(crate) fn add(&mut self, result: &CaseResult) {
        self.matrices.iter_mut().for_each(|matrix| matrix.add(result));
        match result.outcome() {
            Outcome::Passed if result.is_unexpected() => self.failures.add(FLAKY, result),
            Outcome::Passed => {}
            Outcome::Skipped => self.skipped.add(&result.reason, result),
            _ if result.is_unexpected() => self.failures.add(&result.reason, result),
            outcome if outcome.is_failure() => {}
            _ => self.not_run.add(&result.reason, result),
        }
    }

    pub(crate) fn render(&self, run: &Run, comparison: &Comparison) -> String {
        let mut paragraphs = self.matrices.iter().flat_map(Matrix::render).collect_vec();
        paragraphs.extend(self.skipped.render("Skipped", 0, 0));
        paragraphs.extend(self.failures.render("Failures by cause", MAX_DETAILS, MAX_DETAIL_CHARS));
        // These hold the remedy, so they are not cut.
        paragraphs.extend(self.not_run.render("Not run", MAX_DETAILS, usize::MAX));
        let told_above =
            |group: &&FindingGroup| matches!(group.kind(), FindingKind::StillFailing | FindingKind::Missing);
        match (
            describe(comparison.groups.iter().filter(|group| !told_above(group)), MAX_CHANGES),
            &comparison.baseline,
        ) {
            (changes, baseline) if baseline.is_empty() => {
                paragraphs.extend((!changes.is_empty()).then_some(changes))
            }
            (changes, baseline) if changes.is_empty() => {
                paragraphs.push(format!("No result has changed since run {baseline:.8}."))
            }
            (changes, baseline) => paragraphs.push(format!("Since run {baseline:.8}:\n{changes}")),
        }
        paragraphs.push(status::run(run));
        if !self.failures.0.is_empty() {
            paragraphs.push(
                "`gpusweep results --failed` lists the failures, and `gpusweep logs CASE` shows one."
                    .to_owned(),
            );
        }
        paragraphs.join("\n\n")
    }
}

impl Causes {
    fn add(&mut self, reason: &str, result: &CaseResult) {
        let (cause, detail) = split_reason(reason);
        let details = self.0.entry(cause.to_owned()).or_default();
        let first = || Alike { count: 0, example: format!("{} on {}", result.case, result.target) };
        details.entry(detail.to_owned()).or_insert_with(first).count += 1;
    }

    fn render(&self, title: &str, max_details: usize, max_chars: usize) -> Option<String> {
        let total =
            |details: &BTreeMap<String, Alike>| details.values().map(|alike| alike.count).sum::<u64>();
        let mut text = title.to_owned();
        for (cause, details) in self.0.iter().sorted_by_key(|(_, details)| Reverse(total(details))) {
            let _ = write!(text, "\n{:>6}  {cause}", total(details));
            for (detail, Alike { count, example }) in
                details.iter().sorted_by_key(|(_, alike)| Reverse(alike.count)).take(max_details)
            {
                let cut =
                    detail.char_indices().nth(max_chars).map(|(end, _)| format!("{}...", &detail[..end]));
                let example = format!("[{example}{}]", if *count > 1 { ", ..." } else { "" });
                let _ = write!(
                    text,
                    "\n{count:>12}  {}",
                    format!("{} {example}", cut.as_ref().unwrap_or(detail)).trim_start()
                );
            }
            if let Some(others) =
                details.len().checked_sub(max_details).filter(|&others| others > 0 && max_details > 0)
            {
                let _ = write!(text, "\n{:>12}  and {others} more", "");
            }
        }
        (!self.0.is_empty()).then_some(text)
    }
}
