package flowmgr_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/testlab/fakeswitch"
)

const (
	probeInterval  = 5 * time.Second
	requestTimeout = time.Minute
)

var (
	// core outranks ext. No Bridge knows the owner retired.
	core    = &flowmgr.Owner{Name: "core", ID: 1, Rank: 1}
	ext     = &flowmgr.Owner{Name: "ext", ID: 2, Rank: 2, Extension: true}
	retired = &flowmgr.Owner{Name: "retired", ID: 3}

	port1 = cookie.Scope{Kind: cookie.Port, ID: "port1"}
	port2 = cookie.Scope{Kind: cookie.Port, ID: "port2"}
)

// rig is a Bridge on a fake switch, in a bubble whose clock moves only when all goroutines wait.
type rig struct {
	*testing.T
	sw   *fakeswitch.Bridge
	br   *flowmgr.Bridge
	opts flowmgr.Options
	log  *logtest.Hook
}

// test runs body with a switch, and no Bridge yet.
func test(t *testing.T, body func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		log, hook := logtest.NewNullLogger()
		r := &rig{T: t, sw: fakeswitch.New(), log: hook}
		r.opts = flowmgr.Options{
			Name: "br0", Dial: r.sw.Dial, Owners: []*flowmgr.Owner{core, ext},
			RequestTimeout: requestTimeout, ProbeInterval: probeInterval, Log: logrus.NewEntry(log),
		}
		body(r)
	})
}

// connect starts a Bridge that may not write yet.
func (r *rig) connect() {
	r.br = flowmgr.New(r.opts)
	go r.br.Run(r.Context())
	synctest.Wait()
}

func (r *rig) start() {
	r.connect()
	r.commit(func(c *flowmgr.Change) { c.EnableWrites(nil) })
}

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) parse(texts ...string) (flows []flow.Flow) {
	r.Helper()
	for _, text := range texts {
		f, err := flow.Parse(text)
		r.must(err)
		flows = append(flows, f)
	}
	return flows
}

func (r *rig) selector(text string) flow.Selector {
	r.Helper()
	sel, err := flow.ParseSelector(text)
	r.must(err)
	return sel
}

// preinstall puts flows on the switch behind the Bridge's back.
func (r *rig) preinstall(c flow.Cookie, texts ...string) {
	r.Helper()
	for _, f := range r.parse(texts...) {
		f.Cookie = c
		r.sw.Add(f)
	}
	synctest.Wait()
}

// change returns a change that sets a scope's flows.
func (r *rig) change(o *flowmgr.Owner, s cookie.Scope, texts ...string) *flowmgr.Change {
	r.Helper()
	c := r.br.NewChange()
	r.must(c.Set(o, s, r.parse(texts...)))
	return c
}

func (r *rig) set(o *flowmgr.Owner, s cookie.Scope, texts ...string) {
	r.Helper()
	r.must(r.wait(r.change(o, s, texts...)))
}

func (r *rig) commit(edit func(*flowmgr.Change)) {
	r.Helper()
	c := r.br.NewChange()
	edit(c)
	r.must(r.wait(c))
}

// wait commits c, and fails where a fault would have it wait for ever.
func (r *rig) wait(c *flowmgr.Change) error {
	ctx, cancel := context.WithTimeout(r.Context(), time.Hour)
	defer cancel()
	return c.Commit(ctx)
}

// submit hands over changes that are to share a bundle, and returns the outcome of each.
func (r *rig) submit(changes ...*flowmgr.Change) (errs []error) {
	r.br.Submit(changes...)
	for _, c := range changes {
		errs = append(errs, c.Wait(r.Context()))
	}
	return errs
}

// expectFlows compares the switch's flows, in the order of lookup, without their cookies.
func (r *rig) expectFlows(want ...string) {
	r.Helper()
	if diff := cmp.Diff(texts(r.parse(want...)), texts(r.sw.Flows())); diff != "" {
		r.Errorf("the switch's flows (-want +got):\n%s", diff)
	}
}

// expectWrites compares what the switch has been told since the last call, in the form of its log.
func (r *rig) expectWrites(want ...string) {
	r.Helper()
	if diff := cmp.Diff(want, r.sw.TakeLog()); diff != "" {
		r.Errorf("the writes (-want +got):\n%s", diff)
	}
}

func (r *rig) expectLogged(message string, times int) {
	r.Helper()
	others := func(e *logrus.Entry) bool { return !strings.Contains(e.Message, message) }
	if n := len(slices.DeleteFunc(r.log.AllEntries(), others)); n != times {
		r.Errorf("%q is logged %d times, want %d", message, n, times)
	}
}

func expect[T any](r *rig, what string, got, want T) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func expectError[E error](r *rig, err error) {
	r.Helper()
	_ = errorOfType[E](r, err) // It fails the test.
}

func errorOfType[E error](r *rig, err error) E {
	r.Helper()
	found, ok := errors.AsType[E](err)
	if !ok {
		r.Fatalf("got %v, want a %T", err, found)
	}
	return found
}

func texts(flows []flow.Flow) (all []string) {
	for _, f := range flows {
		all = append(all, fakeswitch.Text(f))
	}
	return all
}

func bundle(steps ...string) string { return strings.Join(steps, "; ") }
func add(text string) string        { return "add " + text }
func del(text string) string        { return "delete " + text }
