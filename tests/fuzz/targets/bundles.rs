#![no_main]

mod extremes;

libfuzzer_sys::fuzz_target!(init: drop(outstation_fuzz::sow("bundles")), |input: &[u8]| outstation_fuzz::check("bundles", input));
