package extensions_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// puppet hands its API object to the test.
type puppet struct {
	name  string
	needs extensions.Needs
	api   *extensions.API
}

func newPuppet(name string, bypasses bool) *puppet {
	return &puppet{name: name, needs: extensions.Needs{Stages: []extensions.Stage{extensions.Egress}, BypassesFilters: bypasses}}
}

func (p *puppet) define() extensions.Extension                    { return p }
func (p *puppet) Name() string                                    { return p.name }
func (p *puppet) Needs() extensions.Needs                         { return p.needs }
func (p *puppet) ConsumeAPI(api *extensions.API)                  { p.api = api }
func (*puppet) Initialize(context.Context) error                  { return nil }
func (*puppet) HandlePort(context.Context, extensions.Port) error { return nil }
func (*puppet) DeletePort(context.Context, extensions.Port) error { return nil }

func (p *puppet) set(t *testing.T, scope bridge.Scope, format string, args ...any) error {
	return p.api.Do(t.Context(), func(ctx context.Context) error {
		return p.api.RequestIntBr().SetFlows(ctx, scope, flow.Text(fmt.Sprintf(format, args...)))
	})
}

// startWeb returns two ports that let in only TCP port 80.
func startWeb(t *testing.T, definitions ...extensions.Definition) (h *agenttest.Host, a, b agenttest.Port) {
	t.Parallel()
	const member = "security_groups: [web]"
	h = agenttest.Start(t, agenttest.Options{
		Config:    "tunnel_types = vxlan\n[securitygroup]\nfirewall_driver = openvswitch",
		Resources: "security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80, port_range_max: 80}]}]",
		Ports:     []agenttest.Port{{ID: "a", Fields: member}, {ID: "b", Fields: member}},
	}, definitions...)
	return h, h.Port("a"), h.Port("b")
}

func expectError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyADeclaredExtensionGetsRoundTheFilters(t *testing.T) {
	plain, declared := newPuppet("plain", false), newPuppet("declared", true)
	h, a, b := startWeb(t, plain.define, declared.define)
	from, _ := plain.api.Port("a")
	to, _ := plain.api.Port("b")
	for _, text := range []string{
		"table=0,priority=20,in_port=FROM,actions=normal",
		"table=HOOK,priority=1,actions=normal",
		"table=HOOK,priority=1,actions=clone(output:TO)",
		"table=HOOK,priority=1,actions=load:TO->NXM_NX_REG5[],resubmit(,120)",
		"table=HOOK,priority=1,ip,actions=load:TO->NXM_NX_REG5[],ct(table=120)",
	} {
		fill := func(p *puppet) string {
			hook := p.api.Hook(extensions.Egress).Table
			return strings.NewReplacer("FROM", fmt.Sprint(uint32(from.OFPort)), "TO", fmt.Sprint(uint32(to.OFPort)), "HOOK", fmt.Sprint(hook)).Replace(text)
		}
		expectError(t, plain.set(t, bridge.Scope{}, "%s", fill(plain)), bridge.ErrBypassesFilters)
		h.Send(a, agenttest.TCP(a, b, 22)).ExpectDropped()
		h.Send(a, agenttest.TCP(a, b, 80)).ExpectDelivered(b)

		expectError(t, declared.set(t, bridge.Scope{}, "%s", fill(declared)), nil)
		h.Send(a, agenttest.TCP(a, b, 22)).ExpectDelivered(b)
		expectError(t, declared.set(t, bridge.Scope{}, ""), nil)
	}

	br := plain.api.RequestIntBr()
	group := bridge.Group{ID: br.ID(1), Buckets: []bridge.Bucket{{Actions: flow.Actions{flow.Output{Port: to.OFPort}}}}}
	expectError(t, br.SetGroups(t.Context(), bridge.Scope{}, group), bridge.ErrBypassesFilters)
	expectError(t, br.AddFlow(t.Context(), flow.Text("priority=20,tcp,tp_dst=22,actions=drop")), nil)
	expectError(t, br.ModFlow(t.Context(), flow.Text("tcp,actions=normal")), bridge.ErrBypassesFilters)
	h.Send(a, agenttest.TCP(a, b, 22)).ExpectDropped()
}

func TestNoDeclarationOpensAnotherOwnersTable(t *testing.T) {
	first, second := newPuppet("first", false), newPuppet("second", true)
	h, a, b := startWeb(t, first.define, second.define)
	hook := first.api.Hook(extensions.Egress)
	from, _ := first.api.Port("b")
	expectError(t, first.set(t, bridge.Scope{}, "table=%d,priority=1,%s,actions=drop\npriority=200,udp,actions=drop", hook.Table, from.From()), nil)

	expectError(t, second.set(t, bridge.Scope{}, "table=%d,priority=2,actions=resubmit(,%d)", hook.Table, hook.NextTable), bridge.ErrForeignTable)
	expectError(t, second.set(t, bridge.Scope{}, "table=113,priority=100,actions=resubmit(,114)"), bridge.ErrForeignTable)
	expectError(t, second.set(t, bridge.Scope{}, "priority=20,actions=learn(table=%d,priority=1,NXM_OF_IN_PORT[])", hook.Table), bridge.ErrForeignTable)
	expectError(t, second.set(t, bridge.Scope{}, "priority=20,actions=learn(table=0,priority=9,NXM_OF_IN_PORT[])"), bridge.ErrForeignTable)
	expectError(t, second.set(t, bridge.Scope{}, "priority=20,actions=learn(table=0,priority=200,dl_type=0x800,nw_proto=17)"), bridge.ErrLearnOverwrites)
	expectError(t, second.api.RequestIntBr().ModFlow(t.Context(), flow.Text("table=113,actions=drop")), bridge.ErrForeignTable)
	tun, err := second.api.RequestTunBr()
	if err != nil {
		t.Fatal(err)
	}
	expectError(t, tun.AddFlow(t.Context(), flow.Text("table=22,actions=drop")), bridge.ErrForeignTable)

	h.Send(b, agenttest.TCP(b, a, 80)).ExpectDropped()
	h.Send(a, agenttest.TCP(a, b, 22)).ExpectDropped()
	h.Send(a, agenttest.TCP(a, b, 80)).ExpectDelivered(b)
}

func TestTheScopeOfAPortThatHasGoneTakesNothing(t *testing.T) {
	x := newPuppet("x", false)
	h, a, b := startWeb(t, x.define)
	old, _ := x.api.Port("a")
	shut := func() error { return x.set(t, old.Scope(), "priority=200,%s,actions=drop", old.From()) }
	expectError(t, shut(), nil)
	h.Send(a, agenttest.TCP(a, b, 80)).ExpectDropped()

	h.Unplug(a)
	br := x.api.RequestIntBr()
	expectError(t, shut(), bridge.ErrPortGone)
	expectError(t, br.SetMeters(t.Context(), old.Scope(), bridge.Meter{ID: br.ID(1), Rate: 1}), bridge.ErrPortGone)
	expectError(t, br.SetFlows(t.Context(), old.Scope()), nil)
	if flows := h.Flows("x"); len(flows) > 0 {
		t.Errorf("%q outlive their port", flows)
	}
	c := h.Plug(agenttest.Port{ID: "c", Fields: a.Fields})
	h.Send(c, agenttest.TCP(c, b, 80)).ExpectDelivered(b)
}
