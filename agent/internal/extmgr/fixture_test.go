package extmgr

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus"
	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/l2agent/l2agent/agent/internal/extmgr/ownrows"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/base/set"
	"github.com/l2agent/l2agent/internal/base/wake"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/flowmgr"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
)

const (
	timeout = 2 * time.Second
	ms      = time.Millisecond
)

var errTold = errors.New("told to fail")

// fake is an extension. It notes its calls: "init", "+a1" for HandlePort of port a at ofport 1, "-a1" for
// DeletePort, and "a:tag" for a packet.
type fake struct {
	name     string
	optional bool
	needs    extensions.Needs
	api      *extensions.API

	mu    sync.Mutex
	calls []string
	// script holds what to do in a call, other than succeed at once.
	script   map[string]func(context.Context) error
	unsynced bool
}

func (x *fake) Name() string                       { return x.name }
func (x *fake) ConsumeAPI(api *extensions.API)     { x.api = api }
func (x *fake) Initialize(c context.Context) error { return x.call(c, "init") }

func (x *fake) HandlePort(ctx context.Context, p extensions.Port) error {
	return x.call(ctx, fmt.Sprintf("+%s%d", p.ID, p.OFPort))
}

func (x *fake) DeletePort(ctx context.Context, p extensions.Port) error {
	return x.call(ctx, fmt.Sprintf("-%s%d", p.ID, p.OFPort))
}

func (x *fake) HandlePacket(ctx context.Context, p extensions.Packet) {
	_ = x.call(ctx, p.Port.ID+":"+p.Tag)
}

func (x *fake) Synced() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return !x.unsynced
}

func (x *fake) call(ctx context.Context, name string) error {
	x.mu.Lock()
	x.calls = append(x.calls, name)
	do := x.script[name]
	x.mu.Unlock()
	if do == nil {
		return nil
	}
	return do(ctx)
}

// on sets what a call does from now on.
func (x *fake) on(name string, do func(context.Context) error) *fake {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.script == nil {
		x.script = map[string]func(context.Context) error{}
	}
	x.script[name] = do
	return x
}

func fail(context.Context) error { return errTold }

// takes returns a call that succeeds after a while, whatever its context says.
func takes(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

type noQoS struct{ qosReconciler }

func (noQoS) Run(context.Context)              {}
func (noQoS) Drop(_, _ string)                 {}
func (noQoS) Synced(context.Context, string)   {}
func (noQoS) Problems(string) map[string]error { return nil }

// fixture is a running Manager whose bridge never connects.
type fixture struct {
	*Manager
	t *testing.T

	mu sync.Mutex
	// woken holds the ports given to OnPort.
	woken set.Set[string]
}

func start(t *testing.T, all ...*fake) *fixture {
	logger, _ := logtest.NewNullLogger()
	log := logrus.NewEntry(logger)
	var members []Member
	for i, x := range all {
		owner := &flowmgr.Owner{Name: x.name, ID: cookie.Owner(i + 1), Rank: i}
		members = append(members, Member{Extension: x, Owner: owner, Needs: x.needs, optional: x.optional})
	}
	cfg := &config.Config{}
	cfg.Agent.ExtensionTimeout = timeout
	f := &fixture{t: t, woken: set.Of[string]()}
	f.Manager = New(Options{
		Int: flowmgr.New(flowmgr.Options{Name: "br-int", Log: log}), Config: cfg, Log: log, OnSynced: func() {},
		Rows: ownrows.New(ownrows.Options{Bell: wake.NewBell()}),
		OnPort: func(id string) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.woken.Add(id)
		},
	}, members)
	f.qos = noQoS{}
	var running sync.WaitGroup
	running.Go(func() { f.Run(t.Context()) })
	t.Cleanup(running.Wait)
	synctest.Wait()
	return f
}

// startOne is start for a test that does not look at Initialize.
func startOne(t *testing.T, x *fake) *fixture {
	x.name = "x"
	f := start(t, x)
	f.expectCalls(x, "init")
	return f
}

// plug queues ports written as "a1", each once the manager has done all that it can at this instant.
func (f *fixture) plug(ports ...string) {
	for _, text := range ports {
		p := extensions.Port{OFPort: flow.OFPort(text[1] - '0')}
		p.ID = text[:1]
		f.HandlePort(p)
		synctest.Wait()
	}
}

// pass lets time go by, and all that falls due in it happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// expect compares values as they print.
func (f *fixture) expect(what string, got, want any) {
	f.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		f.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// expectCalls compares the calls since the last time.
func (f *fixture) expectCalls(x *fake, want string) {
	f.t.Helper()
	synctest.Wait()
	x.mu.Lock()
	defer x.mu.Unlock()
	f.expect("the calls of "+x.name, strings.Join(x.calls, " "), want)
	x.calls = nil
}

// expectWoken compares the ports given to OnPort since the last time.
func (f *fixture) expectWoken(want string) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.expect("the ports that were woken", strings.Join(set.Sorted(f.woken.Take()), " "), want)
}

// expectWaits compares what a port waits for, before its deadline and after.
func (f *fixture) expectWaits(id, inTime, overdue string) {
	f.t.Helper()
	synctest.Wait()
	f.expect("port "+id+" waits for", f.WaitingFor(id, false), inTime)
	f.expect("port "+id+", if overdue, waits for", f.WaitingFor(id, true), overdue)
}

// expectProblem compares that of the first extension.
func (f *fixture) expectProblem(want string) {
	f.t.Helper()
	synctest.Wait()
	f.expect("the problem", f.Status()[0].Problem, want)
}
