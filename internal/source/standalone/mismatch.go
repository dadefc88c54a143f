package standalone

import (
	"fmt"
	"slices"

	"github.com/l2agent/l2agent/rpc/resource"
)

// hostMismatches compares this host's entry with its settings.
func (m *model) hostMismatches(opts Options) []string {
	ip, listed := m.hosts[hostKey(opts.Host)]
	switch {
	case !listed && len(m.hosts) > 0:
		return []string{fmt.Sprintf("host %q is not under hosts; add it, or correct [DEFAULT] host", opts.Host)}
	case listed && ip != opts.LocalIP && opts.LocalIP.IsValid():
		return []string{fmt.Sprintf("the tunnel_ip of host %q is not %s, its [ovs] local_ip; make them the same", opts.Host, opts.LocalIP)}
	}
	return nil
}

// services lists the resources that do nothing without an extension. Subnets are not among them, as a DHCP
// server may serve those.
var services = []struct {
	kind      resource.Kind
	extension string
	bears     func(resource.Related) bool
}{
	{resource.QoSPolicies, "qos", func(r resource.Related) bool { return r.QoSPolicy != nil }},
	{resource.Logs, "log", func(r resource.Related) bool { return len(r.Logs) > 0 }},
	{resource.LocalIPs, "local_ip", func(r resource.Related) bool { return len(r.LocalIPs) > 0 }},
}

// unservedResources names each kind that bears on a port of this host, and that no extension has asked for.
func (m *model) unservedResources(opts Options, subscribed []resource.Kind) (mismatches []string) {
	self := hostKey(opts.Host)
	for _, s := range services {
		if slices.Contains(subscribed, s.kind) {
			continue
		}
		var ids []string
		for _, p := range m.ports {
			if p.host == self && s.bears(m.relatedTo(p, []resource.Kind{s.kind})) {
				ids = append(ids, p.ID)
			}
		}
		if len(ids) > 0 {
			mismatches = append(mismatches, fmt.Sprintf("the %s of ports such as %s are not in force; add %s to [agent] extensions",
				s.kind, slices.Min(ids), s.extension))
		}
	}
	return mismatches
}
