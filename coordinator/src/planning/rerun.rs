//! A plan for some of an earlier run's cases.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpusweep_proto::{CaseResult, Job, Outcome, RerunRequest, Run, millis};
use gpusweep_shared::selection::{Selection, matches_target, unmatched};
use itertools::Itertools;

use super::new_run;
use crate::{
    backend::{FarmError, find_run},
    records::{CaseKey, Group, Misfits, Plan, RunRow},
    store::{ResultFilter, Store, StoreError, StoredResult},
};

const NOT_TRIED: &str = " (as in the earlier run; submit the sweep to try afresh)";

/// The names of results, by group and target, and then by job.
type Wanted = BTreeMap<(usize, String), BTreeMap<usize, BTreeSet<String>>>;

/// It blocks.
pub(crate) fn plan_rerun(store: &Store, request: &RerunRequest) -> Result<(Run, Plan), FarmError> {
    let earlier = find_run(store, &request.run)?;
    let lacks = |what: &str| Err(FarmError::Invalid(format!("run {:.8} has {what}", earlier.run.id)));
    let whole = store.plan(earlier.number)?;
    let (wanted, awaited) = wanted(store, &earlier, &whole, request)?;
    let cases = wanted.values().flat_map(BTreeMap::values).flatten().map(String::as_str);
    let unseen = unmatched(&request.only, cases, []).into_iter().cloned().collect_vec();
    let (mut plan, inherited) = narrowed(whole, wanted);

    if request.only.is_empty() {
        if plan.groups.is_empty() {
            return lacks("no unexpected failure; name cases with --only");
        }
        let open = inherited.iter().filter(|misfits| !misfits.unproven.is_empty());
        plan.misfits = open.map(|misfits| undecided(store, &earlier, misfits, &plan)).try_collect()?;
    } else if !plan.has_unknown_cases() {
        let misfits = Misfits::among(plan.groups.iter().flat_map(|group| &group.jobs), (&unseen, &[]), None);
        if let Some(pattern) = misfits.hopeless.first() {
            return lacks(&format!("no case that matches `{pattern}`"));
        }
        plan.misfits.push(misfits);
    }
    plan.awaited = awaited;

    let Run { sweep, seed, mut suites, submitted, deadline, .. } = earlier.run;
    suites.retain(|suite| plan.has_suite(&suite.name));
    let allowed = plan.allowed_millis.max(deadline.map_or(0, millis) - submitted.map_or(0, millis));
    Ok((Run { suites, partial: true, ..new_run(sweep, Some(seed), allowed) }, plan))
}

/// The results that are asked for, and those that stand for unknown cases which may be. With them, the keys of those that ran.
fn wanted(
    store: &Store,
    earlier: &RunRow,
    plan: &Plan,
    request: &RerunRequest,
) -> Result<(Wanted, Vec<CaseKey>), StoreError> {
    let selection = Selection::new(&request.only, &[]);
    let parts: BTreeMap<_, _> =
        store.parts(earlier.number)?.into_iter().map(|part| (part.number, part)).collect();
    let (mut wanted, mut awaited) = (Wanted::new(), Vec::new());
    for stored in store.results(earlier, &ResultFilter::default(), &[])? {
        let StoredResult { result, job, .. } = stored?;
        let Some(part) = parts.get(&job.part) else { continue };
        let (group, index) = (&plan.groups[part.group as usize], job.index as usize);
        let is_wanted = if group.unavailable.is_some() {
            true
        } else if !request.target.is_empty() && !matches_target(&request.target, &part.target) {
            false
        } else if request.only.is_empty() {
            result.is_unexpected() || result.outcome() == Outcome::NotRun
        } else {
            let is_unlisted = group.jobs[index].open_ended && foretells(&group.jobs[index], &result.case);
            selection.may_include(&result.case, is_unlisted)
        };
        if !is_wanted {
            continue;
        }
        let jobs = wanted.entry((part.group as usize, part.target.clone())).or_default();
        jobs.entry(index).or_default().insert(result.case.clone());
        if result.outcome() != Outcome::NotRun {
            let CaseResult { suite, case, target, place, .. } = result;
            awaited.push(CaseKey { suite, case, target, place });
        }
    }
    Ok((wanted, awaited))
}

fn foretells(job: &Job, name: &str) -> bool {
    job.cases.iter().any(|case| case.name == name)
}

/// The plan of what is wanted, and apart from it the misfits of the whole.
fn narrowed(mut whole: Plan, wanted: Wanted) -> (Plan, Vec<Misfits>) {
    let all_jobs = whole.groups.iter_mut().map(|group| std::mem::take(&mut group.jobs)).collect_vec();
    let groups = wanted.into_iter().map(|((group, target), jobs)| {
        let jobs = jobs.into_iter().map(|(index, cases)| {
            let mut job = all_jobs[group][index].clone();
            // A result that no case foretold, such as that of a whole file, needs the whole job.
            if cases.iter().all(|name| foretells(&job, name)) {
                job.cases.retain(|case| cases.contains(&case.name));
            }
            job
        });
        let group = whole.groups[group].clone();
        let unavailable = group.unavailable.as_ref().map(|why| why.replace(NOT_TRIED, "") + NOT_TRIED);
        Group { targets: vec![target], jobs: jobs.collect(), unavailable, ..group }
    });
    (Plan { groups: groups.collect(), recipients: Vec::new(), misfits: Vec::new(), ..whole }, whole.misfits)
}

/// The patterns that the earlier run could not judge, as a program failed to list its cases, and that this plan can.
fn undecided(store: &Store, earlier: &RunRow, misfits: &Misfits, plan: &Plan) -> Result<Misfits, StoreError> {
    let cases: Vec<_> = (store.results(earlier, &ResultFilter::default(), &[])?)
        .filter_map_ok(|StoredResult { result, .. }| misfits.concern(&result.suite).then_some(result.case))
        .try_collect()?;
    let told: HashSet<_> = earlier.run.unmatched_patterns.iter().collect();
    let open = unmatched(&misfits.unproven, cases.iter().map(String::as_str), []).into_iter();
    let open = open.filter(|pattern| !told.contains(pattern)).cloned().collect_vec();
    let now = Misfits::among(plan.jobs_for(misfits), (&open, &[]), misfits.suite.as_deref());
    Ok(Misfits { hopeless: Vec::new(), ..now })
}
