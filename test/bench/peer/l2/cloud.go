package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	networks = 10
	// singles is the number of ports that are plugged in one by one.
	singles = 7
	// patience is ample for the Python agent.
	patience = 15 * time.Minute
)

// cloud is a lab with the workload's networks and ports. The agent that is measured runs on host, and the
// Python agent on otherHost.
type cloud struct {
	*testlab.Runner
	server          *cloudlab.Controller
	host, otherHost *cloudlab.Host
	agent           *testlab.Process
	tap             *tap
	db              *database

	networks []cloudlab.Network
	group    string
	// near is a guest on host, and far the address of one on the other.
	near *cloudlab.Guest
	far  netip.Addr
	// None of these ports is plugged in yet. late is for the restart.
	burst, single []cloudlab.Port
	late          cloudlab.Port
}

func newCloud(p *testlab.Runner, program string, size int) *cloud {
	l := cloudlab.New(p, cloudlab.Options{Hosts: 2, Controller: true})
	c := &cloud{Runner: p, server: l.Controller, host: l.Hosts[0], otherHost: l.Hosts[1]}
	c.db = c.openDatabase()
	c.tap = c.startTap()
	config := cloudlab.AgentConfig{L2Population: true, Firewall: "openvswitch", Extensions: []string{"qos"}}
	c.otherHost.StartAgent(cloudlab.PythonAgent, config)
	config.Extra = "[DEFAULT]\ntransport_url = " + c.tap.url
	c.agent = c.host.StartAgent(program, config)

	for i := range networks {
		c.networks = append(c.networks, c.server.AddNetwork(cloudlab.Network{}, fmt.Sprintf("10.%d.0.0/16", i)))
	}
	c.group = c.db.ask("select security_group_id from default_security_group")
	for port := 8000; port < 8010; port++ {
		c.allow(port)
	}
	c.near = c.host.Boot(c.networks[0], cloudlab.Port{})
	c.far = c.otherHost.Boot(c.networks[0], cloudlab.Port{}).IP
	c.near.AwaitPing(c.far)
	progress("the lab is up; making %d ports", size)
	c.burst = c.createPorts(c.networks, size)
	c.single = c.createPorts(c.networks[:1], singles)
	c.late = c.createPorts(c.networks[:1], 1)[0]
	c.settle()
	return c
}

// allow adds a rule to the group that all ports are in.
func (c *cloud) allow(port int) {
	c.server.CreateRule(cloudlab.Rule{
		GroupID: c.group, Protocol: "tcp", PortMin: &port, PortMax: &port, RemotePrefix: fmt.Sprintf("172.16.%d.0/24", port%256),
	})
}

func (c *cloud) createPorts(on []cloudlab.Network, count int) (made []cloudlab.Port) {
	wanted := make([]cloudlab.Port, count)
	for i := range wanted {
		wanted[i] = cloudlab.Port{NetworkID: on[i%len(on)].ID, DeviceOwner: "compute:nova", Host: c.host.Name}
	}
	for batch := range slices.Chunk(wanted, 25) {
		made = append(made, c.server.CreatePorts(batch)...)
	}
	return made
}

func plugArgs(ports []cloudlab.Port) (args []string) {
	for _, p := range ports {
		name := "tap" + p.ID[:11]
		args = append(args, "--", "add-port", "br-int", name, "--", "set", "Interface", name, "type=dummy",
			"external_ids:iface-id="+p.ID, "external_ids:iface-status=active", "external_ids:attached-mac="+strconv.Quote(p.MAC))
	}
	return args
}

// plug adds interfaces in one transaction, and returns when it began.
func (c *cloud) plug(ports ...cloudlab.Port) time.Time {
	at := time.Now()
	c.host.Switch.Vsctl(append([]string{"--no-wait"}, plugArgs(ports)...)...)
	return at
}

// until asks at intervals, and returns when the answer was first yes.
func (c *cloud) until(what string, every time.Duration, holds func() bool) time.Time {
	for limit := time.Now().Add(patience); !holds(); time.Sleep(every) {
		if time.Now().After(limit) {
			c.Fatalf("waited %s for %s", patience, what)
		}
	}
	return time.Now()
}

func (c *cloud) untilActive(every time.Duration, ports ...cloudlab.Port) time.Time {
	return c.until("ports to be ACTIVE", every, func() bool { return c.db.allActive(ports) })
}

// settle waits until the agent and the server together use under a tenth of a core for three seconds.
func (c *cloud) settle() {
	const window = 3 * time.Second
	c.until("quiet", 0, func() bool {
		before := c.agentCPU() + c.serverCPU()
		time.Sleep(window)
		return c.agentCPU()+c.serverCPU()-before < window/10
	})
}

func ids(ports []cloudlab.Port) (list []string) {
	for _, p := range ports {
		list = append(list, p.ID)
	}
	return list
}
