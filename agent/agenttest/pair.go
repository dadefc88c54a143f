package agenttest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/l2agent/l2agent/extensions"
)

const (
	underlayBridge = "br-underlay"
	// wire is the port by which tunnelled frames leave a switch. The test carries them to the other.
	wire = "wire"
	// maxCrossings is far more than a chain of services needs.
	maxCrossings = 64
)

// cloud is what the hosts of a test have in common.
type cloud struct {
	hosts     []*Host
	bus       *Bus
	resources string
	// ports holds all that were ever plugged in, and homes the host of each, by id.
	ports []Port
	homes map[string]*Host
}

// StartPair is [Start] for two hosts, node1 and node2, that VXLAN tunnels join. Their addresses are 198.51.100.1 and
// 198.51.100.2, and the network "default" spans both. They share Options.Resources, and Options.Ports are on the first.
// Each has its own uplinks. For other tunnels, or l2population, set those options in Options.Config.
//
// A [Fate] follows a frame to both hosts.
func StartPair(t testing.TB, opts Options, definitions ...extensions.Definition) (first, second *Host) {
	t.Helper()
	opts.Config = "tunnel_types = vxlan\n" + opts.Config
	hosts := startCloud(t, 2, opts, definitions)
	return hosts[0], hosts[1]
}

func (c *cloud) paired() bool { return len(c.hosts) > 1 }

func (h *Host) number() int { return slices.Index(h.hosts, h) + 1 }

func (h *Host) name() string { return fmt.Sprint("node", h.number()) }

func (h *Host) tunnelIP() string { return fmt.Sprint("198.51.100.", h.number()) }

func (h *Host) underlayMAC() string { return fmt.Sprintf("02:00:00:01:00:%02x", h.number()) }

// describeHosts returns the description's hosts and its default network.
func (c *cloud) describeHosts() string {
	if !c.paired() {
		return fmt.Sprintf("networks: [{id: %s, network_type: local}]\n", defaultNetwork)
	}
	text := fmt.Sprintf("networks: [{id: %s, network_type: vxlan, segmentation_id: 16777215}]\nhosts:\n", defaultNetwork)
	for _, h := range c.hosts {
		text += fmt.Sprintf("  - {name: %s, tunnel_ip: %s}\n", h.name(), h.tunnelIP())
	}
	return text
}

func (h *Host) addUnderlay() {
	h.t.Helper()
	h.sw.AddBridge(underlayBridge, "other_config:hwaddr="+h.underlayMAC())
	h.sw.Plug(underlayBridge, wire, "", "")
	h.routeUnderlay()
}

// routeUnderlay gives the switch what it does not keep in its database.
func (h *Host) routeUnderlay() {
	h.t.Helper()
	h.sw.Ofctl("add-flow", underlayBridge, "actions=NORMAL")
	h.sw.Appctl("netdev-dummy/ip4addr", underlayBridge, h.tunnelIP()+"/24")
	h.sw.Appctl("ovs/route/add", "198.51.100.0/24", underlayBridge)
	for _, other := range h.hosts {
		h.sw.Appctl("tnl/neigh/set", underlayBridge, other.tunnelIP(), other.underlayMAC())
	}
}

// carry takes tunnelled frames from each switch to the other, until there are none.
func (h *Host) carry() {
	h.t.Helper()
	if !h.paired() {
		return
	}
	for range maxCrossings {
		quiet := true
		for i, from := range h.hosts {
			for _, frame := range from.sw.Received(wire) {
				quiet = false
				h.hosts[1-i].sw.Send(wire, frame)
			}
		}
		if quiet {
			return
		}
	}
	h.t.Fatalf("a frame is still going back and forth between the hosts after %d rounds; an extension makes a loop", maxCrossings)
}
