package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/testlab"
)

func named(id string) cookie.Scope { return cookie.Scope{Kind: cookie.Named, ID: id} }

func TestStaleFlowsGoWhenTheirOwnerHasSynced(t *testing.T) {
	r := newRig(t)
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,actions=drop", "priority=2,actions=drop")))
	r.must(r.b.AddFlow(r.ctx(), text("priority=3,actions=drop")))
	r.stop()
	r.sw.Ofctl("add-flow", name, "cookie=0x4c32000900000000,priority=4,actions=drop")
	r.sw.Ofctl("add-flow", name, "cookie=0x9,priority=5,actions=drop")
	// This one cannot be deleted by the match that it dumps with.
	r.sw.Ofctl("-O", "OpenFlow10", "--flow-format=NXM", "add-flow", name, "cookie=0x4c32000200000000,priority=6,vlan_tci=0,actions=drop")

	r.restart(flowmgr.Options{})
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,actions=drop")))
	if c := r.manager.FlowCounts(); c.Stale != 4 || c.Foreign != 1 || len(r.installed()) != 6 {
		t.Fatalf("before the sync: %+v, %q", c, r.installed())
	}
	r.expectWritten(0, 0)
	r.sync(r.owners[0])
	r.expect("a: priority=1,actions=drop", "b: priority=3,actions=drop", "foreign: priority=5,actions=drop",
		"b: priority=6,vlan_tci=0/0x1fff,actions=drop")
	r.sync(r.owners[1])
	r.expect("a: priority=1,actions=drop", "foreign: priority=5,actions=drop")

	// One planted later goes at once.
	r.sw.Ofctl("add-flow", name, "cookie=0x4c32000200000000,priority=7,actions=drop")
	r.await("a: priority=1,actions=drop", "foreign: priority=5,actions=drop")

	r.restart(flowmgr.Options{DeleteForeign: true})
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,actions=drop")))
	r.expect("a: priority=1,actions=drop", "foreign: priority=5,actions=drop")
	r.sync(r.owners[0])
	r.expect("a: priority=1,actions=drop")
}

func TestDriftIsMended(t *testing.T) {
	r := newRig(t)
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,ip,actions=drop")))
	own, _ := r.a.Cookie()
	for i, tamper := range [][]string{
		{"del-flows", name},
		{"mod-flows", name, "ip,actions=normal"},
		{"add-flow", name, "priority=1,ip,actions=drop"},
		{"add-flow", name, fmt.Sprintf("cookie=%#x,hard_timeout=999,priority=1,ip,actions=drop", own)},
	} {
		r.sw.Ofctl(tamper...)
		r.await("a: priority=1,ip,actions=drop")
		if drift := r.manager.Counters().Drift; drift != uint64(i+1) || !r.logged("restoring") {
			t.Fatalf("after %q the drift count is %d", tamper, drift)
		}
	}
	r.sw.Ofctl("add-flow", name, fmt.Sprintf("cookie=%#x,priority=1,ip,actions=drop", own))
	r.sw.Ofctl("add-flow", name, "priority=2,actions=drop")
	testlab.Eventually(t, "the foreign flow to be seen", func() bool { return r.manager.FlowCounts().Foreign == 1 })
	r.expectWritten(5, 0)
}

func TestMassDeletionIsMended(t *testing.T) {
	r := newRig(t)
	flows := make(flow.List, 30000)
	for i := range flows {
		flows[i] = flow.Flow{Priority: 1, Match: flow.Match{flow.Reg(0, uint32(i))}}
	}
	r.must(r.a.AddFlow(r.ctx(), flows))
	r.sw.Ofctl("del-flows", name)
	testlab.Eventually(t, "all flows to be back", func() bool {
		return strings.Contains(r.sw.Ofctl("dump-aggregate", name), "flow_count=30000")
	})
}

// R3.
func TestReplayAfterTheSwitchRestarts(t *testing.T) {
	r := newRig(t)
	r.sw.Ofctl("add-group", name, "group_id=7,type=all")
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,actions=drop", "priority=2,actions=group:7")))

	r.sw.Vswitchd.Freeze()
	inFlight := make(chan error)
	go func() { inFlight <- r.b.AddFlow(r.ctx(), text("priority=3,actions=drop")) }()
	testlab.Eventually(t, "the write to be under way", func() bool { return r.manager.FlowCounts().Missing == 1 })
	r.sw.Vswitchd.Kill()
	testlab.Eventually(t, "the loss to be seen", func() bool { return !r.manager.Connected() })
	ctx, cancel := context.WithTimeout(r.ctx(), time.Millisecond)
	defer cancel()
	if err := r.b.AddFlow(ctx, text("priority=4,actions=drop")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a write with the switch away gave %v", err)
	}
	r.sw.Vswitchd.Start()
	r.must(<-inFlight)

	// The group went with the switch. Its flow waits for it, and holds up no other.
	r.await("a: priority=1,actions=drop", "b: priority=3,actions=drop")
	if r.manager.FlowCounts().Refused != 1 || !r.logged("cannot be installed") {
		t.Error("the flow without its group is not reported")
	}
	r.sw.Ofctl("add-group", name, "group_id=7,type=all")
	r.await("a: priority=1,actions=drop", "a: priority=2,actions=group:7", "b: priority=3,actions=drop")
}

