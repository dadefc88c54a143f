package taas_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/contrib/taas"
	"github.com/l2agent/l2agent/rpc"
)

var agents = rpc.Target{Topic: "n-taas_agent", Fanout: true}

// plugin plays the server's plugin on the test kit's bus. At a sync it repeats the casts of all that is active.
type plugin struct {
	t     *testing.T
	bus   *agenttest.Bus
	hosts [2]*agenttest.Host

	mu     sync.Mutex
	casts  map[string]cast
	status map[string]string
}

type cast struct{ method, args string }

func startPlugin(t *testing.T) *plugin {
	t.Parallel()
	p := &plugin{t: t, bus: agenttest.NewBus(t), casts: map[string]cast{}, status: map[string]string{}}
	type report struct {
		Msg    struct{ ID string }
		Status string
	}
	setStatus := rpc.CastMethod(func(_ context.Context, r report) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.status[r.Msg.ID] = r.Status
		return nil
	})
	p.bus.Serve(rpc.Target{Topic: "n-taas-plugin"}, map[string]rpc.Handler{
		"set_tap_service_status": setStatus, "set_tap_flow_status": setStatus, "sync_tap_resources": rpc.CastMethod(p.sync),
	})
	p.hosts[0], p.hosts[1] = agenttest.StartPair(t, agenttest.Options{
		Bus: p.bus, Config: "[securitygroup]\nfirewall_driver = openvswitch",
		Resources: "security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: udp, port_range_min: 80, port_range_max: 80}]}]\n" +
			"networks: [{id: namesake, network_type: vxlan, segmentation_id: 3900}]",
	}, taas.New)
	for _, h := range p.hosts {
		h.AwaitListening(agents.Topic)
	}
	return p
}

func (p *plugin) sync(ctx context.Context, _ struct{}) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, c := range p.casts {
		if p.status[id] != "ACTIVE" {
			continue
		}
		if err := p.bus.Server().Cast(ctx, agents, c.method, json.RawMessage(c.args)); err != nil {
			return err
		}
	}
	return nil
}

// cast sends a message about a service or a flow.
func (p *plugin) cast(method, id, host, port string, number int, direction string) {
	p.t.Helper()
	kind := strings.SplitN(method, "_", 2)[1]
	c := cast{method, fmt.Sprintf(`{"host": %q, "%s_msg": {"%[2]s": {"id": %q, "direction": %q}, "taas_id": %d, "port": {"id": %q},
		"tap_service_port": {"binding:host_id": "node2"}}}`, host, kind, id, direction, number, port)}
	p.mu.Lock()
	p.casts[id] = c
	if strings.HasPrefix(method, "delete") {
		delete(p.casts, id)
	}
	p.mu.Unlock()
	if err := p.bus.Server().Cast(p.t.Context(), agents, c.method, json.RawMessage(c.args)); err != nil {
		p.t.Fatal(err)
	}
}

// send casts, and returns the status after that.
func (p *plugin) send(method, id, host, port string, number int, direction string) string {
	p.t.Helper()
	p.cast(method, id, host, port, number, direction)
	p.hosts[0].Settle()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status[id]
}

func TestCopiesReachTheirServiceAlone(t *testing.T) {
	p := startPlugin(t)
	one, two := p.hosts[0], p.hosts[1]
	const web = "security_groups: [web]"
	watched, other := one.Plug(agenttest.Port{ID: "watched", Fields: web}), one.Plug(agenttest.Port{ID: "other", Fields: web})
	// This network's VNI is the service's number.
	stranger := one.Plug(agenttest.Port{ID: "stranger", Network: "namesake", Fields: web})
	friend := two.Plug(agenttest.Port{ID: "friend", Network: "namesake", Fields: web})
	near, far := one.Plug(agenttest.Port{ID: "near"}), two.Plug(agenttest.Port{ID: "far"})
	statuses := []string{
		p.send("create_tap_service", "s1", "node2", "far", 3900, ""), p.send("create_tap_flow", "f1", "node1", "watched", 3900, "IN"),
		p.send("create_tap_service", "s2", "node1", "near", 3901, ""), p.send("create_tap_flow", "f2", "node1", "watched", 3901, "OUT"),
		p.send("create_tap_flow", "f3", "node1", "watched", 5000, "OUT"),
	}
	if !slices.Equal(statuses, []string{"ACTIVE", "ACTIVE", "ACTIVE", "ACTIVE", "ERROR"}) {
		t.Fatalf("the statuses are %q", statuses)
	}
	expect := func(from, to agenttest.Port, atNear, atFar int) {
		t.Helper()
		frame := agenttest.UDP(from, to, openPort)
		fate := one.Send(from, frame)
		fate.ExpectDelivered(to)
		if fate.Count(near) != atNear || fate.Count(far) != atFar || to != friend && fate.Count(friend) > 0 || atFar > 0 && !slices.Equal(fate.At(far), frame) {
			t.Errorf("from %s, the services got %d and %d copies, and the namesake network %d", from.ID, fate.Count(near), fate.Count(far), fate.Count(friend))
		}
	}
	// The first copy is flooded, and the second goes direct.
	expect(other, watched, 0, 1)
	expect(other, watched, 0, 1)
	if flows := strings.Join(one.Flows("taas"), "\n"); !strings.Contains(flows, "vlan_tci=0x0f3c/0x0fff") {
		t.Errorf("the way to the service has not been learned:\n%s", flows)
	}
	expect(watched, other, 1, 0)
	expect(stranger, friend, 0, 0)
	one.Send(other, agenttest.UDP(other, watched, closedPort)).ExpectDropped()

	p.bus.Disconnect()
	one.Restart()
	p.send("delete_tap_flow", "f1", "node1", "watched", 3900, "IN")
	expect(other, watched, 0, 1)
	p.bus.Reconnect()
	one.AwaitListening(agents.Topic)
	expect(other, watched, 0, 0)
	expect(watched, other, 1, 0)

	p.send("create_tap_flow", "f1", "node1", "watched", 3900, "BOTH")
	one.CheckConformance()
	two.CheckConformance()
}

func TestAFlowOverTheSwitchsLimitIsRefusedAlone(t *testing.T) {
	const limit = 32
	p := startPlugin(t)
	one := p.hosts[0]
	watched, near := one.Plug(agenttest.Port{ID: "watched", Fields: "security_groups: [web]"}), one.Plug(agenttest.Port{ID: "near"})
	p.send("create_tap_service", "s", "node1", "near", 3900, "")
	for i := range limit {
		p.cast("create_tap_flow", fmt.Sprint("f", i), "node1", "watched", 3900+i, "OUT")
	}
	if status := p.send("create_tap_flow", "extra", "node1", "watched", 3900+limit, "OUT"); status != "ERROR" {
		t.Errorf("one flow too many is %s", status)
	}
	one.Restart()
	one.AwaitReady()
	one.Send(watched, agenttest.UDP(watched, near, closedPort)).ExpectDelivered(near)
}
