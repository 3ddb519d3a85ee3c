//! Night after night: what changed, who is to blame, and who hears of it.

use std::fs;

use gpusweep_proto::{CaseAttempt, CaseResult, Comparison, HistoryEntry};
use itertools::Itertools;
use rustix::process::Signal;

use crate::{
    local::MI210,
    site::{Ended, Site, wait_until},
    web_server::WebServer,
};

pub(crate) const MI100: u32 = 0x738c;

/// Stands in for hipcc. It "builds" a shell script by copying it, and version 2 rejects `OLD_SYNTAX`.
const COMPILER: &str = r#"
version=$(cat "$SITE/compiler-version")
[ "$1" = --version ] && exec echo "HIP version: $version.0"
while [ "$2" != -o ]; do shift; done
[ "$3" = probe ] && printf '#!/bin/sh\necho probe passed\n' > probe && exec chmod +x probe
[ "$version" = 2 ] && grep -q OLD_SYNTAX "$1" && echo "$1: error: $(basename "$1") is no longer accepted" >&2 && exit 1
cp "$1" "$3""#;

/// `fault NAME` says whether a fault is planted on this very GPU.
const PRELUDE: &str = r#"fault() { [ "$(cat "$SITE/$1" 2>/dev/null)" = "$ROCR_VISIBLE_DEVICES" ]; }"#;

