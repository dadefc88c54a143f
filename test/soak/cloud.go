package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	// openPort is allowed among the members of the first group, and closedPort by no rule ever.
	openPort, closedPort = 7000, 7001
	// revokedPort is allowed until just before each power cut.
	revokedPort = 7002
	// Rules that come and go are about rulePorts ports from firstRulePort on.
	firstRulePort, rulePorts = 8000, 8
	// sentinels is the number of ports that the traffic runs between.
	sentinels = 10
	// maxPorts counts the sentinels too.
	maxPorts = sentinels + 8
)

// cloud is the lab, the model, and the state of a run.
type cloud struct {
	model
	t      testlab.T
	dice   *rand.Rand
	server *cloudlab.Controller
	// hosts[0] is the one whose agent is killed. The other's lives through the whole run, and so shows leaks.
	hosts   []*host
	traffic *traffic
	// trunkParent is one of the sentinels.
	trunkParent *port
	// revoked is the traffic of the rule that went before the last power cut.
	revoked *stream
	// made counts the ports so far.
	made  int
	story []string
}

func newCloud(l *cloudlab.Lab, seed uint64) *cloud {
	c := &cloud{t: l.T(), dice: rand.New(rand.NewPCG(seed, 0)), server: l.Controller, story: []string{"setting up"}}
	c.hosts = []*host{newHost(l), newHost(l)}
	c.traffic = newTraffic(c.t)
	// All networks have the same addresses. The last two have no sentinels, so they come and go on each host.
	for _, n := range []cloudlab.Network{{Type: "vxlan"}, {Type: "vlan"}, {Type: "vxlan"}, {Type: "geneve"}, {Type: "flat", Physical: cloudlab.Physnet2}} {
		c.networks = append(c.networks, c.server.AddNetwork(n, "203.0.113.0/24"))
	}
	for range 3 {
		c.groups = append(c.groups, &group{id: c.server.CreateSecurityGroup(cloudlab.SecurityGroup{}).ID})
	}
	friends, others := c.groups[0], c.groups[1]
	c.createRule(friends, rule{from: friends, min: openPort, max: openPort})
	c.policies = []*policy{c.createPolicy(), c.createPolicy()}
	for _, h := range c.hosts {
		h.steadyLinks(c.traffic)
		c.server.AwaitAgent(h.Host)
	}

	here, there := c.hosts[0], c.hosts[1]
	sentinel := func(h *host, network int, g *group) *port {
		p := c.createPort(h, c.networks[network], []*group{g}, nil)
		p.plug()
		return p
	}
	near, neighbour, far := sentinel(here, 0, friends), sentinel(here, 0, friends), sentinel(there, 0, friends)
	nearVLAN, farVLAN := sentinel(here, 1, friends), sentinel(there, 1, friends)
	stranger, alien := sentinel(here, 0, others), sentinel(here, 2, friends)
	router := c.addRouter(c.networks[1], there, here)
	parent, subport := c.addTrunk(here, c.networks[1], c.networks[0], friends)
	here.plugStray()
	// The router passes on a friend's packets.
	routed := streamOf(router, nearVLAN, openPort, allowed)
	routed.srcIP = far.ip
	c.traffic.add(routed)
	c.traffic.add(streamOf(nearVLAN, router, openPort, allowed))
	c.traffic.add(streamOf(router, nearVLAN, openPort, forbidden))
	for _, pair := range [][2]*port{
		{near, neighbour}, {near, far}, {far, neighbour}, {nearVLAN, farVLAN}, {farVLAN, nearVLAN}, {farVLAN, parent}, {subport, far},
	} {
		c.traffic.add(streamOf(pair[0], pair[1], openPort, allowed))
		c.traffic.add(streamOf(pair[0], pair[1], closedPort, forbidden))
	}
	for _, to := range []*port{near, far} {
		c.traffic.add(streamOf(stranger, to, openPort, forbidden))
		c.traffic.add(streamOf(alien, to, openPort, forbidden))
		forged := streamOf(stranger, to, openPort, forbidden)
		forged.name, forged.srcIP = forged.name+" from a forged address", neighbour.ip
		c.traffic.add(forged)
	}
	// The switch holds these until they expire.
	halves := streamOf(near, neighbour, closedPort, forbidden)
	halves.name, halves.fragment = halves.name+" in first fragments", true
	c.traffic.add(halves)
	c.traffic.allowLoss(true)
	for range 3 {
		c.boot(pick(c, c.hosts))
	}
	c.verify(false)
	return c
}

