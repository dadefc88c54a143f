package main

import (
	"fmt"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const firewall = tunnelling + "[securitygroup]\nfirewall_driver = openvswitch\n"

// otherHost holds the members of remote groups.
const otherHost = "node2"

// tiers is the number of remote groups that the large group names besides itself, each with tierSize members.
const tiers, tierSize = 10, 20

// mixedRules returns a group's n rules. After the usual four, each twenty have nine for a port from a prefix,
// three for a port from anywhere, two for a range from a prefix, four for a port from a remote group, one for
// an IPv6 prefix, and one for egress.
func mixedRules(n int) string {
	rules := []string{
		"direction: egress", "direction: egress, ethertype: IPv6", "direction: ingress, remote_group_id: big", "direction: ingress, protocol: icmp",
	}
	for i := 0; len(rules) < n; i++ {
		direction, protocol, low := "ingress", []string{"tcp", "tcp", "udp"}[i%3], 1024+i*41
		high := low
		remote := fmt.Sprintf(", remote_ip_prefix: 198.19.%d.%d/28", i/8, i%8*32)
		switch kind := i % 20; {
		case kind < 9:
		case kind < 12:
			remote = ""
		case kind < 14:
			high += []int{9, 99, 999}[i%3]
		case kind < 18:
			remote = fmt.Sprint(", remote_group_id: tier", i/20%tiers)
		case kind < 19:
			remote = fmt.Sprintf(", remote_ip_prefix: \"2001:db8:%x::/48\"", i)
		default:
			direction = "egress"
		}
		rules = append(rules, fmt.Sprintf("direction: %s, protocol: %s, port_range_min: %d, port_range_max: %d%s", direction, protocol, low, high, remote))
	}
	var text strings.Builder
	for _, fields := range rules {
		text.WriteString(rule(fields))
	}
	return text.String()
}

func rule(fields string) string { return "    - {" + fields + "}\n" }

// members returns the items of n ports on the other host, numbered from first.
func members(first, n int, group string) string {
	var text strings.Builder
	for p := port(first); p < port(first+n); p++ {
		text.WriteString(p.line(otherHost, group))
	}
	return text.String()
}

func (b *bench) startFirewall(description string, ports int) *host {
	h := b.newHost(b.agent, firewall)
	h.Write("network.yaml", description)
	h.plug(ports)
	took := h.start()
	h.awaitActive(ports)
	h.Control().AwaitStatus("the agent to have no problem", func(s control.Status) bool { return s.State == control.Ready })
	progress("%d ports: %d flows on br-int, in sync after %s", ports, h.count(), short(took))
	return h
}

// edit gives the agent a new description, and returns the flows written for it, by the agent's account or
// by the switch's, whichever is more.
func (h *host) edit(description string) int {
	counted := func() int {
		added, deleted := h.Control().Written()
		return int(added + deleted)
	}
	h.b.awaitQuiet(h.Agent)
	before := counted()
	seen := h.written(func() {
		h.Write("network.yaml", description)
		testlab.Eventually(h.b, "the edit to change a flow", func() bool { return counted() > before })
		h.b.awaitQuiet(h.Agent, h.Vswitchd)
	})
	if seen == 0 {
		h.b.Fatalf("the agent counts flows written, but the switch shows none")
	}
	return max(seen, counted()-before)
}

func firewallRules(b *bench) {
	const ports, rules, flowTarget, ruleTarget = 400, 1000, 25_000, 10
	description, groups := oneNetwork+localPorts(ports, "big"), "security_groups:\n"
	for tier := range tiers {
		description += members(ports+tier*tierSize, tierSize, fmt.Sprint("tier", tier))
		groups += fmt.Sprintf("  - {id: tier%d}\n", tier)
	}
	description += groups + "  - id: big\n    rules:\n" + mixedRules(rules)
	h := b.startFirewall(description, ports)
	flows := h.count()
	b.report(row{"400 ports in a group of 1,000 rules: flows on br-int", fmt.Sprint(flows), "", "at most 25,000", flows <= flowTarget})

	for _, more := range []struct{ what, fields string }{
		{"a port from anywhere", "port_range_min: 80, port_range_max: 80"},
		{"a port from a new prefix", "port_range_min: 22, port_range_max: 22, remote_ip_prefix: 192.0.2.0/24"},
		{"a range from a new prefix", "port_range_min: 60000, port_range_max: 60099, remote_ip_prefix: 203.0.113.0/24"},
		{"a port from a remote group", "port_range_min: 443, port_range_max: 443, remote_group_id: tier0"},
	} {
		description += rule("direction: ingress, protocol: tcp, " + more.fields)
		n := h.edit(description)
		b.report(row{"one more rule there, " + more.what + ": flows written", fmt.Sprint(n), "", fmt.Sprint("at most ", ruleTarget), n <= ruleTarget})
	}
}

func firewallMembers(b *bench) {
	groups := "security_groups:\n  - {id: clients}\n  - id: servers\n    rules:\n" + rule("direction: egress") +
		rule("direction: ingress, protocol: tcp, port_range_min: 443, port_range_max: 443, remote_group_id: clients") +
		rule("direction: ingress, protocol: udp, port_range_min: 5000, port_range_max: 5099, remote_group_id: clients") +
		rule("direction: ingress, protocol: icmp, remote_group_id: clients")
	written := func(ports, size int) int {
		describe := func(n int) string {
			return oneNetwork + localPorts(ports, "servers") + members(ports, n, "clients") + groups
		}
		h := b.startFirewall(describe(size), ports)
		defer h.remove()
		return h.edit(describe(size + 1))
	}
	small, large := written(10, 20), written(400, 2000)
	b.report(row{
		"one more member in a remote group of 2,000, 400 ports: flows written", fmt.Sprint(large),
		fmt.Sprint("group of 20, 10 ports: ", small), "does not grow", large <= small,
	})
}
