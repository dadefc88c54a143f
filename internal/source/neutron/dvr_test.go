package neutron

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/source/oslo"
)

// dvrServer answers the calls for DVR MACs, each a second after it has read its list.
type dvrServer struct {
	messageBus
	w     *world
	own   string
	hosts []int
	calls int
}

func dvrList(hosts ...int) (list []wireDVRMAC) {
	for _, n := range hosts {
		list = append(list, wireDVRMAC{fmt.Sprint("h", n), fmt.Sprintf("FA-16-3F-00-%02X-%02X", n>>8, n&0xff)})
	}
	return list
}

func (d *dvrServer) Call(ctx context.Context, to oslo.Target, method string, args, result any) error {
	var answer []byte
	d.w.do(func() {
		switch method {
		case ownMACMethod:
			answer = must(json.Marshal(wireDVRMAC{"here", d.own}))
		case macListMethod:
			d.calls++
			answer = must(json.Marshal(dvrList(d.hosts...)))
		}
	})
	if answer == nil {
		return d.messageBus.Call(ctx, to, method, args, result)
	}
	if method == macListMethod {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return json.Unmarshal(answer, result)
}

func (d *dvrServer) broadcast(hosts ...int) {
	d.w.cast(dvrUpdateTopic, "dvr_mac_address_update", true, fields{"dvr_macs": dvrList(hosts...)})
}

func (d *dvrServer) expect(want ...int) {
	d.w.t.Helper()
	var got []int
	_, others := d.w.DVRMACs()
	for _, mac := range others {
		got = append(got, int(mac[5]))
	}
	equal(d.w.t, got, want)
}

// simulateDVR starts with a server that has no usable address for this host, which is host 1.
func simulateDVR(t *testing.T, script func(*world, *dvrServer)) {
	simulate(t, "l2_population = true\nenable_distributed_routing = true", func(w *world) {
		d := &dvrServer{messageBus: w.bus, w: w, own: "FF-16-3F-00-00-01", hosts: []int{1, 2}}
		w.update(func() { w.bus = d })
		w.pass(time.Minute)
		if h := w.Health(); h.Ready || !strings.Contains(h.Problem, "dvr_base_mac") || w.states[len(w.states)-1].Configurations.InDistributedMode {
			t.Errorf("without a DVR MAC: %+v", h)
		}
		w.do(func() { d.own = dvrList(1)[0].MAC })
		w.pass(time.Minute)
		equal(t, []bool{w.Health().Ready, w.Health().Problem == "", w.states[len(w.states)-1].Configurations.InDistributedMode}, []bool{true, true, true})
		d.expect(2)
		script(w, d)
	})
}

func TestDVRBroadcastsAddAndCallsRemove(t *testing.T) {
	simulateDVR(t, func(w *world, d *dvrServer) {
		w.do(func() { d.hosts, w.told = []int{1, 2, 3}, nil })
		d.broadcast(1, 2, 3)
		d.expect(2, 3)
		w.pass(time.Minute)
		equal(t, []bool{d.calls == 1, w.told[0].Peers}, []bool{true, true})

		d.broadcast(1, 2) // late
		d.expect(2, 3)
		w.pass(time.Minute)
		d.expect(2, 3)

		w.do(func() { d.hosts = []int{1, 3} })
		d.broadcast(1, 3)
		w.pass(time.Minute)
		d.expect(3)
	})
}

func TestDVRNewsOvertakesTheList(t *testing.T) {
	simulateDVR(t, func(w *world, d *dvrServer) {
		w.gap()
		for d.calls == 1 {
			w.pass(time.Millisecond)
		}
		w.do(func() { d.hosts = []int{1, 2, 4} })
		d.broadcast(1, 2, 4)
		w.pass(time.Second)
		d.expect(2, 4)
	})
}

func TestBadDVRListsLeaveTheLastGoodOne(t *testing.T) {
	simulateDVR(t, func(w *world, d *dvrServer) {
		w.cast(dvrUpdateTopic, "dvr_mac_address_update", true, fields{"dvr_macs": append(dvrList(1, 2, 3), wireDVRMAC{"bad", "x"})})
		d.expect(2, 3)
		if w.dvrUpdate(dvrUpdateArgs{make([]wireDVRMAC, maxDVRHosts+1)}, oslo.Request{}) == nil {
			t.Error("a list over the limit was taken")
		}
		w.do(func() { d.hosts = nil })
		d.broadcast()
		w.pass(time.Minute)
		d.expect(2, 3)
		equal(t, strings.Contains(w.Health().Problem, macListMethod), true)
	})
}
