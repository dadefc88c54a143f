package extensions_test

import (
	"context"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

const (
	// relayKey is the VNI of no network.
	relayKey = 7000
	// relayedPort is the UDP port of what goes under that key, and refusedPort of what is not let in from tunnels.
	relayedPort, refusedPort = 9, 13
	twoNetworks              = "networks: [{id: red, network_type: vxlan, segmentation_id: 1}, {id: blue, network_type: vxlan, segmentation_id: 2}]"
)

// relay takes some of the red network's datagrams to another host, and puts them on the blue network there.
type relay struct {
	puppet
	// send returns the actions that send them.
	send func(*extensions.API) flow.Actions
}

func (r *relay) HandlePeers(ctx context.Context) error { return r.write(ctx) }

func (r *relay) HandleRemotePorts(ctx context.Context, _ string) error { return r.write(ctx) }

func (r *relay) write(ctx context.Context) error {
	tun, err := r.api.RequestTunBr()
	if err != nil {
		return err
	}
	out, in, own := r.api.Hook(extensions.ToTunnels), r.api.Hook(extensions.FromTunnels), r.api.TunnelTables()[0]
	udp := func(port uint16) flow.Match { return flow.Match{flow.IPv4(), flow.UDP(), flow.UDPDst(port)} }
	flows := []flow.Flow{{Table: own, Match: flow.Match{flow.AnyVLAN()}, Actions: append(flow.Actions{flow.PopVLAN{}}, r.send(r.api)...)}}
	for _, n := range r.api.Networks() {
		switch n.ID {
		case "red":
			flows = append(flows,
				flow.Flow{Table: out.Table, Priority: 1, Match: append(udp(relayedPort), n.Leaving()), Actions: flow.Actions{flow.Resubmit{Table: own}}},
				flow.Flow{Table: in.Table, Priority: 1, Match: append(udp(refusedPort), n.Arriving()...)})
		case "blue":
			for _, peer := range r.api.Peers() {
				flows = append(flows, flow.Flow{
					Table: in.Table, Priority: 2, Match: append(peer.From(), flow.TunnelID(relayKey)),
					Actions: flow.Actions{flow.SetTunnelID(uint64(n.Segment.ID)), in.Next()},
				})
			}
		}
	}
	return tun.SetFlows(ctx, bridge.NamedScope("relay"), flow.List(flows))
}

func newRelay(reach extensions.Reach, send func(*extensions.API) flow.Actions) extensions.Definition {
	needs := extensions.Needs{Stages: []extensions.Stage{extensions.ToTunnels, extensions.FromTunnels}, TunnelTables: 1, Peers: reach}
	return func() extensions.Extension { return &relay{puppet{name: "relay", needs: needs}, send} }
}

func toEachPeer(api *extensions.API) (actions flow.Actions) {
	for _, peer := range api.Peers() {
		actions = append(actions, peer.Send(relayKey))
	}
	return actions
}

func toAll(*extensions.API) flow.Actions {
	return flow.Actions{extensions.SendToAll(resource.VXLAN, relayKey)}
}

func TestAnExtensionSendsToAHostAndReceivesFromOne(t *testing.T) {
	t.Parallel()
	one, two := agenttest.StartPair(t, agenttest.Options{Resources: twoNetworks}, newRelay(extensions.NetworkPeers, toEachPeer))
	red1 := one.Plug(agenttest.Port{ID: "red1", Network: "red"})
	red2 := two.Plug(agenttest.Port{ID: "red2", Network: "red"})
	blue2 := two.Plug(agenttest.Port{ID: "blue2", Network: "blue"})
	check := func() {
		t.Helper()
		one.Send(red1, agenttest.UDP(red1, blue2, relayedPort)).ExpectDelivered(blue2)
		if one.Send(red1, agenttest.UDP(red1, blue2, 53)).At(blue2) != nil {
			t.Error("a datagram that is not relayed has changed networks")
		}
		one.Send(red1, agenttest.UDP(red1, red2, 53)).ExpectDelivered(red2)
		one.Send(red1, agenttest.UDP(red1, red2, refusedPort)).ExpectDropped()
	}
	check()
	one.RestartSwitch()
	two.Restart()
	check()
	one.CheckConformance()
}

func TestAllPeersKeepsTunnelsThatL2PopulationWouldNot(t *testing.T) {
	for name, reach := range map[string]extensions.Reach{"all": extensions.AllPeers, "network": extensions.NetworkPeers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			one, two := agenttest.StartPair(t, agenttest.Options{Config: "l2_population = true", Resources: twoNetworks}, newRelay(reach, toAll))
			red1 := one.Plug(agenttest.Port{ID: "red1", Network: "red"})
			blue2 := two.Plug(agenttest.Port{ID: "blue2", Network: "blue"})
			if reach == extensions.NetworkPeers {
				one.Send(red1, agenttest.UDP(red1, blue2, relayedPort)).ExpectDropped()
				two.Plug(agenttest.Port{ID: "red2", Network: "red"})
			}
			one.Send(red1, agenttest.UDP(red1, blue2, relayedPort)).ExpectDelivered(blue2)
		})
	}
}

// census keeps what the first host was last told of other hosts' ports.
type census struct {
	puppet
	told *atomic.Pointer[extensions.RemotePorts]
}

func (c *census) HandleRemotePorts(_ context.Context, networkID string) error {
	ports, err := c.api.RemotePorts(networkID)
	if c.api.Host().Name == "node1" {
		c.told.Store(&ports)
	}
	return err
}

