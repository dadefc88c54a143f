package neutron_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket/layers"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestFullMesh(t *testing.T) {
	needLongRun(t)
	// A takeover shows that both agents make the same ports of these options.
	const options = "[agent]\nvxlan_udp_port = 8472\ntunnel_csum = true\ndscp = 10\ndont_fragment = false\n"
	layers.RegisterUDPPortLayerType(8472, layers.LayerTypeVXLAN)
	p := mixedPair(agentlab.Cloud(t), cloudlab.AgentConfig{Extra: options}, allTypes...)
	agentlab.Step(t, "each network keeps to its segment", p.checkSegments)

	agentlab.Step(t, "the agent is listed", func(t *testing.T) {
		p.a.RestartOurs("[agent]\nextensions = static_flows\n[static_flows]\npath = " + p.a.WriteFile("flows.yaml", "[]\n"))
		defer p.a.RestartOurs("")
		got := p.a.awaitListed("the devices and the extension", func(r reported) bool { return r.Devices == len(p.spans) && len(r.Extensions) > 0 })
		want := p.b.awaitListed("the Python agent", func(reported) bool { return true })
		want.Devices, want.TunnelIP, want.Extensions = len(p.spans), p.a.TunnelIP.String(), []string{"static_flows"}
		if diff := cmp.Diff(want, got); diff != "" || len(got.Mappings) != 2 || !slices.Equal(got.TunnelTypes, tunnelTypes) {
			t.Errorf("reported %+v; against the Python agent:\n%s", got, diff)
		}
	})

	agentlab.Step(t, "anti-spoofing", p.checkAntiSpoofing)
	agentlab.Step(t, "kill -9 costs nothing", func(t *testing.T) { p.checkCheapRestart(t, 0) })

	agentlab.Step(t, "a peer changes its endpoint", func(t *testing.T) {
		b, s := openBus(p.a), p.on("vxlan")
		old, moved := p.a.absentPeer(1), p.a.absentPeer(2)
		p.b.absentPeer(1)
		p.b.absentPeer(2)
		floods := func(from *cloudlab.Guest, endpoint netip.Addr) bool {
			return slices.Contains(endpointsOf(from, broadcast(from)), endpoint)
		}
		for _, endpoint := range []netip.Addr{old, moved} {
			args := arguments{TunnelIP: endpoint, TunnelType: "vxlan", Host: "absent"}
			if failure := b.call("q-plugin", message{Method: "tunnel_sync", Version: "1.4", Args: args}); failure != "" {
				t.Fatal(failure)
			}
			// The Python agent misses the deletion of a tunnel that it is still making, so it too must be done.
			testlab.Eventually(t, "both hosts' broadcasts to go to the new endpoint", func() bool { return floods(s.a, endpoint) && floods(s.b, endpoint) })
		}
		p.a.awaitTunnels(old, 0)
		p.a.Settle()
		if floods(s.a, old) || !floods(s.a, p.b.TunnelIP) {
			t.Errorf("broadcasts go to %v", endpointsOf(s.a, broadcast(s.a)))
		}
		p.b.awaitTunnels(moved, 1)
		p.b.awaitTunnels(old, 0)
	})

	p.tradePlaces(t)
}

func TestIPv6Endpoints(t *testing.T) {
	needLongRun(t)
	l := agentlab.Cloud(t)
	l.Controller.Reconfigure("[ml2]\noverlay_ip_version = 6\n")
	p := mixedPair(l, cloudlab.AgentConfig{IPv6Tunnels: true, L2Population: true}, tunnelTypes...)
	agentlab.Step(t, "each network keeps to its segment", p.checkSegments)
	agentlab.Step(t, "takeover", p.takeOver)
	agentlab.Step(t, "hand-back", p.handBack)
}

// checkSegments looks at what leaves host a, and at who hears it.
func (p *pair) checkSegments(t *testing.T) {
	heard := map[*cloudlab.Guest]*cloudlab.Capture{}
	for _, s := range p.spans {
		heard[s.a], heard[s.b] = s.a.Link().Capture(), s.b.Link().Capture()
	}
	sent := map[string][][]byte{}
	for _, s := range p.spans {
		way := cloudlab.Underlay
		if s.Physical != "" {
			way = s.Physical
		}
		if kind, id, _ := outer(deliver(s.a.Link(), p.a.Link(way), testlab.TCP(s.a.Endpoint(), s.b.Endpoint(), 80))); kind != s.Type || id != s.SegmentationID {
			t.Errorf("a frame of %s %d left as %s %d", s.Type, s.SegmentationID, kind, id)
		}
		for from, to := range map[*cloudlab.Guest]*cloudlab.Guest{s.a: s.b, s.b: s.a} {
			for _, frame := range [][]byte{broadcast(from), testlab.TCP(from.Endpoint(), to.Endpoint(), 80)} {
				if got := deliver(from.Link(), to.Link(), frame); !slices.Equal(got, frame) {
					t.Errorf("on the %s network, %x arrived as %x", s.Type, frame, got)
				}
				sent[s.Type] = append(sent[s.Type], frame)
			}
			// Knowing another network's addresses or local VLAN must not lead into it.
			for i, other := range p.spans {
				if other.ID != s.ID {
					tries := [][]byte{testlab.TCP(from.Endpoint(), other.a.Endpoint(), 80), testlab.TCP(from.Endpoint(), other.b.Endpoint(), 80), testlab.Tagged(broadcast(from), i+1)}
					from.Link().Inject(tries...)
					sent[s.Type] = append(sent[s.Type], tries...)
				}
			}
		}
	}
	p.awaitTraffic()
	for _, s := range p.spans {
		frames := slices.Concat(heard[s.a].Frames(), heard[s.b].Frames())
		for kind, foreign := range sent {
			if kind != s.Type && slices.ContainsFunc(foreign, func(frame []byte) bool { return testlab.Find(frames, frame) != nil }) {
				t.Errorf("the %s network heard the %s network", s.Type, kind)
			}
		}
	}
}

