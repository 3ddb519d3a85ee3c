//! The agents' service.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use futures::{StreamExt, stream::BoxStream};
use gpusweep_proto::{
    AgentMessage, Chunk, CoordinatorMessage, DropLeases, FetchSourceRequest, Hello, Inventory, LeasedJob,
    PROTOCOL, ReportRequest, ReportResponse, Shard, SuiteSettings, Welcome, agent_message,
    coordinator_message, dispatch_server::Dispatch,
};
use gpusweep_shared::sweep::{NAME_RULE, is_name};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::info;

use super::guard;
use crate::{
    access::Tickets,
    backend::Backend,
    driver::DriverHandle,
    records::{AttemptId, JobId},
    scheduler::{Grant, Input, Message, Session},
};

const OUTBOX_CAPACITY: usize = 4096;

pub(super) struct DispatchService {
    backend: Arc<Backend>,
    sessions: AtomicU64,
}

impl DispatchService {
    pub(super) fn new(backend: Arc<Backend>) -> Self {
        Self { backend, sessions: AtomicU64::new(0) }
    }
}

#[tonic::async_trait]
impl Dispatch for DispatchService {
    type AttendStream = BoxStream<'static, Result<CoordinatorMessage, Status>>;
    type FetchSourceStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn attend(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::AttendStream>, Status> {
        let closed = guard::caller(&request)?.dismissed.child_token();
        let mut inbound = request.into_inner();
        let Some(agent_message::Kind::Hello(hello)) =
            inbound.message().await?.and_then(|message| message.kind)
        else {
            return Err(Status::invalid_argument("a stream starts with a Hello"));
        };
        check(&hello)?;
        let session =
            Session { agent: hello.name.clone(), number: self.sessions.fetch_add(1, Ordering::Relaxed) };
        let (outbox, outbound) = mpsc::channel(OUTBOX_CAPACITY);
        let close_on_drop = closed.clone().drop_guard();

        // A task, so that the scheduler hears of the stream's end even if this call is dropped.
        let (admitted, admission) = tokio::sync::oneshot::channel();
        let (driver, listening) = (self.backend.driver.clone(), closed.clone());
        tokio::spawn(async move {
            let outcome = driver.attend(session.clone(), hello, outbox).await;
            let is_in = outcome.is_ok();
            let _ = admitted.send(outcome);
            if is_in {
                listen(&driver, session, inbound, listening).await;
            }
        });
        admission.await.map_err(|_| Status::unavailable("the coordinator is stopping"))??;

        let backend = Arc::clone(&self.backend);
        let messages =
            ReceiverStream::new(outbound).take_until(closed.cancelled_owned()).map(move |message| {
                let _until_the_stream_ends = &close_on_drop;
                Ok(CoordinatorMessage { kind: encode(message, &backend.tickets) })
            });
        Ok(Response::new(messages.boxed()))
    }

    async fn report(&self, request: Request<ReportRequest>) -> Result<Response<ReportResponse>, Status> {
        let reported = request.into_inner().attempts;
        let count = reported.len();
        let genuine = reported
            .into_iter()
            .filter_map(|attempt| Some((self.backend.tickets.check(&attempt.ticket)?, attempt)));
        let genuine: Vec<_> = genuine.collect();
        let refused = count - genuine.len();
        // The genuine ones are kept, because an agent drops a report that is refused.
        self.backend.driver.report(genuine).await?;
        match refused {
            0 => Ok(Response::new(ReportResponse {})),
            _ => Err(Status::invalid_argument(format!(
                "{refused} of the attempts have no ticket of this farm"
            ))),
        }
    }

    async fn fetch_source(
        &self,
        request: Request<FetchSourceRequest>,
    ) -> Result<Response<Self::FetchSourceStream>, Status> {
        super::archive(&self.backend, request).await
    }
}

fn check(hello: &Hello) -> Result<(), Status> {
    if hello.protocol != PROTOCOL {
        let older = if hello.protocol < PROTOCOL { "agent" } else { "coordinator" };
        return Err(Status::failed_precondition(format!(
            "agent {} speaks protocol {} and coordinator {} speaks {PROTOCOL}; upgrade the {older}",
            hello.version,
            hello.protocol,
            env!("CARGO_PKG_VERSION"),
        )));
    }
    if !is_name(&hello.name) || !hello.inventory.iter().all(has_sound_names) {
        return Err(Status::failed_precondition(format!(
            "the agent or one of its targets is misnamed: {NAME_RULE}"
        )));
    }
    Ok(())
}

fn has_sound_names(inventory: &Inventory) -> bool {
    inventory.offers.iter().all(|offer| is_name(&offer.target))
}

/// Passes an agent's messages on until its stream ends.
async fn listen(
    driver: &DriverHandle,
    session: Session,
    mut inbound: Streaming<AgentMessage>,
    closed: CancellationToken,
) {
    info!(agent = session.agent, "connected");
    while let Some(Ok(Some(message))) = closed.run_until_cancelled(inbound.message()).await {
        let input = match message.kind {
            Some(agent_message::Kind::Heartbeat(heartbeat)) => Input::Heartbeat(session.clone(), heartbeat),
            Some(agent_message::Kind::Inventory(inventory)) if has_sound_names(&inventory) => {
                Input::Inventory(session.clone(), inventory)
            }
            Some(agent_message::Kind::Goodbye(_)) => Input::Goodbye(session.clone()),
            _ => continue,
        };
        if driver.tell(input).await.is_err() {
            return;
        }
    }
    info!(agent = session.agent, "disconnected");
    let _ = driver.tell(Input::Disconnected(session)).await;
}

fn encode(message: Message, tickets: &Tickets) -> Option<coordinator_message::Kind> {
    use coordinator_message::Kind;
    Some(match message {
        Message::Welcome { heartbeat } => {
            Kind::Welcome(Welcome { heartbeat_millis: heartbeat.as_millis().clamp(1, 10_000) as u32 })
        }
        Message::Grant(grant) => Kind::Shard(shard(*grant, tickets)),
        Message::Drop(leases) => Kind::Drop(DropLeases { leases }),
        Message::Close => return None,
    })
}

fn shard(Grant { lease, run_id, seed, plan, part }: Grant, tickets: &Tickets) -> Shard {
    let group = &plan.groups[part.group as usize];
    // The other jobs have been narrowed already, and a sweep may list thousands of names.
    let needs_patterns = lease.jobs.iter().any(|&index| group.jobs[index as usize].open_ended);
    let suite = &group.suite;
    let [only, except] =
        [&suite.only, &suite.except].map(|it| if needs_patterns { it.clone() } else { Vec::new() });
    let [name, kind, source_digest] = [&suite.name, &suite.kind, &suite.source_digest].map(String::clone);
    let jobs = lease.jobs.iter().map(|&index| LeasedJob {
        index,
        job: Some(group.jobs[index as usize].clone()),
        ticket: tickets
            .issue(AttemptId { job: JobId { run: lease.run, part: lease.part, index }, lease: lease.id }),
    });
    Shard {
        lease: lease.id,
        run: run_id,
        seed,
        suite: Some(SuiteSettings { name, kind, source_digest, only, except, ..*suite }),
        target: part.target,
        toolchain: part.toolchain,
        jobs: jobs.collect(),
        gpu: part.place.gpu,
    }
}
