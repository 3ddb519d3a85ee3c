//! The gRPC services. Only this module makes statuses.

mod dispatch;
mod farm;
mod guard;
mod listeners;
mod paging;
mod turnstile;

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use gpusweep_proto::{
    Chunk, DESCRIPTORS, FetchSourceRequest, MAX_REPORT_BYTES, dispatch_server::DispatchServer,
    farm_server::FarmServer,
};
use gpusweep_shared::{digest::NotADigest, settings::MAX_SETTINGS_BYTES, source::CHUNK_BYTES};
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status, service::Routes};

pub(crate) use self::listeners::{serve_locally, serve_tls};
use crate::{
    StoreError,
    access::Caller,
    backend::{Backend, FarmError},
    driver::DriverError,
    planning::PlanError,
    scheduler::Refusal,
};

/// Every service, as yet unguarded.
pub(crate) async fn routes(backend: &Arc<Backend>) -> Result<Routes, tonic_reflection::server::Error> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<FarmServer<farm::FarmService>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .include_reflection_service(false)
            .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET)
    };
    let farm = FarmServer::new(farm::FarmService(Arc::clone(backend)));
    let dispatch = DispatchServer::new(dispatch::DispatchService::new(Arc::clone(backend)));
    Ok(turnstile::before(Routes::new(dispatch.max_decoding_message_size(MAX_REPORT_BYTES)))
        .add_service(farm.max_decoding_message_size(MAX_SETTINGS_BYTES + (1 << 20)))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

/// Streams a source archive.
async fn archive(
    backend: &Backend,
    request: Request<FetchSourceRequest>,
) -> Result<Response<BoxStream<'static, Result<Chunk, Status>>>, Status> {
    let digest = request
        .get_ref()
        .digest
        .parse()
        .map_err(|error: NotADigest| Status::invalid_argument(error.to_string()))?;
    let gone = |error| {
        Status::not_found(format!("the coordinator does not have these sources, or no longer: {error}"))
    };
    let file = tokio::fs::File::open(backend.sources.path(digest)).await.map_err(gone)?;
    let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES).map_ok(|data| Chunk { data });
    Ok(Response::new(guard::caller(&request)?.until_dismissed(chunks.err_into())))
}

impl Caller {
    /// Cuts a stream short with an error, so that nobody takes the part for the whole.
    fn until_dismissed<T: Send + 'static>(
        self,
        items: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Status>> {
        let dismissed = self.dismissed.clone();
        let notice = async move {
            self.dismissed
                .is_cancelled()
                .then(|| Err(Status::unavailable("the coordinator has ended this stream")))
        };
        items
            .take_until(dismissed.cancelled_owned())
            .chain(stream::once(notice).filter_map(std::future::ready))
            .boxed()
    }
}

impl From<DriverError> for Status {
    fn from(error: DriverError) -> Self {
        let message = error.to_string();
        match error {
            DriverError::Stopped => Self::unavailable(message),
            DriverError::Refused(Refusal::NameTaken(_)) => Self::already_exists(message),
            DriverError::Refused(Refusal::NoSuchAgent(_)) => Self::not_found(message),
            DriverError::Refused(_) => Self::failed_precondition(message),
        }
    }
}

impl From<FarmError> for Status {
    fn from(error: FarmError) -> Self {
        let message = error.to_string();
        match error {
            FarmError::Driver(error) => error.into(),
            FarmError::NotFound(_) | FarmError::Store(StoreError::NoLongerKept | StoreError::RunRemoved) => {
                Self::not_found(message)
            }
            FarmError::Invalid(_) | FarmError::Plan(PlanError::Sweep(_)) => Self::invalid_argument(message),
            FarmError::Store(_) | FarmError::Plan(_) | FarmError::Bug(_) => Self::internal(message),
        }
    }
}
