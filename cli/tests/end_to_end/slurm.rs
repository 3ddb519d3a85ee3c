//! Pilots, through a real slurmctld and two slurmd.

mod cluster;

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use gpusweep_proto::{Agent, CaseResult, Outcome, Token};
use itertools::Itertools;
use rustix::process::Signal;

use self::cluster::Cluster;
use crate::site::{Daemon, Site, wait_until};

/// Notes its job and GPU, leaves a process behind, and waits for the file `go`.
const GATED: &str = r#"echo $SLURM_JOB_ID $ROCR_VISIBLE_DEVICES >>"$SITE/started"
                       setsid sleep 4321 &
                       until [ -e "$SITE/go" ]; do sleep 0.2; done"#;

const ONE_OFF: &str = "run --slurm --config gpus.toml --listen 127.0.0.1:0";

fn sweep(site: &Site, programs: usize, script: &str, more: &str) {
    let program =
        |number| format!("[[suite.program]]\nname = 'p{number}'\nrun = ['sh', '-c', '''{script} ''']\n");
    let programs = (0..programs).map(program).join("");
    let timeout = if more.contains("timeout") { "" } else { "timeout = '5m'" };
    site.write("sweep.toml", format!("[[suite]]\nkind = 'program'\n{timeout}\n{more}\n{programs}"));
}

/// A coordinator with the pool `amd`. `settings` replace the usual ones.
fn coordinator(site: &Site, settings: &str) -> Daemon {
    let mut pool = toml::toml! {
        name = "amd"
        model = "mi210"
        cpus = 1
        agent_config = "gpus.toml"
        folder = "it's $(touch hacked) 100%j"
        poll_interval = "300ms"
        idle_timeout = "3s"
    };
    pool.extend(settings.parse::<toml::Table>().expect("it is TOML"));
    site.write("farm.toml", format!("[[pool]]\n{pool}"));
    site.coordinator("--config farm.toml")
}

#[track_caller]
fn await_status(site: &Site, text: &str) {
    wait_until(text, || site.run("status").stdout.contains(text));
}

/// The Slurm jobs in which tests have started.
fn working_jobs(site: &Site) -> BTreeSet<String> {
    site.read("started").lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect()
}

fn pilot_tokens(site: &Site) -> Vec<String> {
    let names = site.json::<Token>("token list").into_iter().map(|token| token.name);
    names.filter(|name| name.starts_with("gpusweep-")).collect()
}

/// The latest run's results as `PLACE OUTCOME REASON`.
fn places(site: &Site) -> Vec<String> {
    let line = |result: CaseResult| format!("{} {} {}", result.place, result.outcome(), result.reason);
    site.json("results").into_iter().map(|result| line(result).trim().to_owned()).sorted().collect()
}

fn assert_nothing_is_left(cluster: &Cluster) {
    wait_until("no job is left", || cluster.is_empty());
    wait_until("no token is left", || pilot_tokens(&cluster.site).is_empty());
    wait_until("no agent is left", || {
        cluster.site.json::<Agent>("agents").iter().all(|it| !it.pool.is_empty())
    });
    let commands = fs::read_dir("/proc").expect("it is mounted").flatten();
    let mut commands = commands.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    assert!(!commands.any(|command| command == b"sleep\x004321\0"));
}

