//! From a suite's jobs to the groups of a plan.

use std::collections::BTreeMap;

use gpusweep_proto::{Case, Job, RunSuite, SuiteSettings};
use gpusweep_shared::sweep::{Each, SweepSuite};

use super::PlanError;
use crate::records::{Group, Spread, WHOLE_SUITE};

fn empty_group(entry: &SweepSuite, described: &RunSuite) -> Group {
    let suite = SuiteSettings {
        name: described.name.clone(),
        kind: described.kind.clone(),
        source_digest: described.source_digest.clone(),
        timeout_millis: entry.timeout.unwrap_or_default().as_millis() as u64,
        build_timeout_millis: entry.build_timeout.as_millis() as u64,
        only: entry.only.clone(),
        except: entry.except.clone(),
    };
    let spread = match entry.each {
        Each::Target => Spread::Target,
        Each::Node => Spread::Node,
        Each::Gpu => Spread::Gpu,
    };
    Group { suite, targets: entry.targets.clone(), spread: spread.into(), ..Group::default() }
}

/// One group for each kind of toolchain that the jobs need.
pub(super) fn by_toolchain(entry: &SweepSuite, described: &RunSuite, jobs: Vec<Job>) -> Vec<Group> {
    let mut by_toolchain = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        by_toolchain.entry(job.toolchain).or_default().push(job);
    }
    by_toolchain
        .into_iter()
        .map(|(toolchain, jobs)| Group { toolchain, jobs, ..empty_group(entry, described) })
        .collect()
}

/// One case that is not run, in place of a suite that could not be planned.
pub(super) fn unavailable(entry: &SweepSuite, described: &RunSuite, error: &PlanError) -> Group {
    let reason = format!("suite unavailable: {}", error.to_string().lines().next().unwrap_or_default());
    not_run(entry, described, vec![WHOLE_SUITE.to_owned()], reason)
}

/// A case that is not run for each of these files, which were taken out of the sources.
pub(super) fn withheld(entry: &SweepSuite, described: &RunSuite, files: Vec<String>) -> Option<Group> {
    let reason = "withheld: it holds a secret, so no test could use it; take the secret out, or name the file in `except`";
    (!files.is_empty()).then(|| not_run(entry, described, files, reason.to_owned()))
}

/// Cases that are reported as not run, once for all targets.
fn not_run(entry: &SweepSuite, described: &RunSuite, cases: Vec<String>, reason: String) -> Group {
    let job = |name: String| Job {
        name: name.clone(),
        cases: vec![Case { name, ..Case::default() }],
        ..Job::default()
    };
    Group {
        jobs: cases.into_iter().map(job).collect(),
        unavailable: Some(reason),
        ..empty_group(entry, described)
    }
}
