//! Leases, reports and reconnection.

use std::{assert_matches, fs};

use gpusweep_agent::AgentError;
use gpusweep_proto::{DropLeases, HeldLease, Shard, coordinator_message::Kind as Down};
use gpusweep_shared::digest::Digest;
use tonic::Code;

use crate::{coordinator::State, rig::*};

crate::trials![
    a_job_outlives_the_stream_and_a_repeated_shard_runs_once,
    a_dropped_lease_ends_its_jobs_without_attempts,
    unacknowledged_attempts_hold_their_lease_and_precede_a_successors_hello,
    a_report_refused_as_invalid_is_dropped,
    stopping_ends_jobs_says_goodbye_and_leaves_nothing,
    a_namesake_is_waited_out_but_a_refusal_is_final,
    a_shard_that_cannot_be_executed_gives_faults,
    a_large_shard_runs_every_job_once,
];

const FOR_EVER: &str = "echo $$ >> $RIG/pids; exec sleep 999";

fn holds(lease: u64, running: &[u32]) -> impl Fn(&State) -> bool {
    move |state| state.heartbeat.leases == [HeldLease { lease, running: running.into() }]
}

async fn a_job_outlives_the_stream_and_a_repeated_shard_runs_once() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    let shard = rig.shard(7, &["echo >> $RIG/runs; until [ -e $RIG/go ]; do sleep 0.01; done"]);
    rig.coordinator.send(Down::Shard(shard.clone())).await;
    rig.coordinator.until(holds(7, &[0])).await;

    rig.coordinator.change(|state| state.stream = None);
    rig.coordinator.send(Down::Shard(shard)).await;
    let [(first, _), (second, _)] =
        rig.coordinator.now(|state| state.hellos.clone()).try_into().expect("two");
    assert_eq!(first.instance, second.instance);
    assert_eq!(second.holding.unwrap_or_default().leases, [HeldLease { lease: 7, running: vec![0] }]);

    assert_passed(&rig.execute(rig.shard(8, &["touch $RIG/go"])).await);
    rig.coordinator.until(|state| state.attempts.len() == 2 && state.heartbeat.leases.is_empty()).await;
    agent.stop().await;
    assert_eq!(rig.read("runs"), "\n");
}

async fn a_dropped_lease_ends_its_jobs_without_attempts() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    rig.coordinator.send(Down::Shard(rig.shard(1, &[FOR_EVER; 20]))).await;
    let processes = rig.processes("pids", 2).await;
    rig.coordinator
        .until(|state| state.heartbeat.leases.first().is_some_and(|it| it.running.len() == 2))
        .await;
    rig.coordinator.send(Down::Drop(DropLeases { leases: vec![1] })).await;

    assert_passed(&rig.execute(rig.shard(2, &["true"])).await);
    eventually(|| !processes.iter().any(is_alive)).await;
    rig.coordinator.until(|state| state.heartbeat.leases.is_empty()).await;
    agent.stop().await;
    assert_eq!((rig.read("pids").lines().count(), rig.coordinator.now(|state| state.attempts.len())), (2, 1));
}

async fn unacknowledged_attempts_hold_their_lease_and_precede_a_successors_hello() {
    let rig = Rig::new("");
    let spooled = || fs::read_dir(rig.path("state/spool-node")).map_or(0, Iterator::count);
    let mut killed = rig.spawn(&[]);
    assert_passed(&rig.execute(rig.shard(1, &["true"])).await);
    assert_eq!(spooled(), 0);

    rig.coordinator.change(|state| state.refuse_reports = Some(Code::Unavailable));
    rig.coordinator.send(Down::Shard(rig.shard(2, &["true"]))).await;
    rig.coordinator.until(|state| state.refusals >= 2).await;
    let seen = rig.coordinator.now(|state| state.heartbeats);
    rig.coordinator.until(|state| state.heartbeats > seen + 2 && holds(2, &[])(state)).await;
    killed.kill().await.expect("it is our child");
    assert_eq!(spooled(), 1);

    let refusals = rig.coordinator.now(|state| state.refusals);
    let agent = rig.start(&[], SHELL).await;
    rig.coordinator.until(|state| state.refusals > refusals + 1).await;
    rig.coordinator.change(|state| state.refuse_reports = None);
    rig.coordinator.until(|state| state.hellos.len() == 2).await;
    assert_eq!(
        rig.coordinator.now(|state| (state.hellos[1].1, state.attempts[1].ticket.clone())),
        (2, "2.0".into())
    );
    assert_eq!(spooled(), 0);
    agent.stop().await;
}

