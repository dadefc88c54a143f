package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
)

const (
	populated = tunnelling + "l2_population = true\narp_responder = true\n[securitygroup]\nfirewall_driver = openvswitch\n"
	twoHosts  = "hosts:\n  - {name: " + testlab.HostName + ", tunnel_ip: " + testlab.LocalIP + "}\n  - {name: " + otherHost + ", tunnel_ip: 198.51.100.2}\n"
)

// removable is something that a host's description can have any number of.
type removable struct {
	what string
	size int
	// plugged is the number of interfaces on br-int throughout.
	plugged  int
	describe func(n int) string
	// whileStopped has the agent stopped for both changes, so that it removes stale flows at its start.
	whileStopped bool
}

var removables = []removable{
	{what: "a rule with 10,000 addresses", size: 10_000, plugged: 1, describe: withAddresses},
	{what: "the same, at a restart", size: 10_000, plugged: 1, describe: withAddresses, whileStopped: true},
	{what: "9,999 rules, which fill a group", size: 9_999, plugged: 1, describe: withRules},
	{what: "10,000 members of a remote group", size: 10_000, plugged: 1, describe: withMembers},
	{what: "10,000 remote ports", size: 10_000, plugged: 1, describe: withRemotePorts},
	{what: "500 local ports", size: 500, plugged: 501, describe: withLocalPorts},
	{what: "500 networks", size: 500, plugged: 501, describe: withNetworks},
	{what: "500 remote hosts", size: 500, plugged: 1, describe: withRemoteHosts},
}

// servers starts the list of groups, up to the further rules of the local ports' own.
const servers = "security_groups:\n  - {id: clients}\n  - id: servers\n    rules:\n    - {direction: egress}\n"

func repeat(n int, item func(p port) string) string {
	var text strings.Builder
	for p := port(1); p <= port(n); p++ {
		text.WriteString(item(p))
	}
	return text.String()
}

func withRules(n int) string {
	return oneNetwork + localPorts(1, "servers") + servers + repeat(n, func(p port) string {
		return rule(fmt.Sprintf("direction: ingress, protocol: tcp, port_range_min: %d, port_range_max: %[1]d", 2*p))
	})
}

func withAddresses(n int) string {
	if n == 0 {
		return withRules(0)
	}
	return withRules(0) + rule("direction: ingress, remote_address_group_id: many") +
		"address_groups:\n  - id: many\n    addresses:\n" + repeat(n, func(p port) string { return "    - " + p.ip() + "\n" })
}

// withMembers leaves the other host without a tunnel address, so that its ports are only members.
func withMembers(n int) string {
	return oneNetwork + localPorts(1, "servers") + members(1, n, "clients") + servers + rule("direction: ingress, remote_group_id: clients")
}

// withRemotePorts keeps one more on the other host, and so its tunnel.
func withRemotePorts(n int) string {
	return twoHosts + oneNetwork + localPorts(1, "servers") + members(1, 1+n, "clients") + servers
}

func withLocalPorts(n int) string { return oneNetwork + localPorts(1+n, "servers") + servers }

// withNetworks gives each network a port.
func withNetworks(n int) string {
	networks := repeat(n, func(p port) string {
		return fmt.Sprintf("  - {id: net%d, network_type: vxlan, segmentation_id: %d}\n", p, 100+p)
	})
	ports := repeat(n, func(p port) string {
		return strings.Replace(p.line(testlab.HostName, "servers"), "network_id: net", fmt.Sprint("network_id: net", int(p)), 1)
	})
	return strings.Replace(oneNetwork, "ports:", networks+"ports:", 1) + localPorts(1, "servers") + ports + servers
}

func withRemoteHosts(n int) string {
	hosts := repeat(n, func(p port) string {
		return fmt.Sprintf("  - {name: far%d, tunnel_ip: 198.19.%d.%d}\n", p, p/250, 1+p%250)
	})
	ports := repeat(n, func(p port) string { return p.line(fmt.Sprint("far", int(p))) })
	return twoHosts + hosts + oneNetwork + localPorts(1, "servers") + ports + servers
}

func removal(b *bench) {
	const target = 2
	for _, r := range removables {
		adding, removing := r.measure(b)
		times := ratio(removing, adding)
		b.report(row{
			"removing " + r.what + ": switch's CPU", fmt.Sprintf("%s, %.2f× as long", short(removing), times),
			"adding: " + short(adding), fmt.Sprintf("at most %d× as long", target), times <= target,
		})
	}
}

func (r removable) measure(b *bench) (adding, removing time.Duration) {
	h := b.newHost(b.agent, populated)
	defer h.remove()
	h.Write("network.yaml", r.describe(0))
	h.plug(r.plugged)
	h.Start()
	h.awaitActive(1)
	h.settle()

	var additions, removals []time.Duration
	for range min(b.rounds, 3) {
		additions = append(additions, r.change(h, r.size))
		removals = append(removals, r.change(h, 0))
	}
	progress("%s: adding %s, removing %s", r.what, short(median(additions)), short(median(removals)))
	return median(additions), median(removals)
}

// change gives the host n of them, and returns the CPU time of ovs-vswitchd until all is quiet again.
func (r removable) change(h *host, n int) time.Duration {
	b := h.b
	description := r.describe(n)
	written := h.writtenSoFar()
	if r.whileStopped {
		b.stop(h.Agent)
		written = 0
	}
	before := b.cpu(h.Vswitchd)
	h.Write("network.yaml", description)
	if r.whileStopped {
		h.Start()
	}
	testlab.Within(b, 3*testlab.Patience, "the change to be written", func() bool { return h.writtenSoFar() >= written+r.size })
	h.awaitActive(min(1+n, r.plugged))
	h.settle()
	return b.cpu(h.Vswitchd) - before
}

// writtenSoFar counts adds and deletes together.
func (h *host) writtenSoFar() int {
	added, deleted := h.Control().Written()
	return int(added + deleted)
}

// settle waits until the switch has applied its database and freed what it has removed.
func (h *host) settle() {
	h.Control().AwaitStatus("the agent to have no problem", func(s control.Status) bool { return s.State == control.Ready })
	testlab.Within(h.b, 3*testlab.Patience, "the switch to apply its database", func() bool {
		applied, wanted, _ := strings.Cut(h.Vsctl("get", "Open_vSwitch", ".", "cur_cfg", "next_cfg"), "\n")
		return applied == wanted
	})
	h.Appctl("revalidator/wait")
	h.b.awaitQuiet(h.Agent, h.Vswitchd)
}
