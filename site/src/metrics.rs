//! The farm in Prometheus' terms. Every figure is read afresh, so a restart resets none.

use std::{collections::BTreeMap, path::PathBuf};

use gpusweep_proto::{Outcome, Run, RunState, Timestamp};
use gpusweep_shared::gaps::Gap;
use itertools::Itertools;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tonic::Status;
use walkdir::WalkDir;

use crate::{pages::Fleet, reader::Reader};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A sweep is reported while it has a schedule, or a run among this many.
const RECENT_RUNS: u32 = 1000;

pub(crate) async fn scrape(reader: &Reader, state_dir: PathBuf) -> Result<String, Status> {
    let fleet = reader.fleet().await?;
    let runs = reader.recent_runs(RECENT_RUNS, &fleet).await?;
    let weigh = || {
        let files = WalkDir::new(state_dir).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
        files.filter(|file| file.is_file()).map(|file| file.len()).sum()
    };
    let bytes =
        tokio::task::spawn_blocking(weigh).await.map_err(|error| Status::internal(error.to_string()))?;
    Ok(expose(&runs, &fleet, bytes, jiff::Timestamp::now().as_second()))
}

struct Gauges(Registry);

type Labels = Vec<(&'static str, String)>;

impl Gauges {
    /// Registers a gauge, and gives a way to add to its series.
    fn named<const N: usize>(
        &mut self,
        name: &str,
        labels: [&'static str; N],
        help: &str,
    ) -> impl Fn([&str; N], i64) + use<N> {
        let family = Family::<Labels, Gauge>::default();
        self.0.register(name, help, family.clone());
        move |values, amount| {
            family.get_or_create(&labels.into_iter().zip(values.map(str::to_owned)).collect()).inc_by(amount);
        }
    }
}

/// `runs` come latest first.
fn expose(runs: &[Run], fleet: &Fleet, store_bytes: u64, now: i64) -> String {
    let mut gauges = Gauges(Registry::with_prefix("gpusweep"));
    expose_queue(&mut gauges, runs);
    expose_fleet(&mut gauges, fleet);
    expose_sweeps(&mut gauges, runs, fleet, now);
    let store = Gauge::<i64>::default();
    store.set(store_bytes as i64);
    gauges.0.register("store_bytes", "The size of the files in the state folder", store);
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &gauges.0);
    text
}

fn expose_queue(gauges: &mut Gauges, runs: &[Run]) {
    let active = gauges.named("runs", ["state"], "Runs that have not ended");
    for (name, state) in [("waiting", RunState::Waiting), ("running", RunState::Running)] {
        active([name], runs.iter().filter(|run| run.state() == state).count() as i64);
    }
    let jobs = gauges.named(
        "jobs",
        ["target", "state"],
        "Jobs that are leased, queued, or blocked for want of an agent",
    );
    for part in runs.iter().filter(|run| !run.has_ended()).flat_map(|run| &run.parts) {
        let left = part.jobs.saturating_sub(part.jobs_done + part.jobs_leased);
        let (queued, blocked) = if part.waiting.is_empty() { (left, 0) } else { (0, left) };
        for (state, count) in [("leased", part.jobs_leased), ("queued", queued), ("blocked", blocked)] {
            jobs([&part.target, state], count.into());
        }
    }
}

fn expose_fleet(gauges: &mut Gauges, fleet: &Fleet) {
    let connected = gauges.named("agent_connected", ["agent"], "Whether an agent is connected");
    let drained = gauges.named("agent_drained", ["agent"], "Whether an agent is drained");
    let gpus = gauges.named("gpus", ["agent", "model", "state"], "GPUs that are usable, unusable or offline");
    let usable = gauges.named("target_usable", ["agent", "target"], "Whether a target passed its probes");
    for agent in &fleet.agents {
        drained([&agent.name], (!agent.drained.is_empty()).into());
        // A pool is never connected, and its targets are only declared.
        if !agent.pool.is_empty() {
            continue;
        }
        connected([&agent.name], agent.connected.into());
        for gpu in agent.inventory.iter().flat_map(|inventory| &inventory.gpus) {
            let is_sound = gpu.problem.is_empty();
            let states = [
                ("usable", agent.connected && is_sound),
                ("unusable", !is_sound),
                ("offline", !agent.connected && is_sound),
            ];
            states
                .into_iter()
                .for_each(|(state, holds)| gpus([&agent.name, &gpu.model, state], holds.into()));
        }
        let mut targets = BTreeMap::new();
        for offer in agent.inventory.iter().flat_map(|inventory| &inventory.offers) {
            *targets.entry(&offer.target).or_insert(true) &= offer.problem.is_empty();
        }
        targets.into_iter().for_each(|(target, works)| usable([&agent.name, target], works.into()));
    }
}

fn expose_sweeps(gauges: &mut Gauges, runs: &[Run], fleet: &Fleet, now: i64) {
    let scheduled = gauges.named("sweep_scheduled", ["sweep"], "Whether a sweep's schedule is active");
    fleet.schedules.iter().for_each(|schedule| scheduled([&schedule.name], (!schedule.paused).into()));

    let age =
        gauges.named("last_run_age_seconds", ["sweep"], "The time since a sweep's last finished run ended");
    let duration = gauges.named("last_run_duration_seconds", ["sweep"], "How long that run took");
    let results = gauges.named(
        "last_run_results",
        ["sweep", "suite", "target", "outcome"],
        "The results of a sweep's last run",
    );
    let unexpected =
        gauges.named("last_run_unexpected", ["sweep", "suite", "target"], "That run's unexpected failures");
    let skipped = gauges.named(
        "last_run_skipped_suite",
        ["sweep", "suite", "model"],
        "A suite that said nothing in that run",
    );
    let unmatched = gauges.named(
        "last_run_unmatched_pattern",
        ["sweep", "pattern"],
        "A pattern that selected no case in that run",
    );
    let seconds = |instant: Option<Timestamp>| instant.unwrap_or_default().seconds;
    let finished = runs.iter().filter(|run| run.state() == RunState::Finished && !run.is_rerun());
    // A part that someone tries by day must not hide that the nights have stopped.
    for run in finished.clone().sorted_by_key(|run| run.partial).unique_by(|run| &run.sweep) {
        age([&run.sweep], now - seconds(run.ended));
        duration([&run.sweep], seconds(run.ended) - seconds(run.submitted));
    }
    for run in crate::pages::last_nights(finished) {
        for gap in Gap::all_of(run) {
            match gap {
                Gap::Skipped { suite, model } => skipped([&run.sweep, suite, model], 1),
                Gap::Unmatched(pattern) => unmatched([&run.sweep, pattern], 1),
                Gap::Unfinished | Gap::Vanished(_) => {}
            }
        }
        for part in &run.parts {
            let tally = part.tally.unwrap_or_default();
            unexpected([&run.sweep, &part.suite, &part.target], tally.unexpected().into());
            for outcome in Outcome::ALL {
                let name = outcome.as_str_name().to_lowercase();
                results([&run.sweep, &part.suite, &part.target, &name], tally.count(outcome).into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gpusweep_proto::{RunPart, Tally, timestamp};

    use super::*;

    #[test]
    fn a_cancelled_or_partial_run_does_not_make_its_sweep_look_fresh_and_names_stay_text() {
        let run = |state: RunState, ended: i64, waiting: &str| Run {
            id: ended.to_string(),
            sweep: "a\"b\\".into(),
            state: state.into(),
            ended: Some(timestamp(ended * 1000)),
            parts: vec![
                RunPart {
                    suite: "s".into(),
                    target: "t".into(),
                    jobs: 5,
                    jobs_done: 1,
                    waiting: waiting.into(),
                    tally: Some(Tally { crashed: 3, expected: 1, ..Tally::default() }),
                    ..RunPart::default()
                },
                RunPart {
                    suite: "mute".into(),
                    target: "t".into(),
                    tally: Some(Tally { skipped: 2, ..Tally::default() }),
                    ..RunPart::default()
                },
            ],
            ..Run::default()
        };
        let runs = [
            run(RunState::Waiting, 0, "no agent"),
            run(RunState::Cancelled, 90, ""),
            Run {
                partial: true,
                only: vec!["a".into(), "gone*".into()],
                unmatched_patterns: vec!["gone*".into()],
                tally: Some(Tally { failed: 1, ..Tally::default() }),
                ..run(RunState::Finished, 80, "")
            },
            run(RunState::Finished, 40, ""),
        ];
        let text = expose(&runs, &Fleet { agents: Vec::new(), schedules: Vec::new() }, 7, 100);
        for line in [
            r#"gpusweep_last_run_age_seconds{sweep="a\"b\\"} 60"#,
            r#"gpusweep_last_run_unexpected{sweep="a\"b\\",suite="s",target="t"} 2"#,
            r#"gpusweep_jobs{target="t",state="blocked"} 4"#,
            r#"gpusweep_last_run_skipped_suite{sweep="a\"b\\",suite="mute",model="t"} 1"#,
            r#"gpusweep_last_run_unmatched_pattern{sweep="a\"b\\",pattern="gone*"} 1"#,
            "gpusweep_store_bytes 7",
        ] {
            assert!(text.lines().any(|own| own == line), "no {line} in\n{text}");
        }
    }
}
