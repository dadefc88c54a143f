// Package testlab is the base of the one lab that the tests, benchmarks, soak and demo share.
// Use the first package that has what you need:
//
//   - testlab: waiting ([Eventually]), saying what a test needs ([Need], [NeedPlatform]), programs
//     ([Run], [NewProcess]), frames ([Frame]), and a private Open vSwitch ([StartSwitch]). Any test may import it.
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
	"os"
	"path/filepath"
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

// WriteFile replaces a private file by an atomic rename, makes its folder if need be, and returns its path.
func WriteFile(t T, path, content string) string {
	t.Helper()
	dir, name := filepath.Split(path)
	temporary := filepath.Join(dir, "."+name)
	Check(t, os.MkdirAll(dir, 0o700))
	Check(t, os.WriteFile(temporary, []byte(content), 0o600))
	Check(t, os.Rename(temporary, path))
	return path
}
