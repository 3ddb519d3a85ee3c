//! No report and no exit status looks better than its run.

use std::{fs::File, io};

use crate::{
    nights::two_programs,
    site::{Ended, Site},
    web_server::WebServer,
};

const RUN: &str = "run sweep.toml --config cpu.toml";

#[test]
fn last_nights_reports_do_not_outlast_a_night_that_fails_to_start() {
    for failing in [RUN, "submit sweep.toml"] {
        let site = Site::new();
        two_programs(&site, "");
        let reports = "--jsonl out.jsonl --junit out.xml --html out";
        site.run(&format!("{RUN} {reports}")).exits(0);
        assert!(site.read("out/index.html").contains("nothing unexpected"));
        std::fs::remove_dir_all(site.path("tests")).unwrap();
        site.run(&format!("{failing} {reports}")).exits(2);
        assert_eq!(site.read("out.jsonl") + &site.read("out.xml"), "");
        assert!(["out/index.html", "out/run.html"].iter().all(|page| site.read(page).contains("No report")));
    }
}

#[test]
fn a_report_on_standard_output_spares_the_log_that_it_is_added_to() {
    let site = Site::new();
    two_programs(&site, "");
    site.write("log", "{\"suite\":\"earlier\"}\n");
    let log = File::options().append(true).open(site.path("log")).unwrap();
    Ended::from(site.gpusweep(&format!("{RUN} --jsonl /dev/stdout")).stdout(log).output().unwrap()).exits(0);
    assert_eq!(site.read("log").matches("\"suite\"").count(), 3);
    site.run(&format!("{RUN} --jsonl both --junit ./both")).exits(2).says("the same file");
}

#[test]
fn a_run_that_has_not_ended_or_was_not_run_is_incomplete_in_exports_and_diffs() {
    let site = Site::new();
    two_programs(&site, "targets = 'host'");
    let _coordinator = site.coordinator("");
    site.run("submit sweep.toml").exits(0);
    site.run("results").exits(0).says("has not ended");
    site.run("results --format junit").exits(3).says(r#"errors="1""#);
    site.run("diff").exits(3).says("has not ended");
    site.run("cancel").exits(0);
    site.run("diff").exits(3).says("Not run");
}

#[test]
fn a_suite_that_says_nothing_is_incomplete_in_junit_and_diffs() {
    let site = Site::new();
    site.node("cpu", &[], "");
    let program = "[[suite.program]]\nname = 'a'\nrun = ['sh', '-c', 'exit 77']\nskip_status = 77";
    site.write("sweep.toml", format!("[[suite]]\nkind = 'program'\n{program}"));
    site.run(&format!("{RUN} --junit out.xml")).exits(3);
    assert!(
        site.read("out.xml").contains(r#"<error message="incomplete: Every case of program was skipped"#)
    );
    site.run("diff").exits(3).says("Every case of program was skipped");
}

#[test]
fn a_new_failure_shows_in_the_status_although_nobody_reads_the_diff() {
    let site = Site::new();
    two_programs(&site, "");
    site.run(RUN).exits(0);
    site.write("one", "bad");
    site.run(RUN).exits(1);
    let (_, closed) = io::pipe().unwrap();
    Ended::from(site.gpusweep("diff").stdout(closed).output().unwrap()).exits(1);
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
    let site = Site::new();
    site.node("cpu", &[], "");
    let listing = r#"digraph G {\ntu65536[color=green,label="a|a.cpp(1)"];\ntu1 -> tu65536;\n}"#;
    site.script("tests/p", &format!("printf '{listing}' >&2"));
    let programs = "[[suite.program]]\nname = 'p'\nrun = ['./p']\nframework = 'boost'\nskip_status = 77\n[[suite.program]]\nname = 'q'\nrun = ['true']\n[[suite.program]]\nname = 'quiet'\nrun = ['false']\nskip_status = 1";
    site.write("sweep.toml", format!("[[suite]]\nkind = 'program'\nsource = 'tests'\n{programs}"));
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
fn a_test_that_is_withheld_for_holding_a_secret_is_not_run() {
    let site = Site::new();
    let address = format!("{}/s3cret", WebServer::start(|_, _| (200, Vec::new())).address);
    site.openacc_test("tests/a.c", &["0"]);
    site.write("tests/b.c", format!("{}// {address}\n", site.read("tests/a.c")));
    let suite = "[[suite]]\nkind = 'openacc'\nsource = 'tests'\ntargets = 'host'";
    site.write("sweep.toml", format!("[[notify]]\nwebhook = '{address}'\n{suite}"));
    site.run("run sweep.toml").exits(3).says("withheld");
    assert_eq!(site.outcomes(), ["a.c::T1 host/gcc passed", "b.c * not run"]);
    site.run("run sweep.toml --only typo").exits(2).says("no case matches `typo`");
    site.write("excepted.toml", site.read("sweep.toml") + "\nexcept = 'b.c'");
    site.run("run excepted.toml").exits(0);
    std::fs::remove_file(site.path("tests/a.c")).unwrap();
    site.run("run sweep.toml").exits(2).says("b.c: left out of the sources");
}
