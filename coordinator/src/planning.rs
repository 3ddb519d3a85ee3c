//! From a submitted sweep to a run's plan, with its sources and seed pinned.

mod groups;
mod patterns;
mod recipients;
mod rerun;
mod withholding;

use std::path::{Path, PathBuf};

use gpusweep_proto::{Run, RunSuite, SubmitRunRequest, timestamp};
use gpusweep_shared::{
    expected::Expectations,
    selection::Selection,
    settings::{SettingsError, SettingsFile, unknown},
    source::{Location, SourceError, SourceTree, expand_home},
    suite::{DiscoverError, Suite},
    sweep::{NAME_RULE, SEED_LIMIT, Sweep, SweepSuite, is_name},
};
use itertools::Itertools;
use tracing::warn;
use uuid::Uuid;

pub(crate) use self::rerun::plan_rerun;
use self::withholding::{Withheld, withhold_secrets};
use crate::{
    backend::{Backend, now_millis},
    records::{Misfits, Plan, ScheduleRow},
    schedules::Timetable,
    sources::{FetchError, Fetched},
};

/// The most cases that a run may have on one target.
const MAX_CASES: usize = 10_000_000;

/// The most warnings that a run keeps of each suite.
const MAX_WARNINGS: usize = 50;

/// Why a sweep cannot be run.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    /// The submitter can mend this.
    #[error(transparent)]
    Sweep(#[from] SettingsError),
    #[error("the coordinator cannot pack the sources: {0}")]
    Packing(#[from] SourceError),
    #[error("the coordinator cannot store the sources: {0}")]
    Storage(#[from] crate::store::StoreError),
}

/// All calls block.
pub(crate) struct Planner<'a> {
    backend: &'a Backend,
    is_owner: bool,
    /// For a schedule, the paths to read afresh. Nobody is there to mend a schedule's errors, so
    /// they become cases that were not run, or warnings.
    scheduled: Option<&'a [String]>,
}

pub(crate) fn sweep_file(request: &SubmitRunRequest) -> SettingsFile {
    SettingsFile::new(if request.file_name.is_empty() { "sweep" } else { &request.file_name }, &request.sweep)
}

/// Where a path of the sweep leads on its submitter's machine.
pub(crate) fn full_path(request: &SubmitRunRequest, path: &str) -> PathBuf {
    Path::new(&request.folder).join(expand_home(path, &request.home))
}

fn snapshot(request: &SubmitRunRequest, path: &str) -> Result<String, String> {
    let missing = || format!("`{path}` did not come with the sweep; add it to `files`");
    request.files.get(path).cloned().ok_or_else(missing)
}

fn new_run(sweep: String, seed: Option<u32>, allowed_millis: i64) -> Run {
    let (id, now) = (Uuid::new_v4(), now_millis());
    Run {
        id: id.to_string(),
        sweep,
        seed: seed.unwrap_or(id.as_fields().0 % SEED_LIMIT),
        submitted: Some(timestamp(now)),
        deadline: Some(timestamp(now + allowed_millis)),
        ..Run::default()
    }
}

impl<'a> Planner<'a> {
    pub(crate) fn new(backend: &'a Backend, is_owner: bool) -> Self {
        Self { backend, is_owner, scheduled: None }
    }

    pub(crate) fn for_schedule(backend: &'a Backend, row: &'a ScheduleRow) -> Self {
        Self { backend, is_owner: row.by_owner, scheduled: Some(&row.schedule.live) }
    }

    pub(crate) fn plan(&self, request: &SubmitRunRequest) -> Result<(Run, Plan), PlanError> {
        let file = sweep_file(request);
        let mut sweep = Sweep::parse(&file)?;
        Timetable::check(&file, &sweep)?;
        if request.seed.is_some_and(|seed| seed >= SEED_LIMIT) {
            return Err(file.error(format_args!("a seed must be below {SEED_LIMIT}")).into());
        }
        let allowed_millis = sweep.deadline.as_millis() as i64;
        let mut run = new_run(sweep.name.clone(), request.seed.or(sweep.seed), allowed_millis);
        (run.only, run.targets) = (request.only.clone(), request.targets.clone());
        run.partial = !run.only.is_empty() || !run.targets.is_empty();
        let mut plan = Plan { confirm: sweep.confirm, allowed_millis, ..Plan::default() };
        plan.expected = self.or_warn(self.expected(&file, &sweep, request), &mut run)?.unwrap_or_default();
        for notify in &sweep.notify {
            let recipient = |read: &dyn Fn(&str) -> Result<String, String>| {
                recipients::recipient(notify.get_ref(), &request.folder, self.is_owner, read)
                    .map_err(|message| file.error_at(notify.span(), message))
            };
            let current = self.or_warn(recipient(&|path| self.read(request, path)), &mut run)?;
            // News is told once, so the address from when the schedule was added is better than none.
            plan.recipients.extend(current.or_else(|| recipient(&|path| snapshot(request, path)).ok()));
        }

        // Every kind is checked before any source is fetched.
        let kinds: Vec<_> =
            sweep.suites.iter().map(|entry| self.suite_of(&file, entry)).collect::<Result<_, _>>()?;
        for (entry, suite) in sweep.suites.iter_mut().zip(kinds) {
            for (own, given) in [(&mut entry.targets, &request.targets), (&mut entry.only, &request.only)] {
                if !given.is_empty() {
                    own.clone_from(given);
                }
            }
            entry.timeout.get_or_insert(suite.timeout());
            let mut described = RunSuite {
                name: entry.name.clone(),
                kind: suite.kind().to_owned(),
                source: entry.source.as_ref().map(|source| source.get_ref().to_string()).unwrap_or_default(),
                ..RunSuite::default()
            };
            match self.add_suite(&file, request, entry, suite, &mut described, &mut plan) {
                Ok(warnings) => {
                    run.warnings
                        .extend(warnings.into_iter().map(|warning| format!("{}: {warning}", entry.name)));
                }
                Err(error) if self.scheduled.is_some() => {
                    plan.groups.push(groups::unavailable(entry, &described, &error));
                }
                Err(error) => return Err(error),
            }
            run.suites.push(described);
        }

        let jobs = plan.groups.iter().flat_map(|group| &group.jobs);
        let asked = if plan.has_unknown_cases() { &[] } else { &request.only[..] };
        let misfits = Misfits::among(jobs.clone(), (asked, &[]), None);
        let problem = match (misfits.hopeless.first(), jobs.map(|job| job.cases.len()).sum()) {
            (Some(pattern), _) => {
                format!("no case matches `{pattern}`; a pattern covers the whole name, so try `*` around it")
            }
            (None, ..=MAX_CASES) => {
                plan.misfits.push(misfits);
                run.suites.retain(|suite| plan.has_suite(&suite.name));
                return Ok((run, plan));
            }
            (None, cases) => format!("the sweep has {cases} cases and the limit is {MAX_CASES}; split it"),
        };
        let error = file.error(problem).into();
        if self.scheduled.is_none() {
            return Err(error);
        }
        let suites = sweep.suites.iter().zip(&run.suites);
        plan.groups =
            suites.map(|(entry, described)| groups::unavailable(entry, described, &error)).collect();
        Ok((run, plan))
    }

    /// A scheduled run goes on without what is wrong, and warns of it.
    fn or_warn<T>(
        &self,
        outcome: Result<T, SettingsError>,
        run: &mut Run,
    ) -> Result<Option<T>, SettingsError> {
        match outcome {
            Err(error) if self.scheduled.is_some() => {
                warn!(%error, sweep = run.sweep, "a scheduled run goes on without one of its files");
                run.warnings.push(error.to_string());
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Where on this machine to read a path of the sweep afresh, if that is what its schedule does.
    fn live_path(&self, request: &SubmitRunRequest, path: &str) -> Option<Result<PathBuf, String>> {
        let full = full_path(request, path);
        self.scheduled?.iter().any(|live| live == path).then(|| match self.backend.config.is_live(&full) {
            true => Ok(full),
            false => Err(format!(
                "{} is gone, or no longer among the coordinator's `live_folders`",
                full.display()
            )),
        })
    }

    fn read(&self, request: &SubmitRunRequest, path: &str) -> Result<String, String> {
        match self.live_path(request, path) {
            Some(live) => {
                Ok(SettingsFile::read(&live?).map_err(|error| error.to_string())?.text().to_owned())
            }
            None => snapshot(request, path),
        }
    }

    /// The text of the expected-failures file, once it is known to be sound.
    fn expected(
        &self,
        file: &SettingsFile,
        sweep: &Sweep,
        request: &SubmitRunRequest,
    ) -> Result<String, SettingsError> {
        let named = sweep.expected.as_ref().map(|path| path.get_ref());
        let Some(path) = Some(&request.expected).filter(|path| !path.is_empty()).or(named) else {
            return Ok(String::new());
        };
        let text = self.read(request, path).map_err(|message| file.error(message))?;
        Expectations::parse(&SettingsFile::new(path, &text))?;
        Ok(text)
    }

    fn suite_of(&self, file: &SettingsFile, entry: &SweepSuite) -> Result<&dyn Suite, SettingsError> {
        let suites = &self.backend.suites;
        suites.get(entry.kind.get_ref()).ok_or_else(|| {
            let kinds: Vec<_> = suites.iter().map(Suite::kind).collect();
            file.error_at(entry.kind.span(), unknown("suite", entry.kind.get_ref(), &kinds))
        })
    }

    fn fetch(&self, request: &SubmitRunRequest, location: &Location) -> Result<Fetched, FetchError> {
        let Location::Folder(path) = location else {
            return self.backend.sources.fetch(location, None, self.is_owner);
        };
        match self.live_path(request, path) {
            Some(live) => Ok(Fetched {
                tree: SourceTree::from_path_within(&live.map_err(std::io::Error::other)?, |link| {
                    self.backend.config.is_live(link)
                })?,
                ..Fetched::default()
            }),
            None => self.backend.sources.fetch(
                location,
                request.uploads.get(path).and_then(|digest| digest.parse().ok()),
                self.is_owner,
            ),
        }
    }

    /// Adds a suite's selected jobs to the plan, and gives its warnings. Its sources are stored, and noted in `described`.
    fn add_suite(
        &self,
        file: &SettingsFile,
        request: &SubmitRunRequest,
        entry: &SweepSuite,
        suite: &dyn Suite,
        described: &mut RunSuite,
        plan: &mut Plan,
    ) -> Result<Vec<String>, PlanError> {
        if let Some(pattern) = entry.targets.iter().find(|pattern| !is_name(pattern)) {
            return Err(entry.options.error(format_args!("{pattern:?} is no target: {NAME_RULE}")).into());
        }
        let Fetched { mut tree, commit } = match &entry.source {
            None => Fetched { tree: suite.built_in().unwrap_or_default(), ..Fetched::default() },
            Some(source) => (self.fetch(request, source.get_ref())).map_err(|error| {
                file.error_at(source.span(), format_args!("cannot get {}: {error}", source.get_ref()))
            })?,
        };
        let Withheld { mut warnings, mut maybe_tests } = withhold_secrets(&mut tree, &plan.recipients);
        let with_withheld = |problem: String| [problem].iter().chain(&warnings).join("\n");
        let mut found = suite.discover(&tree, &entry.options).map_err(|error| {
            let message = with_withheld(error.to_string());
            match (error, &entry.source) {
                (DiscoverError::Options(error), _) => error,
                (_, Some(source)) => file.error_at(source.span(), message),
                (_, None) => entry.options.error(message),
            }
        })?;
        // Any job may need such a file, and any pattern may be meant for a case in it.
        let not_excepted = Selection::new(&[], &entry.except);
        maybe_tests.retain(|file| not_excepted.includes(file));
        let own = if request.only.is_empty() && maybe_tests.is_empty() { &entry.only[..] } else { &[] };
        let misfits = Misfits::among(found.jobs.iter(), (own, &entry.except), Some(&entry.name));
        let warning = |pattern| format!("`{pattern}` in `only` selects no case");
        found.warnings.splice(..0, misfits.hopeless.iter().map(warning));
        let selection = Selection::new(&entry.only, &entry.except);
        found.jobs.retain_mut(|job| selection.narrow(job));
        // A selection on the command line may well be meant for another suite.
        if found.jobs.is_empty() && request.only.is_empty() {
            let problem = format!("suite `{}` selects no case; check `only` and `except`", entry.name);
            return Err(entry.options.error(with_withheld(problem)).into());
        }

        described.commit = commit;
        if !tree.is_empty() {
            described.source_digest = self.backend.sources.add(&tree.pack()?)?.to_string();
        }
        if found.warnings.len() > MAX_WARNINGS {
            let left_out = found.warnings.split_off(MAX_WARNINGS).len();
            found.warnings.push(format!("and {left_out} more"));
        }
        warnings.append(&mut found.warnings);
        plan.misfits.push(misfits);
        plan.groups.extend(groups::by_toolchain(entry, described, found.jobs));
        plan.groups.extend(groups::withheld(entry, described, maybe_tests));
        Ok(warnings)
    }
}
