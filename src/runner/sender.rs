//! The agent's way of writing to its runner, from any thread and without waiting.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};

use super::framing::encode;
use super::protocol::{MESSAGE_BYTES, ToRunner};
use super::socket::send_some;

/// What may wait for a runner that does not read. Past it the connection is cut, and the agent attaches again.
const UNSENT_BYTES: usize = 2 * MESSAGE_BYTES;

#[derive(Clone)]
pub struct Sender(Arc<Shared>);

struct Shared {
    socket: Arc<UnixStream>,
    /// While it is not empty, one thread is draining it.
    unsent: Mutex<Vec<u8>>,
}

impl Sender {
    pub(super) fn new(socket: Arc<UnixStream>) -> Self {
        Self(Arc::new(Shared { socket, unsent: Mutex::default() }))
    }

    /// Writes straight to the socket, and leaves what does not fit to a thread. Order is kept. A dead connection
    /// is ignored, since the `Receiver` reports it.
    pub fn send(&self, messages: &[ToRunner]) {
        let mut unsent = self.unsent();
        let draining = !unsent.is_empty();
        let encoded = messages.iter().try_for_each(|message| encode(message, &mut unsent));
        if encoded.is_err() || unsent.len() > UNSENT_BYTES {
            self.cut();
        }
        if draining {
            return;
        }
        send_some(&self.0.socket, &mut unsent);
        if !unsent.is_empty() {
            let sender = self.clone();
            if std::thread::Builder::new().spawn(move || sender.drain()).is_err() {
                self.cut();
                unsent.clear();
            }
        }
    }

    fn drain(&self) {
        loop {
            // An interrupted wait costs only an early try.
            let _ = poll(&mut [PollFd::new(&self.0.socket, PollFlags::OUT)], None);
            let mut unsent = self.unsent();
            send_some(&self.0.socket, &mut unsent);
            if unsent.is_empty() {
                return;
            }
        }
    }

    /// Used where a message would otherwise be lost unnoticed.
    fn cut(&self) {
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }

    fn unsent(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
