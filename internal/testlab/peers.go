package testlab

import (
	"regexp"
	"slices"
	"strings"
)

var (
	peerFlow     = regexp.MustCompile(`tun_(?:ipv6_)?src=([^ ,]+).*resubmit\(,(\d+)\)`)
	inboundTypes = map[string]string{"3": "gre", "4": "vxlan", "6": "geneve"}
	peerPort     = regexp.MustCompile(`(?m)^"?(gre|vxlan|geneve)-.*remote_ip=([^ "]+)`)
)

// TunnelPeers lists whom br-tun takes packets from, as in "vxlan 192.0.2.2". Our agent has a flow for each, and Neutron's a port.
func (s *Switch) TunnelPeers() (peers []string) {
	s.t.Helper()
	for _, found := range peerFlow.FindAllStringSubmatch(s.Flows("br-tun", "table=123"), -1) {
		peers = append(peers, inboundTypes[found[2]]+" "+found[1])
	}
	ports := s.Vsctl("--format=csv", "--data=bare", "--columns=name,options", "list", "Interface")
	for _, found := range peerPort.FindAllStringSubmatch(ports, -1) {
		peers = append(peers, strings.Join(found[1:], " "))
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}
