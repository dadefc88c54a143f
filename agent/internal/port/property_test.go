package port

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// world is one port's surroundings. It carries out actions as the loop does, and fails the test at one that is unsafe.
type world struct {
	t     *testing.T
	rand  *rand.Rand
	state State
	Facts

	attached bool
	// cleared is true if the port has been found to have nothing to wait for since it was last closed.
	cleared bool
	// hasFlows is true while the switch has the port's flows, and flooded while its network's broadcasts reach it.
	hasFlows, flooded bool
	// faulty is true while writes may fail.
	faulty bool
	trail  []string
}

func (w *world) require(safe bool, what string) {
	w.t.Helper()
	if !safe {
		w.t.Fatalf("%s\nfacts: %+v\nlast steps: %q", what, w.Facts, w.trail[max(0, len(w.trail)-12):])
	}
}

func (w *world) chance(n int) bool { return w.rand.IntN(n) == 0 }

func (w *world) maybeError() error {
	if w.chance(3) {
		return errTest
	}
	return nil
}

// event changes one thing that is not the loop's doing.
func (w *world) event() {
	events := []func(){
		func() { w.Synced = true },
		func() { w.Binding = Binding(w.rand.IntN(4)) },
		func() { w.Binding = Bound },
		func() { w.Plugged, w.Replugged = !w.chance(6), w.attached },
		func() { w.OFPort, w.Replugged = w.rand.IntN(6)-1, w.attached },
		func() { w.Moved = w.attached && w.Binding == Bound },
		func() { w.Changed = w.attached && w.Binding == Bound },
		func() { w.Flows = FlowsStale },
		func() { w.Extension = []string{"", "", "qos"}[w.rand.IntN(3)] },
		func() { w.RouterUnconfined = w.chance(3) },
		func() { w.OldConnections, w.ConntrackErr = w.chance(3), w.maybeError() },
		func() { w.Refusal = w.maybeError() },
		func() { w.NetworkErr, w.LinkPending = w.maybeError(), w.chance(2) },
		func() { w.TagApplied, w.LinkApplied = true, !w.chance(3) },
		func() { w.Tag = OtherTag },
		func() { w.BackingOff, w.InGrace = false, false },
		func() {
			if w.state.MayOpen() && w.Extension != "" {
				w.Flows = FlowsUnprotected
				w.step()
			}
		},
	}
	events[w.rand.IntN(len(events))]()
}

func (w *world) step() (again bool) {
	from := w.state
	next, actions := Next(from, w.Facts)
	w.trail = append(w.trail, describe(actions))
	w.state = next
	if from == Awaiting && next.MayOpen() {
		w.require(w.Extension == "" && !w.RouterUnconfined && !w.OldConnections, "cleared to open with a prerequisite missing")
		w.require(!w.Snooping || w.Tag == DeadTag && w.TagApplied, "cleared to open under snooping, off the dead VLAN")
		w.cleared = true
	}
	for _, a := range actions {
		w.carryOut(from, a.Op)
	}
	w.require(w.state.Attached() == w.attached, "the state and the attachment disagree")
	w.require(w.state.MayOpen() || !w.hasFlows && !w.flooded, "a closed port has flows")
	again = has(actions, Again)
	w.require(!again || actions[len(actions)-1].Op == Again, "an action follows Again")
	return again
}

