//! Real Boost.Test, GoogleTest and Catch2 programs.

use std::{env, process::Command, sync::OnceLock};

use gpusweep_shared::{
    selection::Selection,
    source::SourceTree,
    testing::{TestBench, exited, skip, tool},
};

use crate::{execute, host, lines, verdicts};

struct Fixture {
    framework: &'static str,
    /// One of these sets of options links it, depending on the framework's version.
    libraries: &'static [&'static [&'static str]],
    binary: OnceLock<Option<String>>,
}

static BOOST: Fixture = Fixture::new("boost", &[&["-lboost_unit_test_framework"]]);
static GTEST: Fixture = Fixture::new("gtest", &[&["-lgtest", "-pthread"]]);
static CATCH2: Fixture = Fixture::new("catch2", &[&[], &["-lCatch2Main", "-lCatch2"]]);
static ALL: [&Fixture; 3] = [&BOOST, &GTEST, &CATCH2];

impl Fixture {
    const fn new(framework: &'static str, libraries: &'static [&'static [&'static str]]) -> Self {
        Self { framework, libraries, binary: OnceLock::new() }
    }

    /// The keys that run it, if its framework is installed.
    fn keys(&self, more: &str) -> Option<String> {
        let binary = self.binary.get_or_init(|| self.compile());
        if binary.is_none() {
            skip(self.framework);
        }
        Some(format!("run = ['{}']\nframework = '{}'\n{more}", binary.as_ref()?, self.framework))
    }

    fn compile(&self) -> Option<String> {
        let source = format!("{}/tests/fixtures/{}_cases.cpp", env!("CARGO_MANIFEST_DIR"), self.framework);
        let binary = format!("{}/{}_cases", env!("CARGO_TARGET_TMPDIR"), self.framework);
        let compiler = tool("g++")?;
        let succeeds = |options: &[&str]| {
            let mut command = Command::new(&compiler);
            command.args(["-std=c++17", &source, "-o", &binary]).args(options);
            command.output().is_ok_and(|it| it.status.success())
        };
        // Preprocessing fails only if the framework is missing; any other failure is the fixture's.
        succeeds(&["-M"])
            .then(|| assert!(self.libraries.iter().any(|it| succeeds(it)), "{source} does not build"))?;
        Some(binary)
    }

    /// The lines of its cases that match `only`.
    async fn run(&self, only: &str, keys: &str) -> Option<Vec<String>> {
        let source = SourceTree::default();
        let mut bench = TestBench::new(host(), &source);
        bench.selection = Selection::new(&[format!("p::{only}")], &[]);
        Some(lines(&execute(&bench, &source, &self.keys(keys)?).await))
    }

    /// The lines of the cases that are not common to all fixtures.
    async fn own_cases(&self) -> Option<Vec<String>> {
        Some(self.run("*", "").await?.into_iter().filter(|line| !line.starts_with("p::Common/")).collect())
    }
}

#[tokio::test]
async fn each_case_gets_its_own_outcome_and_message() {
    let expected = [
        ("crashes Crashed signal: ", "SIGABRT"),
        ("fails Failed case failed: ", "keys out of order"),
        ("leaks Failed exit status 23 after the case: ", "16 bytes leaked"),
        ("needs_device Failed no report after exit status 255: ", "no GPU is present"),
        ("passes Passed", ""),
        ("quits ", ": "),
        ("throws Failed case failed: ", "out of memory"),
    ];
    for fixture in ALL {
        let Some(lines) = fixture.run("Common/*", "").await else { continue };
        assert_eq!(lines.len(), expected.len(), "{lines:#?}");
        for (line, (start, message)) in lines.iter().zip(expected) {
            assert!(
                line.starts_with(&format!("p::Common/{start}")) && line.contains(message),
                "{}: {line}",
                fixture.framework
            );
        }
    }
}

