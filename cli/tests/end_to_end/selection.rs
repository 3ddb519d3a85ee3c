//! No test that was asked for drops out unnoticed.

use rustix::process::Signal;

use crate::{
    local::MI210,
    nights::{MI100, two_programs},
    site::{Site, wait_until},
    web_server::WebServer,
};

const RUN: &str = "run sweep.toml --config cpu.toml";

/// A Boost program whose case `a` fails until `mended` exists. The first GPU to list it after that finds `b` instead.
const LOSES_A_CASE: &str = r#"name=a
if [ -n "$BOOST_TEST_LIST_CONTENT" ]; then
    [ -e "$SITE/mended" ] && mkdir "$SITE/lost" 2>/dev/null && name=b
    printf 'digraph G {\ntu65536[color=green,label="%s|a.cpp(1)"];\ntu1 -> tu65536;\n}' $name >&2
else
    [ -e "$SITE/mended" ] || exit 1
    printf '<TestResult><TestSuite><TestCase name="%s" result="passed"/></TestSuite></TestResult>' "$BOOST_TEST_RUN_FILTERS" >&2
fi"#;

/// A sweep of `p`, which lists the one case `a`, of `q`, which passes, and of `quiet`, which is skipped.
fn with_a_framework() -> Site {
    let site = Site::new();
    site.node("cpu", &[], "");
    let listing = r#"digraph G {\ntu65536[color=green,label="a|a.cpp(1)"];\ntu1 -> tu65536;\n}"#;
    site.script("tests/p", &format!("printf '{listing}' >&2"));
    let programs = "[[suite.program]]\nname = 'p'\nrun = ['./p']\nframework = 'boost'\nskip_status = 77\n[[suite.program]]\nname = 'q'\nrun = ['true']\n[[suite.program]]\nname = 'quiet'\nrun = ['false']\nskip_status = 1";
    site.write("sweep.toml", format!("[[suite]]\nkind = 'program'\nsource = 'tests'\n{programs}"));
    site
}

/// A sweep of `a.c`, and of `b.c`, which holds the address of the sweep's webhook.
fn with_a_withheld_test() -> Site {
    let site = Site::new();
    let address = format!("{}/s3cret", WebServer::start(|_, _| (200, Vec::new())).address);
    site.openacc_test("tests/a.c", &["0"]);
    site.write("tests/b.c", format!("{}// {address}\n", site.read("tests/a.c")));
    let suite = "[[suite]]\nkind = 'openacc'\nsource = 'tests'\ntargets = 'host'";
    site.write("sweep.toml", format!("[[notify]]\nwebhook = '{address}'\n{suite}"));
    site
}

#[test]
fn a_pattern_that_selects_nothing_is_heard_of_beside_one_that_does() {
    let site = Site::new();
    two_programs(&site, "");
    site.run(&format!("{RUN} --only =one --only =tow")).exits(2).says("no case matches `=tow`");
    site.write(
        "sweep.toml",
        site.read("sweep.toml").replace("source =", "only = ['=one', '=tow']\nsource ="),
    );
    site.run(RUN).exits(2).says("`=tow` in `only` selects no case").says("1 passed");
    site.run("diff").exits(3).says("No case matches `=tow`");
    site.run("status").exits(0).says("finished incomplete").says("No case matches `=tow`");
    site.run("rerun --only =one --only =tow --config cpu.toml").exits(2).says("no case that matches `=tow`");
    site.run("rerun --only =one --config cpu.toml").exits(0);
    site.write(
        "sweep.toml",
        site.read("sweep.toml").replace("'=tow']", "'=tow', '=tw*']\nexcept = ['=to*', '*wo']"),
    );
    site.run(RUN).exits(0);
}

