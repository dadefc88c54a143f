// Package hosts_test runs standalone agents on hosts in network namespaces, and judges them by the
// packets that guests receive and that cross the cables. It needs root.
package hosts_test

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	// The race detector would hold every agent for a second at its exit.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// cloud is a lab, and the description that all of its agents read.
type cloud struct {
	t        testing.TB
	config   cloudlab.AgentConfig
	hosts    []*host
	networks []*network
	// rules are those of the group that all guests are in.
	rules string
}

type host struct {
	*cloudlab.Host
	agent   *testlab.Process
	control agentclient.Client
}

type network struct {
	id, kind string
	physical cloudlab.Segment
	segment  int
	guests   []*guest
}

type guest struct {
	*cloudlab.Guest
	addr    testlab.Endpoint
	host    *host
	network *network
	heard   *cloudlab.Capture
	// open turns its port security off.
	open bool
}

func (g *guest) String() string { return g.PortID }

// newCloud starts an agent on each of n hosts, with no network yet.
func newCloud(t testing.TB, n int, config cloudlab.AgentConfig) *cloud {
	t.Helper()
	return newCloudOf(t, agentlab.Self(t, agentlab.AgentName), n, config)
}

// newCloudOf is newCloud with the agents' program.
func newCloudOf(t testing.TB, program string, n int, config cloudlab.AgentConfig) *cloud {
	t.Helper()
	c := &cloud{t: t, config: config}
	for _, h := range cloudlab.New(t, cloudlab.Options{Hosts: n}).Hosts {
		c.hosts = append(c.hosts, &host{Host: h, control: agentclient.New(t, h.Dir)})
	}
	for _, h := range c.hosts {
		config.Standalone = h.WriteFile("network.yaml", c.description())
		h.agent = h.StartAgent(program, config)
		agentlab.CheckLog(t, h.agent)
	}
	c.awaitSynced()
	return c
}

func (c *cloud) awaitSynced() {
	c.t.Helper()
	for _, h := range c.hosts {
		h.control.AwaitSynced()
	}
}

// reconfigure restarts every agent with further settings, as INI text.
func (c *cloud) reconfigure(extra string) {
	c.t.Helper()
	config := c.config
	config.Extra = extra
	for _, h := range c.hosts {
		h.agent.Stop()
		config.Standalone = h.WriteFile("network.yaml", c.description())
		h.Configure(config)
		h.agent.Start()
	}
	c.awaitSynced()
}

// add makes a network with a guest on each of the hosts, which count from 0. Every network uses the same
// MAC and IP addresses, so only the agents keep them apart.
func (c *cloud) add(n network, hosts ...int) *network {
	c.t.Helper()
	n.id = fmt.Sprintf("%s%d%s", n.kind, n.segment, n.physical)
	c.networks = append(c.networks, &n)
	for _, h := range hosts {
		c.boot(&n, c.hosts[h])
	}
	return &n
}

// boot plugs in a guest, of which the agents know nothing until publish.
func (c *cloud) boot(n *network, h *host) *guest {
	c.t.Helper()
	number := byte(1)
	if len(n.guests) > 0 {
		number += n.guests[len(n.guests)-1].addr.MAC[5]
	}
	g := &guest{addr: testlab.NewEndpoint(fmt.Sprintf("%s-%d", n.id, number), number), host: h, network: n}
	g.Guest = h.AddGuest(cloudlab.GuestSpec{
		PortID: g.addr.Name, MAC: net.HardwareAddr(g.addr.MAC[:]).String(), Addresses: []string{netip.PrefixFrom(g.addr.IP, 24).String()},
	})
	g.heard = g.Link().Capture()
	n.guests = append(n.guests, g)
	return g
}

// remove unplugs a guest, and leaves it out of the next publish.
func (c *cloud) remove(g *guest) {
	c.t.Helper()
	g.Unplug()
	g.network.guests = slices.DeleteFunc(slices.Clone(g.network.guests), func(other *guest) bool { return other == g })
}

func (c *cloud) guests() (all []*guest) {
	for _, n := range c.networks {
		all = append(all, n.guests...)
	}
	return all
}

// publish gives every host the description, and waits until all guests are wired and hear each other.
func (c *cloud) publish() {
	c.t.Helper()
	for _, h := range c.hosts {
		h.WriteFile("network.yaml", c.description())
	}
	for _, g := range c.guests() {
		g.host.control.AwaitActive(g.PortID)
	}
	c.settle()
}

