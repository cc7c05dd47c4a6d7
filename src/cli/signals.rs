//! Signals that a command handles itself.

use tokio::signal::unix::{SignalKind, signal};

/// Calls `action` on another thread at each of these signals, which then no longer end the process.
pub fn on_signals(kinds: &[SignalKind], action: impl Fn() + Send + 'static) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut signals =
        runtime.block_on(async { kinds.iter().map(|kind| signal(*kind)).collect::<Result<Vec<_>, _>>() })?;
    std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
        loop {
            runtime.block_on(futures_util::future::select_all(
                signals.iter_mut().map(|signal| Box::pin(signal.recv())),
            ));
            action();
        }
    })?;
    Ok(())
}

pub const STOP_SIGNALS: [SignalKind; 2] = [SignalKind::interrupt(), SignalKind::terminate()];
