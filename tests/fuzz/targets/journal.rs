#![no_main]

mod extremes;

libfuzzer_sys::fuzz_target!(init: drop(outstation_fuzz::sow("journal")), |input: &[u8]| outstation_fuzz::check("journal", input));