#[tokio::test]
async fn a_case_reports_metrics() {
    for keys in ALL.iter().filter_map(|fixture| fixture.keys("serial = true")) {
        let verdicts = verdicts(&keys).await;
        let metrics = verdicts
            .iter()
            .flat_map(|it| it.metrics.iter().map(|metric| (&*it.case, &*metric.name, metric.value)));
        assert_eq!(metrics.collect::<Vec<_>>(), [("p::Common/passes", "keys/s", 1.5e9)]);
    }
}

#[tokio::test]
async fn boost_skips_dependencies_and_templates_are_told_apart() {
    let Some(lines) = BOOST.own_cases().await else { return };
    let expected = [
        "p::Own/Off/inside Skipped disabled",
        "p::Own/Thrown/inside Failed case failed: in \"Own/Thrown\": std::runtime_error: no context",
        "p::Own/Unmet/inside Skipped skipped: precondition failed: needs two GPUs",
        "p::Own/Unsound/inside Failed case failed: in \"Own/Unsound\": no stream",
        "p::Own/Unsound/lenient Skipped disabled",
        "p::Own/depends Failed case failed: dependency test case \"Common/fails\" has failed",
        "p::Own/disabled Skipped disabled",
        "p::Own/fails_as_expected Passed",
        "p::Own/fails_beside_it Failed case failed: check 1 == 2 has failed [1 != 2]",
        "p::Own/skips Skipped skipped: precondition failed: needs two GPUs",
        "p::Own/typed<std__pair<int_ char_>> Passed",
        "p::Own/typed<unsigned int> Passed",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn gtest_skips_set_up_failures_and_parameters_are_told_apart() {
    let Some(lines) = GTEST.own_cases().await else { return };
    let expected = [
        "p::Broken/inside Failed case failed: no context",
        "p::Own/DISABLED_off Skipped disabled",
        "p::Own/fails_then_skips Failed case failed: wrong sum",
        "p::Own/skips Skipped skipped: needs two GPUs",
        "p::Sizes/Sized/is_small/0 Passed",
        "p::Sizes/Sized/is_small/1 Failed case failed: Expected: (GetParam()) < (10), actual: 100 vs 10",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn catch2_names_are_taken_literally() {
    let Some(mut lines) = CATCH2.own_cases().await else { return };
    lines.retain(|line| !["p::skips Passed", "p::skips Skipped skipped: needs two GPUs"].contains(&&**line));
    let expected = [
        "p::#7 Passed",
        "p::-a, [b] \"c\" \\d ~é, and so long that a listing would have to wrap it at eighty columns Passed",
        "p::Sections Passed",
        "p::fails as expected Passed",
        "p::sec* Passed",
        "p::sections Failed case failed: 1 + 1 == 3 gave 2 == 3",
        "p::tab␉bed Passed",
        "p::~exclude: Passed",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test]
async fn a_case_that_never_started_is_no_pass() {
    for (fixture, mishap, expected) in [
        (&BOOST, "setup", "Failed case failed: in \"cases\": std::runtime_error: the driver is too old"),
        (&GTEST, "setup", "Failed case failed: the driver is too old"),
        (&GTEST, "skip", "Skipped skipped: needs two GPUs"),
        (&GTEST, "filter", "Failed case did not run: the report lacks it"),
    ] {
        let Some(lines) = fixture.run("Common/passes", &format!("env.MISHAP = '{mishap}'")).await else {
            continue;
        };
        assert_eq!(lines, [format!("p::Common/passes {expected}")]);
    }
}

#[tokio::test]
async fn a_program_with_no_case_to_run_is_no_pass() {
    for fixture in ALL {
        let Some(lines) = fixture.run("*", "env.MISHAP = 'start'").await else { continue };
        assert_eq!(lines, ["p Failed cannot list cases: cannot allocate: no GPU is present"]);
        let skipped = fixture.run("*", "env.MISHAP = 'start'\nskip_status = 255").await.unwrap();
        assert_eq!(skipped, ["p Skipped skipped: cannot allocate: no GPU is present"]);
        assert!(fixture.run("Nothing", "").await.unwrap()[0].starts_with("p Skipped no case selected"));

        let impostor = verdicts(&format!("run = ['true']\nframework = '{}'", fixture.framework)).await;
        assert_eq!(
            crate::lines(&impostor),
            ["p Failed cannot list cases: it printed no list; is `framework` right?"]
        );
    }
    for (fixture, filter) in [(&GTEST, "--gtest_filter=Nothing"), (&CATCH2, "[nothing]")] {
        let Some(keys) = fixture.keys("") else { continue };
        let filtered = verdicts(&keys.replacen("']", &format!("', '{filter}']"), 1)).await;
        assert_eq!(lines(&filtered), ["p Failed no cases: the program lists none"]);
    }
}

#[tokio::test]
async fn the_sweep_can_name_the_status_with_which_a_fixture_skips() {
    for fixture in ALL {
        let Some(lines) = fixture.run("Common/needs_device", "skip_status = 255").await else { continue };
        assert_eq!(lines, ["p::Common/needs_device Skipped skipped: cannot allocate: no GPU is present"]);
        let too_late =
            fixture.run("Common/needs_device", "skip_status = 255\nenv.MISHAP = 'check'").await.unwrap();
        assert!(too_late[0].starts_with("p::Common/needs_device Failed"), "{too_late:?}");
    }
}

#[tokio::test]
async fn the_run_that_asks_why_a_case_failed_cannot_skip_it() {
    let Some(keys) = CATCH2.keys("skip_status = 77") else { return };
    let fickle = r#"case "$*" in *compact) exit 77;; *--list*) exec "$0" "$@";; *) exit 1;; esac"#;
    let lines =
        lines(&verdicts(&keys.replacen("run = [", &format!("run = ['sh', '-c', '{fickle}', "), 1)).await);
    assert!(!lines.is_empty() && lines.iter().all(|line| line.contains(" Failed no report")), "{lines:?}");
}

/// A test cannot set its own variables safely, so it runs again in a process that has them.
#[tokio::test]
async fn inherited_variables_hide_no_failure() {
    const BINARIES: &str = "GPUSWEEP_TEST_FIXTURE_KEYS";
    let Ok(all_keys) = env::var(BINARIES) else {
        let keys: Vec<_> = ALL.iter().filter_map(|fixture| fixture.keys("")).collect();
        let mut again = Command::new(env::current_exe().unwrap());
        again.arg("inherited_variables_hide_no_failure").env(BINARIES, keys.join("\n"));
        again.envs([
            ("GTEST_TOTAL_SHARDS", "50"),
            ("GTEST_SHARD_INDEX", "49"),
            ("BOOST_TEST_RESULT_CODE", "no"),
        ]);
        let output = again.env("TESTBRIDGE_TEST_ONLY", "Nothing").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains("1 passed"), "{printed}");
    };
    for keys in all_keys.split_terminator("\n\n") {
        let cases = lines(&verdicts(keys).await);
        assert!(
            cases.iter().any(|line| line.starts_with("p::Common/fails Failed case failed")),
            "{cases:#?}"
        );
        assert!(cases.iter().any(|line| line == "p::Common/passes Passed"), "{cases:#?}");
        // With no framework named, the exit status must still show the failures.
        let filters = "env = { BOOST_TEST_RUN_FILTERS = 'Common/fails', GTEST_FILTER = 'Common.fails' }";
        let plain = format!("{}\n{filters}", keys.lines().next().unwrap());
        assert_ne!(lines(&verdicts(&plain).await), ["p Passed"]);
    }
}

#[tokio::test]
async fn too_many_cases_are_refused_before_any_runs() {
    let case = |n| format!("tu{n}[color=green,label=\"c{n}|a.cpp(1)\"];\ntu1 -> tu{n};\n");
    let graph = format!("digraph G {{\n{}}}", (70_000..=120_000).map(case).collect::<String>());
    let source = SourceTree::default();
    let bench = TestBench::new(host(), &source).scripted(move |_| Some(exited(0, "", &graph)));
    let refusal = lines(&execute(&bench, &source, "run = ['p']\nframework = 'boost'").await).concat();
    assert!(refusal.starts_with("p Failed too many cases: 50001 are selected and the limit is 50000;"));
    assert_eq!(bench.commands().len(), 1);
}
