//! Reviews at work: each run's own when its jobs are done, and any other on request.

use std::sync::Arc;

use gpusweep_proto::{CompareRequest, Comparison, Finding};
use gpusweep_shared::selection::CASE_SEPARATOR;
use itertools::Itertools;
use parking_lot::Mutex;
use tracing::error;

use crate::{
    backend::{Backend, FarmError, find_run, now_millis},
    driver::DriverError,
    notify,
    records::{Plan, Record, RunNumber, RunRow},
    review::{Ledger, Night, Review},
    scheduler::{Conclusion, Input},
    store::{Store, StoreError},
};

/// Reviews and ends each run whose jobs are done. It returns only when the driver stops or the store fails.
pub(crate) async fn conclude_runs(backend: Arc<Backend>) {
    let mut milestones = backend.driver.milestones.clone();
    let work = async {
        loop {
            for (row, plan) in backend.driver.inspect(|scheduler, _| scheduler.awaiting_review()).await? {
                conclude(&backend, row, plan).await?;
            }
            milestones.changed().await.map_err(|_| DriverError::Stopped)?;
        }
    };
    let stopped: Result<(), FarmError> = work.await;
    if let Err(error) = stopped
        && !matches!(error, FarmError::Driver(DriverError::Stopped))
    {
        error!(%error, "cannot review a run");
    }
}

async fn conclude(backend: &Arc<Backend>, row: RunRow, plan: Arc<Plan>) -> Result<(), FarmError> {
    let (number, partial, reviewed, planned) = (row.number, row.run.partial, row.clone(), Arc::clone(&plan));
    let (review, baseline, unmatched_patterns, vanished) =
        (backend.blocking(move |Backend { store, .. }| {
            let (night, review) = own_review(store, &reviewed, partial)?;
            Ok((
                review,
                store.baseline(&reviewed)?,
                night.unmatched_patterns(&planned),
                night.vanished(&planned.awaited),
            ))
        }))
        .await?;

    let failures = review.to_confirm(plan.confirm as usize);
    if !failures.is_empty() {
        backend.driver.apply(Input::Confirm { run: number, failures }).await?;
    }
    let awaiting = backend.driver.inspect(|scheduler, _| scheduler.awaiting_review()).await?;
    // If it has more jobs now, it comes here again.
    let Some((row, _)) = awaiting.into_iter().find(|(row, _)| row.number == number) else { return Ok(()) };
    let conclusion = Conclusion { baseline, ended_millis: now_millis(), unmatched_patterns, vanished };
    let row = row.concluded(conclusion.clone());
    let records = backend.blocking(move |Backend { store, .. }| {
        // Its confirmations may have come and gone since it was reviewed.
        let confirmed = store.parts(number)?.iter().any(|part| part.confirms.is_some());
        let Review { findings, comparison, ledger, .. } =
            if confirmed { own_review(store, &row, partial)?.1 } else { review };
        // A rerun has old sources and tells nobody, so it must not use up the next run's news.
        let ledger =
            baseline.filter(|_| row.run.is_rerun()).and_then(|run| ledger_of(store, run)).unwrap_or(ledger);
        store.add_review(number, findings, &ledger)?;
        let parts = store.view(number, None)?.parts;
        let letters = notify::letters(number, &row.view(parts), &comparison, &plan.recipients);
        Ok(letters
            .into_iter()
            .map(Record::Letter)
            .chain([Record::Review(number, row.run.sweep, comparison)])
            .collect())
    });
    Ok(backend.driver.commit(Some(Input::Conclude(number, conclusion)), records.await?).await?)
}

fn own_review(store: &Store, run: &RunRow, partial: bool) -> Result<(Night, Review), FarmError> {
    let ledger = store.baseline(run)?.and_then(|baseline| ledger_of(store, baseline));
    let mut night = store.night(run, "")?;
    let later = store
        .runs_before(RunNumber::MAX)
        .take_while(|row| !row.as_ref().is_ok_and(|row| row.number <= run.number));
    night.later_runs = later.map_ok(|row| row.run.id).try_collect()?;
    night.picks_cases = run.run.only.iter().any(|pattern| pattern.contains(CASE_SEPARATOR));
    let review = Review::of(&night, ledger, partial);
    Ok((night, review))
}

