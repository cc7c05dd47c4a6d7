#!/usr/bin/env bash
# Judges a soak by its record of effects, on standard input. Each line has a time, and then one of these:
#
#   start|tick|end|fail RUN STEP TARGET ATTEMPT NODE    a job; each step needs all of the one before it
#   hold LEASE FENCE NODE PROCESS                       the holder of a lease, or an instance, acts
#   busy LEASE NODE                                     a new holder finds the last one's tree alive
#   ack RUN TILLS                                       `run` has printed this id
#   kill NODE                                           just before and after a kill that may cost jobs their results
#   fault KIND ...                                      any fault
#   memory NODE ROLE PROCESS KB
#   stray ...                                           a process that should be gone, or a zombie
set -euo pipefail

awk '
  function wrong(what, line) { if (told[what]++ < 5) print "FAILED: " what ": " line; failed = 1 }
  function least(process, from, to,    low, i) {
    for (i = int(from) + 1; i <= to; i++) if (!low || kb[process, i] < low) low = kb[process, i]
    return low
  }

  $2 ~ /^(start|tick|end|fail)$/ {
    step = $3 " " $4; assignment = step " " $5
    if ($2 == "start") {
      jobs++
      if ($6 <= attempt[assignment]) wrong("an attempt started twice", $0)
      # Step 3 is also killed when its node cannot renew its lease.
      excused = kills[$7] > kills_before[assignment] || outcome[assignment] == "fail" || ($4 == 3 && !outcome[assignment])
      if (attempt[assignment] && !excused) wrong("a job ran again, although its result could not be lost", $0)
      if (attempt[assignment] && outcome[assignment] != "fail") repeats++
      attempt[assignment] = $6; kills_before[assignment] = kills[$7]; outcome[assignment] = ""
      if (!(step in first)) first[step] = NR
    } else if ($6 != attempt[assignment]) {
      wrong("two jobs of an assignment overlap", $0)
    } else if ($2 != "tick") {
      outcome[assignment] = $2
    }
    if (($3 " " ($4 + 1)) in first) wrong("a step acts after the next has started", $0)
    if ($2 == "end" && !ended[assignment]++) ends[step]++
  }

  $2 == "hold" {
    holder = $5 " " $6
    if (holder != holding[$3]) {
      if (held[$3, holder]++) wrong("two holders of a lease overlap", $0)
      else if ($3 in fence && ($4 < fence[$3] || ($4 == fence[$3] && $5 != at[$3]))) wrong("a fence did not rise", $0)
      spells[$3 ~ /-share$/ ? "service" : $3 ~ /-ledger$/ ? "step" : "instance"]++
    }
    holding[$3] = holder; fence[$3] = $4; at[$3] = $5
  }

  $2 == "busy" { wrong("a holder started before the last was dead", $0) }
  $2 == "stray" { wrong("a stray process", $0) }
  $2 == "ack" { tills[$3] = $4; runs++ }
  $2 == "kill" { kills[$3]++ }
  $2 == "fault" { faults[$3]++ }
  $2 == "memory" { process = $3 " " $4 " " $5; kb[process, ++samples[process]] = $6 }

  END {
    if (!runs) wrong("nothing ran", "no run was acknowledged")
    for (run in tills) for (n = 1; n <= 4; n++) {
      if (ends[run " " n] != (n == 1 || n == 4 ? tills[run] : 1)) wrong("acknowledged work was lost", run " " n)
    }
    printf "Faults: %d partitions, %d kills, %d freezes.\n", faults["partition"], faults["kill"], faults["freeze"]
    printf "Work: %d runs, %d jobs, of which %d repeated one that a fault had cut short.\n", runs, jobs, repeats
    printf "Holders: %d of services, %d of the steps\047 leases, %d processes of instances.\n",
      spells["service"], spells["step"], spells["instance"]
    # Backlogs come and go, and a leak raises the floor. Less than ten minutes show only the warming up.
    for (process in samples) if ((n = samples[process]) >= 60) {
      middle = least(process, n / 3, 2 * n / 3); last = least(process, 2 * n / 3, n)
      split(process, name)
      printf "Memory of the %s at %s: %d kB, then %d kB.\n", name[2], name[1], middle, last | "sort"
      if (last > 1.1 * middle + 1024) wrong("memory grows", process)
    }
    exit failed
  }'
