//! What `apply` does about a scale set, beyond storing it.

use crate::engine::{Known, Refusal};
use crate::model::definition::Definition;
use crate::model::edit::Namespace;
use crate::model::fault::Spot;
use crate::model::limits::SET_NAME_BYTES;
use crate::model::name::Name;
use crate::model::scaleset::ScaleSet;

/// An artifact that does not exist is left for `faults`.
pub(super) fn fill_in(known: &Known, set: &mut ScaleSet) {
    set.site.get_or_insert_with(|| known.me.seat.site.clone());
    for label in set.model.image.iter_mut().chain(&mut set.model.job.artifacts) {
        *label = known.pinned(label).unwrap_or_else(|_| label.clone());
    }
}

pub(super) fn always_active() -> Refusal {
    Refusal::new("a scale set is always active").hint("`outstation scaleset deallocate` stops its instances")
}

pub(super) fn faults(known: &Known, name: &Name, set: &ScaleSet) -> Vec<(Spot, Refusal)> {
    let missing = set.model.labels().filter_map(|label| known.pinned(label).err());
    let mut faults: Vec<_> = missing.map(|refusal| (Spot::Image, refusal)).collect();
    if name.as_str().len() > SET_NAME_BYTES {
        faults.push((
            Spot::Name,
            Refusal::new(format!("a scale set's name can be at most {SET_NAME_BYTES} bytes long")),
        ));
    }
    if let Some(Definition::Scaleset(old)) = known.defined(Namespace::Scaleset, name) {
        let changes = [
            (old.policy.mode != set.policy.mode, Spot::Mode, "mode"),
            (
                old.model.provider.is_some() != set.model.provider.is_some(),
                Spot::Name,
                "choice of `instance` or `provider`",
            ),
            (old.site != set.site, Spot::Site, "site"),
        ];
        faults.extend(changes.into_iter().filter(|(changed, ..)| *changed).map(|(_, spot, what)| {
            let refusal = Refusal::new(format!("a scale set's {what} is fixed when it is created"));
            (
                spot,
                refusal.hint(format!(
                    "keep it as it is, or run `outstation delete scaleset {}` first",
                    name.quoted()
                )),
            )
        }));
    }
    faults
}
