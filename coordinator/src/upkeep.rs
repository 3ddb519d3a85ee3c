//! Keeping the state folder small: packing, compaction and retention.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use tokio_util::sync::CancellationToken;

use crate::{
    Config, StoreError,
    backend::{Backend, now_millis},
    sources::Sources,
    store::Store,
};

const INTERVAL: Duration = Duration::from_secs(3600);

const DEFAULT_KEEP_LOGS: Duration = Duration::from_secs(30 * 24 * 3600);

/// How much more than twice its compacted size the database may take, with no run under way.
const SLACK_BYTES: u64 = 128 << 20;

/// The same while runs are under way, since new results wait while their rows are moved.
const BUSY_SLACK_BYTES: u64 = 512 << 20;

/// How long an archive may wait for the run that it was uploaded for.
const UPLOAD_GRACE: Duration = Duration::from_secs(24 * 3600);

/// Applies the retention settings now and then, for ever.
pub(crate) async fn keep_tidy(backend: Arc<Backend>) {
    loop {
        let tidied = backend
            .blocking(|backend| Ok(tidy(&backend.store, &backend.sources, &backend.config, now_millis())?));
        if let Err(error) = tidied.await {
            tracing::error!(%error, "cannot remove old runs");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Packs each run once it has ended. It finishes its transaction before it stops, so that the store can close.
pub(crate) async fn keep_packed(backend: Arc<Backend>, stop: CancellationToken) {
    let mut milestones = backend.driver.milestones.clone();
    while !stop.is_cancelled() {
        match backend.blocking(|backend| Ok(pack_or_compact(&backend.store)?)).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => tracing::error!(%error, "cannot pack a run or compact the store"),
        }
        let Some(Ok(())) = stop.run_until_cancelled(milestones.changed()).await else { return };
    }
}

/// Says whether there may be more to do.
fn pack_or_compact(store: &Store) -> Result<bool, StoreError> {
    let (started, is_busy) = (Instant::now(), !store.active_runs()?.is_empty());
    if !store.pack_some()? {
        store.compact_if_bloated(if is_busy { BUSY_SLACK_BYTES } else { SLACK_BYTES })?;
        return Ok(false);
    }
    if is_busy {
        // Results and queries come first.
        thread::sleep(started.elapsed() * 3);
    }
    Ok(true)
}

fn tidy(store: &Store, sources: &Sources, config: &Config, now_millis: i64) -> Result<(), StoreError> {
    let ago = |time: Duration| now_millis.saturating_sub(time.as_millis() as i64);
    let keep_logs = store.keep_logs(config.keep_logs.map(|keep| keep.0))?.unwrap_or(DEFAULT_KEEP_LOGS);
    let needed = store.expire(ago(keep_logs), config.keep_results.map(|keep| ago(keep.0)))?;
    sources.remove_unneeded(
        &needed,
        SystemTime::UNIX_EPOCH + Duration::from_millis(ago(UPLOAD_GRACE).max(0) as u64),
    )
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use gpusweep_proto::{CaseResult, Comparison, Outcome, Provenance, Run, RunSuite, timestamp};
    use gpusweep_shared::settings::HumanDuration;

    use super::*;
    use crate::{
        Mode, StateDir,
        records::{AttemptId, AttemptRecord, JobId, Plan, Record, RunNumber, RunRow},
        review::Ledger,
        scheduler::Conclusion,
        store::ResultFilter,
    };

    const DAY_MILLIS: i64 = 24 * 3600 * 1000;
    const CASES: u32 = 20;

    /// Stores a reviewed run with sources and logs of its own.
    fn night(store: &Store, sources: &Sources, rng: &mut fastrand::Rng, now: i64) -> Result<(), StoreError> {
        let mut noise = || std::iter::repeat_with(|| rng.u8(..)).take(1000).collect::<Vec<_>>();
        let suite = RunSuite {
            name: "suite".into(),
            source_digest: sources.add(&noise())?.to_string(),
            ..RunSuite::default()
        };
        let number = store.add_plan(&Plan::default())?;
        let run = Run {
            id: number.to_string(),
            suites: vec![suite],
            ended: Some(timestamp(now)),
            ..Run::default()
        };
        let row = RunRow { number, run, ..RunRow::default() };
        store.add_review(number, Vec::new(), &Ledger::default())?;
        let mut records = vec![
            Record::Run(row.concluded(Conclusion {
                baseline: number.checked_sub(1),
                ended_millis: now,
                ..Default::default()
            })),
            Record::Review(number, String::new(), Comparison::default()),
        ];
        records.extend((0..CASES).map(|index| {
            let result = CaseResult {
                suite: "suite".into(),
                case: index.to_string(),
                outcome: Outcome::Passed.into(),
                ..Default::default()
            };
            let attempt = AttemptRecord {
                results: vec![result],
                provenance: Some(Provenance::default()),
                log: noise().into(),
                ..Default::default()
            };
            Record::Attempt(
                AttemptId { job: JobId { run: number, part: 0, index }, lease: 1 },
                attempt.into(),
            )
        }));
        store.commit(records)
    }

    /// Apart from packed results.
    fn bytes_in(folder: &Path) -> u64 {
        let entries = fs::read_dir(folder).expect("it exists").flatten();
        let entries = entries.filter(|entry| entry.path().extension().is_none_or(|kind| kind != "rows"));
        entries.map(|entry| entry.metadata().map_or(0, |metadata| metadata.len())).sum()
    }

    #[test]
    fn a_start_without_the_configuration_keeps_logs_as_long_as_before() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::acquire(folder.path(), Mode::Farm, false).unwrap();
        let (store, sources) = (Store::open(&state.store(), &state.runs()).unwrap(), Sources::new(&state));
        (0..3).for_each(|seed| night(&store, &sources, &mut fastrand::Rng::with_seed(seed), 0).unwrap());
        let is_kept_with = |days: Option<u64>| {
            let mut config = Config::default();
            config.keep_logs = days.map(|days| HumanDuration(Duration::from_hours(24 * days)));
            tidy(&store, &sources, &config, 100 * DAY_MILLIS).unwrap();
            store.plan(1).is_ok()
        };
        assert_eq!([Some(365), None, Some(30)].map(is_kept_with), [true, true, false]);
    }

    #[test]
    fn over_a_year_logs_and_sources_stay_level_and_every_verdict_stays() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::acquire(folder.path(), Mode::Farm, false).unwrap();
        let (store, sources) = (Store::open(&state.store(), &state.runs()).unwrap(), Sources::new(&state));
        let (mut config, mut rng, start) = (Config::default(), fastrand::Rng::with_seed(1), now_millis());
        let mut sizes = Vec::new();
        for now in (2..367).map(|day| start + day * DAY_MILLIS) {
            night(&store, &sources, &mut rng, now).unwrap();
            while store.pack_some().unwrap() {}
            tidy(&store, &sources, &config, now).unwrap();
            sizes.push((bytes_in(&state.runs()), bytes_in(&state.sources())));
        }
        assert!(sizes[10] < sizes[40] && sizes[40..].iter().all(|size| *size == sizes[40]), "{sizes:?}");
        let results = || -> usize {
            let runs = store.runs_before(RunNumber::MAX).map(Result::unwrap);
            runs.map(|run| store.results(&run, &ResultFilter::default(), &[]).unwrap().count()).sum()
        };
        assert_eq!(results(), 365 * CASES as usize);

        config.keep_results = Some(HumanDuration(DEFAULT_KEEP_LOGS));
        tidy(&store, &sources, &config, start + 366 * DAY_MILLIS).unwrap();
        let (before, after) = store.compact().unwrap();
        assert!(after < before, "{before} bytes became {after}");
        assert_eq!(results(), 31 * CASES as usize);
    }
}
