package agent_test

import (
	"context"

	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/bundled"
)

type noMail struct{ br *bridge.Bridge }

func (*noMail) Name() string                                      { return "no_mail" }
func (e *noMail) ConsumeAPI(api *extensions.API)                  { e.br = api.RequestIntBr() }
func (*noMail) Initialize(context.Context) error                  { return nil }
func (*noMail) DeletePort(context.Context, extensions.Port) error { return nil }

func (e *noMail) HandlePort(ctx context.Context, p extensions.Port) error {
	return e.br.SetFlows(ctx, p.Scope(), flow.Flow{
		Priority: 200,
		Match:    flow.Match{flow.InPort(p.OFPort), flow.IPv4(), flow.TCP(), flow.TCPDst(25)},
	})
}

// An agent with the bundled extensions, and one that keeps guests from sending mail.
func ExampleMain() {
	agent.Main(append(bundled.Definitions(), func() extensions.Extension { return &noMail{} })...)
}
