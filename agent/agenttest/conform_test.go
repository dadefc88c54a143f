package agenttest_test

import (
	"context"
	"errors"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// faulty is an extension whose HandlePort is a test's.
type faulty struct {
	noMail
	handle func(context.Context, *faulty, extensions.Port) error
	// calls counts, by port, and numbers holds each port's place in the order of arrival.
	calls, numbers map[string]uint16
}

func newFaulty(handle func(context.Context, *faulty, extensions.Port) error) extensions.Definition {
	return func() extensions.Extension {
		return &faulty{handle: handle, calls: map[string]uint16{}, numbers: map[string]uint16{}}
	}
}

func (e *faulty) HandlePort(ctx context.Context, p extensions.Port) error {
	e.calls[p.ID]++
	if e.calls[p.ID] == 1 {
		e.numbers[p.ID] = uint16(len(e.calls))
	}
	return e.handle(ctx, e, p)
}

func (e *faulty) set(ctx context.Context, scope bridge.Scope, p extensions.Port, priority uint16) error {
	return e.api.RequestIntBr().SetFlows(ctx, scope, flow.Flow{Table: 200, Priority: priority, Match: flow.Match{p.From()}})
}

func TestConformanceCatchesEachFault(t *testing.T) {
	type port = extensions.Port
	for name, c := range map[string]struct {
		handle func(context.Context, *faulty, port) error
		want   []string
	}{
		"error": {
			func(context.Context, *faulty, port) error { return errors.New("out of order") },
			[]string{"is not healthy", "out of order"},
		},
		"conflict": {
			func(ctx context.Context, e *faulty, p port) error {
				return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), flow.Flow{Table: 200, Actions: flow.Actions{flow.SetQueue{ID: uint32(p.OFPort)}}})
			},
			[]string{"is not healthy", "wait for others"},
		},
		"flow that counts calls": {
			func(ctx context.Context, e *faulty, p port) error { return e.set(ctx, p.Scope(), p, e.calls[p.ID]) },
			[]string{"is not idempotent", "+ no_mail on br-int: table=200 priority=2"},
		},
		"flow that is taken away and put back": {
			func(ctx context.Context, e *faulty, p port) error {
				br := e.api.RequestIntBr()
				return errors.Join(br.DeleteFlows(ctx, nil), br.Flush(ctx), e.set(ctx, p.Scope(), p, 1))
			},
			[]string{"is not idempotent", "undone again"},
		},
		"row that counts calls": {
			func(_ context.Context, e *faulty, p port) error {
				return e.api.SetPortQoS(p, extensions.PortQoS{Policing: extensions.Limit{Kbps: 1000 * uint64(e.calls[p.ID])}})
			},
			[]string{"is not idempotent", "+ conformance-1,2000"},
		},
		"numbers by order of arrival": {
			func(ctx context.Context, e *faulty, p port) error { return e.set(ctx, p.Scope(), p, e.numbers[p.ID]) },
			[]string{"writes on restart", "- no_mail on br-int: table=200"},
		},
		"flow in a scope that is never emptied": {
			func(ctx context.Context, e *faulty, p port) error { return e.set(ctx, bridge.NamedScope(p.ID), p, 1) },
			[]string{"leaves something behind", "port conformance-1", "table=200"},
		},
		"meter in a scope that is never emptied": {
			func(ctx context.Context, e *faulty, p port) error {
				br := e.api.RequestIntBr()
				return br.SetMeters(ctx, bridge.NamedScope(p.ID), bridge.Meter{ID: br.ID(uint32(p.OFPort)), Rate: 10})
			},
			[]string{"leaves something behind", "br-int: meter="},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectFailures(t, func(t testing.TB) {
				agenttest.Start(t, agenttest.Options{}, newFaulty(c.handle)).CheckConformance()
			}, c.want)
		})
	}
}
