//! The command line. Most commands only send admin messages and print views. The rest start a process of ours, or work
//! on the data folder itself.

mod agent;
mod artifacts;
mod audit;
mod bars;
mod bundles;
mod cargo;
mod console;
mod credential;
mod definitions;
mod demo;
mod destination;
mod doctor;
mod enrol;
mod examples;
mod failure;
mod file;
mod file_folder;
mod fleet;
mod help;
mod inside;
mod install;
mod instance;
mod invite;
mod leases;
mod logging;
mod logs;
mod output;
mod progress;
mod recovery;
mod run;
mod runs;
mod scaleset;
mod secrets;
mod services;
mod session;
mod signals;
mod site;
mod steer;
mod uplinks;
mod users;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use self::credential::{Place, Remote};
pub use self::examples::examples;
use self::failure::{Failure, Outcome};
pub use self::help::command;
use self::session::Session;
use crate::admin::messages::Control;
use crate::engine::Refusal;

/// Runs workflows at edge sites through link outages, and reconciles peer to peer.
#[derive(Parser)]
#[command(
    version,
    max_term_width = help::WIDTH,
    after_help = "\
Try it with no set-up:  outstation run workflow.yaml
Start a fleet:          outstation init --name hub --listen 0.0.0.0:7400 && outstation agent

