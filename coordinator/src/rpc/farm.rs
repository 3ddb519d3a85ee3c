//! The operators' service.

use std::{fmt, ops::Bound, sync::Arc};

use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use gpusweep_proto::{farm_server::Farm, *};
use gpusweep_shared::{
    source::{MAX_SOURCE_BYTES, SourceError},
    sweep::is_name,
};
use itertools::Itertools;
use tonic::{Request, Response, Status, Streaming};

use super::{archive, guard, paging::PageSizes};
use crate::{
    access::Caller,
    backend::{Backend, FarmError, find_run},
    planning::{Planner, plan_rerun},
    records::{RunNumber, RunRow},
    scheduler::Input,
    store::{ResultFilter, StoreError},
};

const RUNS: PageSizes = PageSizes { default: 20, most: 1000 };
const RESULTS: PageSizes = PageSizes { default: 100, most: 5000 };
const NAMES: PageSizes = PageSizes { default: 100, most: 1000 };

/// The most results whose logs one call gives.
const MAX_LOGS: usize = 20_000;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct FarmService(pub(super) Arc<Backend>);

impl FarmService {
    /// Answers with the outcome of work that blocks.
    async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Backend) -> Result<T, FarmError> + Send + 'static,
    ) -> Answer<T> {
        Ok(Response::new(self.0.blocking(work).await?))
    }
}

