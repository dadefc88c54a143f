package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// model is what the server has been asked for, kept apart from the server and from any agent.
type model struct {
	networks []cloudlab.Network
	groups   []*group
	policies []*policy
	// ports holds the sentinels, which never change, and then the others.
	ports []*port
}

// group allows all egress, and UDP to some ports.
type group struct {
	id    string
	rules []rule
}

// rule admits from the members of a group, or from everywhere.
type rule struct {
	id       string
	from     *group
	min, max int
}

type policy struct {
	id, markRule, limitRule string
	mark, kbps              int
}

type port struct {
	name, id, mac, ip string
	network           cloudlab.Network
	socket            *socket
	groups            []*group
	policy            *policy
	pair              string
	owner, bridge     string
	enabled, plugged  bool
	// isolated is true if it is plugged in on the dead VLAN, as os-vif does with isolate_vif.
	isolated bool
}

const routerOwner = "network:router_centralized_snat"

func (p *port) active() bool { return p.enabled && p.plugged }

func (p *port) groupIDs() []string {
	ids := []string{}
	for _, g := range p.groups {
		ids = append(ids, g.id)
	}
	return ids
}

// admits is the plain meaning of the rules. A remote group is its members' addresses, on whichever network.
func (m *model) admits(from, to *port, udpPort int) bool {
	if to.owner == routerOwner {
		return true
	}
	for _, g := range to.groups {
		for _, r := range g.rules {
			member := func(p *port) bool { return p.ip == from.ip && slices.Contains(p.groups, r.from) }
			if r.min <= udpPort && udpPort <= r.max && (r.from == nil || slices.ContainsFunc(m.ports, member)) {
				return true
			}
		}
	}
	return false
}

// describe returns the model as a standalone agent on one host takes it.
func (c *cloud) describe(on *host) string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line("hosts:")
	for _, h := range c.hosts {
		line("  - {name: %s, tunnel_ip: %s}", h.Name, h.TunnelIP)
	}
	line("networks:")
	for _, n := range c.networks {
		line("  - id: %s\n    network_type: %s", n.ID, n.Type)
		if n.Physical != "" {
			line("    physical_network: %s", n.Physical)
		}
		if n.SegmentationID != 0 {
			line("    segmentation_id: %d", n.SegmentationID)
		}
	}
	line("security_groups:")
	for _, g := range c.groups {
		line("  - id: %s\n    rules:\n    - {direction: egress}\n    - {direction: egress, ethertype: IPv6}", g.id)
		for _, r := range g.rules {
			from := "null"
			if r.from != nil {
				from = r.from.id
			}
			line("    - {id: %s, direction: ingress, protocol: udp, port_range_min: %d, port_range_max: %d, remote_group_id: %s}", r.id, r.min, r.max, from)
		}
	}
	line("qos_policies:")
	for _, p := range c.policies {
		line("  - {id: %s, rules: [{type: dscp_marking, dscp_mark: %d}, {type: bandwidth_limit, max_kbps: %d}]}", p.id, p.mark, p.kbps)
	}
	line("ports:")
	for _, p := range c.ports {
		// Neutron tells other hosts where a port is only while it is ACTIVE.
		up := p.enabled && (p.plugged || p.socket.host == on)
		home := p.socket.host
		if p.owner == routerOwner {
			home = on // It is wired on both.
		}
		line("  - {id: %s, network_id: %s, host: %s, mac_address: %q, fixed_ips: [%s], device_owner: %q, admin_state_up: %t, port_security_enabled: %t,",
			p.id, p.network.ID, home.Name, p.mac, p.ip, p.owner, up, p.owner != routerOwner)
		policyID := "null"
		if p.policy != nil {
			policyID = p.policy.id
		}
		line("     security_groups: [%s], allowed_address_pairs: [%s], qos_policy_id: %s}", strings.Join(p.groupIDs(), ", "), p.pair, policyID)
	}
	return b.String()
}

// checkStatuses holds the server's word against what is plugged in.
func (c *cloud) checkStatuses() error {
	var reply struct{ Ports []cloudlab.Port }
	if err := c.server.Request(http.MethodGet, "ports?fields=id&fields=status", nil, &reply); err != nil {
		return err
	}
	for _, known := range reply.Ports {
		p := c.ports[slices.IndexFunc(c.ports, func(p *port) bool { return p.id == known.ID })]
		if p.active() != (known.Status == "ACTIVE") {
			return fmt.Errorf("%s (%s) is %s on the server, with enabled=%t and plugged=%t", p.name, p.id, known.Status, p.enabled, p.plugged)
		}
	}
	return nil
}