#[test]
fn every_result_arrives_once_though_one_pilot_is_cancelled_and_one_requeued() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    let _coordinator = coordinator(site, "gpus = 2\nmax_nodes = 2");
    sweep(site, 120, GATED, "");
    site.run("submit sweep.toml").exits(0);
    wait_until("two pilots work", || working_jobs(site).len() == 2);
    let (cancelled, requeued) = working_jobs(site).into_iter().collect_tuple().unwrap();

    for name in pilot_tokens(site) {
        let file = format!("it's $(touch hacked) 100%j/{name}.toml");
        assert_eq!(fs::metadata(site.path(&file)).unwrap().permissions().mode() & 0o777, 0o600);
        let credentials: toml::Table = site.read(&file).parse().unwrap();
        for job in [&cancelled, &requeued] {
            let script = cluster.call(&format!("scontrol write batch_script {job} -")).join("\n");
            assert!(
                script.contains("--credentials") && !script.contains(credentials["token"].as_str().unwrap())
            );
        }
    }

    cluster.call(&format!("scontrol requeue {requeued}"));
    cluster.call(&format!("scancel {cancelled}"));
    wait_until("the job is back in the queue", || cluster.jobs("pending").contains(&requeued));
    wait_until("the other is replaced", || working_jobs(site).len() == 3);
    site.write("started", "");
    cluster.start_again(&requeued);
    wait_until("the requeued job works again", || working_jobs(site).contains(&requeued));
    site.write("go", "");

    site.run("watch").exits(0);
    assert_eq!(
        site.outcomes(),
        (0..120).map(|number| format!("p{number} mi210 passed")).sorted().collect_vec()
    );
    assert_nothing_is_left(&cluster);
    assert_eq!(fs::read_dir(site.path("it's $(touch hacked) 100%j")).unwrap().count(), 0);
}

#[test]
fn restarts_of_the_coordinator_and_of_slurmctld_neither_lose_nor_double_a_pilot() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.call("scontrol update node=n1,n2 state=drain reason=repairs");
    let first = coordinator(&cluster.site, "");
    sweep(&cluster.site, 1, GATED, "");
    cluster.site.run("submit sweep.toml").exits(0);
    await_status(&cluster.site, "job 1 is queued: Nodes required for job are DOWN, DRAINED or");
    let tokens = pilot_tokens(&cluster.site);

    drop(first);
    wait_until("Slurm has saved its state", || {
        cluster.has_saved("job_state", &tokens[0]) && cluster.has_saved("node_state", "repairs")
    });
    cluster.kill_controller();
    // With room for two, a pilot that is being requeued may be replaced before it is back.
    let _second = coordinator(&cluster.site, "max_nodes = 1");
    await_status(&cluster.site, "slurm does not answer");
    cluster.start_controller();
    cluster.await_idle_nodes();
    cluster.call("scontrol update node=n1,n2 state=resume");
    let site = &cluster.site;
    wait_until("the pilot works", || !working_jobs(site).is_empty());
    assert_eq!(pilot_tokens(site), tokens);
    assert_eq!(cluster.jobs("all"), ["1"]);

    // The warning that comes before the time limit.
    cluster.call("scancel --batch --signal=USR1 1");
    wait_until("another pilot has the job", || working_jobs(site).len() == 2);

    let node = cluster.call("squeue -h -j 2 -o %N").remove(0);
    cluster.call(&format!("scontrol update node={node} state=down reason=power"));
    await_status(site, "job 2 is queued");
    site.write("go", "");
    cluster.start_again("2");
    site.run("watch").exits(0);
    assert_eq!(cluster.jobs("all").len(), 2);
    assert!(!site.run("logs p0").exits(0).stdout.contains("while this job was running"));
    assert_nothing_is_left(&cluster);
}

#[test]
fn a_sweep_reaches_each_gpu_and_node_and_names_those_that_cannot_be_had() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    let _coordinator = coordinator(site, "max_nodes = 1\nnode_wait = '1s'");
    sweep(site, 1, r#"echo $ROCR_VISIBLE_DEVICES >>"$SITE/gpus""#, "each = 'gpu'");
    site.run("submit sweep.toml --wait").exits(0);
    let nodes = places(site).into_iter().dedup().map(|place| place[..3].to_owned()).collect_vec();
    assert_eq!(nodes, ["n1/", "n1/", "n2/", "n2/"]);
    assert_eq!(site.read("gpus").lines().unique().count(), 4);

    assert_nothing_is_left(&cluster);
    cluster.call("scontrol update node=n1 state=drain reason='fan, noisy'");
    sweep(site, 1, "true", "each = 'node'");
    site.run("submit sweep.toml --wait").exits(3);
    assert_eq!(places(site), ["n1 not run node unavailable: n1 is drained (fan, noisy)", "n2 passed"]);
}

