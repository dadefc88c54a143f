package agenttest

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

// Port is a guest's port. Only ID is needed.
type Port struct {
	// ID is the name of its interface too.
	ID string
	// Network is "default", unless it names one of Options.Resources.
	Network string
	// MAC and IP are made up if they are zero; the IP from 203.0.113.0/24.
	MAC resource.MAC
	IP  netip.Addr
	// Fields is any further fields of the port, as in "security_groups: [web], device_id: vm1".
	Fields string
}

const (
	defaultNetwork = "default"
	// marker is a port that is never wired, so extensions do not hear of it. See awaitLoop.
	marker = "agenttest"
	// maxPorts leaves 203.0.113.254 to the uplinks.
	maxPorts = 253
)

// Plug plugs a port in, or changes the one with its ID, and returns it with all fields filled in. It waits
// until the port is wired, unless it is disabled or waits for an extension that is degraded.
func (h *Host) Plug(p Port) Port {
	h.t.Helper()
	p = h.declare(p)
	h.awaitLoop()
	if !slices.Contains(h.plugged, p.ID) {
		h.sw.Plug(h.integrationBridge(), p.ID, p.ID, p.MAC.String())
		h.plugged = append(h.plugged, p.ID)
	}
	h.await("port "+p.ID+" to be wired", func(control.Status) bool {
		state := h.portState(p.ID)
		if state.State == control.PortError {
			h.t.Fatalf("port %s cannot be wired: %s", p.ID, state.Reason)
		}
		return state.State == control.PortActive || state.State == control.PortDown ||
			slices.ContainsFunc(h.extensions(), func(e control.Extension) bool {
				return e.Required && e.State == control.Degraded && strings.HasSuffix(state.Reason, "extension "+e.Name)
			})
	})
	h.Settle()
	return p
}

// Unplug removes a port's interface. Resources may still refer to the port.
func (h *Host) Unplug(p Port) {
	h.t.Helper()
	h.sw.Unplug(p.ID)
	h.plugged = slices.DeleteFunc(h.plugged, func(id string) bool { return id == p.ID })
	delete(h.inbox, p.ID)
	h.await("port "+p.ID+" to be gone", func(control.Status) bool { return h.portState(p.ID).State == "" })
	h.Settle()
}

// Port returns a port that has been plugged in, such as one of Options.Ports, with all fields filled in.
func (h *Host) Port(id string) Port {
	h.t.Helper()
	i := h.find(id)
	if i < 0 {
		h.t.Fatalf("there is no port %q; plug it in first", id)
	}
	return h.ports[i]
}

// Uplink returns a machine on one of Options.PhysicalNetworks, to send frames from and to.
func (h *Host) Uplink(physicalNetwork string) Port {
	h.t.Helper()
	p, ok := h.uplinks[physicalNetwork]
	if !ok {
		h.t.Fatalf("there is no physical network %q; add it to Options.PhysicalNetworks", physicalNetwork)
	}
	return p
}

// SetResources replaces Options.Resources.
func (h *Host) SetResources(yaml string) {
	h.t.Helper()
	h.resources = yaml
	h.Settle()
}

func (h *Host) addUplink(physicalNetwork string, n int) (bridge string) {
	h.t.Helper()
	bridge = fmt.Sprint("br-phys", n)
	p := Port{ID: fmt.Sprint("uplink", n+100*(h.number()-1)), MAC: resource.MAC{2, 0, 0, 0, 0, byte(n)}, IP: netip.AddrFrom4([4]byte{203, 0, 113, maxPorts + 1})}
	h.sw.AddBridge(bridge)
	h.sw.Plug(bridge, p.ID, "", "")
	h.uplinks[physicalNetwork] = p
	h.plugged = append(h.plugged, p.ID)
	return bridge
}

func (h *Host) find(id string) int {
	return slices.IndexFunc(h.ports, func(p Port) bool { return p.ID == id })
}

// declare fills a port in, and adds it to the next description.
func (h *Host) declare(p Port) Port {
	h.t.Helper()
	if p.ID == "" || p.ID == marker || strings.Contains(p.ID, "/") {
		h.t.Fatalf("a port cannot have the ID %q; give it one such as \"web\"", p.ID)
	}
	i := h.find(p.ID)
	if i < 0 {
		i = len(h.ports)
		h.ports = append(h.ports, p)
		if i == maxPorts {
			h.t.Fatalf("a host takes %d ports at most", maxPorts)
		}
	}
	p.Network = cmp.Or(p.Network, defaultNetwork)
	p.MAC = cmp.Or(p.MAC, resource.MAC{0xfa, 0x16, 0x3e, 0, 0, byte(i + 1)})
	p.IP = cmp.Or(p.IP, netip.AddrFrom4([4]byte{203, 0, 113, byte(i + 1)}))
	h.ports[i] = p
	if home := h.homes[p.ID]; home != nil && home != h && slices.Contains(home.plugged, p.ID) {
		h.t.Fatalf("port %s is plugged in on %s; unplug it there first", p.ID, home.name())
	}
	h.homes[p.ID] = h
	return p
}

// describe writes the network file. Resources come first, so that errors have their line numbers.
func (h *Host) describe(withMarker bool) {
	h.t.Helper()
	var b strings.Builder
	if strings.TrimSpace(h.resources) != "" {
		b.WriteString(h.resources + "\n---\n")
	}
	b.WriteString(probeGroups)
	b.WriteString(h.describeHosts() + "ports: [\n")
	const port = "  {id: %q, network_id: %q, host: %s, mac_address: %q, fixed_ips: [%s], %s},\n"
	for _, p := range h.ports {
		fmt.Fprintf(&b, port, p.ID, p.Network, h.homes[p.ID].name(), p.MAC, fmt.Sprintf("%q", p.IP), p.Fields)
	}
	if withMarker {
		fmt.Fprintf(&b, port, marker, defaultNetwork, h.name(), "02:ff:ff:ff:ff:ff", "", "admin_state_up: false")
	}
	h.sw.Write(testlab.NetworkFile, b.String()+"  ]\n")
}

// awaitLoop writes the description, and waits until the agent has been through a whole pass with it.
// The marker is first described and then left out: the pass that sees the second comes after the one
// that saw the first.
func (h *Host) awaitLoop() {
	h.t.Helper()
	for _, described := range []bool{true, false} {
		h.describe(described)
		h.await("the agent to read the network's description", func(s control.Status) bool {
			for _, problem := range s.Problems {
				if strings.HasPrefix(problem, "source: ") && s.Source.Dropped > 0 {
					h.t.Fatalf("the resources or a port's fields are refused: %s", problem)
				}
			}
			state := h.portState(marker)
			return state.State == control.PortDown && strings.Contains(state.Reason, "administratively down") == described
		})
	}
}

// portState is the zero value for a port that the agent does not have.
func (h *Host) portState(id string) control.Port {
	h.t.Helper()
	ports, err := h.control.Ports(context.Background())
	if err != nil {
		h.t.Fatalf("%v", err)
	}
	if i := slices.IndexFunc(ports, func(p control.Port) bool { return p.ID == id }); i >= 0 {
		return ports[i]
	}
	return control.Port{}
}
