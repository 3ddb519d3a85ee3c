//! What people and programs read. Text from tests reaches a terminal only through this module.

pub(crate) mod changes;
pub(crate) mod csv;
pub(crate) mod export;
pub(crate) mod files;
pub(crate) mod junit;
pub(crate) mod log;
mod matrix;
pub(crate) mod progress;
pub(crate) mod status;
pub(crate) mod summary;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use comfy_table::{Table, presets};
use gpusweep_proto::Run;
use gpusweep_shared::gaps::Gap;
use serde::Serialize;
use tracing_subscriber::EnvFilter;

/// Prints text and a line end on standard output.
pub(crate) fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&text.to_string()))
}

/// Prints a line on standard error. That nobody listens is no reason to stop.
pub(crate) fn notice(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// Keeps anyone from taking a run's results for all that was asked of it.
pub(crate) fn notice_gaps(run: &Run) {
    Gap::all_of(run).for_each(notice);
}

pub(crate) fn write_json(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut to, message)?;
    writeln!(to)
}

pub(crate) fn print_json(message: &impl Serialize) -> io::Result<()> {
    write_json(io::stdout().lock(), message)
}

/// Text with no character that could steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

/// Aligned columns without rules.
pub(crate) fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A row of headings.
pub(crate) fn headings<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(str::to_owned).into()
}

/// Sends tracing's events to standard error, from `level` up unless `GPUSWEEP_LOG` says otherwise.
pub(crate) fn start_logging(level: &str) {
    let filter = EnvFilter::try_from_env("GPUSWEEP_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("gpusweep={level}")));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // It would panic once the terminal has closed, before a run has stopped its pilots.
        .log_internal_errors(false)
        .init();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tests_output_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\rb\u{9b}\r\n\tc"), "a\u{fffd}[2J\u{fffd}b\u{fffd}\n\tc");
    }
}
