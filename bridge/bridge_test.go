package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/digitalocean/go-openvswitch/ovs"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
)

// E1.
func TestNoCallReachesAnotherOwner(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	r.sw.Ofctl("add-flow", name, "priority=3,in_port=1,actions=drop")
	r.must(r.a.AddFlow(ctx, text("priority=1,in_port=1,actions=drop")))
	others := []string{"foreign: priority=3,in_port=1,actions=drop", "a: priority=1,in_port=1,actions=drop"}

	for _, all := range []bridge.Selector{nil, flow.Selector{}, flow.Text(""), (*ovs.MatchFlow)(nil), flow.Text("in_port=1"), flow.Text("cookie=0/0")} {
		r.must(r.b.SetFlows(ctx, bridge.NamedScope("x"), text("priority=2,in_port=1,actions=drop")))
		r.must(r.b.ModFlow(ctx, text("actions=normal")))
		r.expect(append(others, "b: priority=2,in_port=1,actions=normal")...)
		if got, err := r.b.DumpFlows(ctx, all); err != nil || len(got) != 1 || got[0].Flow.Priority != 2 {
			t.Fatalf("dump by %v: %v, %v", all, got, err)
		}
		r.must(r.b.DeleteFlows(ctx, all))
		r.expect(others...)
	}
	r.must(r.b.DeleteFlows(ctx, flow.Text("table=0,priority=1,in_port=1")))
	r.expect(others...)
}

func TestNeighbourDiscoveryIsMatchedWithItsCode(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	for _, field := range []string{"135,nd_target=2001:db8::1", "135,nd_sll=02:00:00:00:00:01", "136,nd_tll=02:00:00:00:00:01"} {
		match := "table=0,priority=5,icmp6,icmp_type=" + field
		r.must(r.b.AddFlow(ctx, text(match+",actions=drop")))
		got, err := r.b.DumpFlows(ctx, flow.Text(match))
		if err != nil || len(got) != 1 {
			t.Fatalf("dump by %s: %v, %v", match, got, err)
		}
		if _, ok := got[0].Flow.Match.Exact(flow.FieldICMPv6Code); !ok {
			t.Errorf("installed as %s", got[0].Flow)
		}
		r.must(r.b.DeleteFlows(ctx, flow.Text(match)))
		r.expect()
	}
}

func TestAnotherCookieIsRefused(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	theirs, _ := r.a.Cookie()
	learn := fmt.Sprintf("learn(table=1,cookie=%#x,delete_learned,NXM_OF_ETH_DST[]=NXM_OF_ETH_SRC[])", theirs)
	_, dumpErr := r.b.DumpFlows(ctx, flow.Selector{Cookie: theirs, CookieMask: ^flow.Cookie(0)})
	for what, err := range map[string]error{
		"add":          r.b.AddFlow(ctx, flow.Flow{Priority: 1}, flow.Flow{Cookie: theirs}),
		"add, foreign": r.b.AddFlow(ctx, text("cookie=0x1,actions=drop")),
		"set":          r.b.SetFlows(ctx, bridge.Scope{}, flow.Flow{Cookie: theirs}),
		"learn":        r.b.AddFlow(ctx, text("actions="+learn)),
		"nested learn": r.b.AddFlow(ctx, text("actions=clone(clone("+learn+"))")),
		"modify":       r.b.ModFlow(ctx, text("actions="+learn)),
		"delete":       r.b.DeleteFlows(ctx, text(fmt.Sprintf("cookie=%#x/-1", theirs))),
		"dump":         dumpErr,
	} {
		if !errors.Is(err, bridge.ErrForeignCookie) {
			t.Errorf("%s: %v", what, err)
		}
	}
	disguised := &flow.Learn{Table: 1, Cookie: theirs}
	if err := r.b.AddFlow(ctx, flow.Flow{Actions: flow.Actions{disguised}}); err == nil {
		t.Error("a pointer to a learn action got past the check")
	}
	r.expect()

	// A dumped flow bears the owner's own cookie, and can be added again.
	r.must(r.b.SetFlows(ctx, bridge.PortScope("p"), text("priority=4,actions=drop")))
	dumped, err := r.b.DumpFlows(ctx, nil)
	r.must(err)
	dumped[0].Flow.Priority = 5
	r.must(r.b.AddFlow(ctx, dumped[0].Flow))
	r.expect("b: priority=4,actions=drop", "b: priority=5,actions=drop")
}

