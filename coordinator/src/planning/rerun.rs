//! A plan for some of an earlier run's cases.

use std::collections::{BTreeMap, BTreeSet};

use gpusweep_proto::{Outcome, RerunRequest, Run, millis};
use gpusweep_shared::selection::{Selection, unmatched};
use itertools::Itertools;

use super::new_run;
use crate::{
    backend::{FarmError, find_run},
    records::{Group, Misfits, Plan, RunRow},
    store::{ResultFilter, Store, StoredResult},
};

const NOT_TRIED: &str = " (as in the earlier run; submit the sweep to try afresh)";

/// It blocks.
pub(crate) fn plan_rerun(store: &Store, request: &RerunRequest) -> Result<(Run, Plan), FarmError> {
    let earlier = find_run(store, &request.run)?;
    let selection = Selection::new(&request.only, &[]);
    let filter = ResultFilter { target: request.target.clone(), ..ResultFilter::default() };
    let parts: BTreeMap<_, _> =
        store.parts(earlier.number)?.into_iter().map(|part| (part.number, part)).collect();
    // By group and target, and then by job.
    let mut wanted = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for stored in store.results(&earlier, &filter, &[])? {
        let StoredResult { result, job, .. } = stored?;
        let by_default = result.is_unexpected() || result.outcome() == Outcome::NotRun;
        let is_wanted = if request.only.is_empty() { by_default } else { selection.includes(&result.case) };
        if let Some(part) = parts.get(&job.part).filter(|_| is_wanted) {
            wanted
                .entry((part.group as usize, &part.target))
                .or_default()
                .entry(job.index as usize)
                .or_default()
                .insert(result.case);
        }
    }
    let cases = wanted.values().flat_map(BTreeMap::values).flatten().map(String::as_str);
    let lacking = match unmatched(&request.only, cases, []).first() {
        Some(pattern) => Some(format!("no case that matches `{pattern}`")),
        None => wanted.is_empty().then(|| "no unexpected failure; name cases with --only".to_owned()),
    };
    if let Some(what) = lacking {
        return Err(FarmError::Invalid(format!("run {:.8} has {what}", earlier.run.id)));
    }

    let mut plan = store.plan(earlier.number)?;
    let all_jobs: Vec<_> = plan.groups.iter_mut().map(|group| std::mem::take(&mut group.jobs)).collect();
    let groups = wanted.into_iter().map(|((group, target), jobs)| {
        let jobs = jobs.into_iter().map(|(index, cases)| {
            let mut job = all_jobs[group][index].clone();
            // A result that no case foretold, such as that of a whole file, needs the whole job.
            if cases.iter().all(|name| job.cases.iter().any(|case| case.name == *name)) {
                job.cases.retain(|case| cases.contains(&case.name));
            }
            job
        });
        let group = plan.groups[group].clone();
        let unavailable = group.unavailable.as_ref().map(|why| why.replace(NOT_TRIED, "") + NOT_TRIED);
        Group { targets: vec![target.clone()], jobs: jobs.collect(), unavailable, ..group }
    });
    let mut plan = Plan { groups: groups.collect(), recipients: Vec::new(), ..plan.clone() };
    let open = plan.misfits.iter().filter(|misfits| !misfits.unproven.is_empty());
    plan.misfits =
        open.map(|misfits| undecided(store, &earlier, misfits, &plan)).collect::<Result<_, _>>()?;

    let Run { sweep, seed, mut suites, submitted, deadline, .. } = earlier.run;
    suites.retain(|suite| plan.has_suite(&suite.name));
    let allowed = plan.allowed_millis.max(deadline.map_or(0, millis) - submitted.map_or(0, millis));
    Ok((Run { suites, partial: true, ..new_run(sweep, Some(seed), allowed) }, plan))
}

/// The patterns that the earlier run could not judge, as a program failed to list its cases, and that this plan can.
fn undecided(store: &Store, earlier: &RunRow, misfits: &Misfits, plan: &Plan) -> Result<Misfits, FarmError> {
    let cases: Vec<_> = (store.results(earlier, &ResultFilter::default(), &[])?)
        .filter_map_ok(|StoredResult { result, .. }| misfits.concern(&result.suite).then_some(result.case))
        .try_collect()?;
    let open = unmatched(&misfits.unproven, cases.iter().map(String::as_str), []).into_iter();
    let open =
        open.filter(|pattern| !earlier.run.unmatched_patterns.contains(pattern)).cloned().collect_vec();
    let now = Misfits::among(plan.jobs_for(misfits), (&open, &[]), misfits.suite.as_deref());
    Ok(Misfits { hopeless: Vec::new(), ..now })
}