Exit status: 0 done; 1 the run failed or was cancelled, or the operation was refused; 2 bad usage or a bad file; \
3 no agent reachable; 4 --timeout passed."
)]
struct Arguments {
    /// The node's folder [default: /var/lib/outstation for root, else ~/.local/state/outstation]
    #[arg(
        long,
        global = true,
        env = "OUTSTATION_DATA",
        value_name = "DIR",
        hide_env_values = true,
        help_heading = "Global options"
    )]
    data: Option<PathBuf>,
    /// Act as the user of this file from `user add`, over the network and with no data folder
    #[arg(
        long,
        global = true,
        env = "OUTSTATION_CREDENTIAL",
        value_name = "FILE",
        hide_env_values = true,
        help_heading = "Global options"
    )]
    credential: Option<PathBuf>,
    /// The node for --credential [default: the hub that made it]
    #[arg(
        long,
        global = true,
        env = "OUTSTATION_REMOTE",
        value_name = "[NODE@]HOST:PORT",
        hide_env_values = true,
        help_heading = "Global options"
    )]
    remote: Option<Place>,
    /// Print one JSON value, and nothing else
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a manifest file with no set-up, or a workflow, task or script in the fleet
    Run(run::Run),
    /// List runs, oldest first
    Runs(runs::Runs),
    /// Show a run and its assignments
    Show(runs::Show),
    /// Wait until a run has ended
    Wait(runs::Wait),
    /// Say what each unfinished assignment of a run, or on a target, waits for
    Why(runs::Why),
    /// Print the output of a run's or an assignment's jobs
    Logs(logs::Logs),
    /// End a run's jobs, and start no more
    Cancel(steer::OfRun),
    /// Repeat what failed or was cancelled, and what that held up
    Retry(steer::OfEither),
    /// Start nothing more of a run; its running jobs go on
    Pause(steer::OfRun),
    /// Let a paused run, or an aborted rollout, go on
    Resume(steer::OfRun),
    /// Release a rollout's next wave now
    Advance(steer::OfRun),
    /// List the questions that wait for a person
    Approvals,
    /// Complete an assignment that awaits approval
    Approve(steer::OfAssignment),
    /// Cancel an assignment that awaits approval, and all that depends on it
    Reject(steer::OfAssignment),

    /// Define targets, groups, tasks, workflows, schedules and services from manifests: all or nothing
    Apply(definitions::Apply),
    /// Define targets from a spreadsheet
    Import(definitions::Import),
    /// List definitions of a kind, or show one
    Get(definitions::Get),
    /// Remove a definition; runs that have started keep their version
    Delete(definitions::Delete),
    /// Let held work go on
    Enable(definitions::Switch),
    /// Hold all work that involves a definition
    Disable(definitions::Switch),
    /// Store, fetch and list large files that tasks use
    #[command(subcommand)]
    Artifact(artifacts::Artifact),
    /// Set, list and delete the passwords and keys that jobs use
    #[command(subcommand)]
    Secret(secrets::Secret),
    /// Sync with a node by carrying a file
    #[command(subcommand)]
    Bundle(bundles::Bundle),

    /// Show and move what runs on one node of a site at a time
    #[command(subcommand)]
    Service(services::Service),
    /// Show and steer pools of instances
    #[command(subcommand)]
    Scaleset(scaleset::ScaleSet),
    /// Take and give back exclusive rights within this site
    #[command(subcommand)]
    Lease(leases::Lease),
    /// Mend this site's voting group
    #[command(subcommand)]
    Site(site::Site),

    /// Give people roles, and list them
    #[command(subcommand)]
    User(users::User),
    /// Show who did what, where and when
    Audit(audit::Audit),

    /// Watch a small fleet of real nodes work through a cut link and a dead machine, in under a minute
    Demo(demo::Demo),
    /// Start a new fleet, with this node as its first hub
    Init(enrol::Init),
    /// Print a one-use token with which a node can join
    Invite(invite::Invite),
    /// Join a fleet with a token
    Join(enrol::Join),
    /// Answer the request of a node that joins by files
    Admit(invite::Admit),
    /// Take a node's or a user's rights away, for good
    Revoke(invite::Revoke),
    /// Run this node's agent in the foreground
    Agent(agent::Agent),
    /// Print a one-time link that signs a browser in to the console
    Console,
    /// Give out and take back tokens for the HTTP API and the metrics
    #[command(subcommand)]
    Token(console::Token),
    /// Show this node, its peers and its alarms
    Status,
    /// Check this node, and say how to mend what is wrong
    Doctor,
    /// List the nodes that this one knows
    Nodes,
    /// Dial at once, and return when this node and the peers it reached hold all that they should
    Sync(fleet::Sync),
    /// Declare this machine's clock right, although the node has recorded a later time
    TrustClock,
    /// Write this node, with its keys, to one file; its agent may be running
    Backup(recovery::Backup),
    /// Make the data folder from a backup
    Restore(recovery::Restore),
    /// Give a copied data folder an identity of its own, with a token
    Rejoin(enrol::Join),
    /// After a restore or a copy: go on from this folder's data, without waiting for a peer
    TrustData,

    /// Inside a job: print all that relates to its assignment, as JSON
    Context,
    /// Inside a job: say that it has not hung
    Heartbeat,
    /// Inside a job: have a person complete or cancel the assignment once the job has exited
    Ask(inside::Ask),

    /// Print a script with which a shell completes commands and options
    Completions(help::Completions),
    /// Print the JSON Schema with which an editor completes and checks manifests
    Schema,

    /// The process that owns jobs. An agent starts it.
    #[command(hide = true)]
    Runner,
    /// The process that becomes a job's user, and then its command.
    #[command(hide = true)]
    Become {
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

pub fn main() -> ExitCode {
    crate::runner::memory::configure();
    execute().and_then(|()| output::check_written()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn execute() -> Outcome {
    // A handover waits for the guard's start, which so builds no parser.
    if std::env::args_os().skip(1).eq(["guard"]) {
        return Err(Failure::Status(crate::runner::guard::run()?));
    }
    let matches = help::matches();
    let Arguments { data, credential, remote, json, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let usage = |message: &str, hint: &str| Err(Failure::Usage(Refusal::new(message).hint(hint)));
    let mut session = Session::new(data, json);
    // An option counts over a variable. A command must never go to another node than was meant.
    let [local, as_user, afar] = ["data", "credential", "remote"].map(|id| matches.value_source(id));
    match (as_user.max(afar), credential) {
        (wanted, _) if wanted.is_none() || wanted < local || command.names_no_node() => {}
        (wanted, _) if wanted == local => {
            return usage("both a data folder and a remote node are named", "give --data or --credential");
        }
        (_, None) => return usage("--remote needs a user's credential", "add --credential FILE"),
        (_, Some(_)) if command.is_local() => {
            return usage(
                "this command works on a node's own disk or processes, so it cannot be sent to a remote node",
                "run it on that machine, without --credential and OUTSTATION_CREDENTIAL",
            );
        }
        (_, Some(file)) => session.remote = Some(Remote::new(file, remote)?),
    }
    if command.is_local() && !matches!(command, Command::Lease(_)) {
        crate::runner::system::keep_files_private();
    }
    dispatch(command, &mut session)
}

impl Command {
    fn names_no_node(&self) -> bool {
        matches!(
            self,
            Self::Context
                | Self::Heartbeat
                | Self::Ask(_)
                | Self::Runner
                | Self::Become { .. }
                | Self::Completions(_)
                | Self::Schema
                | Self::Demo(_)
                | Self::Scaleset(scaleset::ScaleSet::Hold { .. } | scaleset::ScaleSet::Ack)
        )
    }

    fn is_local(&self) -> bool {
        match self {
            Self::Init(_) | Self::Join(_) | Self::Agent(_) | Self::Doctor => true,
            Self::Backup(_) | Self::Restore(_) | Self::Rejoin(_) => true,
            Self::Lease(lease) => matches!(lease, leases::Lease::Exec { .. }),
            Self::Run(run) => run.is_of_a_file(),
            _ => false,
        }
    }
}

fn dispatch(command: Command, session: &mut Session) -> Outcome {
    match command {
        Command::Run(run) => run.execute(session),
        Command::Runs(runs) => runs.execute(session),
        Command::Show(show) => show.execute(session),
        Command::Wait(wait) => wait.execute(session),
        Command::Why(why) => why.execute(session),
        Command::Logs(logs) => logs.execute(session),
        Command::Cancel(of) => steer::steer(session, of.run, Control::Cancel),
        Command::Retry(of) => steer::steer(session, of.id, Control::Retry),
        Command::Pause(of) => steer::steer(session, of.run, Control::Pause),
        Command::Resume(of) => steer::steer(session, of.run, Control::Resume),
        Command::Advance(of) => steer::steer(session, of.run, Control::Advance),
        Command::Approvals => steer::approvals(session),
        Command::Approve(of) => steer::steer(session, of.assignment, Control::Approve),
        Command::Reject(of) => steer::steer(session, of.assignment, Control::Reject),
        Command::Apply(apply) => apply.execute(session),
        Command::Import(import) => import.execute(session),
        Command::Get(get) => get.execute(session),
        Command::Delete(delete) => delete.execute(session),
        Command::Enable(switch) => switch.execute(session, true),
        Command::Disable(switch) => switch.execute(session, false),
        Command::Artifact(artifact) => artifact.execute(session),
        Command::Secret(secret) => secret.execute(session),
        Command::Bundle(bundle) => bundle.execute(session),
        Command::Scaleset(set) => set.execute(session),
        Command::Service(service) => service.execute(session),
        Command::Lease(lease) => lease.execute(session),
        Command::Site(site) => site.execute(session),
        Command::Become { command } => Err(crate::runner::user::run(&command).into()),
        Command::User(user) => user.execute(session),
        Command::Audit(audit) => audit.execute(session),
        Command::Demo(demo) => demo.execute(session),
        Command::Init(init) => init.execute(session),
        Command::Invite(invite) => invite.execute(session),
        Command::Join(join) => join.execute(session),
        Command::Admit(admit) => admit.execute(session),
        Command::Revoke(revoke) => revoke.execute(session),
        Command::Agent(agent) => agent.execute(session),
        Command::Console => console::console(session),
        Command::Token(token) => token.execute(session),
        Command::Status => fleet::status(session),
        Command::Doctor => doctor::doctor(session),
        Command::Nodes => fleet::nodes(session),
        Command::Sync(sync) => sync.execute(session),
        Command::TrustClock => fleet::trust_clock(session),
        Command::Backup(backup) => backup.execute(session),
        Command::Restore(restore) => restore.execute(session),
        Command::Rejoin(join) => recovery::rejoin(session, join),
        Command::TrustData => recovery::trust_data(session),
        Command::Context => inside::context(),
        Command::Heartbeat => Ok(crate::runner::inside::heartbeat()?),
        Command::Ask(ask) => ask.execute(),
        Command::Completions(completions) => completions.execute(),
        Command::Schema => definitions::schema(),
        Command::Runner => Ok(crate::runner::serve(&session.home.jobs())?),
    }
}