#[test]
fn a_pilot_keeps_to_its_grant_and_waits_its_turn() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    for _ in 0..2 {
        cluster.call("sbatch -w n1 --gres=gpu:1 -o /dev/null --wrap 'sleep 600'");
    }
    let _coordinator = coordinator(site, "constraint = 'is-n1'\ncpus = 4");
    sweep(site, 8, r#"echo $ROCR_VISIBLE_DEVICES >>"$SITE/gpus""#, "");
    site.run("submit sweep.toml").exits(0);
    await_status(site, "job 3 is queued: Resources");
    cluster.call("scancel 2");
    site.run("watch").exits(0);
    let granted = site.read("n1.kfd/topology/nodes/2/properties");
    let id: u64 = granted.rsplit(' ').next().unwrap().trim().parse().unwrap();
    assert_eq!(site.read("gpus"), format!("GPU-{id:016x}\n").repeat(8));
    wait_until("the idle pilot leaves", || cluster.jobs("completed") == ["3"]);
    assert_eq!(cluster.jobs("all").len(), 3);
}

#[test]
fn a_pool_that_keeps_failing_pauses_with_the_reason_until_it_is_resumed() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    let settings = "partition = 'late'\nprogram = 'wrapper'\nmax_failures = 2";
    let _coordinator = coordinator(site, settings);
    site.script("wrapper", "echo 'no such module: rocm'; exit 7");
    sweep(site, 1, "true", "");
    site.run("submit sweep.toml").exits(0);
    await_status(site, "pool paused: 2 failures in a row; a pilot was refused");
    site.run("agents").says("nvalid partition");

    cluster.call("scontrol create PartitionName=late Nodes=n1,n2");
    site.run("resume amd").exits(0);
    await_status(site, "pool paused: 2 failures in a row; job");
    site.run("status").says("FAILED before it joined: no such module: rocm").says("`gpusweep resume amd`");
    assert_eq!(cluster.call("squeue -h -t all -o %N -S N"), ["n1", "n2"]);

    site.script("wrapper", &format!(r#"exec '{}' "$@""#, env!("CARGO_BIN_EXE_gpusweep")));
    site.run("resume amd").exits(0);
    site.run("watch").exits(0);
    assert_nothing_is_left(&cluster);
}

#[test]
fn what_no_pilot_can_do_is_not_run_and_does_not_keep_pilots_coming() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    let _coordinator = coordinator(site, "model = 'h100'\ntime_limit = '10m'");
    sweep(site, 1, "true", "timeout = '1h'");
    site.run("submit sweep.toml --wait")
        .exits(3)
        .says("it may take 1h, and a pilot of pool amd works for 8m 30s");
    assert!(cluster.jobs("all").is_empty());

    sweep(site, 1, "true", "");
    site.run("submit sweep.toml --wait").exits(3).says("has no h100, only mi210");
    assert_eq!(cluster.jobs("all").len(), 2);
    assert_nothing_is_left(&cluster);
}

#[test]
fn one_command_gets_an_ordinary_user_nodes_and_leaves_nothing_behind() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    sweep(site, 2, "true", "each = 'node'");
    fs::copy(env!("CARGO_BIN_EXE_gpusweep"), site.path("gpusweep")).unwrap();
    cluster.call("chown -R nobody .");
    let ended = cluster.attempt(&format!("timeout 200 runuser -u nobody -- ./gpusweep {ONE_OFF} sweep.toml"));
    ended.exits(0).says("4 passed");
    assert!(cluster.is_empty());
    let first = cluster.call("runuser -u nobody -- ./gpusweep results --format csv");
    let places = first.iter().skip(1).map(|row| row.split(',').skip(3).take(2).join(" ")).sorted();
    assert_eq!(places.collect_vec(), ["n1 passed", "n1 passed", "n2 passed", "n2 passed"]);

    site.openacc_test("tests/a.c", &["0"]);
    let bare = "./gpusweep run --slurm --gpus 0 --suite openacc=tests";
    cluster.attempt(&format!("timeout 200 runuser -u nobody -- {bare}")).exits(0).says("1 passed");
    site.run("status").exits(2).says("run this as that user");
    cluster.call("chown -R root state");
    assert_nothing_is_left(&cluster);
}

