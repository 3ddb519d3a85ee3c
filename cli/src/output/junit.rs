//! JUnit XML that is valid by both Jenkins' schema and Ant's.
//!
//! The one forbids attributes that the usual libraries write, and the other demands empty elements.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use gpusweep_proto::{CaseResult, Outcome, Run, millis};
use gpusweep_shared::{gaps::Gap, verdict::split_reason};
use itertools::Itertools;
use quick_xml::{
    Writer,
    events::{BytesDecl, Event},
};

use super::summary::FLAKY;

/// How each file starts.
pub(super) const OPENING: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>";

/// One test suite for each suite, target and place.
#[derive(Default)]
pub(crate) struct Junit(BTreeMap<String, TestSuite>);

#[derive(Default)]
struct TestSuite {
    nodes: BTreeSet<String>,
    cases: Vec<TestCase>,
}

struct TestCase {
    name: String,
    seconds: f64,
    /// The element that says why it did not pass, and its message.
    remark: Option<(&'static str, String)>,
}

impl Junit {
    pub(crate) fn add(&mut self, result: &CaseResult) {
        let reason = &result.reason;
        let remark = match result.outcome() {
            Outcome::Passed if result.is_unexpected() => Some(("failure", FLAKY.to_owned())),
            Outcome::Passed => None,
            Outcome::Skipped => Some(("skipped", reason.clone())),
            _ if result.is_unexpected() => Some(("failure", reason.clone())),
            outcome if outcome.is_failure() => {
                Some(("skipped", format!("expected failure ({}): {reason}", result.expected)))
            }
            _ => Some(("error", reason.clone())),
        };
        let parts = [&result.suite, &result.target, &result.place];
        let suite = self.0.entry(legal(&parts.iter().filter(|part| !part.is_empty()).join("."))).or_default();
        suite.nodes.extend(result.provenance.iter().map(|provenance| legal(&provenance.node)));
        let remark = remark.map(|(element, message)| (element, legal(&message)));
        suite.cases.push(TestCase { name: legal(&result.case), seconds: result.seconds, remark });
    }

    /// Adds an error for whatever else makes a run incomplete, since readers of JUnit see no exit status.
    fn add_gaps(&mut self, run: &Run) {
        for gap in Gap::all_of(run) {
            let place = match gap {
                Gap::Unfinished => [&run.sweep, "*", ""],
                Gap::Skipped { suite, model } => [suite, "*", model],
                Gap::Unmatched(pattern) => [&run.sweep, pattern, ""],
                Gap::Vanished(gone) => [&gone.suite, &gone.case, gone.target.as_str()],
            };
            let ([suite, case, target], reason) = (place.map(str::to_owned), format!("incomplete: {gap}"));
            let outcome = Outcome::NotRun.into();
            self.add(&CaseResult { suite, case, target, reason, outcome, ..Default::default() });
        }
    }

    pub(crate) fn write(mut self, run: &Run, mut to: impl Write) -> io::Result<()> {
        self.add_gaps(run);
        let mut xml = Writer::new_with_indent(&mut to, ' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        xml.create_element("testsuites").write_inner_content(|xml| {
            self.0.iter().enumerate().try_for_each(|(id, (name, suite))| suite.write(xml, run, id, name))
        })?;
        writeln!(to)?;
        to.flush()
    }
}

impl TestSuite {
    fn write(&self, xml: &mut Writer<impl Write>, run: &Run, id: usize, name: &str) -> io::Result<()> {
        let count = |wanted| {
            self.cases.iter().flat_map(|case| &case.remark).filter(|(element, _)| *element == wanted).count()
        };
        let submitted =
            jiff::Timestamp::from_millisecond(run.submitted.map_or(0, millis)).unwrap_or_default();
        let attributes = [
            ("name", name.to_owned()),
            ("package", legal(&run.sweep)),
            ("id", id.to_string()),
            ("timestamp", submitted.strftime("%FT%T").to_string()),
            ("hostname", self.nodes.iter().exactly_one().map_or("localhost", String::as_str).to_owned()),
            ("tests", self.cases.len().to_string()),
            ("failures", count("failure").to_string()),
            ("errors", count("error").to_string()),
            ("skipped", count("skipped").to_string()),
            ("time", format!("{:.3}", self.cases.iter().map(|case| case.seconds).sum::<f64>())),
        ];
        let attributes = attributes.iter().map(|(name, value)| (*name, value.as_str()));
        xml.create_element("testsuite").with_attributes(attributes).write_inner_content(|xml| {
            xml.create_element("properties").write_inner_content(|xml| {
                [("run", &run.id), ("seed", &run.seed.to_string())].into_iter().try_for_each(
                    |(name, value)| {
                        let property = xml.create_element("property");
                        property.with_attributes([("name", name), ("value", value)]).write_empty().map(drop)
                    },
                )
            })?;
            self.cases.iter().try_for_each(|case| case.write(xml, name))?;
            ["system-out", "system-err"]
                .into_iter()
                .try_for_each(|it| xml.create_element(it).write_empty().map(drop))
        })?;
        Ok(())
    }
}

impl TestCase {
    fn write(&self, xml: &mut Writer<impl Write>, suite: &str) -> io::Result<()> {
        let time = format!("{:.3}", self.seconds);
        let attributes = [("name", self.name.as_str()), ("classname", suite), ("time", &time)];
        let case = xml.create_element("testcase").with_attributes(attributes);
        let Some((element, message)) = &self.remark else { return case.write_empty().map(drop) };
        let cause = (*element != "skipped").then(|| ("type", split_reason(message).0));
        let attributes = [("message", message.as_str())].into_iter().chain(cause);
        case.write_inner_content(|xml| {
            xml.create_element(*element).with_attributes(attributes).write_empty().map(drop)
        })
        .map(drop)
    }
}

/// Text without the characters that XML has no way to write.
fn legal(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}
