// Package testlab is the base of the one lab that the tests, benchmarks, soak and demo share.
// Use the first package that has what you need:
//
//   - testlab: waiting ([Eventually]), saying what a test needs ([Need], [NeedPlatform]), programs
//     ([NewProcess]), frames ([Frame]), and a private Open vSwitch ([StartSwitch]). Any test may import it.
//   - cloudlab: the servers (RabbitMQ, OVN, Neutron), and hosts and guests in network namespaces.
//   - agentlab: our agent as a process, either standalone on a private switch or on a host of a cloudlab.
//   - agentclient: questions to a running agent. agentlab's hosts come with a client.
//
// To test an extension, use the public agent/agenttest instead.
//
// Throughout the lab, a function that returns no error fails the test instead, and whatever a test starts
// ends with it. A plain program gets a [T] from [RunAsTest].
package testlab

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// T is the part of *testing.T that this package needs. Fatalf and Skipf must
// not return, and clean-ups run last first. If a T also has Failed() bool, the
// daemons' logs are shown after a failure.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
}

// Patience bounds every wait. It is generous, as it only matters on failure.
const Patience = 30 * time.Second

// Eventually waits until ok returns true, and fails after [Patience].
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	Within(t, Patience, what, ok)
}

// Within is [Eventually] with a limit of the caller's choice.
func Within(t T, limit time.Duration, what string, ok func() bool) {
	t.Helper()
	start := time.Now()
	for !ok() {
		waited := time.Since(start)
		if waited > limit {
			t.Fatalf("gave up after %v waiting for: %s", limit, what)
		}
		time.Sleep(min(time.Millisecond+waited/10, 200*time.Millisecond))
	}
}

// UnitOnly is set by "make test-unit". Every test that needs root or an outside program is then skipped,
// whatever the machine has.
var UnitOnly = os.Getenv("LAB_UNIT") == "true"

// Need skips the test if one of the programs is missing, or fails it when CI=true.
// A test must call it before it runs an outside program, or it counts as a unit test.
func Need(t T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		_, err := exec.LookPath(Program(name))
		NeedThat(t, err == nil, name+", which \"make test\" in l2agent's checkout installs")
	}
}

// NeedRoot skips the test unless it runs as root, or fails it when CI=true.
func NeedRoot(t T) {
	t.Helper()
	NeedThat(t, os.Geteuid() == 0, "root, to make network namespaces")
}

// NeedThat is [Need] for anything else that a machine may lack.
func NeedThat(t T, present bool, what string) {
	t.Helper()
	switch {
	case UnitOnly:
		t.Skipf("not a unit test: this needs %s", what)
	case present:
	case os.Getenv("CI") == "true":
		t.Fatalf("this needs %s", what)
	default:
		t.Skipf("this needs %s", what)
	}
}

// Program returns the path of a program, looking also in the sbin folders that
// a user's PATH leaves out. If there is none it returns name.
func Program(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, dir := range []string{"/usr/local/sbin", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return name
}

// TempDir makes a private folder that is removed afterwards. Unlike that of
// *testing.T, its path is short enough to hold Unix sockets.
func TempDir(t T) string {
	t.Helper()
	parent := os.TempDir()
	if len(parent) > 40 {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "l2a")
	if err != nil {
		t.Fatalf("make a temporary folder: %v", err)
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Logf("clean up: %v", err)
		}
	})
	return dir
}

// Failed reports whether t is known to have failed.
func Failed(t T) bool {
	f, ok := t.(interface{ Failed() bool })
	return ok && f.Failed()
}

// Check fails the test on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// FreePort returns a TCP port of 127.0.0.1 that nothing listens on.
func FreePort(t T) string {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer func() { _ = l.Close() }()
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}
