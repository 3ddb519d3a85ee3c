//! Metrics that are far from their history or their peers.
//!
//! Everything is done on logarithms, with medians, so that one wild value moves nothing. A few
//! values can agree by chance, so no case's noise is taken to be less than is usual for that
//! metric in its suite.

use std::collections::HashMap;

use gpusweep_proto::{Finding, FindingKind, Metric, Outcome, Suspect};
use itertools::Itertools;

use super::{
    ledger::Entry,
    night::{Night, Observation},
};
use crate::records::CaseKey;

const MIN_HISTORY: usize = 5;
const MIN_PEERS: usize = 2;

/// No smaller change than this factor is reported, however steady the metric.
const MIN_FACTOR: f64 = 1.25;

/// How many standard deviations make an outlier, given plenty of values.
const DEVIATIONS: f64 = 6.0;

/// A rare event is often not seen at all. So zero is an outlier only among this many values,
/// whose logarithms deviate by less than this.
const STEADY: (usize, f64) = (10, 0.15);

/// Turns a median absolute deviation into a standard deviation, for normal noise.
const MAD_TO_DEVIATION: f64 = 1.4826;

/// How many standard deviations lie between the quartiles, for normal noise.
const QUARTILES_APART: f64 = 1.349;

impl Observation {
    /// The metrics of a failure say nothing of speed.
    pub(super) fn measurements(&self) -> &[Metric] {
        if self.result.outcome() == Outcome::Passed { &self.metrics } else { &[] }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Against {
    Peers,
    History,
}

/// What a value is held against.
#[derive(Clone, Copy)]
struct Norm {
    median: f64,
    deviation: f64,
    count: usize,
}

impl Norm {
    /// A metric that has been zero or less has no ratio to go by.
    fn of(values: impl Iterator<Item = f64>, at_least: usize) -> Option<Self> {
        let logs: Vec<_> = values.map(|value| (value > 0.0).then(|| value.ln())).collect::<Option<_>>()?;
        let middle = median(logs.iter().copied()).filter(|_| logs.len() >= at_least)?;
        let deviation = MAD_TO_DEVIATION * median(logs.iter().map(|log| (log - middle).abs()))?;
        Some(Self { median: middle, deviation, count: logs.len() })
    }

    /// Where over half of the values are equal, as small counts are, the quartiles still show the noise.
    fn of_history(values: &[f32]) -> Option<Self> {
        let norm = Self::of(values.iter().copied().map_into(), MIN_HISTORY)?;
        let sorted = values.iter().copied().sorted_by(f32::total_cmp).collect_vec();
        let quarter = sorted.len() / 4;
        let spread = f64::from(sorted[sorted.len() - 1 - quarter] / sorted[quarter]).ln();
        Some(Self { deviation: norm.deviation.max(spread / QUARTILES_APART), ..norm })
    }

    fn excludes(self, value: f64, usual_deviation: f64) -> bool {
        if value <= 0.0 {
            return self.count >= STEADY.0 && self.deviation < STEADY.1;
        }
        let doubt = 1.0 + 4.0 / self.count as f64;
        let allowed = (DEVIATIONS * doubt * self.deviation.max(usual_deviation)).max(MIN_FACTOR.ln());
        self.distance(value) > allowed
    }

    fn distance(self, value: f64) -> f64 {
        (value.max(f64::MIN_POSITIVE).ln() - self.median).abs()
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

struct Question<'n> {
    seen: &'n Observation,
    metric: &'n Metric,
    against: Against,
    norm: Norm,
}

impl<'n> Question<'n> {
    fn family(&self) -> (&'n str, &'n str, &'n str, Against) {
        (&self.seen.key.suite, &self.seen.key.target, &self.metric.name, self.against)
    }
}

pub(super) fn outliers(night: &Night, entries: &HashMap<CaseKey, Entry>) -> Vec<Finding> {
    let mut questions = Vec::new();
    for peers in night.observations.chunk_by(|a, b| a.key.is_peer_of(&b.key)) {
        if peers.iter().all(|seen| seen.measurements().is_empty()) {
            continue;
        }
        let measured =
            || peers.iter().flat_map(|seen| seen.measurements().iter().map(move |metric| (seen, metric)));
        // With the value itself among them, which a median can bear.
        let of_peers: HashMap<_, _> =
            (measured().map(|(_, metric)| (&metric.name, metric.value)).into_group_map().into_iter())
                .filter_map(|(name, values)| Some((name, Norm::of(values.into_iter(), MIN_PEERS + 1)?)))
                .collect();
        for (seen, metric) in measured() {
            let history = entries.get(&seen.key).and_then(|entry| entry.metrics.get(&metric.name));
            let history = history.and_then(|series| Norm::of_history(&series.values));
            let norms = [(Against::Peers, of_peers.get(&metric.name).copied()), (Against::History, history)];
            questions.extend(
                norms
                    .into_iter()
                    .filter_map(|(against, norm)| Some(Question { seen, metric, against, norm: norm? })),
            );
        }
    }

    let deviations =
        questions.iter().map(|question| (question.family(), question.norm.deviation)).into_group_map();
    let usual: HashMap<_, _> = deviations
        .into_iter()
        .map(|(family, all)| (family, median(all.into_iter()).unwrap_or(0.0)))
        .collect();
    let of_each_value = questions.chunk_by(|a, b| std::ptr::eq(a.metric, b.metric));
    let outliers = of_each_value.filter_map(|asked| {
        asked
            .iter()
            .find(|question| question.norm.excludes(question.metric.value, usual[&question.family()]))?;
        // Whichever showed it, an outlier that is far from its peers is a matter of its node.
        asked.iter().find(|question| question.norm.distance(question.metric.value) > MIN_FACTOR.ln())
    });
    outliers.map(|question| finding(night, question)).collect()
}

fn finding(night: &Night, &Question { seen, metric, against, norm }: &Question) -> Finding {
    let usual = norm.median.exp();
    let side = if metric.value < usual { "below" } else { "above" };
    let (whom, suspects) = match against {
        Against::Peers => ("its peers", vec![Suspect::Node.into()]),
        Against::History => ("its history", Vec::new()),
    };
    let reason = format!(
        "{} {side} {whom}: {:.3e} against {usual:.3e}, or {:.2} times",
        metric.name,
        metric.value,
        metric.value / usual
    );
    Finding { reason, suspects, ..night.finding(FindingKind::MetricMoved, seen) }
}