async fn a_report_refused_as_invalid_is_dropped() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    rig.coordinator.change(|state| state.refuse_reports = Some(Code::InvalidArgument));
    rig.coordinator.send(Down::Shard(rig.shard(1, &["true"]))).await;
    rig.coordinator.until(|state| state.refusals == 1).await;
    rig.coordinator.change(|state| state.refuse_reports = None);
    assert_passed(&rig.execute(rig.shard(2, &["true"])).await);
    rig.coordinator.until(|state| state.heartbeat.leases.is_empty()).await;
    assert_eq!(rig.coordinator.now(|state| state.attempts.len()), 1);
    agent.stop().await;
}

async fn stopping_ends_jobs_says_goodbye_and_leaves_nothing() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    rig.coordinator.send(Down::Shard(rig.shard(1, &[FOR_EVER; 9]))).await;
    let processes = rig.processes("pids", 2).await;
    agent.stop().await;
    assert!(!processes.iter().any(is_alive));
    assert_eq!(rig.coordinator.now(|state| (state.said_goodbye, state.attempts.len())), (true, 0));
    assert_eq!(fs::read_dir(rig.path("scratch é")).expect("it exists").count(), 0);
}

async fn a_namesake_is_waited_out_but_a_refusal_is_final() {
    for code in [Code::Unauthenticated, Code::PermissionDenied, Code::FailedPrecondition] {
        let rig = Rig::new("");
        rig.coordinator.change(|state| state.refuse_attending = Some(Code::AlreadyExists));
        let agent = rig.start(&[], SHELL).await;
        rig.coordinator.until(|state| state.refusals >= 2).await;
        rig.coordinator.change(|state| state.refuse_attending = None);
        rig.coordinator.send(Down::Shard(rig.shard(1, &[FOR_EVER]))).await;
        let processes = rig.processes("pids", 1).await;

        rig.coordinator.change(|state| (state.refuse_attending, state.stream) = (Some(code), None));
        assert_matches!(agent.task.await, Ok(Err(AgentError::Refused(why))) if why == "as the test asked");
        assert!(!is_alive(&processes[0]));
    }
}

async fn a_shard_that_cannot_be_executed_gives_faults() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    let [missing, tampered] = ["missing", "tampered"].map(|text| Digest::of(text).to_string());
    rig.coordinator.change(|state| state.archives.extend([(tampered.clone(), "other".into())]));
    let with_suite = |lease, kind: &str, digest: &str| {
        let mut shard = rig.shard(lease, &["true"]);
        let suite = shard.suite.get_or_insert_default();
        (suite.kind, suite.source_digest) = (kind.into(), digest.into());
        shard
    };
    for (shard, fault) in [
        (with_suite(1, "scripted", &missing), "no such archive"),
        (with_suite(2, "scripted", &tampered), "the archive's SHA-256 is"),
        (with_suite(3, "future", ""), "no suite `future`"),
        (Shard { target: "h100".into(), ..rig.shard(4, &["true"]) }, "has no target h100"),
        (Shard { gpu: "GPU-a".into(), ..rig.shard(5, &["true"]) }, "has no GPU GPU-a"),
    ] {
        let attempt = rig.execute(shard).await.remove(0);
        assert_says(&attempt.fault, fault);
        assert_eq!(attempt.provenance.unwrap_or_default().node, "node");
    }
    agent.stop().await;
}

async fn a_large_shard_runs_every_job_once() {
    let rig = Rig::new("");
    let agent = rig.spawn(&[]);
    let mut shard = rig.shard(1, &["true"; 1000]);
    shard.jobs[0].job.get_or_insert_default().payload = vec![0; 16 << 20].into();
    rig.coordinator.send(Down::Shard(shard)).await;
    rig.coordinator.until(|state| state.attempts.len() >= 1000 && state.heartbeat.leases.is_empty()).await;
    let attempts = rig.coordinator.now(|state| state.attempts.clone());
    assert_passed(&attempts);
    let tickets: std::collections::BTreeSet<_> = attempts.iter().map(|attempt| &attempt.ticket).collect();
    assert_eq!((attempts.len(), tickets.len()), (1000, 1000));
    let open_files = fs::read_dir(format!("/proc/{}/fd", agent.id().expect("it runs"))).expect("it is ours");
    assert!(open_files.count() < 40);
}
