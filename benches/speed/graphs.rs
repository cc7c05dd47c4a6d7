//! The same graph of /bin/true steps as a manifest and as a makefile.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// For each step, the earlier steps that it needs.
pub struct Graph(pub Vec<Vec<usize>>);

impl Graph {
    pub fn chain(steps: usize) -> Self {
        Self((0..steps).map(|step| step.checked_sub(1).into_iter().collect()).collect())
    }

    pub fn fan_out(steps: usize) -> Self {
        Self(vec![Vec::new(); steps])
    }

    /// Each step needs up to three of the 50 before it.
    pub fn irregular(steps: usize) -> Self {
        let mut random = StdRng::seed_from_u64(steps as u64);
        let mut needs = |step: usize| -> Vec<usize> {
            (0..random.random_range(0..=3))
                .filter_map(|_| step.checked_sub(random.random_range(1..=50)))
                .collect()
        };
        Self((0..steps).map(&mut needs).collect())
    }

    fn needs(&self, step: usize, between: &str) -> String {
        self.0[step].iter().map(|need| format!("s{need}")).collect::<Vec<_>>().join(between)
    }

    pub fn manifest(&self, name: &str) -> String {
        let step = |step| {
            format!("  - {{name: s{step}, command: [/bin/true], needs: [{}]}}\n", self.needs(step, ", "))
        };
        format!("kind: workflow\nname: {name}\nsteps:\n{}", (0..self.0.len()).map(step).collect::<String>())
    }

    pub fn makefile(&self) -> String {
        let all = (0..self.0.len()).map(|step| format!("s{step}")).collect::<Vec<_>>().join(" ");
        let rule = |step| format!("s{step}: {}\n\t@/bin/true\n", self.needs(step, " "));
        format!(".PHONY: all {all}\nall: {all}\n{}", (0..self.0.len()).map(rule).collect::<String>())
    }
}
