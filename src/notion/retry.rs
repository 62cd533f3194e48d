//! When a call that failed is made again.

use std::time::Duration;

use tokio::time::Instant;

use crate::chat::Failure;

const QUICK_RETRIES: u32 = 3;
/// A longer `Retry-After` is reported to the user, who would otherwise watch nothing happen.
const MAX_QUICK_PAUSE: Duration = Duration::from_secs(20);
/// No pause ends later than this after the first failure.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_BACKOFF: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// A few times, for a call that changes nothing.
    Briefly,
    /// Only while Notion limits requests, which shows that the call had no effect.
    WhileLimited,
    /// After any passing fault, for a call that is safe to repeat and that a turn depends on.
    Patiently,
}

impl Retry {
    pub async fn run<T, Call>(self, call: impl Fn() -> Call) -> Result<T, Failure>
    where
        Call: Future<Output = Result<T, Failure>>,
    {
        let mut first_failure = None;
        let mut retries = 0;
        loop {
            let failure = match call().await {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            tokio::time::sleep(self.pause(&failure, retries, waited).ok_or(failure)?).await;
            retries += 1;
        }
    }

    fn pause(self, failure: &Failure, retries: u32, waited: Duration) -> Option<Duration> {
        let backoff = Duration::from_millis(250 << retries.min(8)).min(MAX_BACKOFF);
        let pause = match failure {
            Failure::RateLimited { seconds: Some(seconds) } => {
                Duration::from_secs(*seconds).max(backoff)
            }
            Failure::RateLimited { seconds: None } => backoff,
            Failure::Offline { .. } | Failure::Unavailable { .. } if self != Self::WhileLimited => {
                backoff
            }
            _ => return None,
        };
        let is_worth_it = match self {
            Self::Briefly => retries < QUICK_RETRIES && pause <= MAX_QUICK_PAUSE,
            Self::WhileLimited | Self::Patiently => waited.saturating_add(pause) <= PATIENCE,
        };
        is_worth_it.then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn patience_lasts_a_minute_obeys_notion_and_ends(
            seconds in prop::option::of(0..=120_u64),
            is_limit in any::<bool>(),
        ) {
            let gateway = Failure::Unavailable { detail: "HTTP 502".into() };
            let failure = if is_limit { Failure::RateLimited { seconds } } else { gateway };
            let mut waited = Duration::ZERO;
            let mut retries = 0;
            while let Some(pause) = Retry::Patiently.pause(&failure, retries, waited) {
                prop_assert!(!is_limit || pause.as_secs() >= seconds.unwrap_or(0));
                waited += pause;
                retries += 1;
            }
            prop_assert!((Duration::from_secs(60)..=PATIENCE).contains(&waited));
            let repeats_a_write = Retry::WhileLimited.pause(&failure, 0, Duration::ZERO).is_some();
            prop_assert_eq!(repeats_a_write, is_limit);
        }
    }
}
