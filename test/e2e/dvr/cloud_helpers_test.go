package dvr_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	l3Agent = "neutron-l3-agent"
	// The L3 agent's modes.
	computeMode = "dvr"
	gatewayMode = "dvr_snat"
	// routerLimit allows for the L3 agent, which runs hundreds of commands for a router, under emulation too.
	routerLimit = 30 * testlab.Patience
)

// l3Conf takes the mode. Its limits allow for the emulator, where Python is slow.
const l3Conf = `[DEFAULT]
agent_mode = %s
interface_driver = openvswitch
enable_metadata_proxy = false
ha_vrrp_advert_int = 1
rpc_response_timeout = 300
[agent]
root_helper = env
[ovs]
ovsdb_connection = tcp:127.0.0.1:6640
ovsdb_timeout = 300
[oslo_messaging_rabbit]
heartbeat_timeout_threshold = 0
`

var agentConfig = cloudlab.AgentConfig{
	TunnelTypes: []string{"vxlan"}, L2Population: true, Firewall: "openvswitch",
	// On a busy machine, the server takes minutes over the Python agent's one call for all ports.
	Extra: "enable_distributed_routing = true\nreport_interval = 15\n[DEFAULT]\nrpc_response_timeout = 300",
}

// cloud is hosts with L3 agents, and an external network.
type cloud struct {
	lab    *cloudlab.Lab
	t      testlab.T
	server *cloudlab.Controller
	// a always runs our agent. b is the SNAT host, where the Python agent has a turn.
	a, b *host

	public cloudlab.Network
	// router is the id of the distributed one.
	router            string
	vxlan, vlan, flat *network
	// outside is on the external network, and has no route to the others.
	outside *cloudlab.Guest
	// routerMACs holds those of all the interfaces that the router has had.
	routerMACs []resource.MAC
	// l3Settings is INI text for the L3 agents that are yet to be added.
	l3Settings string
}

type network struct {
	cloudlab.Network
	// cable is where its frames leave a host.
	cable      cloudlab.Segment
	subnets    []cloudlab.Subnet
	interfaces []cloudlab.Port
	a, b       *cloudlab.Guest
	// pair is guest a's, with a MAC address of its own.
	pair cloudlab.AddressPair
}

func (c *cloud) networks() []*network { return []*network{c.vxlan, c.vlan, c.flat} }

type host struct {
	*agentlab.Compute
	l3 *testlab.Process
	// cables capture all that the host sends.
	cables map[cloudlab.Segment]*cloudlab.Capture
}

type router struct {
	ID          string   `json:"id,omitzero"`
	Distributed bool     `json:"distributed,omitzero"`
	HA          bool     `json:"ha,omitzero"`
	Up          *bool    `json:"admin_state_up,omitzero"`
	Gateway     *gateway `json:"external_gateway_info,omitzero"`
}

type gateway struct {
	NetworkID string `json:"network_id"`
}

// newCloud returns one with no host yet.
func newCloud(t *testing.T) *cloud {
	if testing.Short() {
		t.Skip("routers take minutes to come up; \"make test-matrix\" runs this")
	}
	l := agentlab.Cloud(t)
	testlab.Need(t, l3Agent, "unshare", "sysctl", "iptables", "arping", "radvd")
	c := &cloud{lab: l, t: l.T(), server: l.Controller}
	type external struct {
		cloudlab.Network
		External bool `json:"router:external"`
	}
	c.public = cloudlab.Create(c.server, "networks", "network", external{cloudlab.Network{Type: "vlan", Physical: cloudlab.Physnet1}, true}).Network
	c.server.CreateSubnet(cloudlab.Subnet{NetworkID: c.public.ID, CIDR: "203.0.113.0/24"})
	return c
}

