package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const datapathRow = "datapath flows made by 1,000 connections to one allowed port"

// optional lets a benchmark do without a lab that this machine cannot have.
type optional struct{ *testlab.Runner }

type skipped string

func (optional) Skipf(format string, args ...any) { panic(skipped(fmt.Sprintf(format, args...))) }

func firewallDatapath(b *bench) {
	defer func() {
		switch reason := recover().(type) {
		case nil:
		case skipped:
			b.report(row{what: datapathRow, ours: "skipped: " + string(reason)})
		default:
			panic(reason)
		}
	}()
	testlab.NeedRoot(optional{b.Runner})
	testlab.Need(optional{b.Runner}, cloudlab.PythonAgent)
	l := cloudlab.New(optional{b.Runner}, cloudlab.Options{Hosts: 2, Controller: true})
	agent, err := filepath.Abs(b.agent)
	b.Check(err)
	for i, program := range []string{agent, cloudlab.PythonAgent} {
		l.Hosts[i].StartAgent(program, cloudlab.AgentConfig{Firewall: "openvswitch"})
	}

	c := l.Controller
	network := c.AddNetwork(cloudlab.Network{Type: "vlan"}, "203.0.113.0/24")
	clients := c.CreateSecurityGroup(cloudlab.SecurityGroup{}).ID
	tcp := func(first, last int, r cloudlab.Rule) cloudlab.Rule {
		r.Protocol, r.PortMin, r.PortMax = "tcp", &first, &last
		return r
	}
	servers := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "icmp"}, tcp(80, 80, cloudlab.Rule{}),
		tcp(22, 22, cloudlab.Rule{RemotePrefix: "192.0.2.0/24"}), tcp(8000, 8099, cloudlab.Rule{RemoteGroupID: clients})).ID
	var client, server [2]*cloudlab.Guest
	for i, h := range l.Hosts {
		// Nothing may expire before it is counted.
		h.Switch.Vsctl("set", "Open_vSwitch", ".", "other_config:max-idle=600000")
		client[i], server[i] = h.Boot(network, cloudlab.Port{SecurityGroups: []string{clients}}), h.Boot(network, cloudlab.Port{SecurityGroups: []string{servers}})
		go hangUp(server[i].Listen("tcp", ":80"))
	}
	for i := range l.Hosts {
		c.AwaitStatus(client[i].PortID, "ACTIVE")
		c.AwaitStatus(server[i].PortID, "ACTIVE")
	}
	for away, where := range []string{"from the same host", "from another host"} {
		ours, python := b.datapathFlows(client[away], server[0]), b.datapathFlows(client[1-away], server[1])
		b.report(row{datapathRow + ", " + where, fmt.Sprint(ours), fmt.Sprint("Python agent: ", python), "no more", ours <= python})
	}
}

func hangUp(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_ = conn.Close() // The client has what it came for.
	}
}

// datapathFlows counts the IPv4 flows that the connections leave in the datapath of the server's host.
func (b *bench) datapathFlows(client, server *cloudlab.Guest) int {
	connect := func() {
		ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
		defer cancel()
		conn, err := client.DialContext(ctx, "tcp", netip.AddrPortFrom(server.IP, 80).String())
		b.Check(err)
		_, err = io.Copy(io.Discard, conn)
		b.Check(errors.Join(err, conn.Close()))
	}
	sw := server.Host.Switch
	client.AwaitPing(server.IP)
	// The second purge is for the last packets of the run before, and for flows made while MAC addresses were learned.
	for range 2 {
		sw.Appctl("revalidator/wait")
		sw.Appctl("revalidator/purge")
	}
	for range 1000 {
		connect()
	}
	dump := sw.Appctl("dpctl/dump-flows")
	n := testlab.CountLines(dump, "eth_type(0x0800)")
	if n == 0 {
		b.Fatalf("the datapath shows no flow of the connections:\n%s", dump)
	}
	return n
}
