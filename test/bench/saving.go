package main

import "fmt"

// saving compares the wiring of a port that is new to the saved state with that on a host which saves none.
func saving(b *bench) {
	const size, remote, target = 200, 2000, 1.05
	extra := 30 * b.rounds
	description := oneNetwork + localPorts(size+extra, "big") + members(size+extra, remote, "big") +
		"security_groups:\n  - id: big\n    rules:\n" + mixedRules(14)
	without := b.newPortHost(size, firewall+"[agent]\nsaved_state_max_age = 0\n", description)
	with := b.newPortHost(size, firewall, description)
	for n := range extra {
		inTurn(n, func() { without.addPort(n) }, func() { with.addPort(n) })
	}
	times := ratio(median(with.wall), median(without.wall))
	b.report(row{
		what: "one more port, with its state saved: wall time", ours: fmt.Sprintf("%s, %.3f× as long", short(median(with.wall)), times),
		peer: "not saved: " + short(median(without.wall)), target: fmt.Sprintf("under %v× as long", target), met: times < target,
	})
	b.report(row{what: "one more port, with its state saved: agent's CPU", ours: short(mean(with.agent)), peer: "not saved: " + short(mean(without.agent))})
}
