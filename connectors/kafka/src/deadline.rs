//! A limit on calls into librdkafka, some of which outwait their own timeout when a broker restarts.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaErrorCode as Code;

/// Blocks for `limit` at most. The call runs on a thread of its own, which is left behind if it is late.
pub(crate) fn within<T: Send + 'static>(
    limit: Duration,
    call: impl FnOnce() -> KafkaResult<T> + Send + 'static,
) -> KafkaResult<T> {
    within_unless(limit, || false, call)
}

/// The same, but it gives up sooner if `is_hopeless`.
pub(crate) fn within_unless<T: Send + 'static>(
    limit: Duration,
    is_hopeless: impl Fn() -> bool,
    call: impl FnOnce() -> KafkaResult<T> + Send + 'static,
) -> KafkaResult<T> {
    let (sender, answer) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || drop(sender.send(call())))
        .map_err(|_| KafkaError::Global(Code::CriticalSystemResource))?;
    let began = Instant::now();
    loop {
        match answer.recv_timeout(limit.min(Duration::from_millis(100))) {
            Ok(outcome) => return outcome,
            Err(mpsc::RecvTimeoutError::Timeout) if began.elapsed() < limit && !is_hopeless() => {}
            Err(_) => return Err(KafkaError::Global(Code::OperationTimedOut)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_times_out() {
        let (_release, held) = mpsc::channel::<()>();
        let late = within(Duration::from_millis(1), move || Ok(held.recv()));
        assert_eq!(late.unwrap_err().rdkafka_error_code(), Some(Code::OperationTimedOut));
        assert_eq!(within(Duration::from_secs(60), || Ok(7)).unwrap(), 7);
    }
}
