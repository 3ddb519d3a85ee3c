//! A plan for some of an earlier run's cases.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gpusweep_proto::{CaseResult, Job, Outcome, RerunRequest, Run, millis};
use gpusweep_shared::selection::{Selection, cases_of, matches_target, parent_of, unmatched};
use itertools::Itertools;

use super::new_run;
use crate::{
    backend::FarmError,
    records::{CaseKey, Group, Misfits, Plan, RunNumber, RunRow},
    store::{ResultFilter, Store, StoreError, StoredResult},
};

const NOT_TRIED: &str = " (as in the earlier run; submit the sweep to try afresh)";

/// A case of the earlier run, and its job in that run's plan.
struct Candidate {
    key: CaseKey,
    group: usize,
    job: usize,
    /// Whether it is repeated if no cases are named.
    is_due: bool,
}

/// It blocks. The earlier run must have ended, so that each of its jobs has results.
pub(crate) fn plan_rerun(
    store: &Store,
    number: RunNumber,
    request: &RerunRequest,
) -> Result<(Run, Plan), FarmError> {
    let earlier = store.run(number)?;
    let on = if request.target.is_empty() { String::new() } else { format!(", on `{}`,", request.target) };
    let lacks = |what: &str| Err(FarmError::Invalid(format!("run {:.8} has{on} {what}", earlier.run.id)));
    let whole = store.plan(earlier.number)?;
    let wanted = asked_for(store, &earlier, &whole, request)?;
    let cases = wanted.iter().map(|it| it.key.case.as_str());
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

    let Run { sweep, seed, mut suites, submitted, deadline, .. } = earlier.run;
    suites.retain(|suite| plan.has_suite(&suite.name));
    let allowed = plan.allowed_millis.max(deadline.map_or(0, millis) - submitted.map_or(0, millis));
    Ok((Run { suites, partial: true, ..new_run(sweep, Some(seed), allowed) }, plan))
}

/// The earlier run's results.
fn results<'s>(
    store: &'s Store,
    earlier: &'s RunRow,
    all: &'s ResultFilter,
) -> Result<impl Iterator<Item = Result<Candidate, StoreError>>, StoreError> {
    let groups: HashMap<_, _> =
        store.parts(earlier.number)?.into_iter().map(|part| (part.number, part.group as usize)).collect();
    Ok(store.results(earlier, all, &[])?.filter_map_ok(move |StoredResult { result, job, .. }| {
        let is_due = result.is_unexpected() || result.outcome() == Outcome::NotRun;
        let CaseResult { suite, case, target, place, .. } = result;
        let key = CaseKey { suite, case, target, place };
        Some(Candidate { key, group: *groups.get(&job.part)?, job: job.index as usize, is_due })
    }))
}

/// The cases that the earlier run, if it was a rerun too, left open.
fn still_awaited(store: &Store, earlier: &RunRow, plan: &Plan) -> Result<Vec<Candidate>, StoreError> {
    if plan.awaited.is_empty() {
        return Ok(Vec::new());
    }
    let mut jobs = HashMap::new();
    for (number, group) in plan.groups.iter().enumerate() {
        for ((index, job), target) in group.jobs.iter().enumerate().cartesian_product(&group.targets) {
            for name in cases_of([job]).flat_map(|case| [case, parent_of(case)]) {
                jobs.insert([group.suite.name.as_str(), target, name], (number, index));
            }
        }
    }
    let open = store.night(earlier, "")?.left_open(&plan.awaited).into_iter();
    let candidates = open.filter_map(|key| {
        let job_of = |name| jobs.get(&[key.suite.as_str(), &key.target, name]).copied();
        let (group, job) = job_of(&key.case).or_else(|| job_of(parent_of(&key.case)))?;
        Some(Candidate { key: key.clone(), group, job, is_due: true })
    });
    Ok(candidates.collect())
}

/// The cases that are asked for, and those that stand for unknown cases which may be.
fn asked_for(
    store: &Store,
    earlier: &RunRow,
    plan: &Plan,
    request: &RerunRequest,
) -> Result<Vec<Candidate>, StoreError> {
    let (selection, all) = (Selection::new(&request.only, &[]), ResultFilter::default());
    let is_wanted = |Candidate { key, group, job, is_due }: &Candidate| {
        let (group, job) = (&plan.groups[*group], &plan.groups[*group].jobs[*job]);
        if group.unavailable.is_some() {
            true
        } else if !request.target.is_empty() && !matches_target(&request.target, &key.target) {
            false
        } else if request.only.is_empty() {
            *is_due
        } else {
            selection.may_include(&key.case, job.open_ended && foretells(job, &key.case))
        }
    };
    let inherited = still_awaited(store, earlier, plan)?.into_iter().map(Ok);
    results(store, earlier, &all)?.chain(inherited).filter_ok(is_wanted).collect()
}

fn foretells(job: &Job, name: &str) -> bool {
    job.cases.iter().any(|case| case.name == name)
}

/// The plan of what is wanted, and apart from it the misfits of the whole.
fn narrowed(mut whole: Plan, wanted: Vec<Candidate>) -> (Plan, Vec<Misfits>) {
    let mut names = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for Candidate { key, group, job, .. } in &wanted {
        names.entry((*group, &key.target)).or_default().entry(*job).or_default().insert(&key.case);
    }
    let all_jobs = whole.groups.iter_mut().map(|group| std::mem::take(&mut group.jobs)).collect_vec();
    let groups = names.into_iter().map(|((group, target), jobs)| {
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
        Group { targets: vec![target.clone()], jobs: jobs.collect(), unavailable, ..group }
    });
    let (groups, awaited) = (groups.collect(), wanted.into_iter().map(|it| it.key).unique().collect());
    (Plan { groups, awaited, recipients: Vec::new(), misfits: Vec::new(), ..whole }, whole.misfits)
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