#[tonic::async_trait]
impl Farm for FarmService {
    type WatchRunStream = Answers<Run>;
    type GetLogsStream = Answers<CaseAttempt>;
    type DownloadSourceStream = Answers<Chunk>;
    type BackupStream = Answers<Chunk>;

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Answer<ListRunsResponse> {
        let ListRunsRequest { page_size, page_token, sweep } = request.into_inner();
        let before = number_in(&page_token)?.unwrap_or(RunNumber::MAX);
        let page = self.0.blocking(move |Backend { store, .. }| {
            let rows = store.runs_before(before).filter_ok(|row| sweep.is_empty() || row.run.sweep == sweep);
            let runs = rows
                .map(|row| row.and_then(|row| Ok((store.view(row.number, None)?, row.number.to_string()))));
            Ok(RUNS.take(page_size, runs)?)
        });
        let (mut runs, next_page_token) = page.await?;
        for run in runs.iter_mut().filter(|run| !run.has_ended()) {
            *run = self.0.view(self.0.find_run(run.id.clone()).await?.number).await?;
        }
        Ok(Response::new(ListRunsResponse { runs, next_page_token }))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Answer<Run> {
        let row = self.0.find_run(request.into_inner().run).await?;
        Ok(Response::new(self.0.view_of(row).await?))
    }

    async fn watch_run(&self, request: Request<GetRunRequest>) -> Answer<Answers<Run>> {
        let caller = guard::caller(&request)?;
        let row = self.0.find_run(request.into_inner().run).await?;
        Ok(streamed(caller, self.0.watch(row.number)))
    }

    async fn list_results(&self, request: Request<ListResultsRequest>) -> Answer<ListResultsResponse> {
        let request = request.into_inner();
        let cursor = hex::decode(&request.page_token).map_err(|_| bad_token())?;
        let outcomes = request.outcomes().collect();
        let filter =
            ResultFilter { case: request.case, suite: request.suite, target: request.target, outcomes };
        self.answer(move |Backend { store, .. }| {
            let run = find_run(store, &request.run)?;
            let results = store.results(&run, &filter, &cursor)?.map_ok(|stored| {
                (stored.result, fmt::from_fn(move |f| f.write_str(&hex::encode(&stored.cursor))))
            });
            let (results, next_page_token) = RESULTS.take(request.page_size, results)?;
            Ok(ListResultsResponse { results, next_page_token })
        })
        .await
    }

    async fn get_logs(&self, request: Request<GetLogsRequest>) -> Answer<Answers<CaseAttempt>> {
        let caller = guard::caller(&request)?;
        let GetLogsRequest { run, case, target, suite } = request.into_inner();
        let filter = ResultFilter { case, suite, target, outcomes: Vec::new() };
        let found = self.0.blocking(move |Backend { store, .. }| {
            let (run, case) = (find_run(store, &run)?, &filter.case);
            let results: Vec<_> = store.results(&run, &filter, &[])?.take(MAX_LOGS + 1).try_collect()?;
            match results.len() {
                0 => Err(FarmError::NotFound(format!(
                    "run {:.8} has no such result for `{case}`; `gpusweep results` lists them",
                    run.run.id
                ))),
                1..=MAX_LOGS => Ok(results),
                _ => Err(FarmError::Invalid(format!(
                    "more than {MAX_LOGS} results match `{case}`; narrow it down"
                ))),
            }
        });
        let backend = Arc::clone(&self.0);
        let attempts = stream::iter(found.await?).then(move |stored| {
            let backend = Arc::clone(&backend);
            async move {
                backend
                    .blocking(move |backend| Ok(stream::iter(backend.store.attempts(&stored)?).map(Ok)))
                    .await
            }
        });
        Ok(streamed(caller, attempts.try_flatten()))
    }

    async fn get_comparison(&self, request: Request<CompareRequest>) -> Answer<Comparison> {
        self.answer(move |backend| backend.comparison(request.get_ref())).await
    }

    async fn list_findings(&self, request: Request<CompareRequest>) -> Answer<ListFindingsResponse> {
        let request = request.into_inner();
        let seen = number_in(&request.page_token)?.unwrap_or(0);
        self.answer(move |backend| {
            let compared = backend.compare(&request)?;
            let findings = compared.1.iter().zip(1u64..).skip(seen as usize);
            let findings = findings.map(|(finding, count)| Ok::<_, FarmError>((finding.clone(), count)));
            let (findings, next_page_token) = RESULTS.take(request.page_size, findings)?;
            Ok(ListFindingsResponse { findings, next_page_token })
        })
        .await
    }

    async fn list_history(&self, request: Request<ListHistoryRequest>) -> Answer<ListHistoryResponse> {
        let ListHistoryRequest { case, suite, target, sweep, page_size, page_token } = request.into_inner();
        let (run, cursor) = page_token.split_once('-').unwrap_or((&page_token, ""));
        let from =
            (number_in(run)?.unwrap_or(RunNumber::MAX - 1), hex::decode(cursor).map_err(|_| bad_token())?);
        let filter = ResultFilter { case, suite, target, outcomes: Vec::new() };
        self.answer(move |Backend { store, .. }| {
            let entries = store
                .history(&filter, &sweep, from)
                .map_ok(|(entry, run, cursor)| (entry, format!("{run}-{}", hex::encode(cursor))));
            let (entries, next_page_token) = RESULTS.take::<_, StoreError>(page_size, entries)?;
            Ok(ListHistoryResponse { entries, next_page_token })
        })
        .await
    }

    async fn list_schedules(&self, request: Request<ListSchedulesRequest>) -> Answer<ListSchedulesResponse> {
        let ListSchedulesRequest { page_size, page_token } = request.into_inner();
        self.answer(move |backend| {
            let rows = backend.store.schedules()?.into_iter().filter(|row| row.schedule.name > page_token);
            let (schedules, next_page_token) =
                NAMES.take(page_size, rows.map(|row| Ok::<_, FarmError>((row.view(), row.schedule.name))))?;
            Ok(ListSchedulesResponse { schedules, next_page_token })
        })
        .await
    }

    async fn list_agents(&self, request: Request<ListAgentsRequest>) -> Answer<ListAgentsResponse> {
        let ListAgentsRequest { page_size, page_token } = request.into_inner();
        let page = self.0.driver.inspect(move |scheduler, _| {
            NAMES.take(
                page_size,
                scheduler
                    .agents_from(Bound::Excluded(&page_token))
                    .map(|agent| Ok::<_, Status>((agent.clone(), agent.name))),
            )
        });
        let (agents, next_page_token) = page.await??;
        Ok(Response::new(ListAgentsResponse { agents, next_page_token }))
    }

    async fn upload_source(&self, request: Request<Streaming<Chunk>>) -> Answer<UploadSourceResponse> {
        let mut chunks = guard::caller(&request)?.until_dismissed(request.into_inner());
        let mut archive = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            archive.extend_from_slice(&chunk.data);
            if archive.len() as u64 > MAX_SOURCE_BYTES {
                return Err(Status::invalid_argument(SourceError::TooLarge.to_string()));
            }
        }
        self.answer(move |backend| {
            Ok(UploadSourceResponse { digest: backend.sources.add(&archive)?.to_string() })
        })
        .await
    }

    async fn download_source(&self, request: Request<FetchSourceRequest>) -> Answer<Answers<Chunk>> {
        archive(&self.0, request).await
    }

    async fn submit_run(&self, request: Request<SubmitRunRequest>) -> Answer<Run> {
        let is_owner = guard::caller(&request)?.is_owner();
        let planned = self
            .0
            .blocking(move |backend| Ok(Planner::new(backend, is_owner).plan(request.get_ref())?))
            .await?;
        Ok(Response::new(self.0.start(planned, Vec::new()).await?))
    }

