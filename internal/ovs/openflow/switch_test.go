package openflow

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func dialBridge(t *testing.T, h Handlers) (*testlab.Switch, *Conn) {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	c, err := Dial(t.Context(), sw.MgmtSocket("br0"), h)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return sw, c
}

func TestHandshakeFromSwitchOverTCP(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0", "other_config:datapath-id=00000000000000ab", "other_config:disable-in-band=true")
	sw.Vsctl("set-controller", "br0", "tcp:"+listener.Addr().String())
	must(t, listener.SetDeadline(time.Now().Add(testlab.Patience)))
	socket, err := listener.Accept()
	must(t, err)
	c, err := Handshake(t.Context(), socket, Handlers{})
	must(t, err)
	defer c.Close()
	must(t, c.Commit(t.Context(), []FlowMod{{Priority: 77}, {Priority: 78}}))
	if flows := sw.Ofctl("dump-flows", "br0"); c.DatapathID() != 0xab || strings.Count(flows, "priority=7") != 2 {
		t.Fatalf("datapath %#x has %s", c.DatapathID(), flows)
	}
}

func TestSecondMonitorChangesNothing(t *testing.T) {
	var events atomic.Int32
	sw, c := dialBridge(t, Handlers{FlowEvent: func(FlowEvent) { events.Add(1) }})
	must(t, c.Monitor(t.Context()))
	must(t, c.Monitor(t.Context()))
	if log := sw.Vswitchd.Log(); strings.Contains(log, "MONITOR_EXISTS") {
		t.Fatal("the switch was asked twice")
	}
	must(t, c.Commit(t.Context(), []FlowMod{{Priority: 1}})) // our own change is no event
	sw.Ofctl("add-flow", "br0", "actions=drop")
	testlab.Eventually(t, "an event", func() bool { return events.Load() > 0 })
	must(t, c.Ping(t.Context()))
	if events.Load() != 1 {
		t.Fatalf("%d events, want 1", events.Load())
	}
}

func TestLegacyNoVLANDeletes(t *testing.T) {
	sw, c := dialBridge(t, Handlers{})
	dump := func() (matches []string) {
		must(t, c.Dump(t.Context(), Filter{}, func(f Flow) { matches = append(matches, string(f.Match)) }))
		return matches
	}
	for _, text := range []string{"vlan_tci=0", "dl_vlan=0xffff", "in_port=1,vlan_tci=0,ip,reg0=1"} {
		_, err := sw.Run("ovs-ofctl", "-O", "OpenFlow10", "add-flow", "br0", "priority=0,"+text+",actions=drop")
		must(t, err)
		match := dump()[0]
		must(t, c.Commit(t.Context(), []FlowMod{{Command: DeleteStrict, Match: match}}))
		if len(dump()) != 1 {
			t.Fatalf("%s: the dumped match deleted the flow, so this case shows nothing", text)
		}
		legacy, ok := LegacyNoVLAN(match)
		must(t, c.Commit(t.Context(), []FlowMod{{Command: DeleteStrict, Match: legacy}}))
		if !ok || len(dump()) != 0 {
			t.Fatalf("%s: the flow is still there", text)
		}
	}
}
