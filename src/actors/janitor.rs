//! Removes the working folders and logs of runs that have been forgotten.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::shared::Shared;

/// The folders are listed before the engine is asked, so that of a new run is never among them.
fn tidy(shared: &Shared) -> anyhow::Result<()> {
    let mut runs = shared.jobs.runs();
    let forgotten = shared.blocking_call(move |node| {
        runs.retain(|run| !node.uses_folder_of(*run));
        runs
    })?;
    for run in forgotten {
        if let Err(error) = shared.jobs.remove(run) {
            tracing::warn!("cannot remove what run {run} left: {error}");
        }
    }
    Ok(())
}

pub async fn work(shared: Arc<Shared>, called: Arc<Notify>) {
    loop {
        called.notified().await;
        let shared = Arc::clone(&shared);
        let _ = spawn_blocking(move || tidy(&shared)).await;
    }
}
