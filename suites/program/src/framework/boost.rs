//! Boost.Test.
//!
//! Settings go in variables, which cannot end up on the wrong side of a `--`. No sink is named: with one, a test
//! that calls `exit` dies of a segmentation fault.

use std::collections::HashMap;

use gpusweep_shared::workbench::{Command, Finished};
use roxmltree::{Document, Node};

use super::{Listed, Listing, Protocol, Report, Status, elements};

/// Suites are numbered below this, and cases from it.
const FIRST_CASE_ID: u64 = 1 << 16;

const REPORT_END: &str = "</TestResult>";

pub(super) struct Boost;

impl Protocol for Boost {
    /// The graph, unlike the indented list, tells cases from empty suites, descriptions and other output.
    fn list(&self, command: Command, _path: &str) -> Command {
        command.env("BOOST_TEST_LIST_CONTENT", "DOT")
    }

    fn read_listing(&self, run: &Finished, _file: &str) -> Listing {
        let text = run.stderr_text();
        let graph = text.split_once("digraph G {").filter(|_| run.succeeded());
        graph.map_or(Listing::Unreadable, |(_, graph)| Listing::Cases(cases_of(graph)))
    }

    fn select(&self, command: Command, case: &Listed, _path: &str) -> Command {
        command
            .env("BOOST_TEST_RUN_FILTERS", &case.id)
            .env("BOOST_TEST_LOG_LEVEL", "test_suite")
            .env("BOOST_TEST_REPORT_FORMAT", "XML")
            .env("BOOST_TEST_REPORT_LEVEL", "detailed")
            .env("BOOST_TEST_COLOR_OUTPUT", "no")
    }

    fn read_report(&self, case: &Listed, run: &Finished, _file: &str) -> Option<Report> {
        let (errors, log) = (run.stderr_text(), run.stdout_text());
        let document = Document::parse(
            errors.get(errors.rfind("<TestResult>")?..errors.rfind(REPORT_END)? + REPORT_END.len())?,
        )
        .ok()?;

        // A skipped suite's cases are not reported.
        let master = document.root_element().first_element_child()?;
        let unit = case.id.split('/').try_fold(master, |suite, name| match suite.attribute("result") {
            Some("skipped") => Some(suite),
            _ => suite.children().find(|child| child.attribute("name") == Some(name)),
        });

        let logged = |mark: &str| log.lines().find_map(|line| Some(line.split_once(mark)?.1.to_owned()));
        let error = logged(&format!("error: in \"{}\": ", case.id))
            .or_else(|| logged("error: in ").map(|error| format!("in {error}")));
        let mut skips = log.lines().filter_map(|line| Some(line.split_once(" is skipped because ")?.1));
        let skip = skips.find(|why| *why != "disabled").map(str::to_owned);
        let signalled =
            error.as_ref().is_some_and(|it| it.starts_with("signal: ") || it.starts_with("memory access"));
        // Another case's `expected_failures` can make a suite pass in spite of its fixture.
        let failed_checks = |unit: Node| {
            unit.attribute("assertions_failed").and_then(|count| count.parse().ok()).unwrap_or(0_u64)
        };
        let a_fixture_failed = elements(master, "TestSuite").any(|suite| {
            suite.attribute("result") == Some("aborted")
                || failed_checks(suite) > elements(suite, "TestCase").map(failed_checks).sum()
        });
        let (status, detail) = match unit.and_then(|unit| unit.attribute("result")) {
            // When a global fixture fails, the case is reported as passed, although it never ran.
            _ if master.attribute("result") == Some("aborted") => (Status::Failed, error),
            None => (Status::Absent, None),
            Some("passed" | "skipped") if a_fixture_failed => (Status::Failed, error),
            Some("passed") => (Status::Passed, error),
            Some("skipped") if run.succeeded() => (Status::Skipped, skip),
            Some("skipped") => (Status::Failed, skip.or(error)),
            Some(_) if signalled => (Status::Crashed, error.map(|it| it.replacen("signal: ", "", 1))),
            Some(_) => (Status::Failed, error),
        };
        Some(Report { status, detail, captured: String::new() })
    }

    fn failure_mark(&self) -> &'static str {
        "error: in \""
    }

    fn own_part<'a>(&self, line: &'a str) -> &'a str {
        let marks = ["Entering test ", "Leaving test ", " is skipped because ", "did not check any"];
        let is_progress = marks.iter().any(|mark| line.contains(mark))
            || line.starts_with("Running ") && line.contains(" test case");
        // The report has no line end.
        if is_progress { "" } else { line.rsplit_once(REPORT_END).map_or(line, |(_, after)| after) }
    }
}

/// A unit is written `tu7[...,color=green,label="name|file(line)"];` and then `tu2 -> tu7;`, after its parent.
fn cases_of(graph: &str) -> Vec<Listed> {
    let mut paths = HashMap::<&str, String>::new();
    let mut cases = Vec::new();
    let mut unit = None;
    for line in graph.lines().filter_map(|line| line.strip_circumfix("tu", ';')) {
        if let Some((style, label)) = line.split_once(",label=\"") {
            unit = label.split_once('|').map(|(name, _)| (name, style.contains("color=green")));
        } else if let Some((parent, child)) = line.split_once(" -> tu")
            && let Ok(id) = child.parse::<u64>()
            && let Some((name, enabled)) = unit.take()
        {
            let path = paths.get(parent).map_or_else(|| name.to_owned(), |above| format!("{above}/{name}"));
            if id < FIRST_CASE_ID {
                paths.insert(child, path);
            } else {
                cases.push(Listed { name: path.clone(), id: path, enabled });
            }
        }
    }
    cases
}
