//! Catch2, versions 2 and 3.

use gpusweep_shared::workbench::{Command, Ending, Finished};
use roxmltree::{Document, Node};

use super::{Listed, Listing, Protocol, Report, Status, elements, on_one_line};

/// Version 3 exits with this when all that it ran was skipped.
const ALL_SKIPPED: Ending = Ending::Exited(4);
const VERSION_2_HEADINGS: [&str; 2] = ["All available test cases:", "Matching test cases:"];

pub(super) struct Catch2;

impl Protocol for Catch2 {
    fn list(&self, command: Command, path: &str) -> Command {
        command.args(["--list-tests", "--reporter", "xml", "--out", path])
    }

    fn read_listing(&self, run: &Finished, file: &str) -> Listing {
        match Document::parse(file) {
            Ok(document) if document.root_element().has_tag_name("MatchingTests") && run.succeeded() => {
                Listing::Cases(
                    elements(document.root(), "Name").filter_map(|it| it.text()).map(listed).collect(),
                )
            }
            // Version 2 ignores the reporter here, and wraps long names.
            _ if layout(&run.stdout_text()).is_some() => {
                Listing::AskAgain { argument: "--list-test-names-only", read: bare_names }
            }
            _ => Listing::Unreadable,
        }
    }

    fn select(&self, command: Command, case: &Listed, path: &str) -> Command {
        command.args([&pattern(&case.id), "--reporter", "xml", "--out", path])
    }

    fn read_report(&self, case: &Listed, run: &Finished, file: &str) -> Option<Report> {
        let document = Document::parse(file).ok()?;
        // A pattern ignores letter case and cannot escape a star, so it may have selected others too.
        let wanted = as_attribute(&case.id);
        let is_wanted = |node: &Node| node.attribute("name").is_some_and(|name| as_attribute(name) == wanted);
        let nodes: Vec<_> = elements(document.root(), "TestCase").filter(is_wanted).collect();
        let inside = |tag| nodes.iter().flat_map(move |&node| elements(node, tag));
        let results: Vec<_> = inside("OverallResult").collect();

        let is_failure = |result: Node| result.attribute("success") != Some("true");

        let (status, detail) = if results.is_empty() {
            (Status::Absent, None)
        } else if let Some(signal) = inside("FatalErrorCondition").next() {
            (Status::Crashed, Some(text(signal)))
        } else if results.iter().copied().any(is_failure) {
            (Status::Failed, nodes.iter().flat_map(Node::descendants).find_map(failure))
        } else if results.iter().any(|result| result.attribute("skips").is_some_and(|count| count != "0")) {
            let ended_well = run.succeeded() || run.ending == ALL_SKIPPED;
            (if ended_well { Status::Skipped } else { Status::Failed }, inside("Skip").next().map(text))
        } else if elements(document.root(), "OverallResult").any(is_failure) {
            (Status::PassedBesideFailure, None)
        } else {
            (Status::Passed, None)
        };
        let captured = inside("StdOut").filter_map(|node| node.text()).collect();
        Some(Report { status, detail, captured })
    }

    /// The XML reporter holds back `std::cout` and `std::cerr` until the case ends, and may crash on `exit`.
    fn select_without_capture(&self, command: Command, case: &Listed) -> Option<Command> {
        Some(command.args([&pattern(&case.id), "--reporter", "compact"]))
    }

    fn failure_mark(&self) -> &'static str {
        ": failed:"
    }

    fn own_part<'a>(&self, line: &'a str) -> &'a str {
        if line.starts_with("Filters: ") || line.starts_with("RNG seed: ") { "" } else { line }
    }
}

fn listed(name: &str) -> Listed {
    Listed { name: name.to_owned(), id: name.to_owned(), enabled: true }
}

/// Catch2 trims a name and leaves its tabs and line ends unescaped, and XML reads those as spaces.
fn as_attribute(name: &str) -> String {
    name.trim().replace(['\t', '\n', '\r'], " ")
}

/// Of a listing by version 2: how many lines the program prints before it, and how many cases it has.
fn layout(listing: &str) -> Option<(usize, usize)> {
    let before = listing.lines().position(|line| VERSION_2_HEADINGS.contains(&line))?;
    let total = listing.lines().skip(before + 1).find(|line| !line.starts_with(' '))?;
    Some((before, total.split(' ').next()?.parse().ok()?))
}

/// The exit status is the number of cases, so only the count shows that the list is whole.
fn bare_names(listing: &Finished, names: &Finished) -> Option<Vec<Listed>> {
    let (before, count) = layout(&listing.stdout_text())?;
    let text = names.stdout_text();
    let unquoted = |line| match str::strip_circumfix(line, '"', '"') {
        Some(name) if name.starts_with('#') => name,
        _ => line,
    };
    let cases: Vec<_> = text.lines().skip(before).take(count).map(unquoted).map(listed).collect();
    (cases.len() == count && matches!(names.ending, Ending::Exited(_))).then_some(cases)
}

/// The first character is always escaped, so that the name reads as neither an option nor an exclusion.
fn pattern(name: &str) -> String {
    let mut pattern = String::new();
    for character in name.chars() {
        if pattern.is_empty() || r#"\,[]"~"#.contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

fn failure(node: Node) -> Option<String> {
    match node.tag_name().name() {
        "Failure" | "Exception" => Some(text(node)),
        "Expression" if node.attribute("success") == Some("false") => {
            let parts: Vec<_> = node.children().filter(Node::is_element).map(text).collect();
            Some(parts.join(" gave "))
        }
        _ => None,
    }
}

fn text(node: Node) -> String {
    on_one_line(node.text().unwrap_or_default())
}
