//! The workbench keeps its promises to suites.

use std::{assert_matches, time::Duration};

use gpusweep_proto::{Shard, step::Kind};
use gpusweep_shared::{
    digest::Digest,
    source::SourceTree,
    testing::tool,
    verdict::Verdict,
    workbench::{Access, Command, Dialogue, Ending, Recipe, Reply},
};

use crate::rig::*;

crate::trials![
    a_recipe_is_followed_once_a_run_and_logged_for_replay,
    a_recipe_stops_at_its_first_failure,
    a_conversation_carries_more_than_a_pipe_holds,
    only_sending_restarts_the_time_limit,
    an_exclusive_run_is_alone_and_does_not_starve,
    waiting_for_a_slot_is_not_run_time,
    each_attempt_starts_in_an_empty_folder,
    panics_and_full_disks_are_faults,
    a_build_that_the_system_killed_is_a_fault_and_one_that_crashed_is_not,
    an_open_ended_job_keeps_the_selected_cases_and_its_own,
];

async fn a_recipe_is_followed_once_a_run_and_logged_for_replay() {
    let script: Script = |job, bench| {
        Box::pin(async {
            let files = vec![("sub/b".into(), "generated".into())];
            let recipe =
                Recipe { key: "tool".into(), copy_source: true, files, commands: vec![sh(&job.name)] };
            let built = bench.build_once(recipe).await?;
            let paths = [built.dir.join("both"), bench.source_dir().join("a")];
            let cat = Command::new("cat").args(paths.map(|path| path.display().to_string())).dir("deep/er");
            judge(
                bench
                    .run(cat.env("WHERE", bench.scratch_dir().display().to_string()), Access::Shared)
                    .await?,
            )
        })
    };
    let rig = Rig::new("");
    let mut source = SourceTree::default();
    source.insert("a", "source ").expect("the path is plain");
    let archive = source.pack().expect("it can be packed");
    let digest = Digest::of(&archive).to_string();
    rig.coordinator.change(|state| state.archives.extend([(digest.clone(), archive.into())]));
    let agent = rig.start(&[], script).await;

    for (lease, run, builds) in [(1, "first", 1), (2, "first", 1), (3, "second", 2)] {
        let mut shard =
            Shard { run: run.into(), ..rig.shard(lease, &["cat a sub/b > both; echo >> $RIG/builds"; 5]) };
        shard.suite.get_or_insert_default().source_digest.clone_from(&digest);
        let attempts = rig.execute(shard).await;
        assert_passed(&attempts);
        assert_eq!(rig.read("builds").len(), builds);
        for attempt in attempts {
            assert_matches!(
                &steps(&attempt)[..],
                [Kind::SourceCopy(copy), Kind::File(file), _, _] if copy == "$WORK/tool" && file.path == "$WORK/tool/sub/b"
            );
            let [build, run] = commands(&attempt).try_into().expect("two commands");
            assert_eq!(
                [&build.dir, &run.dir, &run.env["WHERE"]],
                ["$WORK/tool", "$WORK/job/deep/er", "$WORK/job"]
            );
            assert_eq!(run.argv, ["cat", "$WORK/tool/both", "$SOURCE/a"]);
            assert_eq!(
                run.env.keys().collect::<Vec<_>>(),
                ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "WHERE"]
            );
            assert_eq!(run.stdout, "source generatedsource ");
        }
    }
    assert_eq!(rig.coordinator.now(|state| state.fetches), 1);
    agent.stop().await;
}

async fn a_recipe_stops_at_its_first_failure() {
    let script: Script = |job, bench| {
        Box::pin(async {
            (0..job.name.len()).for_each(|_| _ = bench.note("shifts the steps".into()));
            let commands = ["true", "exit 3", "true"].map(sh).into();
            let built =
                bench.build_once(Recipe { key: "../x".into(), commands, ..Recipe::default() }).await?;
            let failure = built.failure.expect("it fails");
            assert_eq!((built.steps.len(), failure.step.0 as usize), (2, job.name.len() + 1));
            judge(failure)
        })
    };
    for attempt in attempts_of(script, &["", "12"]).await.1 {
        assert_eq!(summary(&attempt), "failed failed: exit status 3");
    }
}

/// Gives its replies in turn and then listens, and keeps what it hears.
struct Talker {
    replies: std::vec::IntoIter<Reply>,
    heard: Vec<String>,
}

impl Dialogue for Talker {
    fn reply(&mut self, line: &str) -> Reply {
        self.heard.push(line.into());
        self.replies.next().unwrap_or(Reply::Listen)
    }
}

async fn a_conversation_carries_more_than_a_pipe_holds() {
    let script: Script = |_, bench| {
        Box::pin(async {
            let speech = format!("{}\n", "x".repeat(999)).repeat(1500);
            let replies = vec![Reply::Send(speech.clone()), Reply::Send(speech), Reply::Close];
            let mut talker = Talker { replies: replies.into_iter(), heard: Vec::new() };
            let run = bench.converse(sh("echo ready; cat; printf bye"), Access::Shared, &mut talker).await?;
            assert_eq!((talker.heard.len(), &*talker.heard[0], &*talker.heard[3001]), (3002, "ready", "bye"));
            assert!(talker.heard[1..=3000].iter().all(|line| line.len() == 999));
            judge(run)
        })
    };
    let attempts = attempts_of(script, &[""]).await.1;
    assert_passed(&attempts);
    assert_eq!(commands(&attempts[0])[0].stdin.len(), 3_000_000);
}