#[test]
fn a_mistyped_case_of_a_framework_is_heard_of_after_the_run() {
    let site = with_a_framework();
    let mistyped = format!("{RUN} --only 'q*' --only '*::typo' --junit out.xml --html out");
    site.run(&mistyped).exits(2).says("No case matches `*::typo`");
    assert!(site.read("out.xml").contains(r#"<error message="incomplete: No case matches"#));
    assert!(site.read("out/run.html").contains("incomplete, in a partial run"));
    site.run("watch").exits(2);
    // It fits a case of `p`, but would not have chosen any other program that has such a case.
    site.write("loose.toml", site.read("sweep.toml").replace("source =", "only = ['p::a', '*a']\nsource ="));
    site.run("run loose.toml --config cpu.toml").says("No case matches `*a`");
    site.script("tests/p", "exit 77");
    site.run(&format!("{RUN} --only q --only p::a")).exits(0);
    site.run(&format!("{RUN} --only q --only '*::gone'")).exits(2).says("No case matches `*::gone`");
    site.script("tests/p", "exit 1");
    let unlisted = site.run(&format!("{RUN} --only q --only '*::gone'")).exits(1);
    assert!(!unlisted.stdout.contains("No case matches"), "{}", unlisted.stdout);
}

#[test]
fn a_rerun_decides_on_the_patterns_that_a_failed_listing_left_open() {
    let site = with_a_framework();
    site.write(
        "sweep.toml",
        site.read("sweep.toml").replace("source =", "only = ['p::*', 'p::gone']\nsource ="),
    );
    let broken = site.path("broken");
    let listing = site.read("tests/p");
    site.script("tests/p", &format!("[ ! -e '{}' ] || exit 1\n{listing}", broken.display()));
    site.write("broken", "");
    let unlisted = site.run(RUN).exits(1);
    assert!(!unlisted.stdout.contains("No case matches"), "{}", unlisted.stdout);
    std::fs::remove_file(broken).unwrap();
    site.run("rerun --config cpu.toml");
    assert_eq!(site.latest().unmatched_patterns, ["p::gone"]);
}

#[test]
fn a_rerun_misses_a_failed_case_that_is_no_longer_listed() {
    let site = with_a_framework();
    let (listing, gone) = (site.read("tests/p"), site.path("gone"));
    let other = listing.replace("\"a|", "\"b|");
    site.script("tests/p", &format!("if [ -e '{}' ]; then\n{other}\nelse\n{listing}\nfi", gone.display()));
    site.run(RUN).exits(1);
    let first = site.latest().id;
    site.write("gone", "");
    for only in ["", "--only 'p::a*'"] {
        site.run(&format!("rerun {first} --config cpu.toml {only}"))
            .says("`p::a` of program was not run again on host.");
    }
}

#[test]
fn a_rerun_misses_a_case_that_only_another_target_or_gpu_still_has() {
    for (gpus, each) in [([MI210, MI100], "target"), ([MI210; 2], "gpu")] {
        let site = with_a_framework();
        site.node("cpu", &gpus, "pass_env = 'SITE'");
        let settings = format!("only = 'p::*'\ntargets = 'mi*'\neach = '{each}'\nsource =");
        site.write("sweep.toml", site.read("sweep.toml").replace("source =", &settings));
        site.script("tests/p", LOSES_A_CASE);
        site.run(RUN).exits(1);
        site.write("mended", "");
        site.run("rerun --config cpu.toml --junit out.xml")
            .exits(3)
            .says("`p::a` of program was not run again on mi");
        assert_eq!(site.latest().vanished.len(), 1);
        assert!(site.read("out.xml").contains(r#"<error message="incomplete: `p::a`"#));
    }
}

#[test]
fn a_failed_case_is_awaited_from_rerun_to_rerun() {
    let site = with_a_framework();
    site.node("cpu", &[], "pass_env = 'SITE'");
    site.write("sweep.toml", site.read("sweep.toml").replace("['true']", "['./q']"));
    site.script("tests/q", r#"[ -e "$SITE/mended" ]"#);
    site.script(
        "tests/p",
        &format!("[ ! -e \"$SITE/status\" ] || exit $(cat \"$SITE/status\")\n{LOSES_A_CASE}"),
    );
    site.run(RUN).exits(1);
    let (rerun, missed) = (|| site.run("rerun --config cpu.toml"), "`p::a` of program was not run again");
    site.write("status", "1");
    rerun().exits(1).says(missed);
    site.write("mended", "");
    site.write("status", "77");
    rerun().exits(3).says("1 passed").says(missed);
    std::fs::remove_file(site.path("status")).unwrap();
    rerun().exits(3).says(missed);
    site.run("rerun --config cpu.toml --target h100").exits(2).says("has, on `h100`, no unexpected failure");
    rerun().exits(0);
    assert_eq!(site.outcomes(), ["p::a host passed"]);
}

#[test]
fn a_rerun_misses_the_gpu_on_which_a_case_failed_or_was_not_run() {
    for (until_mended, deadline, status) in [("false", "1h", 1), ("sleep 60", "6s", 3)] {
        let site = Site::new();
        site.node("cpu", &[MI210; 2], "pass_env = 'SITE'");
        site.script("tests/p", &format!(r#"[ -e "$SITE/mended" ] || {until_mended}"#));
        let suite = "[[suite]]\nkind = 'program'\nsource = 'tests'\ntargets = 'mi*'\neach = 'gpu'";
        let program = "[[suite.program]]\nname = 'p'\nrun = ['./p']";
        site.write("sweep.toml", format!("deadline = '{deadline}'\n{suite}\n{program}"));
        site.run(RUN).exits(status);
        let rerun = format!("rerun {} --config cpu.toml", site.latest().id);
        site.write("mended", "");
        site.run(&rerun).exits(0);
        std::fs::remove_dir_all(site.path("cpu.kfd/topology/nodes/2")).unwrap();
        site.run(&rerun).exits(3).says("`p` of program was not run again on mi210 (");
    }
}

#[test]
fn a_file_that_failed_as_a_whole_is_repeated_whole_until_it_passes() {
    let site = Site::new();
    let flake = site.path("flake");
    let second = format!(r#"getenv("LEFT_OVER") || !system("[ -e '{}' ]")"#, flake.display());
    site.openacc_test("tests/a.c", &[r#"putenv("LEFT_OVER=1")"#, &second]);
    site.run("run --suite openacc=tests --target host").exits(1).says("fails only as a whole");
    site.write("flake", "");
    site.run("rerun").exits(1);
    assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed", "a.c::T2 host/gcc failed"]);
    std::fs::remove_file(flake).unwrap();
    site.run("rerun").exits(1).says("fails only as a whole");
}

#[test]
fn a_run_in_progress_is_not_repeated() {
    let site = Site::new();
    two_programs(&site, "");
    let _coordinator = site.coordinator("");
    site.run("submit sweep.toml").exits(0);
    site.run("rerun").exits(2).says("has not ended");
}

#[test]
fn a_killed_run_is_repeated_with_the_job_that_it_left() {
    let site = Site::new();
    site.waiting_test("tests/a.c");
    let running = site.spawn("run", site.gpusweep("run --suite openacc=tests --target host"));
    wait_until("the test waits", || site.path("started").exists());
    running.signal(Signal::KILL);
    running.ended();
    site.write("go", "");
    site.run("rerun").exits(0);
    assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed"]);
}

#[test]
fn a_narrowed_rerun_has_the_unlisted_programs_that_its_own_patterns_may_fit() {
    let site = with_a_framework();
    site.write("sweep.toml", site.read("sweep.toml").replace("source =", "only = ['q', '*::a']\nsource ="));
    site.script("tests/p", "exit 1");
    site.run(RUN).exits(1);
    let first = site.latest().id;
    let rerun = |only| site.run(&format!("rerun {first} --config cpu.toml {only}"));
    rerun("--only q --only '*::a'").exits(1);
    rerun("--only q").exits(0);
    rerun("--only q::a").exits(2).says("no case that matches `q::a`");
}

#[test]
fn a_test_that_is_withheld_for_holding_a_secret_is_not_run() {
    let site = with_a_withheld_test();
    site.run("run sweep.toml").exits(3).says("withheld");
    assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed", "b.c * not run"]);
    site.run("rerun").exits(3).says("withheld");
    site.write("excepted.toml", site.read("sweep.toml") + "\nexcept = 'b.c'");
    site.run("run excepted.toml").exits(0);
    site.run("run excepted.toml --only typo").exits(2).says("no case matches `typo`");
    std::fs::remove_file(site.path("tests/a.c")).unwrap();
    site.run("run sweep.toml").exits(2).says("b.c: left out of the sources");
}

#[test]
fn a_withheld_file_may_hold_any_case() {
    let site = with_a_withheld_test();
    // In this layout, a case's name is not its file's path.
    std::fs::rename(site.path("tests"), site.path("Tests")).unwrap();
    std::fs::create_dir(site.path("tests")).unwrap();
    std::fs::rename(site.path("Tests"), site.path("tests/Tests")).unwrap();
    site.write("named.toml", site.read("sweep.toml") + "\nonly = ['a.c', 'b.c']");
    site.run("run named.toml").exits(3).says("withheld");
    site.openacc_test("more/c.c", &["0", "0"]);
    let more = "\n[[suite]]\nname = 'more'\nkind = 'openacc'\nsource = 'more'\ntargets = 'host'";
    site.write("sweep.toml", site.read("sweep.toml") + more);
    for pattern in ["b.c::T1", "*::T2", "*T2"] {
        for verb in ["run sweep.toml", "rerun", "rerun --target host"] {
            site.run(&format!("{verb} --only '{pattern}'")).exits(3).says("withheld");
        }
    }
}

#[test]
fn a_withheld_file_stays_so_in_a_resumed_run() {
    let site = with_a_withheld_test();
    site.waiting_test("tests/a.c");
    let running = site.spawn("run", site.gpusweep("run sweep.toml"));
    wait_until("the test waits", || site.path("started").exists());
    running.signal(Signal::TERM);
    running.ended().exits(3);
    site.write("go", "");
    site.run("run --resume").exits(3).says("withheld");
    assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed", "b.c * not run"]);
}

#[test]
fn a_schedule_warns_when_it_is_added() {
    let site = Site::new();
    two_programs(&site, "schedule = '0 1 * * *'");
    site.write(
        "sweep.toml",
        site.read("sweep.toml").replace("source =", "only = ['=one', '=tow']\nsource ="),
    );
    let _coordinator = site.coordinator("");
    site.run("schedule add sweep.toml").exits(0).says("`=tow` in `only` selects no case");
}
