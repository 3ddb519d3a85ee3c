//! `gpusweep run`, and queries with nothing running.

use std::fs;

use gpusweep_proto::{CaseResult, Outcome, RunState};
use rustix::process::Signal;

use crate::site::{Site, json_lines, wait_until};

/// The PCI device id of an MI210.
pub(crate) const MI210: u32 = 0x740f;

#[test]
fn the_built_in_suites_pass_on_the_host_and_say_where_they_ran() {
    let site = Site::new();
    site.node("cpu", &[], "");
    site.run("run --config cpu.toml").exits(0).says("no GPU").says("OpenACC compliance");
    let results: Vec<CaseResult> = site.json("results");
    assert!(results.iter().filter(|result| result.outcome() == Outcome::Passed).count() > 50);
    assert!(results.iter().all(|result| result.target == "host/gcc"));
    assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0, "scratch was left behind");
}

#[test]
fn each_sub_test_gets_its_own_result_in_every_report() {
    let site = Site::new();
    site.openacc_test("tests/mixed.c", &["0", "1", "(abort(), 0)", "(pause(), 0)", "undeclared"]);
    site.write(
        "sweep.toml",
        "targets = 'host'\n[[suite]]\nkind = 'openacc'\nsource = 'tests'\ntimeout = '3s'",
    );
    site.write("results.jsonl", "last night\n");
    site.run("run sweep.toml --jsonl results.jsonl --junit results.xml").exits(1).says("1  wrong answer");

    let outcomes = ["passed", "failed", "crashed", "timed out", "build failed"];
    let expected: Vec<_> = (1..)
        .zip(outcomes)
        .map(|(number, outcome)| format!("mixed.c::T{number} host/gcc {outcome}"))
        .collect();
    assert_eq!(site.outcomes(), expected);
    assert_eq!(site.read("results.jsonl"), site.run("results --json").stdout);
    assert_eq!(site.read("results.xml").matches("<failure").count(), 4);
    assert_eq!(site.json::<CaseResult>("results --failed").len(), 4);
    assert_eq!(site.json::<CaseResult>("results --outcome crashed,timed-out").len(), 2);
    site.run("logs mixed.c::T5").exits(0).says("'undeclared' undeclared").says("-fopenacc");
    let id = site.latest().id;
    site.run(&format!("watch {id:.6}")).exits(1).says("1 passed, 1 failed");
}

#[test]
fn a_compiler_that_cannot_offload_passes_nothing_and_the_gpu_stays_missed() {
    let site = Site::new();
    site.openacc_test("tests/a.c", &["0"]);
    site.node("gpu", &[MI210], "");
    site.run("run --suite openacc=tests --config gpu.toml").exits(3).says("target unusable");
    assert_eq!(site.outcomes(), ["a.c::T1 mi210/gcc not run"]);
    site.run("doctor --config gpu.toml").says("mi210/gcc");
}

#[test]
fn an_interrupted_run_writes_its_reports_and_can_be_resumed() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let site = Site::new();
        site.openacc_test("tests/a.c", &["0"]);
        site.waiting_test("tests/b.c");
        let running =
            site.spawn("run", site.gpusweep("run --suite openacc=tests --target host -j2 --jsonl out"));
        wait_until("one test waits", || site.path("started").exists());
        wait_until("the other has passed", || site.outcomes().len() == 1);
        running.signal(signal);
        let ended = running.ended();
        if signal != Signal::KILL {
            ended.exits(3).says("--resume");
            let outcomes: Vec<_> = json_lines(&site.read("out")).iter().map(CaseResult::outcome).collect();
            assert_eq!(outcomes, [Outcome::Passed, Outcome::NotRun]);
        }

        let (interrupted, first) = (site.latest(), site.json::<CaseResult>("results").remove(0));
        site.write("go", "");
        for other in ["", "--target h100"] {
            site.run(&format!("run --suite openacc=tests --resume {other}")).exits(2).says("only some cases");
        }
        site.run("run --resume --jsonl out").exits(0);
        let resumed = site.latest();
        assert_eq!((&resumed.id, resumed.state()), (&interrupted.id, RunState::Finished));
        assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed", "b.c::T1 host/gcc passed"]);
        assert_eq!(site.json::<CaseResult>("results")[0], first, "a finished job ran again");
        site.run("run --resume --jsonl out").exits(2).says("nothing to resume");
        assert_eq!(site.read("out").lines().count(), 2);
    }
}