func TestFrozenSwitchCountsAsAway(t *testing.T) {
	r := newRig(t)
	r.restart(flowmgr.Options{ProbeInterval: 200 * time.Millisecond})
	r.sw.Vswitchd.Freeze()
	c := r.manager.NewChange()
	r.must(c.Set(r.owners[0], named("x"), []flow.Flow{{Priority: 1}}))
	r.manager.Submit(c)
	if err := c.Wait(r.ctx()); !errors.Is(err, flowmgr.ErrDisconnected) {
		t.Errorf("a write to a frozen switch gave %v", err)
	}
	r.sw.Vswitchd.Thaw()
	r.await("a: priority=1,actions=drop")
}

func TestExpiredFlowIsNotDrift(t *testing.T) {
	r := newRig(t)
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,hard_timeout=1,actions=drop")))
	testlab.Eventually(t, "the flow to leave the wanted set", func() bool { return r.manager.FlowCounts().Owners[1].Flows == 0 })
	r.expect()
	r.expectWritten(1, 0)
	if drift := r.manager.Counters().Drift; drift != 0 {
		t.Errorf("drift is %d", drift)
	}
}

func TestLearnedFlowsLiveAsLongAsTheirScope(t *testing.T) {
	r := newRig(t)
	r.sw.Plug(name, "p", "", "")
	teacher := text("priority=1,actions=learn(table=1,priority=9,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[])")
	learned := func() int { return strings.Count(r.sw.Ofctl("dump-flows", name, "table=1"), "priority=9") }
	teach := func() {
		r.must(r.b.SetFlows(r.ctx(), bridge.NetworkScope("n"), teacher))
		r.sw.Send("p", append([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5}, make([]byte, 50)...))
		testlab.Eventually(t, "a flow to be learned", func() bool { return learned() == 1 })
	}
	teach()
	r.restart(flowmgr.Options{})
	r.must(r.b.SetFlows(r.ctx(), bridge.NetworkScope("n"), teacher))
	r.sync(r.owners...)
	if own, err := r.b.DumpFlows(r.ctx(), nil); err != nil || len(own) != 2 || learned() != 1 {
		t.Fatalf("after a restart: %v, %v", own, err)
	}
	r.must(r.b.SetFlows(r.ctx(), bridge.NetworkScope("n")))
	r.expect()

	// The scope may also end while the agent is down.
	teach()
	r.restart(flowmgr.Options{})
	r.sync(r.owners[0])
	if learned() != 1 {
		t.Fatal("the learned flow went before its owner had synced")
	}
	r.sync(r.owners[1])
	r.expect()
}

func TestHeldBridgeIsSwappedInOneBundle(t *testing.T) {
	r := newRig(t)
	r.stop()
	for _, f := range []string{"cookie=7,priority=1,actions=normal", "cookie=7,table=94,priority=1,actions=drop", "cookie=8,table=200,priority=1,actions=drop"} {
		r.sw.Ofctl("add-flow", name, f)
	}
	before := r.installed()
	r.startHeld(flowmgr.Options{})
	r.must(r.a.AddFlow(r.ctx(), text("priority=1,actions=drop", "priority=2,actions=drop")))
	r.sync(r.owners...)
	r.expect(before...)
	r.commit(func(c *flowmgr.Change) { c.EnableWrites(func(t flow.Table, _ flow.Cookie) bool { return t == 0 }) })
	r.expect("a: priority=1,actions=drop", "a: priority=2,actions=drop", "foreign: table=200,priority=1,actions=drop")
	if c := r.manager.Counters(); c.Bundles != 1 || c.Drift != 0 {
		t.Errorf("counters: %+v", c)
	}
}

func TestImportanceIsWrittenAndKept(t *testing.T) {
	r := newRig(t)
	want := func(importance string) {
		t.Helper()
		r.must(r.a.SetFlows(r.ctx(), bridge.NamedScope("n"), text("importance="+importance+",priority=1,actions=drop")))
		if flows := r.sw.Flows(name); !strings.Contains(flows, "importance="+importance) {
			t.Errorf("the switch has %s", flows)
		}
	}
	want("3")
	want("4")
	r.restart(flowmgr.Options{})
	want("4")
	r.expectWritten(0, 0)
}
