package neutron_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// host adds this suite's helpers to a compute host.
type host struct{ *agentlab.Compute }

func addHost(l *cloudlab.Lab, config cloudlab.AgentConfig) *host {
	return &host{agentlab.AddCompute(l, config)}
}

// reported is the part of an agent's configurations, in the agent list, that tests look at.
type reported struct {
	Devices      int               `json:"devices"`
	Mappings     map[string]string `json:"bridge_mappings"`
	TunnelTypes  []string          `json:"tunnel_types"`
	TunnelIP     string            `json:"tunneling_ip"`
	Extensions   []string          `json:"extensions"`
	Capabilities struct {
		InterfaceTypes []string `json:"iface_types"`
	} `json:"ovs_capabilities"`
}

// awaitListed waits until the server lists the host's agent as alive, with a report that ok accepts.
func (h *host) awaitListed(what string, ok func(reported) bool) (r reported) {
	testlab.Eventually(h.T, "the agent list to show "+what, func() bool {
		r = reported{}
		testlab.Check(h.T, json.Unmarshal(h.Server.AwaitAgent(h.Host).Configurations, &r))
		return ok(r)
	})
	return r
}

// tunnelsTo returns an entry for each type of tunnel that the host has to an address.
func (h *host) tunnelsTo(endpoint fmt.Stringer) []string {
	return slices.DeleteFunc(h.Switch.TunnelPeers(), func(peer string) bool { return !strings.HasSuffix(peer, " "+endpoint.String()) })
}

func (h *host) awaitTunnels(endpoint fmt.Stringer, count int) {
	testlab.Eventually(h.T, fmt.Sprintf("%d tunnels to %s", count, endpoint), func() bool { return len(h.tunnelsTo(endpoint)) == count })
}
