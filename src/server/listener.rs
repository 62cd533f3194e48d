//! Accepts HTTP connections, with bounds on how many there are and how long one may stay silent.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use hyper::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::intake::{Room, RoomShare};

/// A further one takes the place of the longest silent. Both listeners together leave room for
/// files under the usual limit of 1,024.
const MAX_CONNECTIONS: usize = 320;
/// Time enough for a connection that has just been made to send its request.
const PATIENCE: Duration = Duration::from_millis(500);
/// It also ends idle connections, so it is longer than proxies keep theirs: they must be the ones
/// to close.
const HEAD_TIMEOUT: Duration = Duration::from_secs(100);
const MAX_HEAD_BYTES: usize = 64 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Once `closing` is cancelled, each connection finishes its current reply. `tasks` holds them.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    closing: CancellationToken,
    tasks: TaskTracker,
) {
    let connections = Room::new(MAX_CONNECTIONS, PATIENCE);
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let share = Arc::new(connections.enter());
        if closing.run_until_cancelled(share.resize(1)).await.is_none() {
            return;
        }
        let evicted = share.evicted.clone();
        let conversation = converse(stream, router.clone(), share, closing.clone());
        tasks.spawn(async move {
            // Eviction comes first, so that no request is begun and then left unanswered.
            tokio::select! {
                biased;
                () = evicted.cancelled() => {}
                () = conversation => {}
            }
        });
    }
}

async fn converse(
    stream: TcpStream,
    router: Router,
    share: Arc<RoomShare>,
    closing: CancellationToken,
) {
    // The second part of a reply must not wait for the first to be acknowledged.
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let answer = service_fn(move |mut request: Request<Incoming>| {
        share.await_client();
        request.extensions_mut().insert(share.clone());
        let answering = router.call(request);
        let connection = share.clone();
        async move { Ok::<_, Infallible>(answering.await?.map(|body| Reply { body, connection })) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), answer);
    let mut connection = pin!(connection);
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// A response's body. When it is over, the next step on its connection is the client's.
struct Reply {
    body: axum::body::Body,
    connection: Arc<RoomShare>,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.connection.await_client();
    }
}
