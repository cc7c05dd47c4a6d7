//! Every bound that users can meet, with its unit. docs/limits.md states them in prose.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const NAME_BYTES: usize = 128;
/// One manifest or CSV file.
pub const MANIFEST_BYTES: usize = 64 * MIB;
/// Lists and mappings inside one another.
pub const YAML_DEPTH: usize = 32;
/// Keys, scalars, lists and mappings in one document.
pub const YAML_NODES_PER_DOCUMENT: usize = 5_000_000;
/// What the aliases of one manifest stand for, as if written out.
pub const ALIAS_BYTES_PER_MANIFEST: usize = 64 * MIB;
/// Definitions in one `apply` or `import`.
pub const DOCUMENTS_PER_APPLY: usize = 500_000;
/// One entry under `files`.
pub const FILE_BYTES: usize = 16 * MIB;
/// All entries under `files` in one `apply`.
pub const FILE_BYTES_PER_APPLY: usize = 128 * MIB;
pub const FILES_PER_APPLY: usize = 10_000;
/// Files in one `apply`, counted again for each task, workflow and step that lists them.
pub const FILE_LISTINGS_PER_APPLY: usize = 1_000_000;
/// Rows in one `invite --from`.
pub const NODES_PER_INVITE: usize = 100_000;
/// The names of the sites that one relay carries, together. Its credential must fit a greeting.
pub const CARRIED_SITES_BYTES: usize = 12 * KIB;

pub const STEPS_PER_WORKFLOW: usize = 100_000;
/// Levels in a tree of targets, the root included.
pub const TARGET_DEPTH: usize = 1_000;
/// The names and values of one target's own properties, together.
pub const PROPERTY_BYTES_PER_TARGET: usize = 32 * KIB;
/// A command, argument, parameter or environment value. Linux refuses 128 KiB.
pub const VALUE_BYTES: usize = 96 * KIB;
/// An approval's message, or one of its labels.
pub const MESSAGE_BYTES: usize = 4 * KIB;
pub const ASSIGNMENTS_PER_RUN: usize = 1_000_000;
/// What one run's assignments wait for, counted after shared waits are merged.
pub const WAITS_PER_RUN: usize = 10_000_000;
/// The `key=value` lines of one job.
pub const OUTPUTS_BYTES: usize = 16 * KIB;
/// The end of a failed job's output, which travels with its result.
pub const TAIL_BYTES: usize = 2 * KIB;
/// A definition or a plan.
pub const BLOB_BYTES: usize = 64 * MIB;
pub const RECORD_BYTES: usize = 128 * KIB;
pub const ARTIFACT_BYTES: u64 = 32 * 1024 * MIB as u64;
/// Of one task or step.
pub const ARTIFACTS_PER_JOB: usize = 64;
/// A secret's value.
pub const SECRET_BYTES: usize = 64 * KIB;
pub const SECRETS_PER_JOB: usize = 64;
pub const SECRETS_PER_SITE: usize = 1_000;
/// A lease's ttl.
pub const TTL: std::ops::RangeInclusive<super::time::Period> =
    super::time::Period(200)..=super::time::Period::minutes(60);
pub const LEASES_PER_SITE: usize = 10_000;
pub const INSTANCES_PER_SET: u32 = 10_000;
/// It leaves room for an instance's id.
pub const SET_NAME_BYTES: usize = 100;
/// One `scaleset add` with its parameters, or the like.
pub const SET_ORDER_BYTES: usize = 16 * KIB;
/// The sites of a user who is not one of the whole fleet. The credential must fit a greeting.
pub const SITES_PER_USER: usize = 100;
/// One more ends the user's oldest.
pub const CONNECTIONS_PER_USER: usize = 32;
/// How many of its latest acts a node keeps for `audit`.
pub const ACTS_PER_HUB: usize = 100_000;
pub const ACTS_PER_NODE: usize = 10_000;
/// What an act says of its subject.
pub const ACT_TEXT_BYTES: usize = KIB;
pub const ITEMS_PER_PAGE: usize = 1_000;
pub const HTTP_CONNECTIONS: usize = 256;
/// Those of them that may hold a stream of events.
pub const HTTP_STREAMS: usize = 192;
/// What someone who has yet to sign in may send.
pub const SIGN_IN_BYTES: usize = 64 * KIB;
pub const HTTP_BODY_BYTES: usize = MIB;
/// Tokens at one node; and links and sessions there, of which one more ends the oldest.
pub const PASSES_PER_PERSON: usize = 100;
/// How long a one-time link to the console works, and how long a browser then stays signed in.
pub const LINK_TIME: super::time::Period = super::time::Period::minutes(15);
pub const SESSION_TIME: super::time::Period = super::time::Period::days(30);
