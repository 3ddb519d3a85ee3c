//! Sweeps that run by themselves.

mod timetable;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use gpusweep_proto::{Schedule, SubmitRunRequest, millis, timestamp};
use gpusweep_shared::sweep::Sweep;
use itertools::Itertools;
use tracing::error;

pub(crate) use self::timetable::Timetable;
use crate::{
    backend::{Backend, FarmError, now_millis},
    planning::{PlanError, Planner, full_path, sweep_file},
    records::{Record, ScheduleRow},
};

/// The wall clock is looked at this often at least, since it can be set.
const MAX_SLEEP: Duration = Duration::from_secs(20);

/// Fires the schedules, for ever. None waits for another's sources.
pub(crate) async fn keep_time(backend: Arc<Backend>) {
    let (mut busy, mut firings) = (HashSet::new(), FuturesUnordered::new());
    loop {
        let rows = backend.blocking(|backend| Ok(backend.store.schedules()?)).await;
        let rows = rows.inspect_err(|error| error!(%error, "cannot read the schedules")).unwrap_or_default();
        let (now, mut sleep) = (now_millis(), MAX_SLEEP);
        for row in rows {
            let Some(timetable) = row.timetable().filter(|_| !busy.contains(&row.schedule.name)) else {
                continue;
            };
            if timetable.is_due(row.done_until_millis, now) {
                busy.insert(row.schedule.name.clone());
                firings.push(backend.fire_or_rest(row, now));
            } else if let Some(next) = timetable.after(row.done_until_millis) {
                sleep = sleep.min(Duration::from_millis(next.abs_diff(now)));
            }
        }
        tokio::select! {
            Some(name) = firings.next() => drop(busy.take(&name)),
            _ = tokio::time::timeout(sleep, backend.schedules_changed.notified()) => {}
        }
    }
}

impl ScheduleRow {
    fn timetable(&self) -> Option<Timetable> {
        let Schedule { name, cron, timezone, paused, .. } = &self.schedule;
        let timetable = (!paused).then(|| Timetable::new(cron, timezone))?;
        timetable.inspect_err(|error| error!(%error, schedule = name, "a schedule cannot fire")).ok()
    }

    pub(crate) fn view(&self) -> Schedule {
        let next =
            self.timetable().and_then(|timetable| timetable.after(self.done_until_millis.max(now_millis())));
        Schedule { next: next.map(timestamp), ..self.schedule.clone() }
    }
}