func TestGoOpenvswitchFlows(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	mail := &ovs.Flow{
		Table: 2, Priority: 7, Protocol: ovs.ProtocolTCPv4, InPort: 3,
		Matches: []ovs.Match{ovs.NetworkSource("192.0.2.0/24"), ovs.TransportDestinationPort(25)}, Actions: []ovs.Action{ovs.Drop()},
	}
	r.must(r.a.AddFlow(ctx, mail, &ovs.Flow{Priority: 1, Actions: []ovs.Action{ovs.Resubmit(0, 2)}}))
	mail.Actions = []ovs.Action{ovs.Normal()}
	r.must(r.a.ModFlow(ctx, mail))
	r.expect("a: priority=1,actions=resubmit(,2)", "a: table=2,priority=7,tcp,in_port=3,nw_src=192.0.2.0/24,tp_dst=25,actions=normal")
	r.must(r.a.DeleteFlows(ctx, mail.MatchFlow()))
	r.expect("a: priority=1,actions=resubmit(,2)")
	r.must(r.a.SetFlows(ctx, bridge.Scope{}, mail))
	r.must(r.a.DeleteFlows(ctx, &ovs.MatchFlow{Table: ovs.AnyTable, Protocol: ovs.ProtocolIPv4}))
	r.expect()
	if err := r.a.AddFlow(ctx, (*ovs.Flow)(nil)); err == nil {
		t.Error("a nil flow was accepted")
	}
}

func TestCallbackIsOneDifferenceInItsScope(t *testing.T) {
	r := newRig(t)
	rewire := func(port string, ofport int) {
		r.must(r.callback(port, func(ctx context.Context) {
			r.must(r.a.DeleteFlows(ctx, nil))
			r.must(r.a.AddFlow(ctx, text(fmt.Sprintf("priority=1,in_port=%d,actions=drop", ofport))))
		}))
	}
	rewire("p1", 1)
	rewire("p2", 2)
	rewire("p1", 1)
	r.expect("a: priority=1,in_port=1,actions=drop", "a: priority=1,in_port=2,actions=drop")
	r.expectWritten(2, 0)
	rewire("p1", 3)
	r.expect("a: priority=1,in_port=3,actions=drop", "a: priority=1,in_port=2,actions=drop")
	if bundles := r.manager.Counters().Bundles; bundles != 3 {
		t.Errorf("%d bundles, want 3", bundles)
	}
}

func TestRefusedFlowFailsItsChangeWholeAndNoOther(t *testing.T) {
	r := newRig(t)
	r.must(r.b.SetFlows(r.ctx(), bridge.NamedScope("s"), text("priority=1,actions=drop", "priority=2,actions=drop")))

	change := func(o *flowmgr.Owner, scope string, lines ...string) *flowmgr.Change {
		c := r.manager.NewChange()
		var flows []flow.Flow
		for _, line := range lines {
			f, err := flow.Parse(line)
			r.must(err)
			flows = append(flows, f)
		}
		r.must(c.Set(o, named(scope), flows))
		return c
	}
	before := change(r.owners[0], "x", "priority=10,actions=drop")
	noGroup := change(r.owners[1], "s", "priority=1,actions=normal", "priority=3,actions=group:77")
	noMeter := change(r.owners[1], "t", "priority=4,actions=drop", "priority=5,actions=meter:77,normal")
	after := change(r.owners[1], "y", "priority=11,actions=drop")
	r.manager.Submit(before, noGroup, noMeter, after)

	r.must(errors.Join(before.Wait(r.ctx()), after.Wait(r.ctx())))
	for priority, c := range map[uint16]*flowmgr.Change{3: noGroup, 5: noMeter} {
		var refused *flowmgr.FlowError
		if err := c.Wait(r.ctx()); !errors.As(err, &refused) || refused.Flow.Priority != priority {
			t.Errorf("the change with the bad flow at priority %d gave %v", priority, err)
		}
	}
	r.expect("a: priority=10,actions=drop", "b: priority=11,actions=drop", "b: priority=1,actions=drop", "b: priority=2,actions=drop")
	r.must(r.b.SetFlows(r.ctx(), bridge.NamedScope("s")))
	r.expect("a: priority=10,actions=drop", "b: priority=11,actions=drop")
}

