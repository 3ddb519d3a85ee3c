//! Runs, schedules and agents as text.

use gpusweep_proto::{Agent, Run, RunState, Schedule, ToolchainKind};
use gpusweep_shared::{
    gaps::{Gap, is_complete},
    wording::{plural, sortable_time, time_in, time_left, time_taken},
};
use itertools::Itertools;

use super::{columns, headings, progress::jobs_done};

/// A run's heading, a line for each suite and target, and what else it lacks.
pub(crate) fn run(run: &Run) -> String {
    let taken = time_taken(run).map(|time| format!(" after {time}"));
    let time = taken.or_else(|| Some(format!(", {}", time_left(run)?))).unwrap_or_default();
    let parts = run.parts.iter().filter(|part| !part.confirming || part.jobs_done < part.jobs).map(|part| {
        let mut results = if part.confirming {
            "trying new failures again".to_owned()
        } else {
            part.tally.unwrap_or_default().to_string()
        };
        if part.jobs_done < part.jobs {
            results = format!("{}/{} jobs: {results}", part.jobs_done, part.jobs);
        }
        if !part.waiting.is_empty() {
            results = format!("{results}\nwaits: {}", part.waiting);
        }
        vec![format!("  {}", part.suite), part.target.clone(), results]
    });
    let gaps = Gap::all_of(run).filter(|gap| *gap != Gap::Unfinished).map(|gap| format!("\n{gap}")).join("");
    format!(
        "Run {:.8} of {} (seed {}): {}{time}\n{}{gaps}",
        run.id,
        run.sweep,
        run.seed,
        state(run),
        columns(parts)
    )
}

pub(crate) fn runs(runs: &[Run]) -> String {
    let rows = runs.iter().map(|run| {
        let (done, jobs) = jobs_done(run);
        let results = run.tally.unwrap_or_default().to_string();
        vec![
            format!("{:.8}", run.id),
            run.sweep.clone(),
            sortable_time(run.submitted),
            state(run),
            format!("{done}/{jobs}"),
            results,
        ]
    });
    columns([headings(["RUN", "SWEEP", "SUBMITTED", "STATE", "JOBS", "RESULTS"])].into_iter().chain(rows))
}

pub(crate) fn schedules(schedules: &[Schedule]) -> String {
    let rows = schedules.iter().map(|schedule| {
        let next =
            if schedule.paused { "paused".to_owned() } else { time_in(schedule.next, &schedule.timezone) };
        let cron = format!("{} {}", schedule.cron, schedule.timezone);
        vec![schedule.name.clone(), cron, next, format!("{:.8}", schedule.last_run), schedule.live.join(" ")]
    });
    columns([headings(["SWEEP", "SCHEDULE", "NEXT", "LAST RUN", "READ AFRESH"])].into_iter().chain(rows))
}

fn state(run: &Run) -> String {
    match run.state() {
        RunState::Finished if !is_complete(run) => "finished incomplete".to_owned(),
        state => state.as_str_name().to_lowercase(),
    }
}

pub(crate) fn agents(agents: &[Agent]) -> String {
    let mut rows = vec![headings(["AGENT", "STATE", "SLOTS", "GPUS", "TARGETS"])];
    let mut problems = Vec::new();
    for agent in agents {
        let inventory = agent.inventory.clone().unwrap_or_default();
        let state = match (agent.connected, agent.jobs_leased) {
            _ if !agent.pool.is_empty() && !agent.drained.is_empty() => "pool".to_owned(),
            _ if !agent.pool.is_empty() => format!("pool: {}", agent.pool),
            (false, _) => format!("gone since {}", sortable_time(agent.last_seen)),
            (true, 0) => "idle".to_owned(),
            (true, jobs) => format!("has {}", plural(jobs, "job")),
        };
        let state =
            if agent.drained.is_empty() { state } else { format!("{state}, drained: {}", agent.drained) };
        let models = inventory.gpus.iter().map(|gpu| &gpu.model).sorted().dedup_with_count();
        let gpus = models.map(|(count, model)| format!("{count} x {model}")).join(", ");
        let (working, broken): (Vec<_>, Vec<_>) =
            inventory.offers.iter().partition(|offer| offer.problem.is_empty());
        let targets = working.iter().map(|offer| &offer.target).sorted().dedup().join(" ");
        rows.push(vec![agent.name.clone(), state, inventory.cpu_slots.to_string(), gpus, targets]);

        let sick = inventory.gpus.iter().filter(|gpu| !gpu.problem.is_empty());
        problems.extend(sick.map(|gpu| format!("\n{}: {}: {}", agent.name, gpu.id, gpu.problem)));
        let broken = broken.iter().filter(|offer| offer.kind() != ToolchainKind::None);
        problems.extend(broken.map(|offer| format!("\n{}: {}: {}", agent.name, offer.target, offer.problem)));
    }
    let gap = if problems.is_empty() { "" } else { "\n" };
    format!("{}{gap}{}", columns(rows), problems.iter().unique().join(""))
}
