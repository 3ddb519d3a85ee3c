//! No report and no exit status looks better than its run.

use std::{fs::File, io};

use crate::{
    nights::two_programs,
    site::{Ended, Site},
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
