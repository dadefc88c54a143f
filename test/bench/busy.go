package main

import (
	"fmt"
	"net/rpc"
	"slices"
	"time"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/internal/testlab"
)

// busyFlows is the size of the extension's write.
const busyFlows = 100_000

// busyHost is a host that is given one more port while its extension writes.
type busyHost struct {
	*host
	client *rpc.Client
	// extra is the port that comes and goes.
	extra port
}

func busyExtension(b *bench) {
	for _, size := range []int{200, 1000} {
		h := b.newBusyHost(size)
		h.measure()
		h.remove()
	}
}

func (b *bench) newBusyHost(size int) *busyHost {
	h := &busyHost{host: b.newHost(b.self, ""), extra: port(size)}
	h.Configure(tunnelling + "extensions = bench\n[bench]\nsocket = " + h.Path("bench.sock"))
	h.Write("network.yaml", oneNetwork+localPorts(size+1))
	h.plug(size)
	h.start(extensionSynced)
	h.awaitActive(size)
	testlab.Eventually(b, "the bench extension to listen", func() bool {
		h.client, _ = rpc.Dial("unix", h.Path("bench.sock"))
		return h.client != nil
	})
	return h
}

// measure plugs the port at offsets that are spread evenly over the write.
func (h *busyHost) measure() {
	const target = 100 * time.Millisecond
	b := h.b
	alone := h.startWrite()()
	h.reset()

	var idle, busy []time.Duration
	offsets := 2 * b.rounds
	for n := range offsets {
		idle = append(idle, h.wirePort())
		h.unplugPort()

		offset := alone * time.Duration(2*n+1) / time.Duration(2*offsets)
		finish := h.startWrite()
		time.Sleep(offset)
		busy = append(busy, h.wirePort())
		took := finish()
		progress("%d ports: idle %s; %s into a write of %s, %s", h.extra, short(idle[n]), short(offset), short(took), short(busy[n]))
		h.unplugPort()
		h.reset()
	}

	what := fmt.Sprintf("one more port on a host with %d, while an extension writes 100,000 flows: ", h.extra)
	compare := func(which string, took time.Duration) {
		delay := max(0, took-median(idle))
		b.report(row{what + which, short(delay) + " later", "idle host: " + short(median(idle)), "at most " + short(target) + " later", delay <= target})
	}
	compare("median", median(busy))
	compare("worst", slices.Max(busy))
	b.report(row{what: what + "the write alone", ours: short(alone)})
}

// startWrite returns the way to wait for the write, and to learn how long it took.
func (h *busyHost) startWrite() (finish func() time.Duration) {
	h.b.awaitQuiet(h.Agent, h.Vswitchd)
	began := time.Now()
	call := h.client.Go("Requests.AddMany", busyFlows, new(time.Duration), nil)
	took := make(chan time.Duration, 1)
	go func() {
		<-call.Done
		took <- time.Since(began)
	}()
	return func() time.Duration {
		d := <-took
		h.b.Check(call.Error)
		if n := h.count(inBenchTable); n != busyFlows {
			h.b.Fatalf("the switch has %d of the extension's %d flows", n, busyFlows)
		}
		return d
	}
}

// wirePort returns the time until the port has its flows and its tag.
func (h *busyHost) wirePort() time.Duration {
	began := time.Now()
	h.Vsctl(append([]string{"--no-wait"}, h.extra.plugArgs()...)...)
	h.awaitLog("port wired interface=" + h.extra.name())
	return time.Since(began)
}

func (h *busyHost) unplugPort() {
	h.Unplug(h.extra.name())
	h.awaitActive(int(h.extra))
}

// reset takes the extension's flows away.
func (h *busyHost) reset() {
	h.b.Check(h.client.Call("Requests.Keep", 0, new(struct{})))
	h.b.awaitQuiet(h.Agent, h.Vswitchd)
}

// Keep leaves the extension with the first n samples.
func (r *Requests) Keep(n int, _ *struct{}) error {
	return r.br.SetFlows(r.ctx, bridge.Scope{}, samples(n))
}