// populate gives the cloud one distributed router over a network of each kind, with a guest of each on both hosts.
func (c *cloud) populate() {
	c.a, c.b = c.addHost(computeMode), c.addHost(gatewayMode)
	c.vxlan = c.addNetwork(cloudlab.Network{Type: "vxlan"}, cloudlab.Underlay, "10.0.1.0/24", "2001:db8:1::/64")
	c.vlan = c.addNetwork(cloudlab.Network{Type: "vlan"}, cloudlab.Physnet1, "10.0.2.0/24", "2001:db8:2::/64")
	c.flat = c.addNetwork(cloudlab.Network{Type: "flat", Physical: cloudlab.Physnet2}, cloudlab.Physnet2, "10.0.3.0/24")
	c.awaitAgents(c.a, c.b)

	c.router = c.createRouter(router{Distributed: true})
	for i, n := range c.networks() {
		c.attach(c.router, n)
		// Zed gives a router a pair's MAC address only when it builds the router.
		n.pair = cloudlab.AddressPair{IP: fmt.Sprintf("10.0.%d.253", i+1), MAC: fmt.Sprintf("02:00:00:00:aa:%02x", i)}
		n.a, n.b = c.boot(c.a, n, cloudlab.Port{AllowedAddressPairs: []cloudlab.AddressPair{n.pair}}), c.boot(c.b, n, cloudlab.Port{})
	}
	c.outside = c.a.Boot(c.public, cloudlab.Port{PortSecurity: new(false)})
	c.setRouterUp(c.router, true)
	c.await(c.routes())
}

// createRouter makes one on the external network. It is down, so that the L3 agents build it once, when it is complete.
func (c *cloud) createRouter(r router) (id string) {
	r.Up, r.Gateway = new(false), &gateway{c.public.ID}
	return cloudlab.Create(c.server, "routers", "router", r).ID
}

// addHost starts both agents.
func (c *cloud) addHost(mode string) *host {
	h := c.prepareHost(mode)
	h.l3.Start()
	return h
}

// prepareHost starts our agent, and not yet the L3 agent.
func (c *cloud) prepareHost(mode string) *host {
	h := &host{Compute: agentlab.AddCompute(c.lab, agentConfig), cables: map[cloudlab.Segment]*cloudlab.Capture{}}
	for _, cable := range []cloudlab.Segment{cloudlab.Underlay, cloudlab.Physnet1, cloudlab.Physnet2} {
		h.cables[cable] = h.Link(cable).Capture()
	}
	// The L3 agent routes IPv6 only if the host has it.
	h.Run("sysctl", "-w", "net.ipv6.conf.default.disable_ipv6=0")
	conf := h.WriteFile("l3_agent.ini", fmt.Sprintf(l3Conf, mode)+c.l3Settings)
	// Every host gives a router's namespace the same name, so each agent has a /run/netns of its own. It also has
	// its own process tree, with which all that it has started ends. The queue manager needs its process group in that tree.
	h.l3 = h.Prepare("l3", "env", "TMPDIR="+h.Dir, "unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
		"sh", "-c", `mount -t tmpfs routers /run/netns && exec setsid "$@"`, "-", l3Agent, h.Args[0], h.Args[1], "--config-file", conf)
	c.t.Cleanup(func() { c.disableAgents(h) })
	if mode == computeMode {
		h.UseProgram(agentlab.AsInContainer(c.t, agentlab.AgentName))
	}
	h.Ours.Start()
	return h
}

// disableAgents keeps the next test's routers from a host that has gone, which the server would take for alive.
func (c *cloud) disableAgents(h *host) {
	for _, a := range c.server.Agents() {
		if a.Host == h.Name && a.Binary == l3Agent {
			testlab.Check(c.t, c.server.Request(http.MethodPut, "agents/"+a.ID, json.RawMessage(`{"agent": {"admin_state_up": false}}`), nil))
		}
	}
}

func (c *cloud) awaitAgents(hosts ...*host) {
	for _, h := range hosts {
		c.awaitAgent(h.Compute, cloudlab.PythonAgent)
		testlab.Within(c.t, routerLimit, "the L3 agent of "+h.Name+" to start", func() bool {
			return strings.Contains(h.l3.Log(), "L3 agent started") || !h.l3.Running()
		})
		if !h.l3.Running() {
			c.t.Fatalf("the L3 agent of %s has exited", h.Name)
		}
		c.awaitAgent(h.Compute, l3Agent)
	}
}

func (c *cloud) awaitAgent(h *agentlab.Compute, binary string) (agent cloudlab.Agent) {
	testlab.Within(c.t, routerLimit, binary+" on "+h.Name+" to report", func() bool {
		return slices.ContainsFunc(c.server.Agents(), func(a cloudlab.Agent) bool {
			agent = a
			return a.Host == h.Name && a.Binary == binary && a.Alive
		})
	})
	return agent
}

