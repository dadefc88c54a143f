package agenttest_test

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// failureRecorder notes the failures that the kit reports, in the place of failing.
type failureRecorder struct {
	testing.TB
	failures []string
}

func (r *failureRecorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *failureRecorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

// expectFailures runs a test that must fail once for each of want, in a message that has all of its parts.
func expectFailures(t *testing.T, test func(testing.TB), want ...[]string) {
	t.Helper()
	r := &failureRecorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { test(r) })
	running.Wait()
	if t.Skipped() {
		t.SkipNow()
	}
	if len(r.failures) != len(want) {
		t.Fatalf("got %d failures, want %d: %q", len(r.failures), len(want), r.failures)
	}
	for i, parts := range want {
		for _, part := range parts {
			if !strings.Contains(r.failures[i], part) {
				t.Errorf("this failure lacks %q:\n%s", part, r.failures[i])
			}
		}
	}
}

func TestExample(t *testing.T) {
	t.Parallel()
	testNoMail(t)
}

func TestHostFollowsEachChange(t *testing.T) {
	t.Parallel()
	const network = "networks: [{id: outside, network_type: flat, physical_network: physnet1}]\n"
	groups := func(port int) string {
		return network + fmt.Sprintf("security_groups: [{id: web, rules: [{direction: egress}, {direction: egress, ethertype: IPv6}, "+
			"{direction: ingress, protocol: udp, port_range_min: %d, port_range_max: %[1]d}]}]", port)
	}
	h := agenttest.Start(t, agenttest.Options{
		Config: "[securitygroup]\nfirewall_driver = openvswitch", Resources: groups(53), PhysicalNetworks: []string{"physnet1"},
		Ports: []agenttest.Port{{ID: "web", Network: "outside", Fields: "security_groups: [web]"}},
	}, newNoMail)
	web, outsider := h.Port("web"), h.Uplink("physnet1")
	frame := agenttest.UDP(outsider, web, 53)
	if got := h.Send(outsider, frame).At(web); !bytes.Equal(got, frame) {
		t.Errorf("sent %x, and got %x", frame, got)
	}
	h.Send(outsider, agenttest.UDP(outsider, web, 123)).ExpectDropped()
	h.SetResources(groups(123))
	h.Send(outsider, agenttest.UDP(outsider, web, 123)).ExpectDelivered(web)

	h.RestartSwitch()
	h.Send(web, agenttest.TCP(web, outsider, 25)).ExpectDropped()
	h.Send(web, agenttest.ARP(web, outsider.IP)).ExpectDelivered(outsider)

	web.IP, outsider.IP = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	h.Send(web, agenttest.TCP(web, outsider, 80)).ExpectDropped()
	h.Plug(web)
	h.Send(web, agenttest.TCP(web, outsider, 80)).ExpectDelivered(outsider)

	if flows := h.Flows("no_mail"); len(flows) != 1 || !strings.Contains(flows[0], "tp_dst=25 actions=drop") {
		t.Errorf("the flows are %q", flows)
	}
	h.Unplug(web)
	if flows := h.Flows("no_mail"); len(flows) > 0 {
		t.Errorf("%q outlive their port", flows)
	}
	h.Plug(web)
	h.Send(web, agenttest.TCP(web, outsider, 80)).ExpectDelivered(outsider)
}

func TestReceive(t *testing.T) {
	t.Parallel()
	greeting := agenttest.ARP(agenttest.Port{IP: netip.MustParseAddr("192.0.2.1")}, netip.MustParseAddr("192.0.2.2"))
	h := agenttest.Start(t, agenttest.Options{}, newFaulty(func(ctx context.Context, e *faulty, p extensions.Port) error {
		return e.api.RequestIntBr().SendPacket(ctx, greeting, flow.Output{Port: p.OFPort})
	}))
	if got := h.Receive(h.Plug(agenttest.Port{ID: "a"})); !bytes.Equal(got, greeting) {
		t.Errorf("got %x, want %x", got, greeting)
	}
}

func TestLastFramesForAPortWaitUntilItIsWired(t *testing.T) {
	t.Parallel()
	const sent, kept = 70, 64
	var frames [][]byte
	for range sent {
		frames = append(frames, agenttest.ARP(agenttest.Port{IP: netip.MustParseAddr("192.0.2.1")}, netip.MustParseAddr("192.0.2.2")))
	}
	h := agenttest.Start(t, agenttest.Options{}, newFaulty(func(ctx context.Context, e *faulty, p extensions.Port) error {
		for n := 0; n < sent && e.calls[p.ID] == 1; n++ {
			if err := e.api.RequestIntBr().SendPacket(ctx, frames[n], flow.Output{Port: p.OFPort}); err != nil {
				return err
			}
		}
		return nil
	}))
	// The first is shut by its flags, and the second has been on the dead VLAN.
	h.Plug(agenttest.Port{ID: "b", Fields: "admin_state_up: false"})
	for _, id := range []string{"a", "b"} {
		p := h.Plug(agenttest.Port{ID: id})
		for n := sent - kept; n < sent; n++ {
			if got := h.Receive(p); !bytes.Equal(got, frames[n]) {
				t.Fatalf("%s got %x, want frame %d", id, got, n)
			}
		}
	}
}

func TestWrongFateIsShownWithItsTrace(t *testing.T) {
	t.Parallel()
	expectFailures(t, func(t testing.TB) {
		h := agenttest.Start(t, agenttest.Options{}, newNoMail)
		a, b := h.Plug(agenttest.Port{ID: "a"}), h.Plug(agenttest.Port{ID: "b"})
		h.Send(a, agenttest.TCP(a, b, 25)).ExpectDelivered(b)
		h.Send(a, agenttest.TCP(a, b, 80)).ExpectDropped()
	}, []string{"from a does not reach b", "tp_dst=25, priority 1"}, []string{"is not dropped, and reaches b", "output"})
}

func TestBadSetUpFailsAtOnce(t *testing.T) {
	for want, opts := range map[string]agenttest.Options{
		"firewall_driver":    {Config: "[securitygroup]\nfirewall_driver = none_such"},
		"network.yaml:2":     {Resources: "networks:\n  - {id: n, network_type: wifi}"},
		"security_grups":     {Ports: []agenttest.Port{{ID: "a", Fields: "security_grups: []"}}},
		`cannot have the ID`: {Ports: []agenttest.Port{{}}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			expectFailures(t, func(t testing.TB) { agenttest.Start(t, opts, newNoMail) }, []string{want})
		})
	}
}
