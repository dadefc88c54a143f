package extensions_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// localIPServe has a guest tell each client its own name and the client's address.
func localIPServe(g *cloudlab.Guest) {
	listener := g.Listen("tcp", ":80")
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			// The client judges what arrives.
			_, _ = fmt.Fprint(conn, g.Name, " ", netip.MustParseAddrPort(conn.RemoteAddr().String()).Addr())
			_ = conn.Close()
		}
	}()
}

// localIPAwait waits until a client's connections to an address lead to a server.
func localIPAwait(t *testing.T, client *cloudlab.Guest, addr netip.Addr, server *cloudlab.Guest) {
	t.Helper()
	testlab.Eventually(t, fmt.Sprintf("%s to find %s at %s", client.Name, server.Name, addr), func() bool {
		client.ForgetNeighbours()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		conn, err := client.DialContext(ctx, "tcp", netip.AddrPortFrom(addr, 80).String())
		if err != nil {
			return false
		}
		defer func() { _ = conn.Close() }()
		// A failure shows in the answer.
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		answer, _ := io.ReadAll(conn)
		return string(answer) == fmt.Sprint(server.Name, " ", client.IP)
	})
}

// localIPAwaitFragments waits until a datagram larger than the MTU gets to a server at an address, and back.
func localIPAwaitFragments(t *testing.T, client *cloudlab.Guest, addr netip.Addr, server *cloudlab.Guest) {
	t.Helper()
	near, far := client.ListenPacket("udp4", ":0"), server.ListenPacket("udp4", ":80")
	defer func() { _ = far.Close() }()
	target, datagram := net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 80)), make([]byte, 3000)
	// hop returns the source with which the datagram arrives, if it does.
	hop := func(from, to net.PacketConn, dst net.Addr) net.Addr {
		_, _ = from.WriteTo(datagram, dst)
		_ = to.SetDeadline(time.Now().Add(time.Second))
		_, src, _ := to.ReadFrom(datagram)
		return src
	}
	testlab.Eventually(t, "fragments to "+addr.String()+" and back", func() bool {
		src := hop(near, far, target)
		return src != nil && fmt.Sprint(hop(far, near, src)) == target.String()
	})
}

func TestLocalIP(t *testing.T) {
	l := agentlab.Cloud(t)
	c, config := l.Controller, cloudlab.AgentConfig{Firewall: "openvswitch", Extensions: []string{"local_ip"}}
	here, there := startHost(l, config), startHost(l, config)
	network := c.AddNetwork(cloudlab.Network{}, "203.0.113.0/24")
	group := c.CreateSecurityGroup(cloudlab.SecurityGroup{}, cloudlab.Rule{Protocol: "tcp", PortMin: new(80), PortMax: new(80)},
		cloudlab.Rule{Protocol: "udp", PortMin: new(80), PortMax: new(80)})
	port := cloudlab.Port{SecurityGroups: []string{group.ID}}
	client, cache, spare := here.Boot(network, port), here.Boot(network, port), there.Boot(network, port)
	origin := there.Boot(network, port)
	for _, g := range []*cloudlab.Guest{cache, spare, origin} {
		localIPServe(g)
	}
	localIPAwait(t, client, origin.IP, origin)

	type localIP struct {
		ID     string `json:"id,omitzero"`
		PortID string `json:"local_port_id"`
	}
	type association struct {
		PortID string `json:"fixed_port_id"`
	}
	associations := "local_ips/" + cloudlab.Create(c, "local_ips", "local_ip", localIP{PortID: origin.PortID}).ID + "/port_associations"
	associate := func(g *cloudlab.Guest) {
		if err := c.Request("POST", associations, map[string]association{"port_association": {g.PortID}}, nil); err != nil {
			t.Fatal(err)
		}
	}
	associate(cache)
	localIPAwait(t, client, origin.IP, cache)
	localIPAwait(t, client, cache.IP, cache)
	localIPAwait(t, cache, origin.IP, origin)
	localIPAwait(t, spare, origin.IP, origin)
	localIPAwaitFragments(t, client, cache.IP, cache)
	localIPAwaitFragments(t, spare, cache.IP, cache)
	localIPAwaitFragments(t, client, origin.IP, cache)

	here.Ours.Kill()
	here.StartOurs()
	if added, deleted := here.Written(); added+deleted > 0 {
		t.Errorf("the restart added %d flows and deleted %d", added, deleted)
	}

	here.Ours.Stop()
	config.Extra = "[local_ip]\nstatic_nat = true"
	here.Configure(config)
	here.StartOurs()
	localIPAwait(t, client, origin.IP, cache)
	localIPAwait(t, cache, origin.IP, origin)

	// A migration brings a second association to the host.
	associate(spare)
	spare.MoveTo(here.Host)
	c.UpdatePort(spare.PortID, cloudlab.Port{Host: here.Name})
	winner, loser := cache, spare
	if spare.PortID < cache.PortID {
		winner, loser = spare, cache
	}
	testlab.Eventually(t, "the second association to be reported", func() bool {
		list, _ := here.Extensions(t.Context()) // No answer is an empty list.
		return len(list) == 1 && list[0].State == control.Degraded && strings.Contains(list[0].Problem, "already leads to port "+winner.PortID)
	})
	localIPAwait(t, client, origin.IP, winner)
	c.Delete(associations, winner.PortID)
	localIPAwait(t, client, origin.IP, loser)
	c.Delete(associations, loser.PortID)
	localIPAwait(t, client, origin.IP, origin)
}
