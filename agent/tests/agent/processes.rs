//! Hostile tests get the right outcome, and leave nothing behind.

use std::{assert_matches, fs, time::Duration};

use gpusweep_proto::coordinator_message::Kind as Down;
use gpusweep_shared::workbench::{Access, Command, Ending};

use crate::rig::*;

crate::trials![
    a_test_that_ignores_term_times_out_with_all_its_children,
    a_daemon_is_killed_and_noted,
    output_is_bytes_and_keeps_its_head_and_tail,
    endings_are_told_apart,
    a_test_that_is_terminated_just_before_its_agent_gets_no_verdict,
    a_test_that_kills_its_supervisor_is_a_fault_and_the_next_runs,
    a_killed_agent_leaves_no_process_and_its_successor_no_folder,
    a_dropped_call_keeps_its_slot_until_its_tree_is_gone,
    a_test_inherits_no_secret_no_input_and_no_gpu,
];

/// Writes the ids of itself, a child and a daemon to `pids`.
const FAMILY: &str = "echo $$ >> $RIG/pids; sleep 999 & echo $! >> $RIG/pids; \
                      (setsid sh -c 'echo $$ >> $RIG/pids; exec sleep 999' &); \
                      until [ $(wc -l < $RIG/pids) = 3 ]; do sleep 0.01; done";

async fn a_test_that_ignores_term_times_out_with_all_its_children() {
    let script: Script = |job, bench| {
        let command = Command { timeout: Some(Duration::from_secs(2)), ..sh(&job.name) };
        Box::pin(async { judge(bench.run(command, Access::Shared).await?) })
    };
    let (rig, attempts) = attempts_of(script, &[&format!("trap '' TERM; {FAMILY}; wait")]).await;
    assert_eq!(summary(&attempts[0]), "timed out timeout: still running after 2s");
    assert!(!rig.read("pids").is_empty() && !rig.read("pids").lines().any(is_alive));
}

async fn a_daemon_is_killed_and_noted() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    let attempts = rig.execute(rig.shard(1, &[FAMILY, "true"])).await;
    assert_passed(&attempts);
    assert!(!rig.processes("pids", 3).await.iter().any(is_alive));
    assert_says(&commands(&attempts[0])[0].ending, "left processes behind");
    assert_eq!(commands(&attempts[1])[0].ending, "exit status 0");
    agent.stop().await;
}

async fn output_is_bytes_and_keeps_its_head_and_tail() {
    let script: Script = |job, bench| {
        Box::pin(async {
            let run = bench.run(sh(&job.name), Access::Shared).await?;
            assert!(run.clipped && (1 << 20..1 << 21).contains(&run.stdout.len()));
            assert_eq!(run.stderr, &b"\xff\xfe"[..]);
            judge(run)
        })
    };
    let noisy = r"printf head; head -c 1000000000 /dev/zero; printf '\377\376' >&2; printf tail";
    let (_rig, attempts) = attempts_of(script, &[noisy]).await;
    assert_passed(&attempts);
    let logged = &commands(&attempts[0])[0].stdout;
    assert!(logged.starts_with(b"head") && logged.ends_with(b"tail") && logged.len() < 70_000);
}

async fn endings_are_told_apart() {
    let script: Script = |_, bench| {
        Box::pin(async {
            let run = async |command| bench.run(command, Access::Shared).await;
            assert_eq!(run(sh("exit 139")).await?.ending, Ending::Exited(139));
            assert_eq!(run(sh("echo PASS; kill -SEGV $$")).await?.ending, Ending::Signalled(11));
            assert_eq!(run(sh("kill -TERM 0")).await?.ending, Ending::Signalled(15));
            for missing in ["./missing", "no-such-program"] {
                assert_matches!(run(Command::new(missing)).await?.ending, Ending::NotStarted(_));
            }
            judge(run(sh("exec >&- 2>&-; sleep 0.05")).await?)
        })
    };
    assert_passed(&attempts_of(script, &[""]).await.1);
}

async fn a_test_that_is_terminated_just_before_its_agent_gets_no_verdict() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    // The second ends after the first, and its attempt is the cue to stop.
    let jobs = [
        "echo $$ > $RIG/pid; kill -TERM $$",
        "until [ -s $RIG/pid ]; do :; done; while kill -0 $(cat $RIG/pid); do :; done",
    ];
    rig.coordinator.send(Down::Shard(rig.shard(1, &jobs))).await;
    rig.coordinator.until(|state| !state.attempts.is_empty()).await;
    agent.stop().await;
    assert_passed(&rig.coordinator.now(|state| state.attempts.clone()));
}

async fn a_test_that_kills_its_supervisor_is_a_fault_and_the_next_runs() {
    let rig = Rig::new("");
    let agent = rig.start(&[], SHELL).await;
    let killers =
        ["KILL", "TERM"].map(|signal| format!("echo $$ >> $RIG/pids; kill -{signal} $PPID; sleep 999"));
    for attempt in rig.execute(rig.shard(1, &[&killers[0], &killers[1]])).await {
        assert_says(&summary(&attempt), "fault: the command's supervisor was killed");
    }
    assert!(!rig.processes("pids", 2).await.iter().any(is_alive));
    assert_passed(&rig.execute(rig.shard(2, &["true"])).await);
    agent.stop().await;
}

async fn a_killed_agent_leaves_no_process_and_its_successor_no_folder() {
    let rig = Rig::new("");
    let mut agent = rig.spawn(&[]);
    let job = format!("trap '' TERM; echo $PPID > $RIG/supervisor; {FAMILY}; wait");
    rig.coordinator.send(Down::Shard(rig.shard(1, &[&job]))).await;
    let processes = [rig.processes("pids", 3).await, rig.processes("supervisor", 1).await].concat();
    assert!(processes.iter().all(is_alive));
    agent.kill().await.expect("it is our child");
    eventually(|| !processes.iter().any(is_alive)).await;

    let folders = || fs::read_dir(rig.path("scratch é")).expect("it exists").count();
    assert_eq!(folders(), 1);
    drop(rig.discover(&[]).await);
    assert_eq!(folders(), 0);
}

async fn a_dropped_call_keeps_its_slot_until_its_tree_is_gone() {
    let script: Script = |_, bench| {
        Box::pin(async {
            tokio::select! {
                _ = bench.run(sh("trap '' TERM; echo $$ > new; mv new pid; sleep 999"), Access::Shared) => {}
                () = eventually(|| bench.scratch_dir().join("pid").exists()) => {}
            }
            judge(bench.run(sh("test -s pid && ! kill -0 $(cat pid)"), Access::Exclusive).await?)
        })
    };
    assert_passed(&attempts_of(script, &[""]).await.1);
}

async fn a_test_inherits_no_secret_no_input_and_no_gpu() {
    let checks = [
        &format!("test -z \"${}\"", crate::SECRET),
        &format!("! grep -q {} /proc/$PPID/environ", crate::SECRET),
        "test $LC_ALL = C -a $(ulimit -c) = 0 -a $(readlink /proc/self/fd/0) = /dev/null",
        "test \"$TMPDIR/job\" = \"$PWD\"",
        "test \"${CUDA_VISIBLE_DEVICES-all}${ROCR_VISIBLE_DEVICES-all}\" = ''",
    ];
    assert_passed(&attempts_of(SHELL, &checks).await.1);
}
