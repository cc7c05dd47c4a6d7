//! Inputs of uneven shapes, the same for each run of the benchmark.

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use crate::graphs::Graph;

/// A till for each of `size`, of the edge. A fifth are in `shop-0`, and the other shops differ in size and depth.
/// Each shop has a `district` that it shares with a few others.
pub fn tree(size: usize, edition: usize) -> String {
    let (mut random, shops) = (StdRng::seed_from_u64(size as u64), size / 40 + 2);
    let mut text = "name,type,parent,node,district,address,edition\n".to_owned();
    for shop in 0..shops {
        text +=
            &format!("shop-{shop},shop,,edge,district-{},,\naisle-{shop},aisle,shop-{shop},,,,\n", shop / 3);
    }
    for till in 0..size {
        let most = random.random_range(1..shops);
        let shop = if till % 5 == 0 { 0 } else { random.random_range(1..=most) };
        let parent = if random.random_bool(0.3) { "aisle" } else { "shop" };
        text += &format!("till-{till},till,{parent}-{shop},,,till-{till}.local,{edition}\n");
    }
    text
}

/// A group for each district of the `tree`.
pub fn districts(size: usize) -> String {
    documents(size / 120 + 1, |n| {
        format!("kind: group, name: district-{n}, select: {{type: shop, district: district-{n}}}")
    })
}

pub fn documents(count: usize, fields: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| format!("---\n{{{}}}\n", fields(n))).collect()
}

/// An irregular graph, each of whose steps prints a line.
pub fn chatty(steps: usize, name: &str) -> String {
    Graph::irregular(steps).manifest(name).replace("[/bin/true]", "[/bin/echo, a step has something to say]")
}

pub fn noise(bytes: usize, seed: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    StdRng::seed_from_u64(seed as u64).fill_bytes(&mut noise);
    noise
}
