package agenttest_test

import (
	"context"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc"
)

// noMail keeps guests from sending mail.
type noMail struct{ api *extensions.API }

func newNoMail() extensions.Extension { return &noMail{} }

func (*noMail) Name() string                                      { return "no_mail" }
func (e *noMail) ConsumeAPI(api *extensions.API)                  { e.api = api }
func (*noMail) Initialize(context.Context) error                  { return nil }
func (*noMail) DeletePort(context.Context, extensions.Port) error { return nil }

func (*noMail) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}}
}

func (e *noMail) HandlePort(ctx context.Context, p extensions.Port) error {
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), flow.Flow{
		Table: e.api.Hook(extensions.Egress).Table, Priority: 1,
		Match: flow.Match{p.From(), flow.IPv4(), flow.TCP(), flow.TCPDst(25)},
	})
}

// testNoMail would be called TestNoMail.
func testNoMail(t *testing.T) {
	h := agenttest.Start(t, agenttest.Options{}, newNoMail)
	web, mail := h.Plug(agenttest.Port{ID: "web"}), h.Plug(agenttest.Port{ID: "mail"})

	h.Send(web, agenttest.TCP(web, mail, 25)).ExpectDropped()
	h.Send(web, agenttest.TCP(web, mail, 993)).ExpectDelivered(mail)

	h.Restart()
	h.Send(web, agenttest.TCP(web, mail, 25)).ExpectDropped()

	h.CheckConformance()
}

// An extension and its test.
func Example() {
	_ = testNoMail // An example has no *testing.T to run it with.
}

func ExampleStartPair() {
	_ = func(t *testing.T) {
		one, two := agenttest.StartPair(t, agenttest.Options{}, newNoMail)
		web, mail := one.Plug(agenttest.Port{ID: "web"}), two.Plug(agenttest.Port{ID: "mail"})
		one.Send(web, agenttest.TCP(web, mail, 25)).ExpectDropped()
		one.Send(web, agenttest.TCP(web, mail, 993)).ExpectDelivered(mail)
	}
}

func ExampleBus() {
	_ = func(t *testing.T, definition extensions.Definition) {
		bus := agenttest.NewBus(t)
		bus.Serve(rpc.Target{Topic: "ban_plugin"}, map[string]rpc.Handler{
			"get_bans": rpc.Method(func(context.Context, struct{}) ([]uint16, error) { return []uint16{69}, nil }),
		})
		h := agenttest.Start(t, agenttest.Options{Bus: bus}, definition)
		h.AwaitListening("ban_agent")

		bus.Disconnect()
		bus.Reconnect()
		h.Settle() // The extension has asked again.
	}
}
