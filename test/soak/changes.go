package main

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// change makes a random change that concerns a host, by any means.
func (c *cloud) change(h *host) {
	pick(c, []func(*host){c.changeOnServer, c.changeOnServer, c.changeOnSwitch, c.boot, c.remove, c.move})(h)
}

// changeOnServer needs no switch.
func (c *cloud) changeOnServer(h *host) {
	ports := c.changeable(h)
	if len(ports) == 0 || c.dice.IntN(2) == 0 {
		pick(c, []func(){c.changeRule, c.changeRule, c.changePolicy})()
		return
	}
	p := pick(c, ports)
	switch c.dice.IntN(4) {
	case 0:
		p.enabled = !p.enabled
		c.tell("%s enabled=%t", p.name, p.enabled)
		c.server.UpdatePort(p.id, cloudlab.Port{AdminStateUp: &p.enabled})
	case 1:
		p.groups = c.someGroups()
		c.tell("%s gets other groups", p.name)
		c.server.UpdatePort(p.id, cloudlab.Port{SecurityGroups: p.groupIDs()})
	case 2:
		p.pair = fmt.Sprint("203.0.113.", 200+c.dice.IntN(4))
		c.tell("%s may use %s", p.name, p.pair)
		c.server.UpdatePort(p.id, cloudlab.Port{AllowedAddressPairs: []cloudlab.AddressPair{{IP: p.pair}}})
	default:
		p.policy = pick(c, c.policies)
		c.tell("%s gets a policy", p.name)
		c.server.UpdatePort(p.id, cloudlab.Port{QoSPolicyID: p.policy.id})
	}
}

// changeOnSwitch needs no server.
func (c *cloud) changeOnSwitch(h *host) {
	ports := c.changeable(h)
	if len(ports) == 0 {
		return
	}
	if p := pick(c, ports); p.plugged && c.dice.IntN(2) == 0 {
		c.tell("%s is unplugged", p.name)
		p.unplug()
	} else {
		c.tell("%s is plugged in anew", p.name)
		p.plug()
	}
}

func (c *cloud) someGroups() (groups []*group) {
	for _, i := range c.dice.Perm(len(c.groups))[:1+c.dice.IntN(2)] {
		groups = append(groups, c.groups[i])
	}
	return groups
}

func (c *cloud) boot(h *host) {
	if len(c.ports) == maxPorts {
		c.removePort(pick(c, c.ports[sentinels:]))
	}
	p := c.createPort(h, pick(c, c.networks), c.someGroups(), pick(c, append([]*policy{nil}, c.policies...)))
	c.tell("%s (%.8s) boots on a %s network", p.name, p.id, p.network.Type)
	c.sendForbidden(p)
	p.plug()
}

// sendForbidden runs forbidden traffic to and from a port, from before it is plugged in until it is gone.
func (c *cloud) sendForbidden(p *port) {
	peer := c.ports[max(0, slices.IndexFunc(c.ports[:sentinels], func(s *port) bool { return s.network.ID == p.network.ID }))]
	// Its broadcasts teach the physical network where it is, and must stay within its own.
	c.traffic.add(streamOf(p, &port{name: "all", mac: broadcast, ip: "203.0.113.255"}, closedPort, forbidden))
	c.traffic.add(streamOf(p, peer, closedPort, forbidden))
	c.traffic.add(streamOf(peer, p, closedPort, forbidden))
}

func (c *cloud) remove(h *host) {
	if ports := c.changeable(h); len(ports) > 0 {
		c.removePort(pick(c, ports))
	} else {
		c.boot(h)
	}
}

func (c *cloud) removePort(p *port) {
	c.tell("%s is deleted", p.name)
	if c.dice.IntN(2) == 0 {
		p.unplug()
	}
	c.server.Delete("ports", p.id)
	p.unplug()
	c.releaseCable(p)
	c.ports = slices.DeleteFunc(c.ports, func(other *port) bool { return other == p })
}

// move is a cold migration, to or from the host.
func (c *cloud) move(h *host) {
	if len(c.ports) == sentinels {
		c.boot(h)
		return
	}
	p := pick(c, c.ports[sentinels:])
	to := c.hosts[1-slices.Index(c.hosts, p.socket.host)]
	c.tell("%s moves to %s", p.name, to.Name)
	p.unplug()
	c.releaseCable(p)
	c.server.UpdatePort(p.id, cloudlab.Port{Host: to.Name})
	c.assignCable(p, to)
	c.sendForbidden(p)
	p.plug()
}

// plug does as os-vif does. It does not wait for ovs-vswitchd, which may be away.
func (p *port) plug() {
	s := p.socket
	args := []string{"--no-wait", "--if-exists", "del-port", s.tap, "--", "add-port", p.bridge, s.tap}
	if p.isolated {
		args = append(args, "tag=4095", "vlan_mode=trunk", "trunks=4095")
	}
	args = append(args, "--", "set", "Interface", s.tap,
		"external_ids:iface-status=active", "external_ids:iface-id="+p.id, "external_ids:attached-mac="+strconv.Quote(p.mac))
	s.host.whenClean(func() { s.host.Switch.Vsctl(args...) })
	p.plugged = true
}

func (p *port) unplug() {
	p.socket.host.Switch.Vsctl("--no-wait", "--if-exists", "del-port", p.socket.tap)
	p.plugged, p.socket.host.freed = false, true
}

func (c *cloud) changeRule() {
	g := pick(c, c.groups)
	r := rule{from: pick(c, append([]*group{nil}, c.groups...)), min: firstRulePort + c.dice.IntN(rulePorts)}
	r.max = r.min + c.dice.IntN(3)
	if i := slices.IndexFunc(g.rules, func(old rule) bool { return old.min == r.min }); i >= 0 {
		c.tell("a rule for udp/%d goes", r.min)
		c.server.Delete("security-group-rules", g.rules[i].id)
		g.rules = slices.Delete(g.rules, i, i+1)
		return
	}
	c.tell("a rule for udp/%d comes", r.min)
	c.createRule(g, r)
}

func (c *cloud) changePolicy() {
	p := pick(c, c.policies)
	var body struct {
		Mark  qosObject `json:"dscp_marking_rule,omitzero"`
		Limit qosObject `json:"bandwidth_limit_rule,omitzero"`
	}
	path := "/dscp_marking_rules/" + p.markRule
	if c.dice.IntN(2) == 0 {
		p.mark = p.mark%40 + 8
		body.Mark.Mark = p.mark
	} else {
		p.kbps += 1000
		body.Limit.Kbps, path = p.kbps, "/bandwidth_limit_rules/"+p.limitRule
	}
	c.tell("a policy changes")
	c.check(c.server.Request(http.MethodPut, "qos/policies/"+p.id+path, body, nil))
}
