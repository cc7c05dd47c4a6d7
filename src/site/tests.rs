//! openraft's own checks of a log and a state machine.

use futures_util::FutureExt;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

use super::*;

impl Default for Seat {
    fn default() -> Self {
        Self { key: PublicKey::default(), name: Name::fixed("any"), since: Fence::default() }
    }
}

/// At each write, it checks that a restart would find the log as it is in memory.
#[derive(Default)]
struct Journal {
    image: Rc<RefCell<Image>>,
    writes: RefCell<Vec<LogWrite>>,
}

impl Host for Journal {
    fn write(&self, write: LogWrite) -> LocalBoxFuture<'static, Option<u64>> {
        let mut writes = self.writes.borrow_mut();
        writes.push(write);
        let log = |image: &Image| serde_json::to_string(&(&image.entries, image.vote, image.purged)).unwrap();
        assert_eq!(log(&Image::from_writes(&writes).unwrap()), log(&self.image.borrow()));
        std::future::ready(Some(writes.len() as u64)).boxed_local()
    }

    fn call(&self, _: PublicKey, _: Vec<u8>) -> LocalBoxFuture<'static, Option<Vec<u8>>> {
        unreachable!("storage calls no mate")
    }

    fn now(&self) -> Now {
        unreachable!("storage reads no clock")
    }
}

struct Empty;

impl StoreBuilder<Types, Disk, Machine> for Empty {
    async fn build(&self) -> Result<((), Disk, Machine), StorageError<Types>> {
        let journal = Journal::default();
        let disk = Disk { image: Rc::clone(&journal.image), writes: Rc::default(), host: Rc::new(journal) };
        Ok(((), disk.clone(), Machine::new(disk, watch::Sender::default())))
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_and_the_state_keep_openrafts_contract() {
    tokio::task::LocalSet::new().run_until(Suite::test_all(Empty)).await.unwrap();
}
