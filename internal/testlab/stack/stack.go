// Package stack is what the suites that run against an unmodified neutron-server share: one controller for each
// test program, and hosts that either agent can run. It needs root.
package stack

import (
	"os"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/rig"
)

var shared *lab.Shared

// Main is a suite's TestMain.
func Main(m *testing.M) { MainWith(m, "") }

// MainWith is Main with INI text that overrides the server's settings.
func MainWith(m *testing.M, settings string) {
	rig.BecomeAgent()
	if emulator := os.Getenv(emulatorVariable); emulator != "" {
		os.Exit(serveEmulator(emulator, settings))
	}
	shared = lab.Share(lab.Options{Controller: true, ServerSettings: settings})
	defer shared.Close()
	m.Run()
}

// Lab returns the suite's lab, which reports to t until t ends. What t adds to it goes then too.
func Lab(t lab.T) *lab.Lab {
	t.Helper()
	return shared.Get(t)
}

// Step runs a subtest, to which the lab and the helpers report meanwhile. What it adds to the lab goes when it ends.
func Step(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		Lab(t)
		f(t)
	})
}

// Check fails the test on an error.
func Check(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