impl Backend {
    /// Adds a schedule, once a run of it could be planned.
    pub(crate) async fn add_schedule(
        self: &Arc<Self>,
        request: SubmitRunRequest,
        by_owner: bool,
    ) -> Result<Schedule, FarmError> {
        let (mut row, warnings) = (self.blocking(move |backend| {
            let file = sweep_file(&request);
            let sweep = Sweep::parse(&file).map_err(PlanError::from)?;
            let (cron, timezone) =
                Timetable::check(&file, &sweep).map_err(PlanError::from)?.ok_or_else(|| {
                    PlanError::from(
                        file.error(r#"the sweep has no schedule; add one, such as `schedule = "0 1 * * *"`"#),
                    )
                })?;
            let (run, _) = Planner::new(backend, by_owner).plan(&request)?;

            let live = backend.live_paths(&request).collect();
            let schedule = Schedule { name: sweep.name.clone(), cron, timezone, live, ..Schedule::default() };
            let row =
                ScheduleRow { schedule, request: request.clone(), done_until_millis: now_millis(), by_owner };
            let is_over = || PlanError::from(file.error("no date from now on matches its schedule"));
            row.view().next.ok_or_else(is_over)?;
            Ok((row, run.warnings))
        }))
        .await?;
        let _editing = self.schedule_edit.lock().await;
        if let Ok(old) = self.schedule(row.schedule.name.clone()).await {
            // An instant that is due, or whose sources are being fetched, stays due.
            if (&old.schedule.cron, &old.schedule.timezone) == (&row.schedule.cron, &row.schedule.timezone) {
                row.done_until_millis = old.done_until_millis;
            }
            (row.schedule.last_run, row.schedule.paused) = (old.schedule.last_run, old.schedule.paused);
        }
        Ok(Schedule { warnings, ..self.save_schedule(row).await? })
    }

    /// Those of a sweep's folders and files that lie in the live folders now. It blocks.
    fn live_paths(&self, request: &SubmitRunRequest) -> impl Iterator<Item = String> {
        request.paths().filter(|path| self.config.is_live(&full_path(request, path))).cloned()
    }

    pub(crate) async fn pause_schedule(
        self: &Arc<Self>,
        name: String,
        paused: bool,
    ) -> Result<Schedule, FarmError> {
        let _editing = self.schedule_edit.lock().await;
        let mut row = self.schedule(name).await?;
        if std::mem::replace(&mut row.schedule.paused, paused) {
            row.done_until_millis = row.done_until_millis.max(now_millis());
        }
        self.save_schedule(row).await
    }

    pub(crate) async fn remove_schedule(self: &Arc<Self>, name: String) -> Result<Schedule, FarmError> {
        let _editing = self.schedule_edit.lock().await;
        let row = self.schedule(name.clone()).await?;
        self.driver.commit(None, vec![Record::ScheduleRemoved(name)]).await?;
        Ok(row.schedule)
    }

    async fn save_schedule(&self, row: ScheduleRow) -> Result<Schedule, FarmError> {
        let view = row.view();
        self.driver.commit(None, vec![Record::Schedule(row.into())]).await?;
        self.schedules_changed.notify_one();
        Ok(view)
    }

    async fn schedule(self: &Arc<Self>, name: String) -> Result<ScheduleRow, FarmError> {
        let all = self.blocking(|backend| Ok(backend.store.schedules()?)).await?;
        let missing = || {
            FarmError::NotFound(format!(
                "no schedule is called `{name}`; `gpusweep schedule list` shows them"
            ))
        };
        all.into_iter().find(|row| row.schedule.name == name).ok_or_else(missing)
    }

    /// Gives the schedule's name when it may be looked at again.
    async fn fire_or_rest(self: &Arc<Self>, row: ScheduleRow, now: i64) -> String {
        let name = row.schedule.name.clone();
        if let Err(error) = self.fire(row, now).await {
            error!(%error, schedule = name, "cannot start a scheduled run");
            tokio::time::sleep(MAX_SLEEP).await;
        }
        name
    }

    /// One run stands for every instant so far, so those missed while down or fetching make one run.
    async fn fire(self: &Arc<Self>, row: ScheduleRow, now: i64) -> Result<(), FarmError> {
        let mut planned = row.clone();
        let (live, (mut run, plan)) = (self.blocking(move |backend| {
            // What has been live stays so, or a folder that is gone would give way to a stale snapshot.
            let live = planned.schedule.live.into_iter().chain(backend.live_paths(&planned.request));
            planned.schedule.live = live.unique().collect();
            let run = Planner::for_schedule(backend, &planned).plan(&planned.request)?;
            Ok((planned.schedule.live, run))
        }))
        .await?;
        // Giving way to the next run is what keeps them from piling up.
        let now = now.max(now_millis());
        let next = row.timetable().and_then(|timetable| timetable.after(now));
        run.deadline = run.deadline.map(millis).into_iter().chain(next).min().map(timestamp);

        let _editing = self.schedule_edit.lock().await;
        match self.schedule(row.schedule.name.clone()).await {
            Ok(mut current) if current == row => {
                (current.done_until_millis, current.schedule.live) = (now, live);
                current.schedule.last_run.clone_from(&run.id);
                self.start((run, plan), vec![Record::Schedule(current.into())]).await.map(drop)
            }
            // It was changed while its sources were fetched.
            Ok(_) | Err(FarmError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
