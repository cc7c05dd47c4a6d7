//! Each fuzz target on its seeds, so that none rots between campaigns.

#[path = "../fuzz/src/mod.rs"]
mod targets;

macro_rules! on_seeds {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            targets::sow(stringify!($name)).iter().for_each(|seed| targets::check(stringify!($name), seed));
        }
    )*};
}

on_seeds!(frames journal bundles tokens manifests events);
