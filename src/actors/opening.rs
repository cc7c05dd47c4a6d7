//! Opening a node's store, whatever has happened to it.

use super::Mode;
use crate::home::{Aside, Home};
use crate::store::{self, Fold, Maker, Reader, StoreError, Writer};

/// A damaged journal is cut back to what is sound, and then counts as an old copy of the folder.
pub fn open_store<F: Fold>(
    home: &Home,
    maker: &Maker,
    mode: Mode,
    new_fold: impl Fn(Reader) -> F,
) -> anyhow::Result<(F, Reader, Writer)> {
    let opened = match store::open(home.path(), maker, &new_fold) {
        // No peer could say which steps have run.
        Err(damage @ StoreError::Damaged { .. }) if mode == Mode::Embedded => {
            anyhow::bail!("{damage}, so this run cannot be resumed; --fresh starts it again")
        }
        Err(damage @ StoreError::Damaged { .. }) => {
            home.mark_set_back()?;
            let aside = home.make_aside(Aside::Damaged)?;
            tracing::error!("{damage}; it is cut back to there, and the rest goes to {}", aside.display());
            if let Err(error) = store::salvage(home.path(), &aside) {
                // Only if it is empty.
                let _ = std::fs::remove_dir(aside);
                anyhow::bail!("{damage}, and cannot be set aside: {error}");
            }
            store::open(home.path(), maker, &new_fold)?
        }
        opened => opened?,
    };
    if opened.2.was_put_back() {
        home.mark_set_back()?;
    }
    Ok(opened)
}
