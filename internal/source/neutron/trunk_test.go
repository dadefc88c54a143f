package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// trunkWorld adds one trunk to a world, for the faults and the timing that the real server cannot be made to show.
type trunkWorld struct {
	*world
	answer json.RawMessage
	// calls lists the binding and status calls.
	calls []string
}

type trunkBus struct {
	scriptedBus
	tw *trunkWorld
}

func (b trunkBus) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	var sent struct {
		Status   string
		Subports []wireSubport
	}
	var answer json.RawMessage
	b.do(func() {
		answer = b.tw.answer
		if to != trunkTarget {
			return
		}
		must(0, json.Unmarshal(must(json.Marshal(args)), &sent))
		if method == bindMethod {
			sent.Status = fmt.Sprint("bind ", len(sent.Subports))
		}
		b.tw.calls = append(b.tw.calls, sent.Status)
	})
	err := b.scriptedBus.Call(ctx, to, method, args, result)
	if method == trunkPullMethod {
		*result.(*json.RawMessage) = answer
	}
	return err
}

func simulateTrunk(t *testing.T, subports []modelPort, script func(*trunkWorld)) {
	simulate(t, "", func(w *world) {
		tw := &trunkWorld{world: w}
		w.update(func() {
			w.bus = trunkBus{scriptedBus{w}, tw}
			w.WatchTrunks(func(string) {})
		})
		w.pass(0)
		w.find(append(subports, modelPort{id: "parent", network: "net", revision: 1, bindings: boundTo("here")})...)
		tw.setSubports(subports...)
		w.FollowTrunk("parent")
		w.pass(0)
		script(tw)
	})
}

func (tw *trunkWorld) setSubports(ports ...modelPort) {
	list := []json.RawMessage{}
	for i, p := range ports {
		list = append(list, primitive("SubPort", "1.0", fields{"port_id": p.id, "trunk_id": "t", "segmentation_type": "vlan", "segmentation_id": i + 1}))
	}
	tw.do(func() { tw.answer = primitive("Trunk", "1.1", fields{"id": "t", "status": "DOWN", "sub_ports": list}) })
}

func (tw *trunkWorld) announce(trunkID string) {
	tw.cast("neutron-vo-SubPort-1.0", "push", true, fields{
		"event_type": "created", "resource_list": []json.RawMessage{primitive("SubPort", "1.0", fields{"port_id": "any", "trunk_id": trunkID})},
	})
}

func (tw *trunkWorld) read() source.Trunk {
	trunk, known := tw.Trunk("parent")
	equal(tw.t, known, true)
	return trunk
}

func (tw *trunkWorld) called(want ...string) {
	tw.t.Helper()
	tw.pass(0)
	equal(tw.t, tw.calls, want)
	tw.calls = nil
}

func modelSubports(count int, bindings []modelBinding) (ports []modelPort) {
	for i := range count {
		ports = append(ports, modelPort{id: fmt.Sprint("sub", i), network: "net", owner: subportOwner, revision: 1, bindings: bindings})
	}
	return ports
}

func TestTrunkOutlastsBadAnswersAndOutages(t *testing.T) {
	ports := modelSubports(2, boundTo("here"))
	simulateTrunk(t, ports, func(tw *trunkWorld) {
		tw.do(func() { tw.answer = primitive("Trunk", "1.1", fields{"id": "t"}) })
		tw.announce("another")
		equal(t, tw.Health().Dropped, 0)
		tw.announce("t")
		equal(t, tw.Health().Dropped, 1)
		equal(t, len(tw.read().Subports), 2)

		tw.setSubports(ports[0])
		tw.do(func() {
			tw.intercept = func(_ context.Context, method string, _ any) error {
				return map[string]error{trunkPullMethod: errors.New("no database")}[method]
			}
		})
		tw.pass(10 * time.Second)
		equal(t, strings.Contains(tw.Health().Problem, "no database"), true)
		equal(t, len(tw.read().Subports), 2)

		tw.delay("", 0)
		tw.pass(time.Minute)
		equal(t, tw.Health().Problem, "")
		equal(t, len(tw.read().Subports), 1)

		// A push that was missed is made up for.
		tw.setSubports(ports...)
		tw.gap()
		equal(t, len(tw.read().Subports), 2)
		tw.called()
	})
}

func TestTrunkPushOvertakesPull(t *testing.T) {
	ports := modelSubports(3, boundTo("here"))
	simulateTrunk(t, ports, func(tw *trunkWorld) {
		old := tw.read()
		tw.delay(trunkPullMethod, time.Second)
		tw.setSubports(ports[:2]...)
		tw.announce("t")
		tw.setSubports(ports[0])
		tw.announce("t")
		tw.pass(3 * time.Second)
		equal(t, len(tw.read().Subports), 1)

		tw.ReportTrunk(old, source.TrunkActive)
		tw.called()
		tw.ReportTrunk(tw.read(), source.TrunkActive)
		tw.called("ACTIVE")
		// The server has it DOWN again, with the same subports.
		tw.announce("t")
		tw.pass(2 * time.Second)
		tw.called("ACTIVE")
	})
}

func TestTrunkBindingsAreBatchedAndBackOff(t *testing.T) {
	ports := modelSubports(bindBatch+1, boundTo("elsewhere"))
	simulateTrunk(t, ports, func(tw *trunkWorld) {
		equal(t, tw.calls[:2], []string{"bind 20", "bind 1"})
		equal(t, len(tw.calls), 2+len(ports))
		tw.calls = nil
		for _, s := range tw.read().Subports {
			equal(t, s.State, source.Unbound)
		}
		for _, p := range ports[1:] {
			p.revision, p.bindings = 2, boundTo("here")
			tw.push(p)
		}
		equal(t, tw.read().Subports[1].State, source.Bound)
		tw.pass(31 * time.Second)
		tw.called("bind 1", "bind 1")

		// While the guest is on its way out, its subports are the target's.
		tw.push(modelPort{id: "parent", network: "net", revision: 2, bindings: []modelBinding{
			{host: "here", status: "ACTIVE", vifType: "ovs", migratingTo: "elsewhere"},
		}})
		tw.ReportTrunk(tw.read(), source.TrunkDegraded)
		tw.pass(time.Hour)
		tw.called()
	})
}
