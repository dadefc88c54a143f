package extensions_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/agentctl"
	"github.com/l2agent/l2agent/internal/testlab"
)

// spy copies what port "watched" gets to port "listener", by way of its own bridge.
type spy struct {
	puppet
	own  *bridge.Bridge
	back []flow.OFPort
}

func newSpy() extensions.Extension {
	return &spy{puppet: puppet{name: "spy", needs: extensions.Needs{Bridges: []string{"br-spy"}, VLANs: 1, Zones: true, BypassesFilters: true}}}
}

func (s *spy) Initialize(context.Context) (err error) {
	s.own, err = s.api.RequestOwnBr("br-spy")
	if err != nil {
		return err
	}
	s.back, err = s.api.SetPorts(bridge.NamedScope("back"), extensions.PatchPair(s.own, "spy-out", s.api.RequestIntBr(), "spy-back")...)
	return err
}

func (s *spy) HandlePort(ctx context.Context, p extensions.Port) error {
	brInt, own, back := s.api.RequestIntBr(), s.own, s.back
	switch p.ID {
	case "listener":
		return brInt.SetFlows(ctx, p.Scope(), flow.Flow{Priority: 100, Match: flow.Match{flow.InPort(back[1])}, Actions: flow.Actions{flow.Output{Port: p.OFPort}}})
	case "watched":
		there, err := s.api.SetPorts(p.Scope(), extensions.PatchPair(brInt, "spy-copy", own, "spy-in")...)
		if err != nil {
			return err
		}
		return errors.Join(
			own.SetFlows(ctx, p.Scope(), flow.Flow{Match: flow.Match{flow.InPort(there[1])}, Actions: flow.Actions{flow.Output{Port: back[0]}}}),
			s.api.SetMirrors(p.Scope(), extensions.Mirror{Name: "watch", To: []extensions.Port{p}, Output: "spy-copy"}))
	}
	return nil
}

func vsctl(t *testing.T, h *agenttest.Host, args ...string) string {
	t.Helper()
	return testlab.Run(t, testlab.Command(t.Context(), []string{"OVS_RUNDIR=" + h.Dir()}, "ovs-vsctl", append([]string{"--timeout=30"}, args...)...))
}

func ctl(t *testing.T, h *agenttest.Host, args ...string) string {
	t.Helper()
	var out strings.Builder
	if code := agentctl.Run(append(args, "--socket", h.Dir()+"/l2agent.sock"), &out, &out); code != 0 {
		t.Fatalf("agentctl %q exits with %d: %s", args, code, &out)
	}
	return out.String()
}

// startSpy returns a check that the listener gets one copy, and only of what the groups let in.
func startSpy(t *testing.T, definition extensions.Definition) (h *agenttest.Host, expectCopies func(n int)) {
	h, a, _ := startWeb(t, definition)
	watched := h.Plug(agenttest.Port{ID: "watched", Fields: "security_groups: [web]"})
	listener := h.Plug(agenttest.Port{ID: "listener"})
	return h, func(n int) {
		t.Helper()
		frame := agenttest.TCP(a, watched, 80)
		fate := h.Send(a, frame)
		fate.ExpectDelivered(watched)
		if fate.Count(listener) != n || n > 0 && !slices.Equal(fate.At(listener), frame) {
			t.Errorf("the listener got %d copies, not %d: %x", fate.Count(listener), n, fate.At(listener))
		}
		h.Send(a, agenttest.TCP(a, watched, 22)).ExpectDropped()
	}
}

func TestOwnRowsAreMadeKeptAndMended(t *testing.T) {
	h, expectCopies := startSpy(t, newSpy)
	expectCopies(1)
	h.RestartSwitch()
	expectCopies(1)

	for _, damage := range []string{
		"del-port spy-in", "del-port spy-copy", "clear Bridge br-int mirrors", "clear Mirror watch select_dst_port",
		"set Interface spy-out options:peer=nobody", "set Interface spy-back ofport_request=9", "del-br br-spy",
	} {
		vsctl(t, h, strings.Fields(damage)...)
		h.Settle()
		h.AwaitReady()
		t.Log("after", damage)
		expectCopies(1)
	}
	watched := h.Port("watched")
	h.Unplug(watched)
	if rows := vsctl(t, h, "--bare", "--columns=name", "list", "Mirror", "--", "list-ports", "br-spy"); rows != "spy-out" {
		t.Errorf("without the watched port, there is %q", rows)
	}
	h.Plug(watched)
	expectCopies(1)

	shown := strings.Join(strings.Fields(ctl(t, h, "extensions")), " ")
	for _, want := range []string{"spy bridge br-spy", "spy port spy-copy br-int", "spy mirror watch br-int", "spy vlan 4030", "spy zones 32768-36863"} {
		if !strings.Contains(shown, want) {
			t.Errorf("agentctl extensions lacks %q: %s", want, shown)
		}
	}
	h.CheckConformance()
}

