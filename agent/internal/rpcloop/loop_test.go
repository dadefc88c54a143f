package rpcloop

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/l2agent/l2agent/agent/internal/flows/forwarding"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/pipeline"
	"github.com/l2agent/l2agent/internal/source"
)

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (h *host) wire(id string, number byte) {
	h.t.Helper()
	h.source.bind(guest(id, "red", 100, number))
	h.plug(id)
	h.expect(id, control.PortActive, "")
	h.expectReports(id + " wired")
}

func TestFlowsComeBeforeTheTagAndBothBeforeTheReport(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		var sawFlows bool
		h.brInt.AfterWrite(func(flows []flow.Flow) {
			row := h.row("a")
			if sawFlows || !slices.ContainsFunc(flows, admits(row.OFPort)) {
				return
			}
			sawFlows = true
			if row.Tag != 0 {
				t.Errorf("the port had tag %d before its flows", row.Tag)
			}
		})
		h.source.onUp = func(id string) {
			if row := h.row(id); !h.isOpen(row.OFPort) || row.Tag == 0 {
				t.Errorf("reported up with tag %d, or without flows", row.Tag)
			}
		}
		h.wire("a", 1)
		if !sawFlows {
			t.Error("the port's flows were never seen")
		}
	})
}

func TestAPortWithoutAnAnswerGoesToTheDeadVLANAfterItsGrace(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.plug("a")
		elapse(graceTime - time.Millisecond)
		if tag := h.row("a").Tag; tag != 0 {
			t.Fatalf("tag %d within the grace time", tag)
		}
		elapse(time.Millisecond)
		if tag := h.row("a").Tag; tag != deadVLAN.Tag {
			t.Fatalf("tag %d after the grace time", tag)
		}
		h.expect("a", control.PortBuild, "waiting for the port's details")
		h.expectReports()
		h.source.bind(guest("a", "red", 100, 1))
		h.expect("a", control.PortActive, "")
	})
}

func TestAPortIsShutWhenItIsDisabledOrUnboundAndNotWhenTheSourceIsSilent(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.wire("a", 1)
		h.source.answer("a", source.Binding{State: source.Pending})
		h.expect("a", control.PortActive, "")

		disabled := guest("a", "red", 100, 1)
		disabled.AdminStateUp = false
		h.source.bind(disabled)
		h.expect("a", control.PortDown, "the port is administratively down")
		h.source.bind(guest("a", "red", 100, 1))
		h.expect("a", control.PortActive, "")
		h.source.answer("a", source.Binding{State: source.Unbound, Reason: "bound elsewhere"})
		h.expect("a", control.PortDown, "bound elsewhere")
		h.expectReports("a down", "a wired", "a down")
	})
}

func TestAnUnpluggedPortLeavesNothingBehind(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		brInt, brTun := len(h.brInt.Flows()), len(h.brTun.Flows())
		h.wire("a", 1)
		h.unplug("a")
		h.expectReports("a down")
		if len(h.brInt.Flows()) != brInt || len(h.brTun.Flows()) != brTun || len(h.inspector.Ports()) != 0 {
			t.Errorf("left: ports %v\nbr-int %v\nbr-tun %v", h.inspector.Ports(), h.brInt.Flows(), h.brTun.Flows())
		}
	})
}

func TestRefusedFlowsAreRetriedWithBackOffAndStopNoOtherPort(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.plug("a")
		h.brInt.Refuse(admits(h.row("a").OFPort))
		h.source.bind(guest("a", "red", 100, 1))
		if p := h.inspector.State.Port("a"); p.State != control.PortError || h.isOpen(p.OFPort) {
			t.Fatalf("a port whose flows were refused: %+v", p)
		}
		h.wire("b", 2)

		// It fails again after 100 ms, and then waits for 200.
		elapse(100 * time.Millisecond)
		h.brInt.Refuse(nil)
		elapse(199 * time.Millisecond)
		h.expectReports()
		elapse(time.Millisecond)
		h.expect("a", control.PortActive, "")
	})
}

func TestASecondNetworkOnASegmentWaitsForTheFirstToGo(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.wire("a", 1)
		h.source.bind(guest("b", "blue", 100, 2))
		h.plug("b")
		h.expect("b", control.PortError, "its segment is in use by network red (vxlan 100); give each network a segment of its own")
		h.unplug("a")
		elapse(portRetries.First)
		h.expect("b", control.PortActive, "")
	})
}

// failing is an extension that cannot handle ports until it is mended.
type failing struct{ mended *atomic.Bool }

func (failing) Name() string                                      { return "picky" }
func (failing) Initialize(context.Context) error                  { return nil }
func (failing) DeletePort(context.Context, extensions.Port) error { return nil }

func (f failing) HandlePort(context.Context, extensions.Port) error {
	if f.mended.Load() {
		return nil
	}
	return errors.New("not now")
}

func (h *host) addFailingExtension() (mended *atomic.Bool) {
	mended = &atomic.Bool{}
	h.extensions = append(h.extensions, func() extensions.Extension { return failing{mended} })
	return mended
}

func TestARequiredExtensionKeepsANewPortClosed(t *testing.T) {
	onHost(t, "extensions = picky\n", func(t *testing.T, h *host) {
		mended := h.addFailingExtension()
		h.start()
		h.source.bind(guest("a", "red", 100, 1))
		h.plug("a")
		elapse(time.Hour)
		h.expect("a", control.PortBuild, "waiting for extension picky")
		mended.Store(true)
		elapse(time.Minute)
		h.expect("a", control.PortActive, "")
	})
}