    async fn rerun(&self, request: Request<RerunRequest>) -> Answer<Run> {
        let request = request.into_inner();
        let RunRow { number, run, .. } = self.0.find_run(request.run.clone()).await?;
        if self.0.driver.inspect(move |scheduler, _| scheduler.is_under_way(number)).await? {
            let advice = format!("run {:.8} has not ended; wait for it, or cancel it", run.id);
            return Err(Status::failed_precondition(advice));
        }
        // A local run that was killed has only just been cancelled.
        self.0.end_of(number, run).await?;
        let planned = self.0.blocking(move |backend| plan_rerun(&backend.store, number, &request)).await?;
        Ok(Response::new(self.0.start(planned, Vec::new()).await?))
    }

    async fn add_schedule(&self, request: Request<SubmitRunRequest>) -> Answer<Schedule> {
        let is_owner = guard::caller(&request)?.is_owner();
        Ok(Response::new(self.0.add_schedule(request.into_inner(), is_owner).await?))
    }

    async fn pause_schedule(&self, request: Request<PauseScheduleRequest>) -> Answer<Schedule> {
        let PauseScheduleRequest { name, resume } = request.into_inner();
        Ok(Response::new(self.0.pause_schedule(name, !resume).await?))
    }

    async fn remove_schedule(&self, request: Request<RemoveScheduleRequest>) -> Answer<Schedule> {
        Ok(Response::new(self.0.remove_schedule(request.into_inner().name).await?))
    }

    async fn cancel_run(&self, request: Request<GetRunRequest>) -> Answer<Run> {
        let row = self.0.find_run(request.into_inner().run).await?;
        if row.run.has_ended() {
            return Err(Status::failed_precondition(format!("run {:.8} has already ended", row.run.id)));
        }
        let reason = "cancelled: the run was stopped".to_owned();
        self.0.driver.apply(Input::Cancel { run: row.number, reason }).await?;
        Ok(Response::new(self.0.end_of(row.number, row.run).await?))
    }

    async fn drain_agent(&self, request: Request<DrainAgentRequest>) -> Answer<Agent> {
        let DrainAgentRequest { name, reason, resume } = request.into_inner();
        if !resume && !is_name(&reason) {
            return Err(Status::invalid_argument(
                "give a --reason of one line, for whoever wonders that jobs wait",
            ));
        }
        self.0
            .driver
            .apply(Input::Drain { agent: name.clone(), reason: (!resume).then(|| reason.clone()) })
            .await?;
        tracing::info!(agent = name, reason, "{}", if resume { "resumed" } else { "drained" });
        let agent = self
            .0
            .driver
            .inspect(move |scheduler, _| scheduler.agents_from(Bound::Included(&name)).next())
            .await?;
        Ok(Response::new(agent.unwrap_or_default()))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenResponse> {
        let role = request.get_ref().role();
        let (token, credentials) = self.0.create_token(request.into_inner().name, role).await?;
        Ok(Response::new(CreateTokenResponse { token: Some(token), credentials: credentials.to_toml() }))
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let ListTokensRequest { page_size, page_token } = request.into_inner();
        self.answer(move |backend| {
            let tokens = backend
                .store
                .tokens()?
                .into_iter()
                .map(|row| row.token)
                .filter(|token| token.name > page_token);
            let (tokens, next_page_token) =
                NAMES.take(page_size, tokens.map(|token| Ok::<_, FarmError>((token.clone(), token.name))))?;
            Ok(ListTokensResponse { tokens, next_page_token })
        })
        .await
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Answer<Token> {
        Ok(Response::new(self.0.revoke_token(request.into_inner().name).await?))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Answer<Answers<Chunk>> {
        Ok(streamed(guard::caller(&request)?, self.0.backup().map_ok(|data| Chunk { data })))
    }

    async fn compact(&self, _request: Request<CompactRequest>) -> Answer<CompactResponse> {
        self.answer(|backend| {
            Ok(backend
                .store
                .compact()
                .map(|(bytes_before, bytes_after)| CompactResponse { bytes_before, bytes_after })?)
        })
        .await
    }

    async fn retire_agent(&self, request: Request<RetireAgentRequest>) -> Answer<RetireAgentResponse> {
        self.0.driver.apply(Input::Retire(request.into_inner().name)).await?;
        Ok(Response::new(RetireAgentResponse {}))
    }
}

fn streamed<T>(
    caller: Caller,
    items: impl Stream<Item = Result<T, FarmError>> + Send + 'static,
) -> Response<Answers<T>>
where
    T: Send + 'static,
{
    Response::new(caller.until_dismissed(items.err_into()))
}

fn number_in(token: &str) -> Result<Option<u64>, Status> {
    (!token.is_empty())
        .then(|| token.parse().ok().filter(|&number| number < u64::MAX).ok_or_else(bad_token))
        .transpose()
}

fn bad_token() -> Status {
    Status::invalid_argument("the page token is not one that this call gave")
}