func (p *pair) checkAntiSpoofing(t *testing.T) {
	network := p.server.AddNetwork(cloudlab.Network{Type: "vxlan"}, prefix, prefix6)
	g, listener := p.a.BootActive(network, cloudlab.Port{}), p.b.BootActive(network, cloudlab.Port{})
	awaitBroadcast(t, g, listener)
	g.AwaitPing(listener.IP6)
	self, stranger := g.Endpoint(), testlab.NewEndpoint("stranger", 1)
	strangersIP, strangersMAC := testlab.Endpoint{MAC: self.MAC, IP: stranger.IP}, testlab.Endpoint{MAC: stranger.MAC, IP: self.IP}
	stranger6 := netip.MustParseAddr("2001:db8:2::1")
	expect := func(when string, forgeries bool) {
		for what, c := range map[string]struct {
			frame []byte
			want  bool
		}{
			"own ARP":              {testlab.ARP(self, listener.IP), true},
			"own advertisement":    {advertisement(self, g.IP6), true},
			"forged ARP":           {testlab.ARP(strangersIP, listener.IP), forgeries},
			"forged advertisement": {advertisement(self, stranger6), forgeries},
			"forged MAC":           {testlab.TCP(strangersMAC, listener.Endpoint(), 80), forgeries},
		} {
			if got := passes(g, listener, c.frame); got != c.want {
				t.Errorf("%s, %s passes: %t", when, what, got)
			}
		}
	}
	change := func(when string, port cloudlab.Port, forgeries bool) {
		p.server.UpdatePort(g.PortID, port)
		testlab.Eventually(t, "the change to take effect", func() bool { return passes(g, listener, testlab.ARP(strangersIP, listener.IP)) == forgeries })
		p.a.Settle()
		expect(when, forgeries)
	}
	expect("with port security", false)
	pairs := []cloudlab.AddressPair{{IP: stranger.IP.String(), MAC: stranger.MAC.String()}, {IP: "2001:db8:2::/64"}}
	change("with address pairs", cloudlab.Port{AllowedAddressPairs: pairs}, true)
	change("without them", cloudlab.Port{AllowedAddressPairs: []cloudlab.AddressPair{}}, false)
	change("without port security", cloudlab.Port{PortSecurity: new(false), SecurityGroups: []string{}}, true)
}

// checkCheapRestart kills host a's agent under traffic. tables is the number of l2population tables that it needs.
func (p *pair) checkCheapRestart(t *testing.T, tables int) {
	h := p.a
	// A clean stop delivers what earlier steps left to report.
	h.RestartOurs("")
	ping := p.startPings()
	h.Ours.Kill()
	flows, rows, b := h.AllFlows(), h.Rows(), openBus(h)
	ping.flow()
	h.StartOurs()
	testlab.Eventually(t, "the agent to ask for its tables", func() bool { return len(b.reportedUp(h, true)) >= tables })
	for _, s := range p.spans {
		h.AwaitActive(s.a.PortID)
	}
	testlab.Eventually(t, "another state report", func() bool { return len(b.callsFrom(h, "report_state")) > 1 })
	if added, deleted := h.Written(); added+deleted > 0 {
		t.Errorf("%d flows were added and %d deleted", added, deleted)
	}
	h.Ours.Stop()
	defer h.StartOurs()
	ping.stop(t, 0)
	if diff := cmp.Diff(flows, h.AllFlows()) + cmp.Diff(rows, h.Rows()); diff != "" {
		t.Errorf("the switch changed:\n%s", diff)
	}
	if plain, refreshing := b.reportedUp(h, false), b.reportedUp(h, true); len(plain) > 0 || len(refreshing) != tables {
		t.Errorf("reported up again: %v, and for %d tables: %v", plain, tables, refreshing)
	}
}
