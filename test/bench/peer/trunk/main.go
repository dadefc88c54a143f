// Trunk measures how soon this agent and the Python agent wire a trunk, against one unmodified neutron-server.
// It needs root.
//
//	go run ./test/bench/peer/trunk -subports 100
//
// Each agent gets a new host with the openvswitch firewall, and a new trunk whose subports are unbound, on one
// network and in one security group. The time runs from just before the guest is plugged in until the parent and every
// subport have passed a frame each way, to and from another guest on the host.
//
// The server's time is set aside in the same way for both. The agent reaches the broker through a relay. From when the
// relay sees a call until it sees the reply, the clock stands still, and so do the agent, ovsdb-server and ovs-vswitchd
// (SIGSTOP): nothing is gained by working while the server does. All other time is the agent's own, the switch's
// included. An agent's timers run on during a stop, which can only shorten the Python agent's polling.
//
// The whole time and the calls are counted until the server has the trunk and its ports as ACTIVE. The first frame
// would be no fair end for those: an agent that reports its ports at once is stopped for that call before the frame is sent.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/table"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	udpPort       = 7000
	probeInterval = 5 * time.Millisecond
	limit         = 30 * time.Minute

	// patient keeps a stopped agent from being given up, and from giving up.
	patient = `[DEFAULT]
transport_url = %s
rpc_response_timeout = 1800
rpc_response_max_timeout = 1800
[oslo_messaging_rabbit]
heartbeat_timeout_threshold = 1800
[agent]
report_interval = 1800
[ovs]
of_inactivity_probe = 1800
of_request_timeout = 1800
ovsdb_timeout = 1800
`
)

func main() {
	agentlab.BecomeAgent()
	subports := flag.Int("subports", 100, "the number of subports, from 1 to 1000")
	flag.Parse()
	if *subports < 1 || *subports > 1000 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if !testlab.RunAsTest(func(p *testlab.Runner) { compare(p, *subports) }) {
		os.Exit(1)
	}
}

func compare(p *testlab.Runner, subports int) {
	p.Logf("starting neutron-server")
	l := cloudlab.New(p, cloudlab.Options{Controller: true})
	l.Controller.Reconfigure("[DEFAULT]\nagent_down_time = 7200\n")
	p.Logf("measuring l2agent")
	ours := measure(l, subports, func(h *agentlab.Compute) *testlab.Process { h.StartOurs(); return h.Ours })
	p.Logf("measuring the Python agent")
	python := measure(l, subports, func(h *agentlab.Compute) *testlab.Process { h.StartPython()(); return h.Python })

	t := table.New(os.Stdout, fmt.Sprintf("A trunk with %d subports", subports), "l2agent", "Python agent", "Python / l2agent")
	row := func(what string, a, b time.Duration) {
		t.Row(what, fmt.Sprintf("%.2f s", a.Seconds()), fmt.Sprintf("%.2f s", b.Seconds()), fmt.Sprintf("%.1f", b.Seconds()/a.Seconds()))
	}
	row("wired, the server's time aside (target: 5)", ours.own, python.own)
	row("ACTIVE on the server, its time included", ours.whole, python.whole)
	t.Row("calls to the server", strconv.Itoa(ours.calls), strconv.Itoa(python.calls), "")
	p.Check(t.Flush())
}

type result struct {
	reading
	whole time.Duration
}

func measure(l *cloudlab.Lab, subports int, start func(*agentlab.Compute) *testlab.Process) result {
	server, c := l.Controller, &clock{open: set.Set[string]{}}
	h := agentlab.AddCompute(l, cloudlab.AgentConfig{
		TunnelTypes: []string{"vxlan"}, Firewall: "openvswitch", Extra: fmt.Sprintf(patient, startRelay(l, c)),
	})
	l.T().Cleanup(c.stop)
	h.Switch.Vsctl("set", "Manager", "ptcp:6640:127.0.0.1", "inactivity_probe=0")
	agent := start(h)

	network := server.AddNetwork(cloudlab.Network{Type: "vxlan"}, "198.18.0.0/22")
	group := server.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "udp", PortMin: new(udpPort), PortMax: new(udpPort)})
	port := cloudlab.Port{NetworkID: network.ID, SecurityGroups: []string{group.ID}}
	peer := cloudlab.VIF{Guest: h.BootActive(network, port)}
	peer.Port = server.Port(peer.Guest.PortID)

	var vifs []cloudlab.VIF
	var trunk cloudlab.Trunk
	for vlan, made := range server.CreatePorts(slices.Repeat([]cloudlab.Port{port}, subports+1)) {
		vifs = append(vifs, cloudlab.VIF{Port: made, VLAN: vlan})
		if vlan == 0 {
			trunk.ParentID = made.ID
		} else {
			trunk.Subports = append(trunk.Subports, vifs[vlan].Subport())
		}
	}
	trunk = server.CreateTrunk(trunk)
	guest := h.BootTrunk(trunk)
	out, in := newProbe(guest, peer.Guest), newProbe(peer.Guest, guest)
	for _, s := range vifs {
		out.missing, in.missing = append(out.missing, s.Datagram(peer, udpPort)), append(in.missing, peer.Datagram(s, udpPort))
	}

	pids := []int{agent.PID(), h.Switch.OVSDB.PID(), h.Switch.Vswitchd.PID()}
	testlab.Eventually(l.T(), "the agent to be at rest", func() bool { return c.start(pids...) })
	began := time.Now()
	guest.Plug()
	for deadline := time.Now().Add(limit); !out.done(c) || !in.done(c); time.Sleep(probeInterval) {
		if time.Now().After(deadline) || !agent.Running() {
			l.T().Fatalf("the trunk was not wired:\n%s", agent.Tail(20))
		}
	}
	c.stop()
	server.AwaitTrunk(trunk.ID, "ACTIVE")
	for _, s := range vifs {
		server.AwaitStatus(s.Port.ID, "ACTIVE")
	}
	r := result{c.read(), time.Since(began)}
	agent.Kill()
	h.Switch.Vswitchd.Kill()
	return r
}

// probe holds the frames that have yet to get from one guest to another.
type probe struct {
	send    func(...[]byte)
	capture *cloudlab.Capture
	missing [][]byte
}

func newProbe(from, to *cloudlab.Guest) *probe {
	return &probe{send: from.Link().Sender(), capture: to.Link().Capture()}
}

// done sends one missing frame, or all of them if some have just arrived, so that waiting costs the host little.
func (p *probe) done(c *clock) bool {
	before := len(p.missing)
	arrived := p.capture.Frames()
	p.capture.Reset()
	p.missing = slices.DeleteFunc(p.missing, func(frame []byte) bool { return testlab.Find(arrived, frame) != nil })
	switch {
	case len(p.missing) == 0:
		return true
	case len(p.missing) < before:
		p.send(p.missing...)
	case !c.waiting():
		p.send(p.missing[0])
	}
	return false
}
