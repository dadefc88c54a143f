package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/testlab"
)

func (r *rig) awaitObjects(groups, meters int, parts ...string) {
	r.t.Helper()
	testlab.Eventually(r.t, fmt.Sprintf("%d groups and %d meters with %q", groups, meters, parts), func() bool {
		dump := r.sw.Ofctl("dump-groups", name) + r.sw.Ofctl("dump-meters", name)
		for _, part := range parts {
			if !strings.Contains(dump, part) {
				return false
			}
		}
		return strings.Count(dump, "group_id=") == groups && strings.Count(dump, "meter=") == meters
	})
}

func TestGroupsAndMetersAreKeptLikeFlows(t *testing.T) {
	r := newRig(t)
	id := r.b.ID(7)
	wanted := fmt.Sprintf("priority=1,actions=meter:%d,group:%[1]d", id)
	declare := func(rate uint32) {
		r.must(r.callback("p", func(ctx context.Context) {
			scope := bridge.PortScope("p")
			r.must(r.b.SetFlows(ctx, scope, text(wanted)))
			r.must(r.b.SetMeters(ctx, scope, bridge.Meter{ID: id, Rate: rate, Burst: 50}, bridge.Meter{ID: r.b.ID(8), Rate: 5, Packets: true}))
			r.must(r.b.SetGroups(ctx, scope, bridge.Group{ID: id, Type: bridge.GroupSelect, Buckets: []bridge.Bucket{
				{Actions: flow.Actions{flow.SetReg(1, 2), flow.Output{Port: 1}}}, {Weight: 3, Actions: flow.Actions{flow.Resubmit{Table: 4}}},
			}}, bridge.Group{ID: r.b.ID(8), Type: bridge.GroupFailover, Buckets: []bridge.Bucket{{WatchPort: 2}}}))
		}))
	}
	r.sw.Ofctl("add-meter", name, "meter=9,kbps,bands=type=drop,rate=1")
	declare(1000)
	declare(2000)
	settled := func() {
		r.t.Helper()
		r.awaitObjects(2, 3, "rate=2000 burst_size=50", "pktps", "weight:3", "watch_port:2")
		r.await("b: " + wanted)
	}
	settled()
	r.expectWritten(6, 0)

	r.restart(flowmgr.Options{})
	declare(2000)
	r.sync(r.owners...)
	r.expectWritten(0, 0)

	for _, tamper := range [][]string{
		{"del-meter", name, fmt.Sprint("meter=", id)}, {"del-groups", name},
		{"mod-meter", name, fmt.Sprintf("meter=%d,kbps,bands=type=drop,rate=1", id)},
	} {
		before := r.manager.Counters().Drift
		r.sw.Ofctl(tamper...)
		settled()
		if r.manager.Counters().Drift == before {
			t.Errorf("%q is not counted as drift", tamper)
		}
	}
	r.sw.Vswitchd.Restart()
	r.sw.Ofctl("add-meter", name, "meter=9,kbps,bands=type=drop,rate=1")
	settled()

	r.restart(flowmgr.Options{})
	r.sync(r.owners[0])
	settled()
	r.sync(r.owners[1])
	r.awaitObjects(0, 1, "meter=9")
	r.expect()
}

func TestGroupsAndMetersAreHardened(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	theirs := r.a.ID(1)
	r.must(r.a.SetMeters(ctx, bridge.Scope{}, bridge.Meter{ID: theirs, Rate: 1}))
	for what, err := range map[string]error{
		"meter":       r.b.SetMeters(ctx, bridge.Scope{}, bridge.Meter{ID: theirs, Rate: 2}),
		"plain id":    r.b.SetMeters(ctx, bridge.Scope{}, bridge.Meter{ID: 1, Rate: 2}),
		"past limit":  r.b.SetGroups(ctx, bridge.Scope{}, bridge.Group{ID: r.b.ID(bridge.MaxNumber + 1)}),
		"in a flow":   r.b.AddFlow(ctx, flow.Flow{Actions: flow.Actions{flow.Meter{ID: theirs}}}),
		"in the set":  r.b.AddFlow(ctx, flow.Flow{Actions: flow.Actions{flow.WriteActions{Actions: flow.Actions{flow.Group{ID: theirs}}}}}),
		"in a bucket": r.b.SetGroups(ctx, bridge.Scope{}, bridge.Group{ID: r.b.ID(1), Buckets: []bridge.Bucket{{Actions: flow.Actions{flow.Group{ID: theirs}}}}}),
	} {
		if !errors.Is(err, bridge.ErrForeignID) {
			t.Errorf("%s: %v", what, err)
		}
	}
	if err := r.b.SendPacket(ctx, make([]byte, 60), flow.Learn{Table: 1}); err == nil {
		t.Error("a packet-out may learn")
	}

	// A callback that the switch refuses leaves nothing, whichever part is at fault.
	badGroup := bridge.Group{ID: r.b.ID(2), Type: bridge.GroupIndirect}
	for _, fault := range []func(context.Context) error{
		func(ctx context.Context) error { return r.b.SetGroups(ctx, bridge.Scope{}, badGroup) },
		func(ctx context.Context) error { return r.b.AddFlow(ctx, text("priority=2,actions=group:404")) },
	} {
		err := r.callback("p", func(ctx context.Context) {
			r.must(errors.Join(r.b.SetMeters(ctx, bridge.Scope{}, bridge.Meter{ID: r.b.ID(1), Rate: 2}), r.b.AddFlow(ctx, flow.Flow{}), fault(ctx)))
		})
		if err == nil {
			t.Error("the callback succeeded")
		}
		r.awaitObjects(0, 1, "rate=1")
		r.expect()
	}
}

func TestSharedObjectsAndFlowsThatOutliveThem(t *testing.T) {
	r := newRig(t)
	ctx, id := r.ctx(), r.a.ID(1)
	for _, scope := range []bridge.Scope{bridge.PortScope("1"), bridge.PortScope("2")} {
		r.must(errors.Join(r.a.SetMeters(ctx, scope, bridge.Meter{ID: id, Rate: 1}), r.a.SetGroups(ctx, scope, bridge.Group{ID: id})))
	}
	flows := []string{fmt.Sprintf("priority=1,actions=meter:%d,normal", id), fmt.Sprintf("priority=2,actions=group:%d", id)}
	r.must(r.a.AddFlow(ctx, text(flows...)))
	r.must(errors.Join(r.a.SetMeters(ctx, bridge.PortScope("2")), r.a.SetGroups(ctx, bridge.PortScope("2"))))
	r.expect("a: "+flows[0], "a: "+flows[1])

	r.must(errors.Join(r.a.SetMeters(ctx, bridge.PortScope("1")), r.a.SetGroups(ctx, bridge.PortScope("1"))))
	testlab.Eventually(t, "the lost flows to be reported", func() bool { return r.manager.FlowCounts().Refused == 2 })
}
