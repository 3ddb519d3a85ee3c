//! What to hold a failure against that has no earlier result of its own.
//!
//! A program that stops building has had results under its cases' names, and a case on a new GPU
//! has had them on the others. Neither is a new test.

use std::collections::{HashMap, HashSet};

use gpusweep_proto::Outcome;
use gpusweep_shared::selection::parent_of;
use itertools::Itertools;

use super::{
    ledger::Entry,
    night::{Night, Observation},
};
use crate::records::CaseKey;

#[derive(Default)]
pub(super) struct Precedents<'n> {
    borrowed: HashMap<&'n CaseKey, Entry>,
    /// The failures that have nothing to go by, although their suite has had results on their target.
    new: HashSet<&'n CaseKey>,
}

impl<'n> Precedents<'n> {
    pub(super) fn of(night: &'n Night, entries: &HashMap<CaseKey, Entry>) -> Self {
        let mut precedents = Self::default();
        let failures = night.observations.iter().filter(|seen| seen.result.outcome().is_failure());
        let orphans =
            failures.filter(|seen| entries.get(&seen.key).is_none_or(|own| own.last.is_none())).collect_vec();
        if orphans.is_empty() {
            return precedents;
        }

        let known = entries.iter().filter_map(|(key, entry)| Some((key, entry, entry.last.as_ref()?)));
        let tried: HashSet<_> = known.clone().map(|(key, ..)| (&key.suite, &key.target)).collect();
        let names = known.flat_map(|known @ (key, ..)| {
            let names =
                [key.case.as_str()].into_iter().chain((!key.is_whole()).then(|| parent_of(&key.case)));
            names.map(move |name| ((&key.suite, &key.target, name), known))
        });
        let kin = names.into_group_map();
        for Observation { key, result, .. } in orphans {
            let kin_of = |name| kin.get(&(&key.suite, &key.target, name)).into_iter().flatten();
            let own = kin_of(&key.case);
            let passed_somewhere =
                own.clone().any(|(its, entry, _)| its.case == key.case && !entry.has_failed());
            // That some of its cases failed says nothing of a program's own failure, nor does one node's of another's.
            let telling = own.clone().filter(|(its, entry, _)| {
                !entry.has_failed() || (its.case == key.case && !passed_somewhere && !entry.is_local())
            });
            let had_no_chance =
                || kin_of(parent_of(&key.case)).any(|(its, entry, _)| its.is_whole() && entry.has_failed());
            let nearest = telling.max_by_key(|(its, _, last)| {
                (last.fails_like(result), its.place == key.place, last.outcome() == Outcome::Passed, *its)
            });
            if let Some((_, entry, _)) = nearest {
                precedents.borrowed.insert(key, Entry { metrics: Default::default(), ..(*entry).clone() });
            } else if tried.contains(&(&key.suite, &key.target)) && own.count() == 0 && !had_no_chance() {
                precedents.new.insert(key);
            }
        }
        precedents
    }

    pub(super) fn borrowed(&self, seen: &Observation) -> Option<Entry> {
        self.borrowed.get(&seen.key).cloned()
    }

    pub(super) fn is_new(&self, seen: &Observation) -> bool {
        self.new.contains(&seen.key)
    }
}
