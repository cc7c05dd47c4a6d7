//! The commands that a job runs.

use clap::Args;

use super::failure::Outcome;
use super::output::{plain_json, say};
use crate::model::job::Question;
use crate::runner::inside;

pub fn context() -> Outcome {
    say(plain_json(&inside::context()?));
    Ok(())
}

#[derive(Args)]
pub struct Ask {
    /// What the person is asked
    message: String,
    /// The word for yes [default: Approve]
    #[arg(long, value_name = "LABEL")]
    approve_label: Option<String>,
    /// The word for no [default: Reject]
    #[arg(long, value_name = "LABEL")]
    reject_label: Option<String>,
}

impl Ask {
    pub fn execute(self) -> Outcome {
        Ok(inside::ask(Question::new(self.message, self.approve_label, self.reject_label))?)
    }
}