// successor takes the place of the spy from the second start on.
func successor(then func() extensions.Extension) (define extensions.Definition, replace func()) {
	var replaced atomic.Bool
	return func() extensions.Extension {
		if replaced.Load() {
			return then()
		}
		return newSpy()
	}, func() { replaced.Store(true) }
}

func expectNoSpy(t *testing.T, h *agenttest.Host) {
	t.Helper()
	testlab.Eventually(t, "the spy's rows to go", func() bool {
		return !strings.Contains(vsctl(t, h, "show", "--", "list", "Mirror"), "spy")
	})
}

func TestRowsGoThatAreNoLongerWanted(t *testing.T) {
	define, replace := successor(func() extensions.Extension { return &puppet{name: "spy"} })
	h, expectCopies := startSpy(t, define)
	expectCopies(1)
	replace()
	h.Restart()
	expectNoSpy(t, h)
	expectCopies(0)
}

// unsynced never says that it has all its flows.
type unsynced struct{ puppet }

func (*unsynced) Synced() bool { return false }

func TestRowsStayUntilTheirOwnerHasSynced(t *testing.T) {
	define, replace := successor(func() extensions.Extension {
		return &unsynced{puppet{name: "spy", needs: extensions.Needs{Bridges: []string{"br-spy"}}}}
	})
	h, expectCopies := startSpy(t, define)
	replace()
	h.Restart()
	expectCopies(1)
}

func TestRowsOfAnExtensionThatHasGone(t *testing.T) {
	t.Parallel()
	h := agenttest.Start(t, agenttest.Options{}, func() extensions.Extension { return &puppet{name: "other"} })
	leave := func(bridge string, further ...string) {
		vsctl(t, h, slices.Concat(strings.Fields("set Bridge br-int external_ids:l2agent-owner-9=spy"+
			" -- add-br "+bridge+" -- set Bridge "+bridge+" external_ids:l2agent-owner=spy"+
			" -- add-port "+bridge+" spy-in -- set Interface spy-in type=patch options:peer=spy-copy external_ids:l2agent-owner=spy"+
			" -- add-port br-int spy-copy -- set Interface spy-copy type=patch options:peer=spy-in external_ids:l2agent-owner=spy"), further)...)
	}
	leave("br-spy")
	h.Restart()
	expectNoSpy(t, h)

	leave("br-spy")
	if out := ctl(t, h, "purge", "--owner", "spy", "--dry-run"); !strings.Contains(out, `would remove bridge "br-spy"`) || !strings.Contains(vsctl(t, h, "list-br"), "br-spy") {
		t.Errorf("a dry run says %s", out)
	}
	ctl(t, h, "purge", "--owner", "spy")
	expectNoSpy(t, h)

	leave("br-shared", "--", "add-port", "br-shared", "card")
	ctl(t, h, "purge", "--owner", "spy")
	if ports := vsctl(t, h, "list-ports", "br-shared"); ports != "card" {
		t.Errorf("a bridge with the operator's card now has %q", ports)
	}
}

func TestBadRowsAreRefused(t *testing.T) {
	p := newPuppet("careless", false)
	h, a, _ := startWeb(t, p.define)
	scope, far := bridge.NamedScope("ports"), netip.MustParseAddr("192.0.2.1")
	for want, port := range map[string]extensions.OwnPort{
		"someone else's":    {Bridge: "br-int", Name: a.ID, Type: extensions.Internal},
		"someone else's on": {Bridge: "br-int", Name: "patch-tun", Type: extensions.Patch, Peer: "x"},
		"nor among":         {Bridge: "br-other", Name: "x", Type: extensions.Internal},
		"use Peer.Send":     {Bridge: "br-tun", Name: "x", Type: extensions.GRE, Remote: far},
		"needs a Peer":      {Bridge: "br-int", Name: "x", Type: extensions.Patch},
		"needs a Remote":    {Bridge: "br-int", Name: "x", Type: extensions.ERSPAN},
		"up to 1023":        {Bridge: "br-int", Name: "x", Type: extensions.ERSPAN, Remote: far, Key: 1024},
		"not supported":     {Bridge: "br-int", Name: "x", Type: "system"},
		"for an internal":   {Bridge: "br-int", Name: "sixteen-letters-", Type: extensions.Internal},
	} {
		if _, err := p.api.SetPorts(scope, port); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v: got %v, want an error with %q", port, err, want)
		}
	}
	own := extensions.OwnPort{Bridge: "br-int", Name: "own", Type: extensions.Internal}
	_, err := p.api.SetPorts(bridge.PortScope("gone"), own)
	expectError(t, err, bridge.ErrPortGone)
	_, err = p.api.SetPorts(scope, own)
	expectError(t, err, nil)
	expectError(t, p.api.SetMirrors(scope, extensions.Mirror{Name: "m", Output: "own"}), bridge.ErrBypassesFilters)
	p.api.SetBypassesFilters(true)
	if err := p.api.SetMirrors(scope, extensions.Mirror{Name: "m", Output: a.ID}); err == nil {
		t.Error("a guest's port was taken as a mirror's output")
	}
	h.AwaitReady()
}

