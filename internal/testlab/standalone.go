package testlab

import "fmt"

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

// On returns the endpoint's line among the ports of a network file, with any further fields.
func (e Endpoint) On(network string, fields ...string) string {
	line := fmt.Sprintf("  - {id: %s, network_id: %s, host: %s, mac_address: %q, fixed_ips: [%s]", e.Name, network, HostName, e.MAC, e.IP)
	for _, field := range fields {
		line += ", " + field
	}
	return line + "}\n"
}
