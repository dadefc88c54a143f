package testlab

import (
	"fmt"
	"net/netip"

	"github.com/l2agent/l2agent/rpc/resource"
)

// HostName is the agent's name in network files, and LocalIP its tunnel address.
const (
	HostName = "node1"
	LocalIP  = "198.51.100.1"
)

// The agent's files, in the switch's folder.
const (
	ConfigFile  = "l2agent.conf"
	NetworkFile = "network.yaml"
)

// ConfigureAgent writes the configuration for the agent's next start: the lines that tie it to s, and then extra.
func ConfigureAgent(s *Switch, extra string) {
	s.Write(ConfigFile, fmt.Sprintf("[DEFAULT]\nhost = %s\nstate_path = %s\n[standalone]\npath = %s\n[ovs]\nlocal_ip = %s\n%s\n",
		HostName, s.Dir, s.Path(NetworkFile), LocalIP, extra))
}

// Endpoint is one end of a conversation. Its port's id and its interface are both called Name.
type Endpoint struct {
	Name string
	MAC  resource.MAC
	IP   netip.Addr
}

// NewEndpoint returns an endpoint with addresses made from n, which is from 1 to 254.
func NewEndpoint(name string, n byte) Endpoint {
	return Endpoint{name, resource.MAC{0xfa, 0x16, 0x3e, 0, 0, n}, netip.AddrFrom4([4]byte{203, 0, 113, n})}
}

// Everyone is the destination of a broadcast.
var Everyone = Endpoint{MAC: resource.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, IP: netip.MustParseAddr("203.0.113.255")}

// On returns the endpoint's line among the ports of a network file, with any further fields.
func (e Endpoint) On(network string, fields ...string) string {
	line := fmt.Sprintf("  - {id: %s, network_id: %s, host: %s, mac_address: %q, fixed_ips: [%s]", e.Name, network, HostName, e.MAC, e.IP)
	for _, field := range fields {
		line += ", " + field
	}
	return line + "}\n"
}