func TestAnOwnPortHearsNothingUnasked(t *testing.T) {
	p := newPuppet("quiet", false)
	h, a, b := startWeb(t, p.define)
	_, err := p.api.SetPorts(bridge.NamedScope("ports"), extensions.OwnPort{Bridge: "br-int", Name: "own", Type: extensions.Patch, Peer: "far"})
	expectError(t, err, nil)
	h.Settle()
	vsctl(t, h, strings.Fields("add-br br-far -- add-port br-far far -- set Interface far type=patch options:peer=own")...)
	h.Settle()
	h.Send(a, agenttest.ARP(a, b.IP)).ExpectDelivered(b)
	flows := testlab.Run(t, testlab.Command(t.Context(), []string{"OVS_RUNDIR=" + h.Dir()}, "ovs-ofctl", "dump-flows", "br-far"))
	if !strings.Contains(flows, "n_packets=0") {
		t.Errorf("a broadcast has left by the extension's port: %s", flows)
	}
}

// tracker commits each port's connections in the extension's zone for its network.
type tracker struct{ puppet }

func (k *tracker) HandlePort(ctx context.Context, p extensions.Port) error {
	hook := k.api.Hook(extensions.Egress)
	return k.api.RequestIntBr().SetFlows(ctx, p.Scope(), flow.Text(fmt.Sprintf(
		"table=%d,priority=1,udp,in_port=%d,actions=ct(commit,zone=%d),resubmit(,%d)", hook.Table, p.OFPort, k.api.Zone(p.Network()), hook.NextTable)))
}

func TestZonesAndVLANsLastAndANewNetworksZoneIsEmpty(t *testing.T) {
	t.Parallel()
	needs := extensions.Needs{Stages: []extensions.Stage{extensions.Egress}, Zones: true, VLANs: 2}
	k := &tracker{puppet{name: "tracker", needs: needs}}
	h := agenttest.Start(t, agenttest.Options{Resources: "networks: [{id: next, network_type: local}]"}, func() extensions.Extension { return k })
	tracked := func() bool {
		out := testlab.Run(t, testlab.Command(t.Context(), []string{"OVS_RUNDIR=" + h.Dir()}, "ovs-appctl", "dpctl/dump-conntrack"))
		return strings.Contains(out, "zone=32769")
	}
	a, b := h.Plug(agenttest.Port{ID: "a"}), h.Plug(agenttest.Port{ID: "b"})
	h.Send(a, agenttest.UDP(a, b, 53)).ExpectDelivered(b)
	vlans := k.api.VLANs()
	h.Restart()
	if !tracked() || !slices.Equal(k.api.VLANs(), vlans) || len(vlans) != 2 {
		t.Fatalf("after a restart, the connection is tracked: %t; the VLANs were %v and are %v", tracked(), vlans, k.api.VLANs())
	}
	h.Unplug(a)
	h.Unplug(b)
	h.Restart()
	h.Plug(agenttest.Port{ID: "c", Network: "next"})
	if c, _ := k.api.Port("c"); c.LocalVLAN != 1 || tracked() {
		t.Errorf("the next network has local VLAN %d, and the old connection: %t", c.LocalVLAN, tracked())
	}
}

func TestAnOwnTunnelCannotJoinANetwork(t *testing.T) {
	t.Parallel()
	var tunnel atomic.Pointer[extensions.API]
	define := func() extensions.Extension { return &tunneller{puppet{name: "tunneller"}, &tunnel} }
	one, two := agenttest.StartPair(t, agenttest.Options{Resources: twoNetworks}, define)
	a, b := one.Plug(agenttest.Port{ID: "a", Network: "red"}), two.Plug(agenttest.Port{ID: "b", Network: "red"})
	port := func(name, remote string) extensions.OwnPort {
		return extensions.OwnPort{Bridge: "br-int", Name: name, Type: extensions.VXLAN, Remote: netip.MustParseAddr(remote), Key: 1}
	}
	_, err := tunnel.Load().SetPorts(bridge.NamedScope("tunnels"), port("to-peer", "198.51.100.2"), port("elsewhere", "198.51.100.9"))
	expectError(t, err, nil)
	one.Settle()
	if ports := vsctl(t, one, "list-ports", "br-int"); strings.Contains(ports, "to-peer") || !strings.Contains(ports, "elsewhere") {
		t.Errorf("br-int has %q", ports)
	}
	if problems := fmt.Sprint(one.Problems()); !strings.Contains(problems, "whose networks it would join") {
		t.Errorf("the problems are %s", problems)
	}
	two.Send(b, agenttest.UDP(b, a, 53)).ExpectDelivered(a)
}

// tunneller hands the first host's API object to the test.
type tunneller struct {
	puppet
	first *atomic.Pointer[extensions.API]
}

func (x *tunneller) ConsumeAPI(api *extensions.API) { x.first.CompareAndSwap(nil, api) }