func TestAnExtensionFollowsOtherHostsPorts(t *testing.T) {
	t.Parallel()
	var told atomic.Pointer[extensions.RemotePorts]
	one, two := agenttest.StartPair(t, agenttest.Options{}, func() extensions.Extension { return &census{puppet{name: "census"}, &told} })
	far := two.Plug(agenttest.Port{ID: "far"})
	one.Plug(agenttest.Port{ID: "near"})
	got := told.Load()
	peer := extensions.Peer{Type: resource.VXLAN, IP: netip.MustParseAddr("198.51.100.2")}
	if !got.Complete || len(got.Ports) != 1 || got.Ports[0].MAC != far.MAC || got.Ports[0].Peer != peer || !slices.Equal(got.Ports[0].IPs, []netip.Addr{far.IP}) {
		t.Errorf("with one port on the other host, it was told %+v", got)
	}
	two.Unplug(far)
	one.Plug(far)
	if got := told.Load(); len(got.Ports) != 0 {
		t.Errorf("after that port has moved here, it was told %+v", got)
	}
}

// diverter moves what a red port sends to one UDP port onto the blue network.
type diverter struct {
	puppet
	way func(extensions.Network) flow.Action
}

func (d *diverter) HandlePort(ctx context.Context, _ extensions.Port) error {
	var flows []flow.Flow
	from, plugged := d.api.Port("red1")
	for _, n := range d.api.Networks() {
		if plugged && n.ID == "blue" {
			flows = append(flows, flow.Flow{
				Table: d.api.Hook(extensions.Egress).Table, Priority: 1,
				Match: flow.Match{from.From(), flow.IPv4(), flow.UDP(), flow.UDPDst(relayedPort)}, Actions: flow.Actions{d.way(n)},
			})
		}
	}
	return d.api.RequestIntBr().SetFlows(ctx, bridge.NamedScope("diversion"), flow.List(flows))
}

func TestAnExtensionPutsAFrameOnANetwork(t *testing.T) {
	ways := map[string]func(extensions.Network) flow.Action{"Forward": extensions.Network.Forward, "ToUplink": extensions.Network.ToUplink}
	for name, way := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			define := func() extensions.Extension { return &diverter{*newPuppet("diverter", true), way} }
			one, two := agenttest.StartPair(t, agenttest.Options{
				Config:    "[securitygroup]\nfirewall_driver = openvswitch",
				Resources: twoNetworks + "\nsecurity_groups: [{id: open, rules: [{direction: ingress}]}]",
			}, define)
			plug := func(h *agenttest.Host, id, network, groups string) agenttest.Port {
				return h.Plug(agenttest.Port{ID: id, Network: network, Fields: "security_groups: [" + groups + "]"})
			}
			red1, blue1, shut1 := plug(one, "red1", "red", "open"), plug(one, "blue1", "blue", "open"), plug(one, "shut1", "blue", "")
			blue2, shut2 := plug(two, "blue2", "blue", "open"), plug(two, "shut2", "blue", "")

			one.Send(red1, agenttest.UDP(red1, blue2, relayedPort)).ExpectDelivered(blue2)
			one.Send(red1, agenttest.UDP(red1, shut2, relayedPort)).ExpectDropped()
			one.Send(red1, agenttest.UDP(red1, shut1, relayedPort)).ExpectDropped()
			local := one.Send(red1, agenttest.UDP(red1, blue1, relayedPort))
			if name == "Forward" {
				local.ExpectDelivered(blue1)
			} else {
				local.ExpectDropped()
			}
		})
	}
}

// stamper gives what leaves in a tunnel its UDP port as an option, and drops what arrives with one value of that.
type stamper struct{ puppet }

func (s *stamper) Initialize(ctx context.Context) error {
	tun, err := s.api.RequestTunBr()
	if err != nil {
		return err
	}
	out, option := s.api.Hook(extensions.ToTunnels), s.api.GeneveFields()[0]
	return tun.SetFlows(ctx, bridge.NamedScope("stamps"), flow.List{{
		Table: out.Table, Priority: 1, Match: flow.Match{flow.IPv4(), flow.UDP()},
		Actions: flow.Actions{flow.SetField{Field: option, Value: flow.Uint(1 << 16)}, flow.Move{Src: flow.FieldUDPDst.All(), Dst: option.Bits(0, 15)}, out.Next()},
	}, {
		Table: s.api.Hook(extensions.FromTunnels).Table, Priority: 1, Match: flow.Match{flow.Is(option, flow.Uint(1<<16|refusedPort))},
	}})
}

func TestAGeneveOptionCrossesHosts(t *testing.T) {
	t.Parallel()
	needs := extensions.Needs{
		Stages: []extensions.Stage{extensions.ToTunnels, extensions.FromTunnels}, GeneveOptions: []extensions.GeneveOption{{Class: 0xffff, Type: 1}},
	}
	one, two := agenttest.StartPair(t, agenttest.Options{
		Config: "tunnel_types = vxlan,geneve", Resources: "networks: [{id: red, network_type: geneve, segmentation_id: 1}]",
	}, func() extensions.Extension { return &stamper{puppet{name: "stamper", needs: needs}} })
	a, b := one.Plug(agenttest.Port{ID: "a", Network: "red"}), two.Plug(agenttest.Port{ID: "b", Network: "red"})
	for _, step := range []func(){one.AwaitReady, one.RestartSwitch, two.RestartSwitch, two.Restart} {
		step()
		one.Send(a, agenttest.UDP(a, b, 53)).ExpectDelivered(b)
		one.Send(a, agenttest.UDP(a, b, refusedPort)).ExpectDropped()
	}
	two.CheckConformance()
}