async fn only_sending_restarts_the_time_limit() {
    let script: Script = |_, bench| {
        Box::pin(async {
            let limit = Duration::from_secs(2);
            let mut talker =
                Talker { replies: vec![Reply::Send("go\n".into()); 5].into_iter(), heard: Vec::new() };
            let ticker = Command { timeout: Some(limit), ..sh("while :; do sleep 0.2; echo tick; done") };
            let run = bench.converse(ticker, Access::Shared, &mut talker).await?;
            assert_eq!(run.ending, Ending::TimedOut(limit));
            assert!(run.elapsed >= limit + Duration::from_secs(1));
            Ok(vec![Verdict::passed("case")])
        })
    };
    assert_passed(&attempts_of(script, &[""]).await.1);
}

async fn an_exclusive_run_is_alone_and_does_not_starve() {
    let script: Script = |job, bench| {
        Box::pin(async {
            let access = if job.name.contains("alone") { Access::Exclusive } else { Access::Shared };
            judge(bench.run(sh(&job.name), access).await?)
        })
    };
    let shared = "echo '(' >> $RIG/trace; sleep 0.05; echo ')' >> $RIG/trace";
    let mut jobs = [shared; 12];
    jobs[3] = "echo alone >> $RIG/trace; sleep 0.5; echo alone >> $RIG/trace";
    let (rig, attempts) = attempts_of(script, &jobs).await;
    assert_passed(&attempts);
    let trace = rig.read("trace").replace('\n', "");
    let (before, after) = trace.split_once("alonealone").expect("nothing came between");
    assert!(before.matches('(').count() == before.matches(')').count() && !after.is_empty(), "{trace}");
}

async fn waiting_for_a_slot_is_not_run_time() {
    let script: Script = |_, bench| {
        Box::pin(async {
            let quick = Command { timeout: Some(Duration::from_millis(1500)), ..sh("test -e done") };
            let slow = bench.run(sh("sleep 2; touch done"), Access::Exclusive);
            let (slow, quick) = futures::try_join!(slow, bench.run(quick, Access::Shared))?;
            assert!(quick.elapsed < slow.elapsed);
            judge(quick)
        })
    };
    let attempts = attempts_of(script, &[""]).await.1;
    assert_passed(&attempts);
    assert!((2000..4000).contains(&attempts[0].busy_millis));
}

async fn each_attempt_starts_in_an_empty_folder() {
    let litter = [
        "true",
        "touch x",
        "touch ../x",
        "mkdir -p a/b; chmod 0 a",
        "chmod 500 .",
        "rmdir ../job",
        "mkfifo x",
    ];
    let clean = "test -z \"$(ls -A)\" -a \"$(ls -A ..)\" = job -a $(stat -c %a .) != 500";
    let script: Script = |job, bench| {
        Box::pin(async {
            let run = bench.run(sh(&job.name), Access::Shared).await?;
            assert_eq!(bench.read("x").await?.is_some(), job.name.ends_with("touch x;}"));
            judge(run)
        })
    };
    let jobs = litter.map(|litter| format!("{clean} && {{ {litter};}}"));
    let jobs: Vec<_> = jobs.iter().map(String::as_str).cycle().take(28).collect();
    assert_passed(&attempts_of(script, &jobs).await.1);
}

async fn panics_and_full_disks_are_faults() {
    let script: Script = |job, bench| {
        Box::pin(async {
            assert!(job.name != "panic", "on purpose");
            judge(bench.build(sh(&job.name)).await?)
        })
    };
    let attempts = attempts_of(script, &["panic", "head -c 1 /dev/zero > /dev/full"]).await.1;
    assert_eq!(summary(&attempts[0]), "fault: the suite panicked, which is a bug in gpusweep: on purpose");
    assert_says(&summary(&attempts[1]), "fault: the disk under");
    assert_eq!(commands(&attempts[1])[0].ending, "exit status 1");
}

async fn a_build_that_the_system_killed_is_a_fault_and_one_that_crashed_is_not() {
    let script: Script = |job, bench| Box::pin(async { judge(bench.build(sh(&job.name)).await?) });
    let gcc = |signal| format!("gcc -wrapper 'sh,-c,kill -{signal} $$' -c -x c /dev/null");
    let Some(_) = tool("gcc") else { return };
    let jobs = [
        &gcc("SEGV"),
        "echo '#error Killed' | gcc -c -x c -",
        &gcc("KILL"),
        "kill -KILL $$",
        "sh -c 'kill -KILL $$'; exit $?",
        "echo 'collect2: fatal error: ld terminated with signal 9 [Killed]' >&2; false",
        "echo 'clang: error: unable to execute command: Killed' >&2; false",
        "echo 'make: *** [Makefile:2: all] Killed' >&2; false",
    ];
    let attempts = attempts_of(script, &jobs).await.1;
    let (failed, killed) = attempts.split_at(2);
    failed.iter().for_each(|attempt| assert_says(&summary(attempt), "failed failed"));
    killed.iter().for_each(|attempt| assert_says(&summary(attempt), "fault: the system killed the compiler"));
}

async fn an_open_ended_job_keeps_the_selected_cases_and_its_own() {
    let script: Script =
        |_, _| Box::pin(async { Ok(["case", "case::a", "case::b"].map(Verdict::passed).into()) });
    let rig = Rig::new("");
    let agent = rig.start(&[], script).await;
    let mut shard = rig.shard(1, &["", ""]);
    shard.suite.get_or_insert_default().only = vec!["case::b".into()];
    shard.jobs[0].job.get_or_insert_default().open_ended = true;
    let attempts = rig.execute(shard).await;
    let cases = |job: usize| attempts[job].results.iter().map(|result| &*result.case).collect::<Vec<_>>();
    assert_eq!(cases(0), ["case", "case::b"]);
    assert_eq!(cases(1), ["case", "case::a", "case::b"]);
    agent.stop().await;
}