/// Damage to one run must not stop the reviews after it. Its results stand in for its ledger, and else nothing does.
fn ledger_of(store: &Store, run: RunNumber) -> Option<Ledger> {
    let report = |error: &StoreError| error!(%error, "cannot read all of the run to compare with");
    let rebuilt = |_| Ok(Ledger::of(store.night(&store.run(run)?, "")?));
    store.ledger(run).inspect_err(report).or_else(rebuilt).inspect_err(report).ok()
}

type Compared = Arc<(Comparison, Vec<Finding>)>;

/// The last comparison of runs that have ended, so that its further pages cost nothing.
#[derive(Default)]
pub(crate) struct Recent(Mutex<Option<(CompareKey, Compared)>>);

type CompareKey = ([Option<gpusweep_proto::Timestamp>; 2], [String; 4]);

impl Backend {
    /// It blocks.
    pub(crate) fn comparison(&self, request: &CompareRequest) -> Result<Comparison, FarmError> {
        let run = find_run(&self.store, &request.run)?;
        if is_default(request) && run.run.has_ended() {
            return Ok(self.store.comparison(run.number)?);
        }
        Ok(self.compare(request)?.0.clone())
    }

    /// It blocks.
    pub(crate) fn compare(&self, request: &CompareRequest) -> Result<Compared, FarmError> {
        let store = &self.store;
        let run = find_run(store, &request.run)?;
        let baseline =
            if request.baseline.is_empty() { run.clone() } else { find_run(store, &request.baseline)? };
        let names =
            [&run.run.id, &request.baseline, &request.target, &request.baseline_target].map(String::clone);
        let key = ([run.run.ended, baseline.run.ended], names);
        if let Some((known_key, known)) = &*self.recent.0.lock()
            && *known_key == key
        {
            return Ok(Arc::clone(known));
        }

        let parts = |review: Review| (review.comparison, review.findings);
        let compared = Arc::new(match (is_default(request), run.run.has_ended()) {
            (true, true) => (store.comparison(run.number)?, store.findings(run.number)?),
            (true, false) => parts(own_review(store, &run, true)?.1),
            (false, _) => side_by_side(store, &run, &baseline, request)?,
        });
        if run.run.has_ended() && baseline.run.has_ended() {
            *self.recent.0.lock() = Some((key, Arc::clone(&compared)));
        }
        Ok(compared)
    }
}

fn is_default(request: &CompareRequest) -> bool {
    [&request.baseline, &request.target, &request.baseline_target].iter().all(|name| name.is_empty())
}

fn side_by_side(
    store: &Store,
    run: &RunRow,
    baseline: &RunRow,
    request: &CompareRequest,
) -> Result<(Comparison, Vec<Finding>), FarmError> {
    let target = &request.target;
    if target.is_empty() != request.baseline_target.is_empty() {
        return Err(FarmError::Invalid("name both of the targets to compare, or neither".into()));
    }
    let night = |run: &RunRow, own_target: &str| match store.night(run, own_target)? {
        night if own_target.is_empty() => Ok(night),
        night if night.is_empty() => {
            Err(FarmError::NotFound(format!("run {:.8} has no results on `{own_target}`", run.run.id)))
        }
        night => Ok(night.renamed(target)),
    };
    let (earlier, later) = std::thread::scope(|scope| {
        let earlier = scope.spawn(|| night(baseline, &request.baseline_target).map(Ledger::of));
        let later = night(run, target);
        (earlier.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), later)
    });
    let partial = run.run.partial || !run.run.has_ended();
    Ok(Review::side_by_side(&later?, earlier?, partial, *target != request.baseline_target))
}
