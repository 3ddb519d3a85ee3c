//! Sweeps that the coordinator starts by itself.

use std::{assert_matches, fs, os::unix::fs::symlink, sync::mpsc, time::Duration};

use gpusweep_proto::{Run, Schedule, millis};
use itertools::Itertools;
use jiff::Timestamp;

use crate::{
    nights::two_programs,
    site::{Ended, Site, wait_until},
    web_server::WebServer,
};

const EACH_SECOND: &str = "schedule = '* * * * * *'";

#[test]
fn a_stalled_source_or_webhook_holds_up_no_other() {
    let site = Site::new();
    two_programs(&site, EACH_SECOND);
    assert!(site.command("tar").args(["cf", "tests.tar", "tests"]).status().unwrap().success());
    let (archive, (stalled, has_stalled)) = (fs::read(site.path("tests.tar")).unwrap(), mpsc::channel());
    let server = WebServer::start(move |path, earlier| {
        if earlier > 0 || path == "/hook" {
            let _ = stalled.send(());
            loop {
                std::thread::park();
            }
        }
        (200, archive.clone())
    });
    let source = format!("source = '{}/tests.tar'", server.address);
    site.write("slow.toml", site.read("sweep.toml").replace("source = 'tests'", &source));
    let notify = format!(
        "[[notify]]\nwebhook = '{}/hook'\n[[notify]]\ncommand = ['tee', '-a', 'mail']",
        server.address
    );
    two_programs(&site, &format!("{EACH_SECOND}\n{notify}"));

    let _coordinator = site.coordinator("");
    site.run("schedule add slow.toml").exits(0);
    has_stalled.recv().unwrap();
    site.run("schedule add sweep.toml").exits(0);
    wait_until("three runs are told of", || site.read("mail").matches("Subject:").count() >= 3);
    assert!(site.json::<Run>("status --all").iter().all(|run| run.sweep == "sweep"));
}

#[test]
fn a_schedule_never_piles_up_and_reads_its_live_folders_afresh() {
    let site = Site::new();
    two_programs(&site, "schedule = '*/2 * * * * *'\ntimezone = 'Europe/Berlin'");
    site.write("coordinator.toml", "live_folders = ['tests']");
    let coordinator = site.coordinator("--config coordinator.toml");
    site.run("schedule add sweep.toml").exits(0).says("Europe/Berlin");
    let runs = || site.json::<Run>("status --all");
    wait_until("it has fired twice", || runs().len() >= 2);
    drop(coordinator);
    let _coordinator = site.coordinator("--config coordinator.toml");
    wait_until("it has fired twice more", || runs().len() >= 4);
    let so_far = runs();
    assert!(so_far[2..].iter().all(|run| run.has_ended() && run.tally.unwrap().not_run == 2), "{so_far:?}");
    assert!(
        so_far.iter().map(|run| run.submitted.unwrap().seconds / 2).all_unique(),
        "an instant fired twice"
    );

    let _agent = site.agent("cpu");
    wait_until("a run passes", || runs().iter().any(|run| run.tally.unwrap().passed == 2));
    site.script("tests/check.new", "exit 1");
    fs::rename(site.path("tests/check.new"), site.path("tests/check")).unwrap();
    wait_until("a run has the edit", || runs().iter().any(|run| run.tally.unwrap().failed == 2));
    fs::remove_dir_all(site.path("tests")).unwrap();
    wait_until("a run misses its folder", || site.run("results").stdout.contains("suite unavailable"));

    site.run("schedule pause sweep").exits(0);
    assert_matches!(&site.json("schedule list")[..], [Schedule { paused: true, next: None, .. }]);
    site.run("schedule remove sweep").exits(0);
    site.run("schedule resume sweep").exits(2).says("no schedule is called `sweep`");
    two_programs(&site, "schedule = '0 25 * * *'");
    site.run("schedule add sweep.toml").exits(2).says("sweep.toml:1:12: ");
    two_programs(&site, "schedule = '0 0 1 * * * 2020'");
    site.run("schedule add sweep.toml").exits(2).says("no date from now on");
}

#[test]
fn a_folder_in_the_home_becomes_live_with_the_configuration_and_no_link_leads_out_of_it() {
    let site = Site::new();
    two_programs(&site, EACH_SECOND);
    site.write("sweep.toml", site.read("sweep.toml").replace("'tests'", "'~/tests'"));
    drop(site.coordinator(""));
    let added = site.gpusweep("schedule add sweep.toml").env("HOME", site.path(".")).output().unwrap();
    Ended::from(added).exits(0).says("again after any change to: ~/tests");

    site.write("state/coordinator.toml", "live_folders = ['../tests']");
    symlink("../one", site.path("tests/link")).unwrap();
    let _coordinator = site.coordinator("");
    wait_until("a run refuses the link", || site.run("results").stdout.contains("link` leads outside"));
    assert_eq!(site.json::<Schedule>("schedule list")[0].live, ["~/tests"]);

    site.run("schedule remove sweep").exits(0);
    wait_until("the last run has ended", || site.latest().has_ended());
    site.run("rerun").exits(3).says("submit the sweep to try afresh");
    let Run { submitted, deadline, .. } = site.latest();
    assert_eq!(millis(deadline.unwrap()) - millis(submitted.unwrap()), 20 * 3_600_000);
}

#[test]
fn news_is_told_while_a_live_webhook_file_is_away() {
    let site = Site::new();
    let server = WebServer::start(|_, _| (200, Vec::new()));
    two_programs(&site, &format!("{EACH_SECOND}\n[[notify]]\nwebhook_file = 'hook'"));
    site.write("hook", format!("{}/hook", server.address));
    site.write("coordinator.toml", "live_folders = ['.']");
    let _coordinator = site.coordinator("--config coordinator.toml");
    site.run("schedule add sweep.toml").exits(0);
    fs::remove_file(site.path("hook")).unwrap();
    wait_until("a post tells of it", || server.bodies("/hook").concat().contains("hook is gone"));
}

#[test]
fn an_instant_that_is_due_stays_due_when_its_sweep_is_added_again() {
    let site = Site::new();
    drop(site.coordinator(""));
    let mut soon = Timestamp::now();
    wait_until("it is added in time for today", || {
        soon = Timestamp::now() + Duration::from_secs(2);
        two_programs(&site, &format!("schedule = '{}'\ntimezone = 'UTC'", soon.strftime("%S %M %H * * *")));
        site.json::<Schedule>("schedule add sweep.toml")[0].next.unwrap().seconds == soon.as_second()
    });
    wait_until("the instant has passed", || Timestamp::now() > soon);
    site.run("schedule add sweep.toml").exits(0);
    let _coordinator = site.coordinator("");
    wait_until("it has fired", || site.json::<Run>("status --all").len() == 1);
}