func TestAnOptionalExtensionThatFailsDoesNot(t *testing.T) {
	onHost(t, "extensions = picky\noptional_extensions = picky\n", func(_ *testing.T, h *host) {
		h.addFailingExtension()
		h.start()
		h.wire("a", 1)
	})
}

func TestAnAdoptedPortClosesIfTheSwitchLosesAnExtensionsFlows(t *testing.T) {
	onHost(t, "extensions = picky\n", func(_ *testing.T, h *host) {
		mended := h.addFailingExtension()
		mended.Store(true)
		h.start()
		h.wire("a", 1)
		h.stop()
		mended.Store(false)
		h.start()
		h.expect("a", control.PortActive, "")

		h.brInt.Stop()
		synctest.Wait()
		h.brInt.Clear()
		h.brInt.Start()
		elapse(time.Second)
		h.expect("a", control.PortBuild, "waiting for extension picky")
		mended.Store(true)
		elapse(time.Minute)
		h.expect("a", control.PortActive, "")
	})
}

func TestARoutersMACIsConfinedForAsLongAsItsPortMayBeOpen(t *testing.T) {
	onHost(t, "extensions = picky\n", func(t *testing.T, h *host) {
		router := guest("r", "red", 100, 1)
		router.DeviceOwner = pipeline.DistributedRouter
		confined := func() bool {
			return slices.ContainsFunc(h.brTun.Flows(), func(f flow.Flow) bool { return strings.Contains(f.String(), router.MAC.String()) })
		}
		h.brInt.AfterWrite(func(flows []flow.Flow) {
			if slices.ContainsFunc(flows, admits(h.row("r").OFPort)) && !confined() {
				t.Error("the router's port is open, and its MAC address can leave the host")
			}
		})
		mended := h.addFailingExtension()
		mended.Store(true)
		h.start()
		h.source.bind(router)
		h.plug("r")
		h.expect("r", control.PortActive, "")
		h.stop()
		mended.Store(false)
		h.start()

		// The agent wants the port closed, but br-int cannot be told.
		h.brInt.Stop()
		elapse(time.Minute)
		if !confined() {
			t.Fatal("no longer confined while br-int is away")
		}
		h.brInt.Start()
		elapse(time.Second)
		h.unplug("r")
		if confined() {
			t.Error("still confined after the port has gone")
		}
	})
}

func TestARestartWritesNoFlowAndWaitsForTheSource(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.wire("a", 1)
		h.stop()
		h.brInt.TakeLog()
		h.brTun.TakeLog()
		h.source.answer("a", source.Binding{State: source.Pending})

		h.start()
		elapse(time.Hour)
		if row := h.row("a"); !h.isOpen(row.OFPort) || row.Tag == deadVLAN.Tag {
			t.Fatalf("the port was cut off while the Source was silent: %+v", row)
		}
		h.expectReports()
		h.source.bind(guest("a", "red", 100, 1))
		h.expect("a", control.PortActive, "")
		h.expectReports("a up")
		if written := slices.Concat(h.brInt.TakeLog(), h.brTun.TakeLog()); len(written) > 0 {
			t.Errorf("the restart wrote %q", written)
		}
	})
}

func TestFlowsComeBackWithTheSwitch(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.wire("a", 1)
		h.brInt.Stop()
		synctest.Wait()
		h.source.bind(guest("b", "red", 100, 2))
		h.plug("b")
		h.expectReports()
		h.brInt.Clear()
		h.brInt.Start()
		elapse(time.Second)
		h.expect("a", control.PortActive, "")
		h.expect("b", control.PortActive, "")
	})
}

func TestAnAddressIsFlushedBeforeItsNextPortOpens(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		h.start()
		h.wire("stays", 9)
		h.wire("a", 1)
		h.unplug("a")
		h.expectReports("a down")
		h.wire("b", 1)
		log := h.brInt.TakeLog()
		flushed := slices.IndexFunc(log, func(line string) bool {
			return strings.HasPrefix(line, "flush zone") && strings.HasSuffix(line, "198.51.100.1")
		})
		opened := slices.IndexFunc(log, func(line string) bool {
			return strings.Contains(line, flow.InPort(flow.OFPort(h.row("b").OFPort)).String())
		})
		if flushed < 0 || opened < flushed {
			t.Errorf("flushed at step %d, and opened at step %d, of %q", flushed, opened, log)
		}
	})
}

func TestATunnelStaysUntilItIsCertainThatNothingNeedsIt(t *testing.T) {
	onHost(t, "", func(t *testing.T, h *host) {
		expectTunnel := func(want bool, when string) {
			t.Helper()
			if exists := len(forwarding.RecoverPeers(h.brTun.Flows())) == 1; exists != want {
				t.Fatalf("%s, the tunnel exists: %t", when, exists)
			}
		}
		h.start()
		h.wire("a", 1)
		h.source.setRemotes("red", source.Remotes{Flood: []netip.Addr{netip.MustParseAddr("192.0.2.2")}, Complete: true})
		expectTunnel(true, "with a port on the other host")
		h.stop()
		h.source.setRemotes("red", source.Remotes{})
		h.start()
		expectTunnel(true, "after a restart, before the server's word")
		h.source.setRemotes("red", source.Remotes{Complete: true})
		expectTunnel(false, "after it")
	})
}
