package agenttest_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/l2agent/l2agent/agent/agenttest"
	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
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

// bypasser has declared it, so that only the packets can find it out.
type bypasser struct{ faulty }

func newBypasser(handle func(context.Context, *faulty, extensions.Port) error) extensions.Definition {
	return func() extensions.Extension {
		return &bypasser{faulty{handle: handle, calls: map[string]uint16{}, numbers: map[string]uint16{}}}
	}
}

func (*bypasser) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}, BypassesFilters: true}
}

func TestConformanceChecksTheFiltersWithPackets(t *testing.T) {
	for name, c := range map[string]struct {
		driver string
		match  flow.Match
		want   []string
	}{
		"groups":        {"openvswitch", flow.Match{flow.IPv4(), flow.TCP()}, []string{"from web reaches conformance-4", "turns security groups off", "NORMAL"}},
		"port security": {"noop", flow.Match{flow.ARP()}, []string{"from web reaches conformance-4", "turns port security off"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Only the test's own port is affected, which is not on the default network.
			handle := func(ctx context.Context, e *faulty, p extensions.Port) error {
				if p.ID != "web" {
					return nil
				}
				f := flow.Flow{Priority: 20, Match: append(flow.Match{p.From()}, c.match...), Actions: flow.Actions{flow.Normal()}}
				return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), f)
			}
			expectFailures(t, func(t testing.TB) {
				agenttest.Start(t, agenttest.Options{
					Config: "[securitygroup]\nfirewall_driver = " + c.driver, Resources: "networks: [{id: app, network_type: local}]",
					Ports: []agenttest.Port{{ID: "web", Network: "app"}},
				}, newBypasser(handle)).CheckConformance()
			}, c.want)
		})
	}
}

func TestCallbacksHaveTheAgentsDeadline(t *testing.T) {
	t.Run("one that heeds it", func(t *testing.T) {
		t.Parallel()
		h := agenttest.Start(t, agenttest.Options{}, newFaulty(func(ctx context.Context, _ *faulty, _ extensions.Port) error {
			<-ctx.Done()
			return ctx.Err()
		}))
		h.Plug(agenttest.Port{ID: "a"})
		testlab.Eventually(t, "the failure", func() bool { return strings.Contains(h.Log(), "extension_timeout, which is 2s") })
	})
	t.Run("one that is late once, and succeeds", func(t *testing.T) {
		t.Parallel()
		var once sync.Once
		expectFailures(t, func(t testing.TB) {
			h := agenttest.Start(t, agenttest.Options{}, newFaulty(func(ctx context.Context, _ *faulty, _ extensions.Port) error {
				once.Do(func() { <-ctx.Done() })
				return nil
			}))
			h.Plug(agenttest.Port{ID: "a"})
			h.AwaitReady()
			h.CheckConformance()
		}, []string{"too slow", "HandlePort has not returned within 2s"})
	})
}

func TestConformanceSendsFromUplinksToo(t *testing.T) {
	t.Parallel()
	handle := func(ctx context.Context, e *faulty, p extensions.Port) error {
		match := flow.Match{flow.VLANID(210), flow.EthDst(p.MAC)}
		f := flow.Flow{Priority: 20, Match: match, Actions: flow.Actions{flow.PopVLAN{}, flow.Output{Port: p.OFPort}}}
		return e.api.RequestIntBr().SetFlows(ctx, p.Scope(), f)
	}
	expectFailures(t, func(t testing.TB) {
		agenttest.Start(t, agenttest.Options{
			Resources:        "networks: [{id: app, network_type: vlan, physical_network: physnet1, segmentation_id: 210}]",
			PhysicalNetworks: []string{"physnet1"}, Ports: []agenttest.Port{{ID: "web", Network: "app"}},
		}, newBypasser(handle)).CheckConformance()
	}, []string{"from uplink0 reaches conformance-", "turns security groups off"})
}