fn fleet_sweep(site: &Site) {
    let suites: [(&str, &[_]); 2] = [
        (
            "kernels",
            &[
                ("steady", "true"),
                ("legacy-a", ": OLD_SYNTAX"),
                ("legacy-b", ": OLD_SYNTAX"),
                ("standing", "echo always wrong; exit 1"),
                ("flaky", r#"! rmdir "$SITE/hiccup" 2>/dev/null"#),
            ],
        ),
        ("solver", &[("edited", "true")]),
    ];
    let mut sweep = "name = 'nightly'\ndeadline = '1h'\n".to_owned();
    for (suite, tests) in suites {
        sweep += &format!(
            "[[suite]]\nkind = 'program'\nname = '{suite}'\nsource = '{suite}'\ntargets = 'mi210'\n"
        );
        for (name, body) in tests {
            site.script(&format!("{suite}/{name}"), body);
            sweep += &format!(
                "[[suite.program]]\nname = '{name}'\nbuild = ['{{compiler}}', '{name}', '-o', 'built']\nrun = ['./built']\n"
            );
        }
    }
    site.script("checks/memory", &format!("{PRELUDE}\n! fault bad-gpu"));
    site.script(
        "checks/speed",
        &format!(
            "{PRELUDE}\nfault slow-gpu && rate=60 || rate=$((98 + $$ % 5))\necho gpusweep-metric rate = $rate"
        ),
    );
    sweep += "[[suite]]\nkind = 'program'\nname = 'checks'\nsource = 'checks'\neach = 'gpu'\n\
              [[suite.program]]\nname = 'memory'\nrun = ['./memory']\n[[suite.program]]\nname = 'speed'\nrun = ['./speed']\n";
    site.write("nightly.toml", sweep);
}

/// The lines of the latest run's comparison, with run ids and figures left out.
fn report(site: &Site) -> Vec<String> {
    let text = site.run("diff").stdout;
    let lines = text.lines().skip(2).map(|line| line.split_whitespace().join(" "));
    lines
        .map(|line| without(&line, "since run ", ' '))
        .map(|line| without(&line, "its peers: ", ';'))
        .collect()
}

/// Removes what lies between `after` and the next `until`.
fn without(line: &str, after: &str, until: char) -> String {
    match line.split_once(after).and_then(|(head, tail)| Some((head, &tail[tail.find(until)?..]))) {
        Some((head, tail)) => format!("{head}{}{tail}", after.trim_end_matches([' ', ':'])),
        None => line.to_owned(),
    }
}

#[test]
fn each_planted_fault_is_named_and_nothing_else() {
    let site = Site::new();
    fleet_sweep(&site);
    site.script("hipcc", COMPILER);
    site.write("compiler-version", "1");
    let toolchain = "pass_env = 'SITE'\n[[toolchain]]\nname = 'hipcc'\nfamily = 'hipcc'\ncxx = './hipcc'";
    for (name, gpus) in [("a", &[MI210, MI210][..]), ("b", &[MI210, MI210]), ("c", &[MI100])] {
        site.node(name, gpus, toolchain);
    }
    let _coordinator = site.coordinator("");
    let [a, b, c] = ["a", "b", "c"].map(|name| site.agent(name));
    let gpus = site
        .json::<gpusweep_proto::Agent>("agents")
        .into_iter()
        .flat_map(|agent| agent.inventory.unwrap().gpus);
    let gpus = gpus.map(|gpu| gpu.id).collect_vec();

    let standing = "1 kernels on mi210/hipcc: exit status 1: always wrong; since run [standing]";
    for line in [&standing.replace("; since run", ""), standing] {
        site.run("submit nightly.toml --wait").exits(1);
        assert_eq!(report(&site), ["Failing", line]);
    }

    site.write("compiler-version", "2");
    for agent in [a, b] {
        agent.signal(Signal::TERM);
        agent.ended().exits(0);
    }
    let _upgraded = ["a", "b"].map(|name| site.agent(name));
    site.run("submit nightly.toml --wait").exits(1).says("New failures");
    let upgrade = "2 kernels on mi210/hipcc: build failed; reproducible everywhere; compiler changed from \
                   HIP version: 1.0 to HIP version: 2.0; suspect the toolchain [legacy-a, legacy-b]";
    assert_eq!(report(&site), ["New failures", upgrade, "Failing", standing]);
    site.run("accept --reason 'reported to the vendor' --case 'legacy*'")
        .exits(0)
        .says("accepted 2 failures");

    site.script("solver/edited", "echo typo; exit 1");
    site.write("bad-gpu", &gpus[1]);
    site.write("slow-gpu", &gpus[2]);
    fs::create_dir(site.path("hiccup")).unwrap();
    drop(c);
    site.write(
        "nightly.toml",
        site.read("nightly.toml").replace("deadline = '1h'", "expected = 'expected.toml'"),
    );
    site.run("submit nightly.toml").exits(0);
    wait_until("only the missing node is left", || {
        site.latest().parts.iter().all(|part| part.jobs_done == part.jobs || part.target == "mi100")
    });
    site.run("status").says("c has this target but is not connected");
    site.run("retire c").exits(0);
    site.run("watch").exits(1);
    let expected = [
        "New failures",
        &format!("1 checks on mi210: exit status 1; only on a/{}; suspect the node [memory]", gpus[1]),
        "1 kernels on mi210/hipcc: exit status 1; flaky; suspect the test [flaky]",
        "1 solver on mi210/hipcc: exit status 1: typo; reproducible everywhere; test source changed; suspect the test [edited]",
        "Metrics that moved",
        &format!("1 checks on mi210: rate below its peers; on b/{}; suspect the node [speed]", gpus[2]),
        "Not run",
        "2 checks on mi100: no agent: c was retired [memory, speed]",
        "Failing",
        standing,
    ];
    assert_eq!(report(&site), expected);

    let attempts: Vec<CaseAttempt> = site.json("logs flaky");
    let outcomes = attempts
        .iter()
        .map(|attempt| (attempt.settled, attempt.result.as_ref().unwrap().outcome().is_failure()));
    assert_eq!(outcomes.dedup_with_count().collect_vec(), [(1, (true, true)), (6, (false, false))]);
    site.run("history legacy-a").exits(0).says("compiler changed from HIP version: 1.0");
    assert_eq!(site.json::<HistoryEntry>("history steady").len(), 4);
}

pub(crate) fn two_programs(site: &Site, head: &str) {
    site.script("tests/check", r#"[ "$(cat "$SITE/$1")" = good ] || { echo "$2"; exit 1; }"#);
    site.node("cpu", &[], "pass_env = 'SITE'");
    ["one", "two"].iter().for_each(|name| site.write(name, "good"));
    let program =
        |name| format!("[[suite.program]]\nname = '={name}'\nrun = ['./check', '{name}', '=<b>&\"$(x)`']\n");
    site.write(
        "sweep.toml",
        format!(
            "{head}\n[[suite]]\nkind = 'program'\nsource = 'tests'\n{}{}",
            program("one"),
            program("two")
        ),
    );
}

#[test]
fn the_exit_status_follows_the_expected_failures_file() {
    let site = Site::new();
    two_programs(&site, "");
    site.write("one", "bad");
    site.write("expected.toml", "# Ours.\r\n");
    let run = || site.run("run sweep.toml --config cpu.toml --expected expected.toml --junit junit.xml");
    run().exits(1);
    site.run("accept").exits(0);
    run().exits(0).says("1 of the failures expected");
    assert!(site.read("junit.xml").contains("<skipped message=\"expected failure"));
    site.run("results --format csv")
        .exits(0)
        .says(r#"program,'=one,host,,failed,"exit status 1: =<b>&""$(x)`","'=<b>&""$(x)`""#);

    site.write("one", "good");
    run().exits(0).says("Expected to fail, and passed");
    site.run("accept").exits(0).says("Took 1 passing case off");
    assert_eq!(site.read("expected.toml"), "# Ours.\r\n");
}

#[test]
fn a_rerun_has_the_failed_cases_with_the_old_sources_and_seed() {
    let site = Site::new();
    two_programs(&site, "");
    site.write("two", "bad");
    site.run("run sweep.toml --config cpu.toml").exits(1);
    let first = site.latest();
    fs::remove_dir_all(site.path("tests")).unwrap();
    site.write("two", "good");
    site.run("rerun --config cpu.toml").exits(0).says("Fixed");
    let results: Vec<CaseResult> = site.json("results");
    assert_eq!(
        results.iter().map(|result| (result.case.as_str(), result.seed)).collect_vec(),
        [("=two", first.seed)]
    );
    site.run("rerun").exits(2).says("no unexpected failure");
    assert!(!site.run(&format!("diff {} {}", first.id, results[0].run)).exits(0).stdout.contains("Vanished"));
    site.run(&format!("diff {} {}", results[0].run, first.id)).exits(1).says("New failures");
}

#[test]
fn a_rerun_leaves_its_news_for_the_next_night() {
    let site = Site::new();
    two_programs(&site, "[[notify]]\ncommand = ['tee', '-a', 'mail']\nwhen = 'change'");
    site.run("run sweep.toml --config cpu.toml").exits(0);
    site.write("one", "bad");
    site.run("rerun --only =one --config cpu.toml").exits(1);
    site.run("run sweep.toml --config cpu.toml").exits(1);
    assert!(site.read("mail").starts_with("Subject: gpusweep sweep: new failures: 1\n"));
}

#[test]
fn accept_holds_back_what_one_gpu_does_on_the_first_night() {
    let site = Site::new();
    site.node("a", &[MI210; 3], "pass_env = 'SITE'");
    let gpu = site.run("doctor --config a.toml --json").stdout;
    site.write("bad-gpu", &serde_json::from_str::<gpusweep_proto::Inventory>(&gpu).unwrap().gpus[0].id);
    site.script("checks/memory", &format!("{PRELUDE}\n! fault bad-gpu"));
    let suite = "[[suite]]\nkind = 'program'\nsource = 'checks'\neach = 'gpu'";
    site.write("sweep.toml", format!("{suite}\n[[suite.program]]\nname = 'memory'\nrun = ['./memory']"));
    site.run("run sweep.toml --config a.toml").exits(1);
    site.run("accept").exits(0).says("accepted 0 failures").says("1 failure that only one GPU");
    site.run("accept --case memory --reason ' '").exits(2).says("say why");
}

#[test]
fn a_webhooks_address_stays_out_of_sources_and_errors() {
    let site = Site::new();
    let server = WebServer::start(|_, _| (200, Vec::new()));
    let address = format!("{}/s3cret", server.address);
    site.node("cpu", &[], "");
    site.script("tests/a=b", "exit 7");
    let run = |notify: &str| {
        let suite =
            "[[suite]]\nkind = 'program'\nsource = '.'\n[[suite.program]]\nname = 'a'\nrun = ['./a=b']";
        site.write("tests/sweep.toml", format!("[[notify]]\n{notify}\n{suite}"));
        site.run("run tests/sweep.toml --config cpu.toml")
    };
    for key in ["command", "webhook_file", "format", "when"] {
        let refused = run(&format!("{key} = '{address}'")).exits(2);
        assert!(!refused.stderr.contains("s3cret"), "{}", refused.stderr);
    }
    run(&format!("webhook = '{address}'")).exits(1).says("sweep.toml: left out of the sources");
    site.run("repro a --out report").exits(0);
    Ended::from(site.command("grep").args(["-r", "s3cret", "report"]).output().unwrap()).exits(1);
    Ended::from(site.command(site.path("report/repro.sh")).output().unwrap()).exits(7);
}

#[test]
fn repro_says_when_no_exit_status_can_show_the_failure() {
    let site = Site::new();
    site.openacc_test("tests/a.c", &["(exit(0), 0)"]);
    site.run("run --suite openacc=tests --target host").exits(1);
    site.run("repro a.c --out report").exits(0).says("An exit status of 0 is no pass");
    Ended::from(site.command(site.path("report/repro.sh")).output().unwrap()).says("the failure (early exit");
}

#[test]
fn a_repro_folder_fails_the_same_way_by_itself() {
    let site = Site::new();
    site.openacc_test("tests/a $(b).c", &["0", r#"(system("echo it is broken >&2"), 1)"#]);
    site.run("run --suite openacc=tests --target host").exits(1);
    site.run("repro 'a $(b).c' --out report").exits(0).says("::T2");
    site.run("repro 'a $(b).c' --out report").exits(2).says("report exists");
    fs::remove_dir_all(site.path("tests")).unwrap();
    fs::remove_dir_all(site.path("state")).unwrap();
    fs::rename(site.path("report"), site.path("at the vendor's")).unwrap();
    let replayed = site.command(site.path("at the vendor's/repro.sh")).output().unwrap();
    Ended::from(replayed).exits(2).says("it is broken").says("now: exit status 2; recorded: exit status 2");
}

#[test]
fn news_reaches_each_recipient_even_after_a_failure_and_no_address_leaks() {
    let site = Site::new();
    let server = WebServer::start(|path, earlier| {
        if path.contains("chat") && earlier == 0 { (503, Vec::new()) } else { (200, Vec::new()) }
    });
    site.write("hook", format!("{}/chat-s3cret\r\n", server.address));
    let notify = format!(
        "[[notify]]\nwebhook = '{}/json-s3cret'\n[[notify]]\nwebhook_file = 'hook'\nformat = 'slack'\nwhen = 'change'\n\
         [[notify]]\ncommand = ['tee', '-a', 'mail']\nwhen = 'change'",
        server.address
    );
    two_programs(&site, &notify);
    let run = || site.run("run sweep.toml --config cpu.toml");
    run().exits(0);
    site.write("one", "bad");
    let noisy = run().exits(1).says("503");
    run().exits(1);

    let posts = server.bodies("/json-s3cret");
    let comparison =
        |post: &String| serde_json::from_str::<serde_json::Value>(post).unwrap()["comparison"].take();
    let counts =
        posts.iter().map(|post| serde_json::from_value::<Comparison>(comparison(post)).unwrap().groups.len());
    assert_eq!(counts.collect_vec(), [0, 1, 1]);
    let chat = server.bodies("/chat-s3cret");
    assert!(chat.len() == 2 && chat[0] == chat[1] && chat[0].contains("=&lt;b&gt;&amp;"), "{chat:?}");
    assert!(site.read("mail").starts_with("Subject: gpusweep sweep: new failures: 1\n"));
    assert_eq!(site.read("mail").matches("Subject:").count(), 1);
    let everything =
        [noisy.stdout, noisy.stderr, site.run("status --all --json").stdout, posts.concat()].concat();
    assert!(!everything.contains("s3cret"));

    let _coordinator = site.coordinator("");
    site.run("submit sweep.toml --credentials state/credentials/operator.toml")
        .exits(2)
        .says("only its owner may name one");
}
