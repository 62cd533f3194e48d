//! Accepts HTTP connections, with bounds on how many there are and how long one may stay silent.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Further ones wait in the kernel. Both listeners together leave room for files under the usual
/// limit of 1,024.
const MAX_CONNECTIONS: usize = 320;
/// It also ends idle connections, so it is longer than proxies keep theirs: they must be the ones
/// to close.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Once `closing` is cancelled, each connection finishes its current reply. `tasks` holds them.
pub async fn serve(
    listener: TcpListener,
    router: Router,
    closing: CancellationToken,
    tasks: TaskTracker,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async || {
        let place = places.clone().acquire_owned().await;
        let accepted = listener.accept().await;
        (place, accepted)
    };
    while let Some((place, accepted)) = closing.run_until_cancelled(accept()).await {
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        // The second part of a reply must not wait for the first to be acknowledged.
        let _ = stream.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        let closing = closing.clone();
        tasks.spawn(async move {
            let _place = place;
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
}
