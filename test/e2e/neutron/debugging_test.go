package neutron_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// awaitEvent waits for one of a kind that has a change, and wants it to name a request that the server has logged.
func awaitEvent(t *testing.T, h *agentlab.Compute, port, kind, change string) {
	t.Helper()
	is := func(e control.Event) bool { return e.Kind == kind && strings.Contains(fmt.Sprint(e.Changes), change) }
	history := testlab.Await(t, testlab.Patience, kind+" "+change, func() []control.Event {
		history, _ := h.Events(t.Context(), control.EventQuery{Port: port})
		return history
	}, func(history []control.Event) bool { return slices.ContainsFunc(history, is) })
	e := history[slices.IndexFunc(history, is)]
	if len(e.Requests) == 0 || e.FlowsAdded == 0 || testlab.OwnServer.Present && !strings.Contains(h.Server.Neutron.Log(), e.Requests[0]) {
		t.Errorf("the event lacks its request or its flows: %+v", e)
	}
}

// firstDrop sends frames, once the switch watches, until one is shown.
func firstDrop(t *testing.T, h *agentlab.Compute, port string, send func()) (drop control.Drop) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	drops := make(chan control.Drop, 1)
	go func() {
		_ = h.Drops(ctx, control.DropQuery{Port: port}, func() error { return nil }, func(d control.Drop) error {
			if !strings.HasPrefix(d.Packet, "tcp/") {
				return nil
			}
			drops <- d
			return errors.New("enough")
		})
	}()
	testlab.Eventually(t, "a drop", func() bool { send(); return len(drops) > 0 })
	return <-drops
}

func TestEventsDropsAndTraceAcrossHosts(t *testing.T) {
	needLongRun(t)
	l := agentlab.Cloud(t)
	// Without l2population, only the server knows where a port is.
	config := cloudlab.AgentConfig{Firewall: "openvswitch", TunnelTypes: []string{"vxlan"}}
	h, next := agentlab.AddCompute(l, config), agentlab.AddCompute(l, config)
	h.StartOurs()
	next.StartOurs()
	overlay := l.Controller.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/25")
	web := l.Controller.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "web"})
	friends := l.Controller.CreateSecurityGroup(cloudlab.SecurityGroup{Name: "friends"})
	near, far := h.BootActive(overlay, cloudlab.Port{SecurityGroups: []string{web.ID}}), next.BootActive(overlay, cloudlab.Port{})

	l.Controller.CreateRule(cloudlab.Rule{GroupID: web.ID, Protocol: "icmp", RemoteGroupID: friends.ID})
	awaitEvent(t, h, near.PortID, control.EventGroup, "protocol 1 remote group "+friends.ID)
	l.Controller.UpdatePort(far.PortID, cloudlab.Port{SecurityGroups: []string{friends.ID}})
	awaitEvent(t, h, near.PortID, control.EventMembers, "+ member "+far.IP.String())
	// That host has had to pull the group first.
	awaitEvent(t, next, far.PortID, control.EventPort, "+ security_group "+friends.ID)
	far.AwaitPing(near.IP)

	drop := firstDrop(t, h, near.PortID, func() { far.Link().Inject(testlab.TCP(far.Endpoint(), near.Endpoint(), 22)) })
	if want := fmt.Sprintf("no ingress rule of group web (%s) allows tcp/22 from %s", web.ID, far.IP); drop.Reason != want {
		t.Errorf("got %+v, want %s", drop, want)
	}
	h.AwaitFlows(false, "br-int", "table=119")
	far.AwaitPing(near.IP)

	shell := fmt.Sprintf("test {host} = %s && OS_DEFAULT__STATE_PATH=%s PATH=%s", h.Name, h.Dir, filepath.Dir(agentlab.Self(t, "agentctl")))
	expect := func(code int, verdict string, more ...string) {
		t.Helper()
		out, got := ask(next, append([]string{"trace", "--from", far.PortID, "--to", near.IP.String(), "--exec", shell}, more...)...)
		if got != code || !strings.Contains(out, "\n"+verdict) {
			t.Errorf("trace %s exits with %d, and should say %q:\n%s", more, got, verdict, out)
		}
	}
	expect(0, "delivered: on host "+h.Name+", to port "+near.PortID, "--size", "1450")
	expect(4, "dropped: on host "+h.Name+", no ingress rule of group web", "--tcp", "22")
	expect(4, "unknown: it is sent to host", "--exec", "false {host}")
	expect(4, "unknown: it goes over vxlan", "--to", "203.0.113.254")
	cable := h.Link(cloudlab.Underlay).Device
	l.Fabric.Run("ip", "link", "set", cable, "mtu", "1450")
	expect(0, "delivered", "--size", "1400")
	expect(4, "dropped: the flows let it pass over vxlan", "--size", "1450")
	l.Fabric.Run("ip", "link", "set", cable, "nomaster")
	expect(4, "unknown: the flows let it pass over vxlan")
}
