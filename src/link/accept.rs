//! Taking connections from a listening socket.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};

/// After a failure, which lasts for as long as there are no descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// What `poll_accept` gives, for ever. It is asked only when the next is wanted, so `for_each_concurrent` bounds a server.
pub fn accepted<T>(
    mut poll_accept: impl FnMut(&mut Context) -> Poll<io::Result<T>>,
) -> impl Stream<Item = T> {
    stream::poll_fn(move |context| poll_accept(context).map(Result::ok).map(Some)).filter_map(|taken| async {
        if taken.is_none() {
            tokio::time::sleep(PAUSE).await;
        }
        taken
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_failure_costs_a_pause_and_ends_nothing() {
        let (mut tries, began) = (1.., tokio::time::Instant::now());
        let every_third = accepted(|_| {
            Poll::Ready(
                tries.next().filter(|it| it % 3 == 0).ok_or(io::Error::from_raw_os_error(libc::EMFILE)),
            )
        });
        assert_eq!(every_third.take(2).collect::<Vec<u32>>().await, [3, 6]);
        assert_eq!(began.elapsed(), 4 * PAUSE);
    }
}
