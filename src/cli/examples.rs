//! The examples in `--help`. Each is shown under the command that it starts with, and a test parses them all.

/// What follows `outstation`, and after `#` what it does.
const EXAMPLES: &str = r#"
run backup.yaml  # Run a file on this machine, with no set-up
run patch --group north --param version=2.2  # Run a workflow on a group, and follow it
run patch --target store-12 --plan  # See what it would do
run --script check.sh --target store-12  # Send a script, and run it once
runs --target store-12  # List the runs that concern one shop
show 3f2a  # Show the run whose id starts with these digits
show 3f2a --json  # The same, for a script
wait 3f2a --timeout 10m  # Exit with 0 if it completes, 1 if it does not, and 4 if it still runs by then
why 3f2a  # See what a run waits for
why store-12  # See what all work on a target waits for
logs 3f2a --follow  # Print a run's output as it comes
cancel 3f2a  # Cancel a run, also at a site that hears of it only later
retry 3f2a  # Repeat all that failed in a run, or one assignment
pause 3f2a  # Hold a run until `resume`
resume 3f2a  # Let it go on
advance 3f2a  # Skip the soak, or the wait for a silent site
approve 9c41  # Say yes to a question that `approvals` lists
reject 9c41  # Say no to it

apply patch.yaml  # Apply one file
apply fleet/ --dry-run  # Check all the manifests in a folder, and see what would change
import targets shops.csv  # Define a target for each row
get targets  # List all of a kind
get workflow patch > patch.yaml  # Write one as a manifest, to edit and apply again
delete schedule nightly  # Remove a definition
delete artifact firmware:2.0  # Remove one version of an artifact
disable target store-12  # Hold all work on a shop and its tills
disable step patch/install  # Hold one step, also in runs that have started
enable target store-12  # Let the held work go on
secret set till-password --site store-12 store-13 < password.txt  # Give two sites a value
secret delete till-password --site store-13  # Take it from one of them
artifact push firmware:2.1 firmware.bin  # Store a file, for tasks that list it under `artifacts`
artifact get firmware:latest firmware.bin  # Write the version that was pushed last to a file
bundle export --for ship-7 /media/stick/out  # At the hub: write all that the ship lacks
bundle export --for hub /media/stick/back --logs 3f2a  # On the ship: send results back, with a run's output
bundle import /media/stick/out  # Take in what was carried here

token add prometheus --read-only  # Print a token for the metrics
token delete prometheus  # End it
agent --http 127.0.0.1:7480  # Also serve the console

service show share  # See who holds it, and who has
service move share --to till-2  # Hand it on, before work on its holder
scaleset show workers  # See the instances, their zones and their health
scaleset scale workers 2 --plan  # See who would go, and why
scaleset scale workers 8  # Set the capacity
scaleset add workers --zone 2 --param size=large  # Add a member of its own kind to a flexible set
scaleset remove workers 7  # Delete the instance workers-7
scaleset protect workers 7 scale-in  # Keep it through any scale-in
scaleset upgrade workers --instance 7  # Try the latest model on one instance
scaleset reimage workers --instance 7  # Make it anew
scaleset deallocate workers  # Stop them all
scaleset start workers  # Start them again
scaleset resume workers  # Go on with an upgrade that has halted
scaleset logs workers 7  # Print the output of workers-7
scaleset hold -- ./convert.sh order-17  # Inside an instance: finish this before any scale-in
lease exec backup -- ./backup.sh  # Run a command on one node of the site at a time
lease acquire backup --ttl 30s  # Take a lease that you renew yourself
lease renew backup --id 6f1c2a9e-4b7d-4e0a-9c35-d2f8a1b7c640  # Keep it, with the id that `acquire` printed
lease change backup --id 6f1c2a9e-4b7d-4e0a-9c35-d2f8a1b7c640 --to "$(uuidgen)"  # Hand it on under a new id
lease release backup --id 6f1c2a9e-4b7d-4e0a-9c35-d2f8a1b7c640  # Give it back
lease break backup --period 10s  # Take it from a holder that is stuck
site remove till-3  # Give a dead node's vote to another
site recover --without till-1 till-2 --confirm-powered-off  # Go on after two of three voters are lost

user add ana --role approver --site store-12 --out ana.json  # She then runs `outstation --credential ana.json approvals`
user revoke ana  # End her credential and her connections
audit --user ana --since 7d  # See what one person did in the last week
audit --action approve --site store-12 --json  # List one site's approvals, for a script

demo  # It needs no set-up, and leaves nothing behind
init --name hub --listen 0.0.0.0:7400 --advertise hub.example.com:7400  # Start a fleet that sites can dial
invite edge-12 --site store-12  # Print a token for a shop's node
invite laptop --role relay --site store-12 --site store-13  # The same, for a node that carries two sites' data
invite edge-12b --replaces edge-12  # Replace a dead node
invite --from nodes.csv > tokens.csv  # Invite a node for each row
invite ship-7 --site ship-7 --by-files  # Invite a node that never connects
join "$TOKEN"  # Join as a node that only dials out
join "$TOKEN" --listen 0.0.0.0:7400  # Join a site of several nodes
join "$TOKEN" --request /media/stick/request  # Join by files: first this, and `admit` at the hub
join "$TOKEN" --grant /media/stick/grant  # And then this
admit /media/stick/request /media/stick/grant  # Answer a request, for `join --grant`
revoke edge-12  # Shut a stolen node out
agent  # Run the node until Ctrl-C
agent --log-format json --log-level debug  # Log every job, for a collector
agent install  # As root, after `init` or `join`: start the agent now and at each boot
agent install --print  # See the unit first
backup /mnt/safe/hub.backup  # Back this node up while it runs
restore /mnt/safe/hub.backup  # On a new box, before its agent starts
restore /mnt/safe/hub.backup --replace  # Set aside the node that is here
rejoin "$TOKEN"  # On a box that was cloned, with a token for a new name
sync  # Bring this node and its peers up to date
sync --peer hub --timeout 10m  # Wait longer, on a slow link

ask "Empty the old till?" --approve-label Empty --reject-label Keep  # In a script, before it exits with 0

completions bash > ~/.local/share/bash-completion/completions/outstation  # For bash
completions zsh > ~/.zfunc/_outstation  # For zsh, with that folder in fpath
completions fish > ~/.config/fish/completions/outstation.fish  # For fish
schema > manifest.schema.json  # Then start a manifest with `# yaml-language-server: $schema=manifest.schema.json`
"#;

/// Each as its command line and its purpose.
pub fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXAMPLES.lines().filter_map(|line| line.split_once("  # "))
}