func (c *cloud) description() string {
	var hosts, networks, ports []string
	for _, h := range c.hosts {
		hosts = append(hosts, fmt.Sprintf("{name: %s, tunnel_ip: %q}", h.Name, c.endpoint(h)))
	}
	for _, n := range c.networks {
		fields := fmt.Sprintf("id: %s, network_type: %s", n.id, n.kind)
		if n.physical != "" {
			fields += fmt.Sprint(", physical_network: ", n.physical)
		}
		if n.segment != 0 {
			fields += fmt.Sprint(", segmentation_id: ", n.segment)
		}
		networks = append(networks, "{"+fields+"}")
	}
	for _, g := range c.guests() {
		security := "security_groups: [all]"
		if g.open {
			security = "port_security_enabled: false"
		}
		ports = append(ports, fmt.Sprintf("{id: %s, network_id: %s, host: %s, mac_address: %q, fixed_ips: [%s], %s}",
			g.PortID, g.network.id, g.host.Name, g.MAC, g.IP, security))
	}
	list := func(items []string) string { return "[" + strings.Join(items, ",\n  ") + "]\n" }
	return "hosts: " + list(hosts) + "networks: " + list(networks) + "ports: " + list(ports) +
		"security_groups: [{id: all, rules: [" + c.rules + "]}]\n"
}

func (c *cloud) endpoint(h *host) netip.Addr {
	if c.config.IPv6Tunnels {
		return h.TunnelIP6
	}
	return h.TunnelIP
}

// neighbours returns the guests that should hear g's broadcasts.
func (g *guest) neighbours() []*guest {
	return slices.DeleteFunc(slices.Clone(g.network.guests), func(other *guest) bool {
		return other == g || g.network.kind == "local" && other.host != g.host
	})
}

// probe is a frame that a guest has sent.
type probe struct {
	from  *guest
	frame []byte
}

func (g *guest) send(frame []byte) probe {
	g.Link().Inject(frame)
	return probe{g, frame}
}

func (g *guest) sendTo(to testlab.Endpoint) probe { return g.send(testlab.TCP(g.addr, to, 9)) }

// is recognises the probe, also under a tag or in a tunnel.
func (p probe) is(frame []byte) bool { return testlab.Find([][]byte{frame}, p.frame) != nil }

// receivers names the guests that have the probe by now, once for each copy.
func (c *cloud) receivers(p probe) (got []*guest) {
	for _, g := range c.guests() {
		for range g.heard.Matching(p.is) {
			got = append(got, g)
		}
	}
	return got
}

// settle has every guest broadcast until its neighbours have heard it. Links and switches keep frames in
// order, so afterwards no earlier frame is still on its way.
func (c *cloud) settle(networks ...*network) {
	c.t.Helper()
	if len(networks) == 0 {
		networks = c.networks
	}
	for _, n := range networks {
		for _, g := range n.guests {
			var sent []probe
			isOne := func(frame []byte) bool { return slices.ContainsFunc(sent, func(p probe) bool { return p.is(frame) }) }
			testlab.Eventually(c.t, fmt.Sprintf("a broadcast of %s to reach %s", g, g.neighbours()), func() bool {
				sent = append(sent, g.sendTo(testlab.Everyone))
				return !slices.ContainsFunc(g.neighbours(), func(other *guest) bool { return len(other.heard.Matching(isOne)) == 0 })
			})
		}
	}
}

// expect checks, after settle, that the probe reached just these guests, each once.
func (c *cloud) expect(what string, p probe, want ...*guest) {
	c.t.Helper()
	if got := c.receivers(p); !slices.Equal(got, want) {
		c.t.Errorf("%s from %s reached %s, want %s", what, p.from, got, want)
	}
}

// checkBroadcasts checks that every guest's broadcast reaches each of its neighbours once, and no one else.
func (c *cloud) checkBroadcasts() {
	c.t.Helper()
	var probes []probe
	for _, g := range c.guests() {
		probes = append(probes, g.sendTo(testlab.Everyone))
	}
	c.settle()
	c.settle() // A copy that a host sent on has had a further hop to make.
	for _, p := range probes {
		c.expect("a broadcast", p, p.from.neighbours()...)
	}
}

// leaving captures what the host sends on a segment.
func (h *host) leaving(segment cloudlab.Segment) *cloudlab.Capture { return h.Link(segment).Capture() }

// arriving captures what the host is sent on a segment.
func (h *host) arriving(segment cloudlab.Segment) *cloudlab.Capture {
	return cloudlab.Link{Node: h.Node, Device: string(segment)}.Capture()
}

// cable returns the segment that carries the network between hosts.
func (n *network) cable() cloudlab.Segment {
	if n.physical != "" {
		return n.physical
	}
	return cloudlab.Underlay
}

// addTunnelNetworks adds a network of each tunnel type, all with one segmentation id.
func (c *cloud) addTunnelNetworks(hosts ...int) {
	c.t.Helper()
	for _, kind := range []string{"vxlan", "gre", "geneve"} {
		c.add(network{kind: kind, segment: 100}, hosts...)
	}
}
