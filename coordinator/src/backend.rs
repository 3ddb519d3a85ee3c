//! What the services and the background tasks work with, and what several of them do.

use std::{sync::Arc, time::Duration};

use futures::{Stream, TryStreamExt, stream};
use gpusweep_proto::Run;
use gpusweep_shared::suite::Suites;
use itertools::Itertools;
use tokio::sync::{Mutex, Notify};

use crate::{
    Config,
    access::{Tickets, Tokens},
    comparisons::Recent,
    driver::{DriverError, DriverHandle},
    planning::PlanError,
    records::{Durations, Plan, Record, RunNumber, RunRow},
    scheduler::Input,
    sources::Sources,
    store::{Store, StoreError},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(200);

/// Why something that was asked of the farm cannot be done.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FarmError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("internal error: {0}")]
    Bug(#[from] tokio::task::JoinError),
}

pub(crate) struct Backend {
    pub(crate) config: Config,
    pub(crate) state_root: std::path::PathBuf,
    pub(crate) driver: DriverHandle,
    pub(crate) store: Arc<Store>,
    pub(crate) sources: Sources,
    pub(crate) suites: Suites,
    pub(crate) tickets: Tickets,
    pub(crate) tokens: Tokens,
    pub(crate) recent: Recent,
    /// Held while a schedule is read and written back.
    pub(crate) schedule_edit: Mutex<()>,
    pub(crate) schedules_changed: Notify,
}

impl Backend {
    /// Does work that blocks, such as anything with the store, off the runtime's threads.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, FarmError> + Send + 'static,
    ) -> Result<T, FarmError> {
        let backend = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&backend)).await?
    }

    /// Starts a run, and writes `records` in the same transaction.
    pub(crate) async fn start(
        self: &Arc<Self>,
        (run, plan): (Run, Plan),
        records: Vec<Record>,
    ) -> Result<Run, FarmError> {
        let stored = self.blocking(move |Backend { store, .. }| {
            // They only order the jobs, so damage to the last run must not keep the next from starting.
            let durations = store.durations(&run.sweep).unwrap_or_else(|error| {
                tracing::error!(%error, "cannot read the sweep's last run");
                Durations::new()
            });
            Ok((RunRow { number: store.add_plan(&plan)?, run, ..RunRow::default() }, plan, durations))
        });
        let (row, plan, durations) = stored.await?;
        let number = row.number;
        self.driver
            .commit(Some(Input::Submit { row: row.into(), plan: plan.into(), durations }), records)
            .await?;
        self.view(number).await
    }

    pub(crate) async fn find_run(self: &Arc<Self>, prefix: String) -> Result<RunRow, FarmError> {
        self.blocking(move |backend| find_run(&backend.store, &prefix)).await
    }

    pub(crate) async fn view(self: &Arc<Self>, number: RunNumber) -> Result<Run, FarmError> {
        let live = self.driver.inspect(move |scheduler, now| scheduler.active_run(now, number)).await?;
        self.blocking(move |backend| Ok(backend.store.view(number, live)?)).await
    }

    /// Likewise, and without waiting for the driver if the run has ended.
    pub(crate) async fn view_of(self: &Arc<Self>, row: RunRow) -> Result<Run, FarmError> {
        match row.run.has_ended() {
            true => self.blocking(move |backend| Ok(backend.store.view(row.number, None)?)).await,
            false => self.view(row.number).await,
        }
    }

    /// Waits for a run to end.
    pub(crate) async fn end_of(self: &Arc<Self>, number: RunNumber, run: Run) -> Result<Run, FarmError> {
        self.watch(number).try_fold(run, |_, run| async { Ok(run) }).await
    }

    /// The run now, and then each time that it has changed, up to its end.
    pub(crate) fn watch(
        self: &Arc<Self>,
        number: RunNumber,
    ) -> impl Stream<Item = Result<Run, FarmError>> + use<> {
        let start = (Arc::clone(self), self.driver.milestones.clone(), None::<Run>);
        stream::try_unfold(start, move |(backend, mut milestones, last)| async move {
            while !last.as_ref().is_some_and(Run::has_ended) {
                if last.is_some() {
                    let _ = tokio::time::timeout(WATCH_INTERVAL, milestones.changed()).await;
                }
                let run = backend.view(number).await?;
                if last.as_ref().is_none_or(|last| (last.state, &last.parts) != (run.state, &run.parts)) {
                    return Ok(Some((run.clone(), (backend, milestones, Some(run)))));
                }
            }
            Ok(None)
        })
    }
}

/// The run whose id starts with `prefix`, or the latest if that is empty. It blocks.
pub(crate) fn find_run(store: &Store, prefix: &str) -> Result<RunRow, FarmError> {
    if prefix.is_empty() {
        let latest = store.runs_before(RunNumber::MAX).next().transpose()?;
        return latest.ok_or_else(|| FarmError::NotFound("there has been no run yet".into()));
    }
    match store.runs_with_id(&prefix.to_lowercase()).at_most_one() {
        Ok(Some(row)) => Ok(row?),
        Ok(None) => Err(FarmError::NotFound(format!(
            "no run's id starts with `{prefix}`; `gpusweep status --all` lists them"
        ))),
        Err(_) => {
            Err(FarmError::Invalid(format!("several runs' ids start with `{prefix}`; give more of it")))
        }
    }
}

/// The wall clock, in milliseconds since 1970.
pub(crate) fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
