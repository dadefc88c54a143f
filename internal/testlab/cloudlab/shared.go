package cloudlab

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Shared is one lab for all the tests of a package, built when the first asks
// for it. Those tests must not run in parallel with each other.
//
//	var cloud = cloudlab.Share(lab.Options{Controller: true})
//
//	func TestMain(m *testing.M) {
//		defer cloud.Close()
//		m.Run()
//	}
//
// Hosts, guests, programs and captures that a test adds go when it ends, so the
// way to a clean start is to share the controller and add hosts in each test.
// What a test creates in Neutron stays.
type Shared struct {
	opts  Options
	relay relay
	lab   *Lab
	tried bool
}

// Share describes a shared lab and starts nothing.
func Share(opts Options) *Shared { return &Shared{opts: opts} }

// Get returns the lab with all its daemons running, and directs its failures to
// t until t ends. A subtest calls Get for itself; what its parent made then
// reports to the subtest too.
func (s *Shared) Get(t testlab.T) *Lab {
	t.Helper()
	need(t, s.opts)
	previous := s.relay.swap(t)
	t.Cleanup(func() { s.relay.swap(previous) })
	if !s.tried {
		s.tried = true
		s.build()
	}
	if s.lab == nil {
		t.Fatalf("the shared lab failed to start, in an earlier test")
	}
	if previous != nil {
		return s.lab // a parent may have stopped a daemon on purpose
	}

	var daemons []*testlab.Process
	if c := s.lab.Controller; c != nil {
		daemons = c.daemons()
	}
	for _, h := range s.lab.Hosts {
		daemons = append(daemons, h.Switch.OVSDB, h.Switch.Vswitchd)
	}
	for _, p := range daemons {
		p.Thaw()
		p.Launch()
		p.AwaitReady(startLimit)
	}
	t.Cleanup(func() {
		if testlab.Failed(t) {
			for _, p := range daemons {
				t.Logf("end of %s:\n%s", p.LogFile, p.Tail(15))
			}
		}
	})
	return s.lab
}

func (s *Shared) build() {
	s.relay.building = true
	defer func() { s.relay.building = false }()
	s.lab = New(&s.relay, s.opts)
}

// Close removes the lab, if it was built.
func (s *Shared) Close() {
	for _, cleanup := range slices.Backward(s.relay.cleanups) {
		cleanup()
	}
	s.relay.cleanups, s.lab, s.tried = nil, nil, false
}

// relay is a T that stands for whichever test is using a shared lab.
type relay struct {
	building bool     // clean-ups belong to the lab, not to the test
	cleanups []func() // the lab's

	mu   sync.Mutex
	test testlab.T
}

func (r *relay) swap(t testlab.T) (previous testlab.T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	previous, r.test = r.test, t
	return previous
}

func (r *relay) current() testlab.T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.test
}

// Helper can do nothing: it would mark only this method.
func (*relay) Helper() {}

func (r *relay) Failed() bool { return testlab.Failed(r.current()) }

func (r *relay) Skipf(format string, args ...any) { r.current().Skipf(format, args...) }

func (r *relay) Fatalf(format string, args ...any) {
	t := r.current()
	if t == nil {
		panic(fmt.Sprintf(format, args...))
	}
	t.Fatalf("%s%s", fmt.Sprintf(format, args...), testCallers())
}

func (r *relay) Logf(format string, args ...any) {
	if t := r.current(); t != nil {
		t.Logf(format, args...)
	} else {
		fmt.Fprintf(os.Stderr, format+"\n", args...)
	}
}

func (r *relay) Cleanup(f func()) {
	if r.building {
		r.cleanups = append(r.cleanups, f)
	} else {
		r.current().Cleanup(f)
	}
}

// testCallers makes up for Helper, by naming the lines of test code on the stack.
func testCallers() string {
	var lines string
	for depth := 1; ; depth++ {
		_, file, line, ok := runtime.Caller(depth)
		if !ok {
			return lines
		}
		if strings.HasSuffix(file, "_test.go") {
			lines += fmt.Sprintf("\n\tfrom %s:%d", filepath.Base(file), line)
		}
	}
}
