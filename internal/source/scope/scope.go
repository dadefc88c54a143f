// Package scope holds Neutron's rules for which ports a policy or a log applies to, so that the Sources agree.
package scope

import (
	"strings"

	"github.com/l2agent/l2agent/rpc/resource"
)

// TakesNetworkPolicy reports whether a network's QoS policy holds for a port with this owner. It does
// not for network services, apart from the gateways of routers.
func TakesNetworkPolicy(deviceOwner string) bool {
	is := func(prefix string) bool { return strings.HasPrefix(deviceOwner, prefix) }
	return is("network:router_gateway") || is("network:floatingip_agent_gateway") || !is("network:") && !is("neutron:")
}

// SetEvent sets what a log records from the name of an event, and reports whether the name is known.
func SetEvent(log *resource.Log, event string) bool {
	log.Accepted = event == "ALL" || event == "ACCEPT"
	log.Dropped = event == "ALL" || event == "DROP"
	return log.Accepted || log.Dropped
}
