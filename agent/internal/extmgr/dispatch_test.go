package extmgr

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/extapi"
	"github.com/l2agent/l2agent/internal/ovs/openflow"
)

func TestAnExtensionThatFallsBehindSkipsStatesAndKeepsTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+a1", takes(time.Second))
		f := startOne(t, x)
		f.plug("a1", "c1", "b1", "d1", "c2", "a2", "c3")
		f.DeletePort("d")
		f.expect("queued", f.Status()[0].Queued, 3)
		f.expect("ports", len(x.api.Ports()), 3)
		pass(time.Second)
		f.expectCalls(x, "+a1 +c3 +b1 +a2")
		f.Resync()
		f.expectCalls(x, "+a2 +b1 +c3")
	})
}

func TestAPortThatReturnsIsFirstDeletedAsItWasLastSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+a1", takes(time.Second)).on("+a3", takes(time.Second))
		f := startOne(t, x)
		f.plug("a1", "a2")
		f.DeletePort("a")
		f.plug("a3")
		pass(time.Second)
		f.expectCalls(x, "+a1 -a1 +a3")
		// The success for its last attachment does not open it.
		f.expectWaits("a", "x", "x")
		pass(time.Second)
		f.expectWaits("a", "", "")
		f.DeletePort("a")
		f.expectCalls(x, "-a3")
		f.Resync()
		f.expectCalls(x, "")
	})
}

func TestAFailureIsRetriedAloneAndHoldsUpThePortOnlyIfRequired(t *testing.T) {
	for name, test := range map[string]struct {
		do       func(context.Context) error
		optional bool
		problem  string
		waits    string
	}{
		"an error":           {fail, false, "told to fail", "x"},
		"an error, optional": {fail, true, "told to fail", ""},
		"a panic":            {func(context.Context) error { panic("oh") }, false, "panic: oh", "x"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				x := (&fake{optional: test.optional}).on("+a1", test.do)
				f := startOne(t, x)
				f.plug("a1", "b1")
				f.expectCalls(x, "+a1 +b1")
				f.expectWoken("a b")
				f.expectWaits("a", test.waits, test.waits)
				f.expectWaits("b", "", "")
				f.expectProblem("port a: HandlePort: " + test.problem)
				for _, wait := range []time.Duration{100 * ms, 200 * ms, 400 * ms} {
					pass(wait - ms)
					f.expectCalls(x, "")
					pass(ms)
					f.expectCalls(x, "+a1")
				}
				f.expectWoken("a")

				// News does not wait for the retry, and takes its place.
				f.plug("a2")
				f.expectWoken("a")
				f.expectWaits("a", "", "")
				f.expectProblem("")
				pass(time.Hour)
				f.expectCalls(x, "+a2")
				f.expect("failures", f.Status()[0].Failures, 4)
			})
		})
	}
}

func TestDeletePortIsGivenUpAfterSixTries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+a1", fail).on("-a1", fail)
		f := startOne(t, x)
		f.plug("a1")
		f.DeletePort("a")
		f.expectProblem("port a: DeletePort: told to fail")
		pass(time.Second)
		f.plug("a2")
		f.expectWaits("a", "x", "x")
		pass(time.Hour)
		f.expectCalls(x, "+a1 -a1 -a1 -a1 -a1 -a1 -a1 +a2")
		f.expectWaits("a", "", "")
		f.expectProblem("")
	})
}

func TestAStuckCallbackHoldsUpOnlyItsOwnExtension(t *testing.T) {
	for optional, waits := range map[bool]string{false: "x", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			x := (&fake{name: "x", optional: optional}).on("+a1", takes(ms)).on("+b1", takes(time.Minute))
			y := &fake{name: "y"}
			f := start(t, x, y)
			f.plug("a1", "b1", "c1")
			f.expectCalls(y, "init +a1 +b1 +c1")
			f.expectWoken("a b c")
			f.expectWaits("c", "x", waits)

			pass(ms + timeout)
			f.expectCalls(x, "init +a1 +b1")
			f.expectProblem("HandlePort has not returned within 2s")
			f.expectWoken("a c")
			f.expectWaits("a", "", "")
			f.expectWaits("b", waits, waits)
			f.expectWaits("c", waits, waits)
			f.expect("the wait for idleness", f.workers[0].awaitIdle(t.Context()), nil)

			pass(time.Minute)
			f.expectCalls(x, "+c1")
			f.expectWaits("b", "", "")
			f.expectProblem("")
		})
	}
}

func TestAWaitForTheSwitchIsNotBeingStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake)
		f := startOne(t, x)
		x.on("+a1", func(ctx context.Context) error {
			br := x.api.RequestIntBr()
			return errors.Join(br.AddFlow(ctx, flow.Text("table=200,actions=drop")), br.Flush(ctx))
		})
		f.plug("a1")
		pass(time.Minute)
		f.expectCalls(x, "+a1")
		f.expectProblem("")
		f.expectWaits("a", "x", "x")
	})
}

func TestAPortWaitsUntilTheSwitchHasItsFlows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake)
		f := startOne(t, x)
		x.on("+a1", func(ctx context.Context) error {
			return x.api.RequestIntBr().AddFlow(ctx, flow.Text("table=200,actions=drop"))
		})
		f.plug("a1")
		pass(time.Minute)
		f.expectCalls(x, "+a1")
		f.expectWoken("")
		f.expectWaits("a", "x", "x")
	})
}

func TestNewPortsOpenTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+a1", takes(ms)).on("+b1", takes(100*ms)).on("+c1", takes(200*ms)).on("+d1", takes(time.Second))
		f := startOne(t, x)
		// The second state of a has its outcome recorded while others are still queued.
		f.plug("a1", "a2", "b1", "c1", "d1")
		pass(300 * ms)
		f.expectWoken("")
		f.expectWaits("a", "x", "")
		pass(ms)
		f.expectWoken("a")
		f.expectWaits("a", "", "")
		pass(time.Second)
		f.expectWoken("b c d")
	})
}

func TestExtensionsStartInOrderAndNoneHoldsBackTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := (&fake{name: "failing", optional: true}).on("init", fail)
		stuck := (&fake{name: "stuck"}).on("init", takes(time.Minute))
		last := &fake{name: "last"}
		f := start(t, failing, stuck, last)
		f.plug("a1")
		f.expectProblem("Initialize: told to fail")
		pass(timeout - ms)
		f.expectCalls(last, "")
		pass(ms)
		f.expectCalls(last, "init +a1")
		f.expectCalls(failing, "init init init init init")
		f.expectWaits("a", "stuck", "stuck")

		failing.on("init", nil)
		pass(time.Minute)
		f.expectCalls(failing, "init +a1")
		f.expectCalls(stuck, "init +a1")
		f.expectWaits("a", "", "")
	})
}

func TestAMissingProgramIsNoFailure(t *testing.T) {
	for optional, waits := range map[bool]string{false: "x", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			x := (&fake{optional: optional}).on("+a1", func(context.Context) error { return extapi.ErrNotConnected })
			f := startOne(t, x)
			f.plug("a1")
			pass(time.Hour)
			f.expectCalls(x, "+a1")
			f.expectWaits("a", waits, waits)
			f.expectProblem("")
			f.expect("failures", f.Status()[0].Failures, 0)

			x.on("+a1", nil).api.Resync()
			f.expectCalls(x, "+a1")
			f.expectWaits("a", "", "")
		})
	}
}

func TestSyncedNeedsTheFirstPassAndTheExtensionsWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+b1", fail).on("+d1", fail)
		f := startOne(t, x)
		f.plug("a1")
		f.expect("synced before the pass has ended", f.Synced(), false)
		f.plug("b1")
		f.EndFirstPass(nil)
		f.plug("d1")

		began := time.Now()
		f.AwaitSynced(t.Context())
		f.expect("the wait without progress", time.Since(began), timeout)
		f.expect("synced with a port failing", f.Synced(), false)

		x.mu.Lock()
		x.unsynced = true
		x.mu.Unlock()
		f.DeletePort("b")
		synctest.Wait()
		f.expect("synced against its word", f.Synced(), false)

		// Port d came after the first pass.
		f.expect("Do", x.api.Do(t.Context(), func(context.Context) error { x.unsynced = false; return nil }), nil)
		f.AwaitSynced(t.Context())
		f.expect("the wait", time.Since(began), timeout)
		f.expect("synced", f.Status()[0].Synced, true)
	})
}

func TestDoIsACallbackThatIsNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake).on("+a1", takes(time.Second))
		f := startOne(t, x)
		f.plug("a1")
		began := time.Now()
		f.expect("the error", x.api.Do(t.Context(), fail), "Do: told to fail")
		f.expect("the wait", time.Since(began), time.Second)
		f.expectProblem("")

		err := x.api.Do(t.Context(), func(ctx context.Context) error { return x.api.Do(ctx, fail) })
		f.expect("it refuses to wait for itself", err != nil && strings.Contains(err.Error(), "from a callback"), true)
	})
}

func TestDoFailsAtOnceWhenTheAgentHasStopped(t *testing.T) {
	for name, initialize := range map[string]func(context.Context) error{"started": nil, "never started": fail} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				x := new(fake).on("init", initialize)
				// The test's context ends before its cleanups, of which the first runs last.
				t.Cleanup(func() {
					if err := x.api.Do(context.Background(), fail); !errors.Is(err, extensions.ErrStopped) {
						t.Errorf("got %v", err)
					}
				})
				start(t, x)
			})
		})
	}
}

func TestAPortsProblemGoesWithThePort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := new(fake)
		f := startOne(t, x)
		f.plug("a1", "b1")
		ports := x.api.Ports()
		for _, p := range ports {
			x.api.SetPortProblem(p, errTold)
		}
		f.expectProblem("port a: told to fail (and 1 more port(s); see the log)")
		f.DeletePort("a")
		x.api.SetPortProblem(ports[0], errTold)
		f.expectProblem("port b: told to fail")
	})
}

func TestPortsTakeTurnsWithPacketsUpToTheirRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := &fake{needs: extensions.Needs{PacketRate: 1, PacketBurst: 3}}
		f := startOne(t, x)
		f.plug("a1", "b2")
		f.expectCalls(x, "+a1 +b2")
		send := func(ofport byte, tags string) {
			for _, tag := range []byte(tags) {
				f.workers[0].Owner.OnPacket(openflow.PacketIn{UserData: []byte{0, 0, 0, ofport, tag}})
			}
		}
		// The callback fails, so that its meters do not wait for the switch.
		_ = x.api.Do(t.Context(), func(ctx context.Context) error {
			for _, p := range x.api.Ports() {
				_, err := x.api.Punt(ctx, p, "")
				f.expect("Punt", err, nil)
			}
			send(1, "12345")
			send(2, "1")
			send(3, "1")
			return errTold
		})
		f.expectCalls(x, "a:1 b:1 a:2 a:3")
		f.expect("refused", f.workers[0].packets.overRate.Value(), 2)
		pass(time.Second)
		send(1, "67")
		f.expectCalls(x, "a:6")
		f.DeletePort("b")
		send(2, "2")
		f.expectCalls(x, "-b2")
	})
}
