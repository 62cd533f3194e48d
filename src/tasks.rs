//! How code on the request thread takes a lock, and hands slow work to another OS thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere must not take every other thread's table with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs file or database work off the one OS thread that serves every request.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// Whether parsing or copying this much would hold other requests up for longer than a hop takes.
pub fn is_large(bytes: usize) -> bool {
    bytes > 64 << 10
}

/// For work that grows with `bytes`. A small piece is done on the spot.
pub async fn blocking_if_large<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_large(bytes) { blocking(work).await } else { work() }
}

/// Without a deadline, it never returns.
pub async fn sleep_until_some(deadline: Option<tokio::time::Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
