package dvr_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// haRouter joins a tunnel network and a VLAN network, whose guests are on host a, to the outside.
type haRouter struct {
	id       string
	networks []*network
	// routes all go through the active gateway.
	routes []route
}

// gateways is a cloud with two HA routers: a centralised one, and a distributed one whose SNAT fails over.
type gateways struct {
	*cloud
	first, second *host
	routers       []haRouter
}

// TestHARouters starts the second gateway late, so that both routers are active on the first.
func TestHARouters(t *testing.T) {
	testlab.NeedPlatform(t, testlab.UserspaceDatapath)
	g := newGateways(newCloud(t))
	g.assertActive(t, g.first, g.second)

	g.second.l3.Start()
	g.awaitStandby()
	g.assertActive(t, g.first, g.second)

	ping := g.startPings(g.routes(), slowPingInterval)
	for _, h := range []*host{g.first, g.second} {
		h.Ours.Kill()
		h.StartOurs()
	}
	ping.stop(t, 0)
	g.assertStandbyHears(t)

	for _, cable := range []cloudlab.Segment{cloudlab.Underlay, cloudlab.Physnet1, cloudlab.Management} {
		g.first.Link(cable).SetUp(false)
	}
	g.first.l3.Kill()
	g.first.Ours.Kill()
	g.assertActive(t, g.second, g.first)
	// The server now binds the routers' ports to the second gateway, which must not unwire them.
	ping = g.startPings(g.routes(), slowPingInterval)
	g.awaitBoundTo(g.second)
	ping.stop(t, 0)
}

func newGateways(c *cloud) *gateways {
	testlab.Need(c.t, "keepalived")
	g := &gateways{cloud: c, first: c.addHost(gatewayMode), second: c.prepareHost(gatewayMode)}
	c.a = c.addHost(computeMode)
	pingable := []string{c.server.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "ping"}, cloudlab.Rule{Protocol: "icmp"}).ID}
	c.awaitAgents(c.a, g.first)
	c.outside = c.a.Boot(c.public, cloudlab.Port{PortSecurity: new(false)})

	for i, distributed := range []bool{false, true} {
		r := haRouter{id: c.createRouter(router{HA: true, Distributed: distributed}), networks: []*network{
			c.addNetwork(cloudlab.Network{Type: "vxlan"}, cloudlab.Underlay, fmt.Sprintf("10.%d.1.0/24", i)),
			c.addNetwork(cloudlab.Network{Type: "vlan"}, cloudlab.Physnet1, fmt.Sprintf("10.%d.2.0/24", i)),
		}}
		for _, n := range r.networks {
			c.attach(r.id, n)
			n.a = c.boot(c.a, n, cloudlab.Port{SecurityGroups: pingable})
			r.routes = append(r.routes, route{n.a, c.outside.IP})
		}
		if !distributed {
			tunnelled, tagged := r.networks[0].a, r.networks[1].a
			r.routes = append(r.routes, route{tunnelled, tagged.IP}, route{c.outside, c.createFloatingIP(tunnelled.PortID)})
		}
		c.setRouterUp(r.id, true)
		g.routers = append(g.routers, r)
	}
	return g
}

func (g *gateways) routes() []route { return slices.Concat(g.routers[0].routes, g.routers[1].routes) }

// assertActive checks that each route leads through one gateway, and not through the other.
func (g *gateways) assertActive(t *testing.T, active, other *host) {
	t.Helper()
	g.await(g.routes())
	for _, r := range g.routes() {
		// For a floating IP, it is the answer that crosses the physical network.
		routed := func(frame []byte) bool { s := parse(frame); return s.to == r.to || s.from == r.to }
		used, unused := active.Link(cloudlab.Physnet1).Capture(), other.Link(cloudlab.Physnet1).Capture()
		r.from.AwaitPing(r.to)
		used.Await(fmt.Sprintf("%s to route from %s to %s", active.Name, r.from.IP, r.to), routed)
		if len(unused.Matching(routed)) > 0 {
			t.Errorf("%s also routes from %s to %s", other.Name, r.from.IP, r.to)
		}
	}
}

// awaitStandby waits until keepalived runs for both routers on the second gateway.
func (g *gateways) awaitStandby() {
	for _, r := range g.routers {
		testlab.Within(g.t, routerLimit, "keepalived to stand by", func() bool {
			_, err := os.Stat(filepath.Join(g.second.Dir, "ha_confs", r.id+".pid.keepalived-vrrp"))
			return err == nil
		})
	}
}

// advertisers returns the source of each VRRP advertisement that has been captured.
func advertisers(cable *cloudlab.Capture) (sources []netip.Addr) {
	for _, frame := range cable.Frames() {
		if testlab.Decode(frame).Layer(layers.LayerTypeVRRP) != nil {
			sources = append(sources, parse(frame).from)
		}
	}
	return sources
}

// assertStandbyHears counts advertisements. A standby that misses three starts to send its own.
func (g *gateways) assertStandbyHears(t *testing.T) {
	t.Helper()
	active := g.first.Link(cloudlab.Underlay).Capture()
	testlab.Eventually(t, "six advertisements for each router", func() bool { return len(advertisers(active)) >= 6*len(g.routers) })
	if sent := advertisers(g.second.cables[cloudlab.Underlay]); len(sent) > 0 {
		t.Fatalf("the standby has advertised, from %v", sent)
	}
}

// awaitBoundTo waits until the server has the routers' ports that move with a failover on a host.
func (g *gateways) awaitBoundTo(h *host) {
	moving := []string{"network:router_gateway", "network:ha_router_replicated_interface", "network:router_centralized_snat"}
	for _, r := range g.routers {
		testlab.Within(g.t, routerLimit, "the router's ports to be ACTIVE on "+h.Name, func() bool {
			var reply struct {
				Ports []cloudlab.Port `json:"ports"`
			}
			testlab.Check(g.t, g.server.Request(http.MethodGet, "ports?device_id="+r.id, nil, &reply))
			return !slices.ContainsFunc(reply.Ports, func(p cloudlab.Port) bool {
				return slices.Contains(moving, p.DeviceOwner) && (p.Host != h.Name || p.Status != "ACTIVE")
			})
		})
	}
}
