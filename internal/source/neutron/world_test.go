package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/internal/source"
	"github.com/l2agent/l2agent/internal/source/oslo"
)

// world is a Source on a scripted bus, in simulated time. The test touches it only while all else is blocked.
type world struct {
	*Source
	t    *testing.T
	db   *model
	stop func()

	lock      sync.Mutex
	endpoints map[string]oslo.Endpoint
	setLink   func(error)
	drops     uint64
	told      []source.Change
	pulls     []pullArgs
	states    []stateReport
	statuses  []string
	syncs     int
	// intercept may fail or delay a call. It runs without the lock.
	intercept func(ctx context.Context, method string, args any) error
	verdict   string
	refuse    []string
}

// simulate runs a script on a host that has synced with no ports.
func simulate(t *testing.T, options string, script func(*world)) {
	simulateFrom(t, options, true, func(w *world) {
		w.do(func() { w.pulls = nil })
		script(w)
	})
}

func (w *world) synced() {
	w.SetHost(source.HostStatus{SwitchUp: true, Synced: true})
	synctest.Wait()
}

func simulateFrom(t *testing.T, options string, synced bool, script func(*world)) {
	cfg := loadConfig(t, "[DEFAULT]\nhost = here\n[ovs]\nlocal_ip = 198.51.100.1\n[agent]\ntunnel_types = vxlan\nl2pop_grace_period = 5\n"+options)
	synctest.Test(t, func(t *testing.T) {
		log, _ := test.NewNullLogger()
		w := &world{t: t, db: newModel(), endpoints: map[string]oslo.Endpoint{}, verdict: "alive"}
		w.Source = newSource(cfg, logrus.NewEntry(log), scriptedBus{w})
		w.Subscribe(kindsFor(cfg)...)
		w.SetHost(source.HostStatus{SwitchUp: true, Synced: synced})
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() {
			must(0, w.Run(ctx, func(c source.Change) { w.do(func() { w.told = append(w.told, c) }) }))
		})
		w.stop = func() {
			cancel()
			running.Wait()
		}
		defer w.stop()
		synctest.Wait()
		script(w)
	})
}

func (w *world) do(f func()) {
	w.lock.Lock()
	defer w.lock.Unlock()
	f()
}

type scriptedBus struct{ *world }

func (b scriptedBus) Serve(e oslo.Endpoint) { b.endpoints[e.Topic] = e }
func (b scriptedBus) Drop(string, error)    { b.do(func() { b.drops++ }) }
func (b scriptedBus) Dropped() uint64       { return b.drops }

func (b scriptedBus) Run(_ context.Context, link func(error)) {
	b.setLink = link
	link(nil)
}

func (b scriptedBus) Join(ctx context.Context, e oslo.Endpoint) error {
	var intercept func(context.Context, string, any) error
	b.do(func() { intercept = b.intercept })
	if intercept != nil {
		if err := intercept(ctx, "join", e); err != nil {
			return err
		}
	}
	b.do(func() { b.endpoints[e.Topic] = e })
	return nil
}

func (b scriptedBus) Call(ctx context.Context, _ oslo.Target, method string, args, result any) error {
	var answer any = true
	var intercept func(context.Context, string, any) error
	b.do(func() {
		intercept = b.intercept
		switch args := args.(type) {
		case pullArgs:
			b.pulls, answer = append(b.pulls, args), b.db.pull(args)
		case stateArgs:
			b.states, answer = append(b.states, args.Outer.State), b.verdict
		case tunnelArgs:
			b.syncs++
			answer = fields{"tunnels": []fields{{"ip_address": "198.51.100.1"}, {"ip_address": "198.51.100.2"}}}
		case deviceListArgs:
			verb := map[bool]string{false: "up", true: "refresh"}[args.RefreshTunnels]
			for verb, ids := range map[string][]string{verb: args.Up, "down": args.Down} {
				if len(ids) > 0 {
					b.statuses = append(b.statuses, verb+" "+strings.Join(ids, " "))
				}
			}
			answer = fields{"failed_devices_up": b.refuse}
		}
	})
	if intercept != nil {
		if err := intercept(ctx, method, args); err != nil {
			return err
		}
	}
	return json.Unmarshal(must(json.Marshal(answer)), result)
}

// delay makes a method take that long.
func (w *world) delay(slow string, d time.Duration) {
	w.do(func() {
		w.intercept = func(ctx context.Context, method string, _ any) error {
			if method != slow {
				return nil
			}
			select {
			case <-ctx.Done():
			case <-time.After(d):
			}
			return ctx.Err()
		}
	})
}

func (w *world) pass(d time.Duration) {
	w.do(func() {}) // orders what the test has done before what timers start
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) cast(topic, method string, fanout bool, args fields) {
	must(w.endpoints[topic].Methods[method](w.t.Context(), oslo.Request{Args: must(json.Marshal(args)), Fanout: fanout}))
	synctest.Wait()
}

func (w *world) push(p modelPort) {
	w.db.ports[p.id] = p
	w.cast("neutron-vo-Port-1.7", "push", true, fields{"event_type": "updated", "resource_list": []json.RawMessage{p.object()}})
}

func (w *world) report(s source.PortStatus) {
	w.Report(s)
	synctest.Wait()
}

// find follows ports, and reports them as found wired.
func (w *world) find(ports ...modelPort) {
	var ids []string
	for _, p := range ports {
		w.db.ports[p.id], ids = p, append(ids, p.id)
	}
	w.Follow(ids...)
	synctest.Wait()
	for _, id := range ids {
		w.report(source.PortStatus{ID: id, Up: true})
	}
}

func (w *world) gap() {
	w.setLink(errors.New("lost"))
	w.setLink(nil)
	synctest.Wait()
}

// sent checks the status calls since the last check.
func (w *world) sent(want ...string) {
	w.t.Helper()
	synctest.Wait()
	equal(w.t, w.statuses, want)
	w.statuses = nil
}

func active(p modelPort) modelPort {
	p.status = "ACTIVE"
	return p
}

func (w *world) fdb(method string, fanout bool, host int, ports ...modelPort) {
	pairs := [][]string{}
	for _, p := range ports {
		if p.id == "" {
			pairs = append(pairs, []string{"00:00:00:00:00:00", "0.0.0.0"})
		} else {
			pairs = append(pairs, []string{p.mac(), p.ip()})
		}
	}
	w.cast(l2popTopic, method+"_fdb_entries", fanout, fields{"fdb_entries": fields{"net": fields{
		"network_type": "vxlan", "segment_id": 7, "ports": fields{fmt.Sprint("198.51.100.", host): pairs}}}})
}

var flood modelPort

// remotes checks the table, written as the hosts flooded to and then port@host.
func (w *world) remotes(complete bool, want string) {
	w.t.Helper()
	r := w.Remotes("net")
	var got []string
	for _, host := range r.Flood {
		got = append(got, fmt.Sprint(host.As4()[3]))
	}
	for _, s := range r.FDB {
		got = append(got, fmt.Sprintf("%d@%d", s.MAC[5], s.Endpoint.As4()[3]))
	}
	equal(w.t, strings.Join(got, " "), want)
	equal(w.t, r.Complete, complete)
}
