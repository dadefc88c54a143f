package source

import (
	"context"
	"net/netip"
	"slices"

	"github.com/l2agent/l2agent/rpc/resource"
)

// Labeller is a Source that knows what only operators need. Its answers are not saved, and no Change follows them.
type Labeller interface {
	// Label describes a followed port. It is zero if the port is not known.
	Label(portID string) Label
	// Unplugged lists, sorted, ports that are bound to this agent and are not plugged in. It may lack some.
	Unplugged() []string
}

// Label is what people know a port by.
type Label struct {
	Name, ProjectID string
}

// Directory is a Source that can look up, for an operator, what the agent has no need of. Its methods wait for the answer.
type Directory interface {
	// Locate finds the port of a network, on any host, that has a MAC address or, if that is zero, an IP address.
	Locate(ctx context.Context, networkID string, mac resource.MAC, ip netip.Addr) (Located, error)
	// Subnets returns those of a port's fixed addresses.
	Subnets(ctx context.Context, p resource.Port) ([]resource.Subnet, error)
	// NotUp lists the ports that are bound to this agent, and that have not been reported up.
	NotUp(ctx context.Context) ([]string, error)
}

// Located is a port on any host. It is zero for none.
type Located struct {
	PortID string
	MAC    resource.MAC
	// Host is empty for a port that is not bound.
	Host string
}

// Locate picks among the ports of a network. A fixed address outranks an allowed address pair, which counts if only one port has it.
func Locate(ports []resource.Port, mac resource.MAC, ip netip.Addr, hostOf func(i int) string) Located {
	var paired []Located
	for i, p := range ports {
		hasIP := slices.ContainsFunc(p.FixedIPs, func(f resource.FixedIP) bool { return f.Addr == ip })
		if host := hostOf(i); host != "" && (p.MAC == mac || mac == resource.MAC{} && hasIP) {
			return Located{p.ID, p.MAC, host}
		}
		for _, pair := range p.AllowedAddressPairs {
			if pair.Prefix.IsSingleIP() && pair.Prefix.Addr() == ip && (mac == resource.MAC{} || mac == pair.MAC) {
				paired = append(paired, Located{p.ID, pair.MAC, hostOf(i)})
			}
		}
	}
	if len(paired) == 1 {
		return paired[0]
	}
	return Located{}
}
