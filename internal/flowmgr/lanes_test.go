package flowmgr_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

const (
	manyPorts = 1000
	linkEntry = "table=0,priority=1,in_port=1,actions=resubmit(,9)"
	portEntry = "table=0,priority=9,in_port=2,actions=resubmit(,9)"
	// spreadWrites counts the closing of table 0, the lanes and the last bundle.
	spreadWrites = 1 + 16 + 1
)

// useLanes also fails the test if a packet could ever meet a part of the large write.
func (r *rig) useLanes() {
	r.opts.Lanes = &flowmgr.Lanes{
		Dial:   func(ctx context.Context) (*openflow.Conn, error) { return r.sw.Dial(ctx, openflow.Handlers{}) },
		Ports:  func() int { return manyPorts },
		Unused: func() bool { return true },
	}
	r.sw.AfterWrite(func(flows []flow.Flow) {
		written := len(slices.DeleteFunc(slices.Clone(flows), func(f flow.Flow) bool { return f.Table != 9 }))
		if written > 0 && written < large && !isClosed(flows) {
			r.Errorf("table 0 is open with %d of %d flows", written, large)
		}
	})
}

func isClosed(flows []flow.Flow) bool {
	return len(flows) > 0 && flows[0].Table == 0 && flows[0].Priority == 65535 && len(flows[0].Match)+len(flows[0].Actions) == 0
}

// syncCore leaves the bridge with a link's entry flow, and the log empty.
func (r *rig) syncCore() {
	r.set(core, cookie.Scope{}, linkEntry)
	r.commit(func(c *flowmgr.Change) {
		c.Synced(core)
		c.CoreSynced()
	})
	r.sw.TakeLog()
}

func (r *rig) firstPorts() *flowmgr.Change {
	return r.change(core, port1, append(numbered(large, "drop"), portEntry)...)
}

func (r *rig) expectWhole() {
	r.Helper()
	synctest.Wait()
	expect(r, "closed", isClosed(r.sw.Flows()), false)
	expect(r, "flows", len(r.sw.Flows()), large+2)
	expect(r, "drift", r.br.Counters().Drift, 0)
}

// cutShort stalls the switch once the first lane has committed.
func (r *rig) cutShort() {
	r.sw.StallAt(func(_, flows int) bool { return flows > 2 })
	r.queue(r.firstPorts())
	expect(r, "closed halfway", isClosed(r.sw.Flows()), true)
}

func TestSpreadWriteIsNoDrift(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		r.start()
		r.syncCore()
		r.br.Submit(r.firstPorts())
		r.must(r.wait(r.br.NewChange()))
		expect(r, "writes", len(r.sw.TakeLog()), spreadWrites)
		r.set(core, port1, append(numbered(large, "output:1"), portEntry)...)
		r.expectBundleSizes(large)
		r.expectWhole()
	})
}

func TestWriteIsNotSpread(t *testing.T) {
	for name, arrange := range map[string]func(*rig){
		"the bridge is in use":   func(r *rig) { r.opts.Lanes.Unused = func() bool { return false } },
		"the switch is small":    func(r *rig) { r.opts.Lanes.Ports = func() int { return 10 } },
		"the switch is on TCP":   func(r *rig) { r.sw.PoseAsTCP() },
		"a flow is foreign":      func(r *rig) { r.preinstall(7, otherFlow) },
		"an extension has flows": func(r *rig) { r.preinstall(cookie.For(ext.ID, port2), otherFlow) },
		"the bridge comes into use while the lanes fill": func(r *rig) {
			r.opts.Lanes.Unused = func() bool { return r.sw.Bundled() < large }
		},
		"there is no other connection": func(r *rig) {
			r.opts.Lanes.Dial = func(context.Context) (*openflow.Conn, error) { return nil, errors.New("out of reach") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.useLanes()
				arrange(r)
				r.start()
				r.syncCore()
				r.must(r.wait(r.firstPorts()))
				r.expectBundleSizes(large + 1)
			})
		})
	}
}

// The lanes here could write, so a dry run that used them would change the switch.
func TestDryRunIsNotSpread(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		r.opts.Dial = func(ctx context.Context, h openflow.Handlers) (*openflow.Conn, error) {
			conn, err := r.sw.Dial(ctx, h)
			if err == nil {
				conn.SetReadOnly()
			}
			return conn, err
		}
		r.start()
		r.syncCore()
		r.must(r.wait(r.firstPorts()))
		expect(r, "the dials", r.sw.Dials(), 1)
		r.expectBundleSizes()
	})
}

func TestWriteIsNotSpreadBeforeCoreHasSynced(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		r.start()
		r.must(r.wait(r.firstPorts()))
		r.expectBundleSizes(large + 1)
	})
}

func TestEmptiedSwitchIsRestoredByLanes(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		r.opts.Lanes.Unused = func() bool { return false }
		r.start()
		r.syncCore()
		r.must(r.wait(r.firstPorts()))
		r.sw.TakeLog()
		r.sw.Stop()
		r.sw.Clear()
		r.sw.Start()
		r.sleep(time.Second)
		expect(r, "writes", len(r.sw.TakeLog()), spreadWrites)
		r.expectWhole()
	})
}

func TestRefusedSpreadIsUndone(t *testing.T) {
	for name, priority := range map[string]uint16{"on a lane": 2000, "in the last bundle": 9} {
		t.Run(name, func(t *testing.T) {
			test(t, func(r *rig) {
				r.useLanes()
				r.start()
				r.syncCore()
				r.sw.Refuse(func(f flow.Flow) bool { return f.Priority == priority && (f.Table == 0) == (priority == 9) })
				expectError[*flowmgr.FlowError](r, r.wait(r.firstPorts()))
				synctest.Wait()
				r.expectFlows(linkEntry)

				r.sw.Refuse(nil)
				r.must(r.wait(r.firstPorts()))
				r.expectWhole()
			})
		})
	}
}

func TestSpreadIsCompletedAfterLostConnection(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		r.start()
		r.syncCore()
		r.cutShort()
		r.sw.Stop()
		r.sw.Resume()
		r.sw.Start()
		r.sleep(time.Second)
		r.expectWhole()
	})
}

func TestNextRunOpensBridgeOnceCoreHasSynced(t *testing.T) {
	test(t, func(r *rig) {
		r.useLanes()
		ctx, crash := context.WithCancel(r.Context())
		r.br = flowmgr.New(r.opts)
		go r.br.Run(ctx)
		r.commit(func(c *flowmgr.Change) { c.EnableWrites(nil) })
		r.syncCore()
		r.cutShort()
		crash()
		synctest.Wait()
		r.sw.Resume()

		r.start()
		r.set(core, cookie.Scope{}, linkEntry)
		expect(r, "closed before the core has synced", isClosed(r.sw.Flows()), true)
		r.syncCore()
		r.expectFlows(linkEntry)
	})
}
