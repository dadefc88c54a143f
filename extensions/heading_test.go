package extensions_test

import (
	"context"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// sorter shows what the firewall drops to the port that is named after the packet's direction.
type sorter struct{ api *extensions.API }

func (*sorter) Name() string                                      { return "sorter" }
func (s *sorter) ConsumeAPI(api *extensions.API)                  { s.api = api }
func (*sorter) Initialize(context.Context) error                  { return nil }
func (*sorter) DeletePort(context.Context, extensions.Port) error { return nil }

func (*sorter) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Dropped}, BypassesFilters: true}
}

func (s *sorter) HandlePort(ctx context.Context, p extensions.Port) error {
	heading := resource.Direction(p.ID)
	if heading != resource.Ingress && heading != resource.Egress {
		return nil
	}
	return s.api.RequestIntBr().SetFlows(ctx, p.Scope(), flow.Flow{
		Table: s.api.Hook(extensions.Dropped).Table, Priority: 1,
		Match: flow.Match{extensions.Heading(heading)}, Actions: flow.Actions{flow.Output{Port: p.OFPort}},
	})
}

func TestHeading(t *testing.T) {
	h := agenttest.Start(t, agenttest.Options{
		Config:    "[securitygroup]\nfirewall_driver = openvswitch",
		Resources: "networks: [{id: apart, network_type: local}]\nsecurity_groups: [{id: out, rules: [{direction: egress}]}]\n",
	}, func() extensions.Extension { return &sorter{} })
	in, out := h.Plug(agenttest.Port{ID: "ingress", Network: "apart"}), h.Plug(agenttest.Port{ID: "egress", Network: "apart"})
	open, closed := h.Plug(agenttest.Port{ID: "open", Fields: "security_groups: [out]"}), h.Plug(agenttest.Port{ID: "closed"})
	for _, c := range []struct{ from, to, shown, other agenttest.Port }{{open, closed, in, out}, {closed, open, out, in}} {
		fate := h.Send(c.from, agenttest.TCP(c.from, c.to, 80))
		fate.ExpectDelivered(c.shown)
		if fate.At(c.other) != nil || fate.At(c.to) != nil {
			t.Errorf("the packet from %s got further than %s", c.from.ID, c.shown.ID)
		}
	}
}