// changeable returns the ports of a host that are not sentinels.
func (c *cloud) changeable(h *host) []*port {
	return slices.DeleteFunc(slices.Clone(c.ports[sentinels:]), func(p *port) bool { return p.socket.host != h })
}

func (c *cloud) createPort(h *host, n cloudlab.Network, groups []*group, qos *policy) *port {
	p := c.newPort(n)
	p.groups, p.policy = groups, qos
	request := cloudlab.Port{SecurityGroups: p.groupIDs(), Host: h.Name, DeviceOwner: p.owner}
	if qos != nil {
		request.QoSPolicyID = qos.id
	}
	c.register(p, h, request)
	return p
}

// newPort chooses a guest's addresses.
func (c *cloud) newPort(n cloudlab.Network) *port {
	c.made++
	p := &port{
		name: fmt.Sprint("port", c.made), mac: fmt.Sprintf("fa:16:3e:00:%02x:%02x", c.made>>8, c.made&0xff),
		network: n, owner: "compute:nova", bridge: "br-int", enabled: true, isolated: c.dice.IntN(2) == 0,
	}
	// The lowest free address, so that addresses soon pass to other ports. No other network's port has a
	// sentinel's, which would make the stranger a friend.
	for i := 10 + min(c.made-1, sentinels); p.ip == "" || slices.ContainsFunc(c.ports, func(o *port) bool { return o.network.ID == n.ID && o.ip == p.ip }); i++ {
		p.ip = fmt.Sprint("203.0.113.", i)
	}
	return p
}

// register creates a port on the server, and gives it a cable unless it has one.
func (c *cloud) register(p *port, h *host, request cloudlab.Port) {
	request.NetworkID, request.MAC, request.FixedIPs = p.network.ID, p.mac, []cloudlab.FixedIP{{IP: p.ip}}
	p.id = c.server.CreatePort(request).ID
	c.ports = append(c.ports, p)
	if p.socket == nil {
		c.assignCable(p, h)
	} else {
		c.traffic.attach(p)
	}
}

// assignCable gives a port a cable on a host.
func (c *cloud) assignCable(p *port, h *host) {
	i := slices.IndexFunc(h.sockets, func(s *socket) bool {
		return !slices.ContainsFunc(c.ports, func(other *port) bool { return other.socket == s })
	})
	p.socket = h.sockets[i]
	c.traffic.attach(p)
}

// releaseCable puts a port's cable last in line, as a switch that is frozen still serves it as that port's.
func (c *cloud) releaseCable(p *port) {
	c.traffic.forget(p)
	h := p.socket.host
	h.sockets = append(slices.DeleteFunc(h.sockets, func(s *socket) bool { return s == p.socket }), p.socket)
}

func (c *cloud) createRule(g *group, r rule) {
	request := cloudlab.Rule{GroupID: g.id, Protocol: "udp", PortMin: &r.min, PortMax: &r.max}
	if r.from != nil {
		request.RemoteGroupID = r.from.id
	}
	r.id = c.server.CreateRule(request).ID
	g.rules = append(g.rules, r)
}

func (c *cloud) deleteLastRule(g *group) {
	last := len(g.rules) - 1
	c.server.Delete("security-group-rules", g.rules[last].id)
	g.rules = g.rules[:last]
}

// qosObject is a policy, or one of its rules, in the API.
type qosObject struct {
	ID   string `json:"id,omitzero"`
	Mark int    `json:"dscp_mark,omitzero"`
	Kbps int    `json:"max_kbps,omitzero"`
}

func (c *cloud) createPolicy() *policy {
	p := &policy{id: cloudlab.Create(c.server, "qos/policies", "policy", qosObject{}).ID, mark: 8, kbps: 100000}
	p.markRule = cloudlab.Create(c.server, "qos/policies/"+p.id+"/dscp_marking_rules", "dscp_marking_rule", qosObject{Mark: p.mark}).ID
	p.limitRule = cloudlab.Create(c.server, "qos/policies/"+p.id+"/bandwidth_limit_rules", "bandwidth_limit_rule", qosObject{Kbps: p.kbps}).ID
	return p
}
