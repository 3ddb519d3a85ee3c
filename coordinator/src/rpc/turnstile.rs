//! Makes reports wait for the driver as bytes. Decoded, they are seven times as large, and a whole fleet may send at once.

use std::sync::Arc;

use axum::{
    body::to_bytes,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use gpusweep_proto::MAX_REPORT_BYTES;
use tokio::sync::Semaphore;
use tonic::{Status, service::Routes};

const REPORT: &str = "/gpusweep.v1.Dispatch/Report";

/// The bytes of reports that may be past it: enough to fill the driver's next transactions. A larger report goes alone.
const ROOM: usize = 2 << 20;

/// What gRPC puts before a message.
const FRAME_BYTES: usize = 5;

pub(super) fn before(routes: Routes) -> Routes {
    routes.into_axum_router().route_layer(from_fn_with_state(Arc::new(Semaphore::new(ROOM)), admit)).into()
}

async fn admit(State(room): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    if request.uri().path() != REPORT {
        return next.run(request).await;
    }
    // Read first: an unread body would hold up its connection's heartbeats, and a slow sender everyone else.
    let (head, body) = request.into_parts();
    match to_bytes(body, FRAME_BYTES + MAX_REPORT_BYTES).await {
        Ok(bytes) => {
            let _turn = room.acquire_many(bytes.len().min(ROOM) as u32).await;
            next.run(Request::from_parts(head, bytes.into())).await
        }
        Err(error) => Status::unavailable(format!("cannot read the report: {error}")).into_http(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use axum::{Router, routing::post};
    use futures::future::join_all;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn reports_pass_as_far_as_there_is_room_and_all_in_the_end() {
        for (bytes, at_once) in [(100, 6), (ROOM / 2, 2), (ROOM + 1, 1)] {
            let counts = Arc::<[AtomicUsize; 2]>::default();
            let take = async move |State(counts): State<Arc<[AtomicUsize; 2]>>, request: Request| {
                let [inside, most] = &*counts;
                most.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::task::yield_now().await;
                inside.fetch_sub(1, SeqCst);
                assert_eq!(to_bytes(request.into_body(), bytes).await.unwrap().len(), bytes);
            };
            let routes =
                before(Router::new().route(REPORT, post(take)).with_state(Arc::clone(&counts)).into());
            let report = || http::Request::post(REPORT).body(axum::body::Body::from(vec![0; bytes])).unwrap();
            let answers = join_all((0..6).map(|_| routes.clone().oneshot(report()))).await;
            assert!(answers.iter().all(|answer| answer.as_ref().unwrap().status().is_success()));
            assert_eq!(counts[1].load(SeqCst), at_once);
        }
    }
}