func TestRankSettlesConflicts(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	winner, loser := text("priority=5,ip,actions=drop"), text("priority=5,ip,actions=normal", "priority=6,actions=normal")
	contested := []string{"a: priority=5,ip,actions=drop", "b: priority=6,actions=normal"}

	r.must(r.a.AddFlow(ctx, winner))
	var conflict *bridge.Conflict
	if err := r.b.AddFlow(ctx, loser); !errors.As(err, &conflict) || conflict.Loser != "b" || conflict.Winner != "a" || conflict.Flow.Priority != 5 {
		t.Fatalf("the loser was told %v", err)
	}
	r.expect(contested...)
	r.must(r.a.DeleteFlows(ctx, nil))
	r.expect("b: priority=5,ip,actions=normal", "b: priority=6,actions=normal")

	// The same holds when the winner comes second.
	r.must(r.a.AddFlow(ctx, winner))
	r.expect(contested...)
	if len(r.conflicts) != 2 || !r.logged("flow conflict") {
		t.Errorf("the loser heard of %d conflicts, want 2 and a log line", len(r.conflicts))
	}

	// And after a restart, when the loser is first to ask.
	r.restart(flowmgr.Options{})
	if err := r.b.AddFlow(ctx, loser); !errors.As(err, &conflict) {
		t.Fatalf("after a restart the loser was told %v", err)
	}
	r.sync(r.owners[1])
	r.expect(contested...)
	r.expectWritten(0, 0)
	r.sync(r.owners[0])
	r.expect("b: priority=5,ip,actions=normal", "b: priority=6,actions=normal")
}

func TestScopesShareAKey(t *testing.T) {
	r := newRig(t)
	ctx := r.ctx()
	set := func(scope, actions string) error {
		return r.a.SetFlows(ctx, bridge.NamedScope(scope), text("priority=1,actions=drop", "priority=2,ip,actions="+actions))
	}
	r.must(set("z", "conjunction(9,1/2)"))
	r.must(set("y", "conjunction(7,2/2),conjunction(3,1/2),conjunction(9,1/2)"))
	merged := []string{"a: priority=1,actions=drop", "a: priority=2,ip,actions=conjunction(3,1/2),conjunction(7,2/2),conjunction(9,1/2)"}
	r.expect(merged...)

	// At a restart they come back one by one, in another order, and the merged flow never shrinks.
	r.restart(flowmgr.Options{})
	r.must(set("z", "conjunction(9,1/2)"))
	r.expect(merged...)
	r.must(set("y", "conjunction(7,2/2),conjunction(3,1/2)"))
	r.sync(r.owners...)
	r.expectWritten(0, 0)

	r.must(r.a.SetFlows(ctx, bridge.NamedScope("y")))
	r.expect("a: priority=1,actions=drop", "a: priority=2,ip,actions=conjunction(9,1/2)")

	many := func(first int) string {
		var actions []string
		for id := first; id < first+3000; id++ {
			actions = append(actions, fmt.Sprintf("conjunction(%d,1/2)", id))
		}
		return strings.Join(actions, ",")
	}
	r.must(set("big", many(100)))
	var tooBig *bridge.FlowError
	if err := set("bigger", many(10000)); !errors.As(err, &tooBig) {
		t.Errorf("6,001 conjunctions in one flow gave %v", err)
	}
	r.must(r.a.SetFlows(ctx, bridge.NamedScope("big")))
	r.must(r.a.SetFlows(ctx, bridge.NamedScope("z")))
	r.expect()
}