func (c *cloud) addNetwork(spec cloudlab.Network, cable cloudlab.Segment, prefixes ...string) *network {
	n := &network{Network: c.server.AddNetwork(spec), cable: cable}
	for _, prefix := range prefixes {
		n.subnets = append(n.subnets, c.createSubnet(n.ID, netip.MustParsePrefix(prefix)))
	}
	return n
}

// createSubnet gives the first address to the gateway, and leaves those from the hundredth on to the tests.
func (c *cloud) createSubnet(networkID string, prefix netip.Prefix) cloudlab.Subnet {
	type pool struct {
		Start netip.Addr `json:"start"`
		End   netip.Addr `json:"end"`
	}
	type pooled struct {
		cloudlab.Subnet
		Pools []pool `json:"allocation_pools"`
	}
	nth := func(n int) netip.Addr {
		addr := prefix.Addr()
		for range n {
			addr = addr.Next()
		}
		return addr
	}
	s := cloudlab.Subnet{NetworkID: networkID, CIDR: prefix.String(), IPVersion: 4, GatewayIP: nth(1).String()}
	if prefix.Addr().Is6() {
		s.IPVersion = 6
	}
	return cloudlab.Create(c.server, "subnets", "subnet", pooled{s, []pool{{nth(2), nth(99)}}}).Subnet
}

type routerInterface struct {
	SubnetID string `json:"subnet_id"`
	PortID   string `json:"port_id,omitzero"`
}

// attach gives a router an interface on each of a network's subnets.
func (c *cloud) attach(routerID string, n *network) {
	for _, s := range n.subnets {
		var made routerInterface
		testlab.Check(c.t, c.server.Request(http.MethodPut, "routers/"+routerID+"/add_router_interface", routerInterface{SubnetID: s.ID}, &made))
		port := c.server.Port(made.PortID)
		n.interfaces, c.routerMACs = append(n.interfaces, port), append(c.routerMACs, c.mac(port.MAC))
	}
}

func (c *cloud) setRouterUp(id string, up bool) {
	body := struct {
		Router router `json:"router"`
	}{router{Up: &up}}
	testlab.Check(c.t, c.server.Request(http.MethodPut, "routers/"+id, body, nil))
}

// boot adds a guest with default routes.
func (c *cloud) boot(h *host, n *network, port cloudlab.Port) *cloudlab.Guest {
	g := h.Boot(n.Network, port)
	// A router that is half built redirects guests to its SNAT port, and they would keep to that.
	device := g.Link().Device
	g.Run("sysctl", "-w", "net.ipv4.conf.all.accept_redirects=0", "net.ipv4.conf."+device+".accept_redirects=0", "net.ipv6.conf."+device+".accept_redirects=0")
	for _, s := range n.subnets {
		g.Run("ip", "route", "add", "default", "via", s.GatewayIP)
	}
	return g
}

func (c *cloud) mac(text string) resource.MAC {
	mac, err := resource.ParseMAC(strings.TrimSpace(text))
	testlab.Check(c.t, err)
	return mac
}

// dvrMAC reads a host's DVR MAC from the server's database.
func (c *cloud) dvrMAC(h *agentlab.Compute) resource.MAC {
	return c.mac(c.server.SQL("SELECT mac_address FROM dvr_host_macs WHERE host = '" + h.Name + "'"))
}

// gatewayMAC returns that of the router's interface for an address on the network.
func (c *cloud) gatewayMAC(n *network, to netip.Addr) resource.MAC {
	if to.Is6() {
		return c.mac(n.interfaces[1].MAC)
	}
	return c.mac(n.interfaces[0].MAC)
}

// dropGateway takes the router off the external network.
func (c *cloud) dropGateway() {
	testlab.Check(c.t, c.server.Request(http.MethodPut, "routers/"+c.router, json.RawMessage(`{"router": {"external_gateway_info": {}}}`), nil))
}

// handBack has the Python agent run host b, unless it does.
func (c *cloud) handBack() {
	if c.b.Python.Running() {
		return
	}
	c.b.Ours.Stop()
	c.b.StartPython()()
	c.b.AwaitHandBack()
}

// takeOver has our agent run host b, unless it does.
func (c *cloud) takeOver() {
	if c.b.Python.Running() {
		c.b.StopPython()
		c.b.StartOurs()
	}
}

// portIDs lists the ports that are plugged in.
func (h *host) portIDs() (ids []string) {
	ports, err := h.Ports(context.Background())
	testlab.Check(h.T, err)
	for _, p := range ports {
		ids = append(ids, p.ID)
	}
	return ids
}
