//! Lists a framework's cases and runs each in a process of its own, so that none can take another down.

use futures::{StreamExt, TryStreamExt, stream};
use gpusweep_proto::Outcome;
use gpusweep_shared::{
    selection::{CASE_SEPARATOR, NONE_SELECTED, printable},
    verdict::Verdict,
    workbench::{Command, Ending, Fault, Finished, MAX_READ_BYTES, StepId},
};
use signal_hook::consts::SIGSEGV;

use crate::{
    framework::{Framework, Listed, Listing, Protocol},
    judge, output,
    workplace::Workplace,
};

/// How many cases may be waiting for a slot or running. The workbench decides how many run.
const MAX_CASES_UNDER_WAY: usize = 64;

/// The results of one program must fit in one report to the coordinator.
const MAX_CASES: usize = 50_000;

pub(crate) async fn run(
    program: &str,
    framework: Framework,
    place: &Workplace<'_>,
) -> Result<Vec<Verdict>, Fault> {
    let mut runner = Runner { program, protocol: framework.protocol(), place, steps: place.steps.clone() };
    let listed = match runner.list().await? {
        Ok(listed) => listed,
        Err(verdict) => return Ok(vec![verdict.steps(runner.steps)]),
    };
    let named =
        listed.into_iter().map(|case| (format!("{program}{CASE_SEPARATOR}{}", printable(&case.name)), case));
    let selected: Vec<_> =
        named.filter(|(name, _)| place.bench.selection().includes(name)).enumerate().collect();
    if selected.is_empty() {
        let detail = "`only` and `except` leave none of its cases";
        return Ok(vec![Verdict::new(program, Outcome::Skipped, NONE_SELECTED, detail)]);
    }
    if selected.len() > MAX_CASES {
        let detail = format!(
            "{} are selected and the limit is {MAX_CASES}; narrow `only`, or run it without `framework`",
            selected.len()
        );
        return Ok(vec![Verdict::new(program, Outcome::Failed, "too many cases", detail)]);
    }
    let runs = stream::iter(selected).map(|(number, (name, case))| runner.case(number, name, case));
    runs.buffer_unordered(if place.plan.serial { 1 } else { MAX_CASES_UNDER_WAY }).try_collect().await
}

struct Runner<'a> {
    program: &'a str,
    protocol: &'static dyn Protocol,
    place: &'a Workplace<'a>,
    /// What every case's log starts with.
    steps: Vec<StepId>,
}

impl Runner<'_> {
    /// Gives a verdict on the whole program instead, unless there is at least one case.
    async fn list(&mut self) -> Result<Result<Vec<Listed>, Verdict>, Fault> {
        let base = Command { output_limit: MAX_READ_BYTES, ..self.place.command.clone() };
        let (first, file) = self.exchange("list.xml", |path| self.protocol.list(base.clone(), path)).await?;
        let (cases, last) = match self.protocol.read_listing(&first, &file) {
            Listing::Cases(cases) => (Some(cases), first),
            Listing::Unreadable => (None, first),
            Listing::AskAgain { argument, read } => {
                let second = self.place.run(base.args([argument])).await?;
                (read(&first, &second), second)
            }
        };
        let Some(mut cases) = cases.filter(|_| !last.clipped) else {
            let hint = "it printed no list; is `framework` right?";
            let message = if last.succeeded() { hint.to_owned() } else { output::why(&last) };
            self.steps.push(last.step);
            let skip_status = self.place.plan.skip_status;
            return Ok(Err(judge::ended(
                self.program,
                &last,
                skip_status,
                "cannot list cases",
                Some(message),
            )));
        };
        if cases.is_empty() {
            self.steps.push(last.step);
            return Ok(Err(Verdict::new(
                self.program,
                Outcome::Failed,
                "no cases",
                "the program lists none",
            )));
        }
        // Catch2 lets cases share a name. They then run, and are judged, together.
        cases.sort();
        cases.dedup();
        Ok(Ok(cases))
    }

    async fn case(&self, number: usize, name: String, case: Listed) -> Result<Verdict, Fault> {
        if !case.enabled {
            return Ok(Verdict::new(name, Outcome::Skipped, "disabled", "").steps(self.steps.iter().copied()));
        }
        let (protocol, base) = (self.protocol, &self.place.command);
        let file = format!("report-{number}.xml");
        let (mut run, file) = self.exchange(&file, |path| protocol.select(base.clone(), &case, path)).await?;
        let report = protocol.read_report(&case, &run, &file);

        let mut steps = self.steps.clone();
        // The reporter may turn an `exit` into SIGSEGV. A second run makes a skip of no other ending.
        let may_skip =
            |&status: &i32| [Ending::Exited(status), Ending::Signalled(SIGSEGV)].contains(&run.ending);
        let skip_status = self.place.plan.skip_status.filter(may_skip);
        if report.is_none()
            && matches!(run.ending, Ending::Exited(1..) | Ending::Signalled(_))
            && let Some(command) = protocol.select_without_capture(base.clone(), &case)
        {
            // The case cannot pass whatever happens now. This run can only say why.
            let encore = self.place.run(command).await?;
            steps.extend([run.step, encore.step]);
            run = if encore.succeeded() { run } else { encore };
        }
        let message = output::message(&run, |line| protocol.own_part(line));
        let skip_status = skip_status.filter(|_| !run.stdout_text().contains(protocol.failure_mark()));
        Ok(judge::case(&name, &run, skip_status, report, message).steps(steps))
    }

    /// Runs a command that is told where it may write a report, and reads what it wrote.
    async fn exchange(
        &self,
        file: &str,
        command: impl FnOnce(&str) -> Command,
    ) -> Result<(Finished, String), Fault> {
        let bench = self.place.bench;
        let run = self.place.run(command(&bench.scratch_dir().join(file).to_string_lossy())).await?;
        let content = bench.read(file).await?.unwrap_or_default();
        Ok((run, String::from_utf8_lossy_owned(content)))
    }
}
