//! What an agent reports. `--json` prints these as they are, so their fields are only ever added to.

/// Declares views, whose fields are all public and all serialized.
macro_rules! views {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            pub struct $name { $($(#[$meta])* pub $field: $type,)* }
        )*
    };
}

mod definitions;
mod files;
mod fleet;
mod people;
mod runs;
mod site;

pub use self::definitions::*;
pub use self::files::*;
pub use self::fleet::*;
pub use self::people::*;
pub use self::runs::*;
pub use self::site::*;
pub use crate::engine::alarm::Alarm;
pub use crate::engine::catalog::{Applied, Change};
pub use crate::engine::scaleset::view::SetView;
pub use crate::engine::tasking::{RunState, State};

/// The word that JSON has for a variant.
pub fn word(variant: impl serde::Serialize) -> String {
    if let Ok(serde_json::Value::String(word)) = serde_json::to_value(variant) { word } else { String::new() }
}
