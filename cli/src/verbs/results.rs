//! `results` and `logs`.

use std::io::{self, BufWriter, Write};

use clap::{Args, builder::PossibleValuesParser, builder::TypedValueParser};
use futures::{TryStreamExt, future::ready};
use gpusweep_proto::{CaseResult, GetLogsRequest, ListResultsRequest, Outcome, Run};
use itertools::Itertools;

use super::runs::RunArg;
use crate::{
    client::{self, Client, Farm, FarmArgs},
    exit::{Error, Exit},
    output::{
        columns, csv::Csv, export, headings, junit::Junit, log, notice_gaps, print, print_json, write_json,
    },
};

/// Narrows a query down. In patterns, `*` stands for any text.
#[derive(Args)]
pub(crate) struct PlaceArgs {
    /// Only the suites that match
    #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true)]
    pub(crate) suite: String,
    /// Only the targets that match
    #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true)]
    pub(crate) target: String,
}

impl PlaceArgs {
    /// Asks for the results of some cases here. A mistyped name is refused, or it would read as "nothing failed".
    pub(crate) async fn request(
        &self,
        client: &mut Client,
        run: &Run,
        case: &str,
    ) -> Result<ListResultsRequest, Error> {
        let [suite, target, case] = [&self.suite, &self.target, case].map(str::to_owned);
        let given = [("suite", &suite), ("target", &target), ("case", &case)];
        let given = given.iter().filter(|(_, pattern)| !pattern.is_empty());
        let given = given.map(|(name, pattern)| format!("{name} `{pattern}`")).join(" and ");
        let request = ListResultsRequest { run: run.id.clone(), suite, target, case, ..Default::default() };
        let first = ListResultsRequest { page_size: 1, ..request.clone() };
        if !given.is_empty()
            && run.has_ended()
            && client.list_results(first).await?.get_ref().results.is_empty()
        {
            return Err(Error::Usage(format!(
                "run {0:.8} has no result for {given}; `gpusweep results {0:.8}` lists what it has",
                run.id
            )));
        }
        Ok(request)
    }
}

#[derive(Args)]
pub(crate) struct Results {
    #[command(flatten)]
    run: RunArg,
    /// Only the cases that match, where * is any text
    #[arg(long, value_name = "PATTERN", default_value = "", hide_default_value = true)]
    case: String,
    #[command(flatten)]
    place: PlaceArgs,
    /// Only these outcomes
    #[arg(long, value_delimiter = ',', value_parser = outcome_parser())]
    outcome: Vec<Outcome>,
    /// Only failures, of any kind
    #[arg(long, conflicts_with = "outcome")]
    failed: bool,
    /// Print csv, junit, or a suite's own format, such as openacc-vv
    #[arg(long, conflicts_with = "json")]
    format: Option<String>,
    #[command(flatten)]
    farm: FarmArgs,
}

fn outcome_parser() -> impl TypedValueParser<Value = Outcome> {
    let names = ["passed", "failed", "build-failed", "crashed", "timed-out", "skipped", "not-run"];
    PossibleValuesParser::new(names)
        .map(|name| Outcome::from_str_name(&name.to_uppercase().replace('-', "_")).unwrap_or_default())
}

impl Results {
    pub(super) async fn execute(self) -> Result<Exit, Error> {
        (self.farm.with(async |farm| {
            let run = self.run.get(&mut farm.client).await?;
            notice_gaps(&run);
            // An export is read later, by those who never saw the notice.
            let exit =
                if self.format.is_some() && !run.has_ended() { Exit::Incomplete } else { Exit::Success };
            exit.after(self.list(farm, run).await)
        }))
        .await
    }

    async fn list(&self, farm: &mut Farm, run: Run) -> Result<(), Error> {
        let outcomes = self.outcomes(&run).into_iter().map_into().collect();
        let request =
            ListResultsRequest { outcomes, ..self.place.request(&mut farm.client, &run, &self.case).await? };
        let wanted =
            |result: &CaseResult| !self.failed || result.outcome().is_failure() || result.is_unexpected();
        let results = client::list(&farm.client, request).try_filter(|result| ready(wanted(result)));
        let mut out = BufWriter::new(io::stdout());
        match self.format.as_deref() {
            None if self.farm.json => {
                results
                    .try_for_each(|result| ready(write_json(&mut out, &result).map_err(Error::Io)))
                    .await?;
                out.flush()
            }
            None => {
                let rows: Vec<_> = results.map_ok(row).try_collect().await?;
                print(columns(
                    [headings(["SUITE", "CASE", "TARGET", "OUTCOME", "REASON"])].into_iter().chain(rows),
                ))
            }
            Some("csv") => {
                let mut csv = Csv::start(out)?;
                results.try_for_each(|result| ready(csv.add(result).map_err(Error::Io))).await?;
                csv.finish()
            }
            Some("junit") => {
                let mut junit = Junit::default();
                results.map_ok(|result| junit.add(&result)).try_collect::<()>().await?;
                junit.write(&run, out)
            }
            Some(format) => {
                let by_outcome = !self.outcome.is_empty();
                print(export::render(format, &farm.client, &run, results, by_outcome).await?.trim_end())
            }
        }?;
        Ok(())
    }

    /// The outcomes to ask for, where none means all. Passes are sent only if one of them may be flaky.
    fn outcomes(&self, run: &Run) -> Vec<Outcome> {
        if self.failed && run.has_ended() && run.tally.unwrap_or_default().flaky == 0 {
            Outcome::ALL.into_iter().filter(|outcome| outcome.is_failure()).collect()
        } else {
            self.outcome.clone()
        }
    }
}

fn row(result: CaseResult) -> Vec<String> {
    let note = match (result.flaky, result.expected.is_empty()) {
        (true, _) => " (flaky)",
        (false, true) => "",
        (false, false) => " (expected to fail)",
    };
    let (outcome, target) =
        (format!("{}{note}", result.outcome()), format!("{} {}", result.target, result.place));
    vec![result.suite, result.case, target.trim_end().to_owned(), outcome, result.reason]
}

/// Names a case in a run.
#[derive(Args)]
pub(crate) struct CaseArgs {
    /// The case's name, or a pattern such as 'acc_init*'
    case: String,
    /// A prefix of the run's id [default: the latest run]
    #[arg(long, default_value = "", hide_default_value = true)]
    run: String,
    #[command(flatten)]
    place: PlaceArgs,
}

impl CaseArgs {
    pub(crate) fn request(self) -> GetLogsRequest {
        GetLogsRequest { run: self.run, case: self.case, target: self.place.target, suite: self.place.suite }
    }
}

#[derive(Args)]
pub(crate) struct Logs {
    #[command(flatten)]
    case: CaseArgs,
    #[command(flatten)]
    farm: FarmArgs,
}

impl Logs {
    pub(super) async fn execute(self) -> Result<Exit, Error> {
        let request = self.case.request();
        (self.farm.with(async |farm| {
            let mut attempts = farm.client.get_logs(request).await?.into_inner();
            while let Some(attempt) = attempts.message().await? {
                if self.farm.json { print_json(&attempt) } else { print(log::attempt(&attempt)) }?;
            }
            Ok(Exit::Success)
        }))
        .await
    }
}