#[test]
fn ctrl_c_cancels_running_and_queued_pilots_and_the_run_can_be_resumed() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    sweep(site, 200, GATED, "");
    let command = format!("{ONE_OFF} sweep.toml --gpus 2 --jobs 1 --exclude n2 --nodes 2");
    let run = site.spawn("run", site.gpusweep(&command));
    wait_until("one works and one waits", || {
        working_jobs(site).len() == 1 && cluster.jobs("pending").len() == 1
    });
    run.signal(Signal::INT);
    run.ended().exits(3).says("with --resume");
    assert!(cluster.is_empty());
    assert!(site.json::<CaseResult>("results").iter().all(|result| result.outcome() == Outcome::NotRun));
    assert_nothing_is_left(&cluster);

    site.write("go", "");
    site.run(&format!("{command} --resume")).exits(0).says("200 passed");
    assert!(cluster.is_empty());
}

#[test]
fn a_hangup_cancels_the_pilots_unless_nohup_says_otherwise() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    sweep(site, 1, GATED, "");
    let hang_up_on = |wrapper| {
        site.write("started", "");
        // The tests may themselves be running under nohup.
        let mut command = site.command("env");
        command.args(["--default-signal=HUP", wrapper, env!("CARGO_BIN_EXE_gpusweep")]);
        command.args(ONE_OFF.split(' ')).arg("sweep.toml");
        let run = site.spawn(wrapper, command);
        wait_until("a pilot works", || working_jobs(site).len() == 1);
        run.signal(Signal::HUP);
        run
    };
    hang_up_on("env").ended().exits(3).says("with --resume");
    assert!(cluster.is_empty());

    let run = hang_up_on("nohup");
    site.write("go", "");
    run.ended().exits(0).says("1 passed");
}

#[test]
fn one_command_says_why_it_gets_no_nodes_or_no_gpus() {
    let Some(cluster) = Cluster::start() else { return };
    let site = &cluster.site;
    sweep(site, 1, "true", "");
    for (options, words) in [
        ("--partition nope", "nvalid partition"),
        ("--constraint 'nope; touch x'", "Invalid feature"),
        ("--gpus 3", "node configuration is not available"),
        ("--sbatch=--time=5", "gpusweep decides"),
    ] {
        site.run(&format!("{ONE_OFF} sweep.toml {options}")).exits(2).says(words);
    }
    site.run("run sweep.toml --batch slrum").exits(2).says("did you mean `slurm`?");
    site.run("run sweep.toml --partition gpu").exits(2).says("--slurm");
    assert!(cluster.jobs("all").is_empty());

    site.run(&format!("{ONE_OFF} sweep.toml --time 3h"))
        .exits(3)
        .says("could never start: PartitionTimeLimit");
    site.node("blind", &[], "");
    let blind = ONE_OFF.replace("gpus.toml", "blind.toml");
    site.run(&format!("{blind} sweep.toml")).exits(3).says("1 GPUs were asked for and 0 are there");
    // With no GPU granted, none of the node's is used.
    site.run(&format!("{ONE_OFF} sweep.toml --gpus 0")).exits(0);
    assert_eq!(site.outcomes(), ["p0 host passed"]);
    assert!(cluster.is_empty());
}

#[test]
fn a_pools_mistakes_are_shown_in_place_and_the_sample_has_none() {
    let site = Site::new();
    for (settings, words) in [
        ("name = 'a'", "farm.toml:1:1: a pool needs the `model`"),
        ("name = '../a'\nmodel = 'h100'", "letters, digits"),
        ("name = 'a'\nmodel = 'h100'\ngpus = 0", "go together"),
        ("name = 'a'\nmodel = 'h100'\ntime_limit = '1m'", "at least 2m"),
        ("name = 'a'\nmodel = 'h100'\npartitoin = 'x'", "did you mean `partition`?"),
    ] {
        site.write("farm.toml", format!("[[pool]]\n{settings}"));
        site.run("coordinator --listen 127.0.0.1:0 --config farm.toml").exits(2).says(words);
    }
    site.write("farm.toml", include_str!("../../../deploy/slurm/coordinator.toml"));
    let _coordinator = site.coordinator("--config farm.toml");
    site.run("agents").exits(0).says("h100/nvcc").says("mi250x/hipcc");
}