func (w *world) carryOut(from State, op Op) {
	needsAttachment := []Op{Update, Detach, InstallFlows, RemoveFlows, InvalidateFlows, ConfineRouter, RetryNetwork, WriteTag, WriteHints, ReportUp}
	w.require(w.attached || !slices.Contains(needsAttachment, op), string(op)+" for a port that is not attached")
	switch op {
	case Attach, Adopt:
		w.require(!w.attached && w.Synced && w.Plugged && w.Binding == Bound && w.OFPort > 0 && w.Refusal == nil, "attached without cause")
		w.require(op == Attach || w.Inherited && w.KeepsVLAN, "adopted a port that the last run was not serving")
		w.attached, w.cleared, w.Inherited, w.Attachment = true, op == Adopt, false, Attachment{}
	case Update:
		w.Changed, w.Flows = false, FlowsStale
	case Detach:
		w.require(!w.hasFlows, "gave up its VLAN and ofport while it had flows")
		w.attached, w.Attachment = false, Attachment{}
	case Forget:
		w.require(!w.Plugged && !w.attached, "forgot a port that is there")
	case InstallFlows:
		w.require(w.cleared, "opened before its prerequisites were in place")
		w.require(!w.Changed && !w.AfterWrite && !w.BackingOff, "wrote flows that are out of date, or out of turn")
		w.Flows, w.flooded = FlowsSent, true
	case RemoveFlows:
		w.Flows, w.hasFlows, w.flooded, w.cleared = FlowsStale, false, false, false
	case LeaveFloodList:
		w.require(!w.hasFlows, "cut off a port that has its filter")
		w.flooded = false
	case Isolate:
		w.require(w.Synced && w.Plugged && !w.hasFlows, "isolated a port that is in service")
		w.Inherited, w.InGrace = false, false
		w.setTag(DeadTag)
	case WriteTag:
		w.require(w.hasFlows && w.Flows == FlowsInstalled, "tagged before its filter was in")
		w.setTag(OwnTag)
	case ReportUp:
		w.require(w.hasFlows && w.Flows == FlowsInstalled && w.Tag == OwnTag && (w.TagApplied || !w.Snooping), "reported up before it was wired")
		w.require(from == Active || w.NetworkErr == nil && w.LinkApplied, "reported up without a way out")
		w.ReportedUp = true
	case ReportDown:
		w.ReportedUp = false
	case Fail:
		w.BackingOff = true
	case InvalidateFlows:
		w.Flows = FlowsStale
	case ShowActive, ShowDown:
		w.BackingOff = false
	}
}

func (w *world) setTag(tag Tag) {
	if w.Tag != tag {
		w.Tag, w.TagApplied = tag, false
	}
}

func (w *world) advance() {
	for steps := 0; w.step(); steps++ {
		w.require(steps < 5, "it never comes to rest")
	}
}

// pass is one turn of the loop.
func (w *world) pass() {
	w.AfterWrite = false
	if Leaving(w.state, w.Facts) {
		w.step()
	}
	w.advance()
	if w.Flows == FlowsSent {
		w.Flows, w.FlowsErr = FlowsInstalled, nil
		if w.faulty && w.chance(4) {
			w.Flows, w.FlowsErr = FlowsFailed, errTest
		}
		w.hasFlows = w.hasFlows || w.Flows == FlowsInstalled
	}
	if w.state.MayOpen() {
		w.AfterWrite = true
		w.advance()
	}
	w.require(w.flooded == w.hasFlows, "a port hears its network without a filter, or has one and does not")
	wanted := w.Plugged && (w.Binding == Bound || w.Binding == Pending)
	w.require(wanted || !w.hasFlows, "a port that is not wanted is still open")
}

// TestAnyOrderOfEvents shows that no port is open before its filter and its prerequisites are in, and that one which
// is left in peace becomes active.
func TestAnyOrderOfEvents(t *testing.T) {
	reached := map[State]int{}
	for seed := range uint64(3000) {
		w := &world{t: t, rand: rand.New(rand.NewPCG(seed, 0)), faulty: true}
		w.Plugged, w.OFPort, w.TagApplied = true, 1, true
		w.Snooping, w.InGrace, w.Inherited, w.KeepsVLAN = w.chance(4), w.chance(2), w.chance(3), w.chance(2)
		for round := 0; round < 60 && w.state != Removed; round++ {
			for range w.rand.IntN(4) {
				w.event()
			}
			w.pass()
			reached[w.state]++
		}
		if w.state == Removed {
			continue
		}
		w.faulty, w.Synced, w.Binding, w.OFPort = false, true, Bound, 1
		w.Prerequisites, w.Network = Prerequisites{}, Network{LinkApplied: true}
		for range 4 {
			w.BackingOff, w.InGrace, w.TagApplied = false, false, true
			w.pass()
		}
		w.require(w.state == Active && w.ReportedUp, "a port with which nothing is wrong is not active")
	}
	for s := Detached; s <= Removed; s++ {
		if reached[s] < 100 {
			t.Errorf("the events led to state %d only %d times", s, reached[s])
		}
	}
}
