package agentlab

import (
	"os"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

var shared *cloudlab.Shared

// Main is a suite's TestMain.
func Main(m *testing.M) { MainWith(m, "") }

// MainWith is Main with INI text that overrides the server's settings.
func MainWith(m *testing.M, settings string) {
	BecomeAgent()
	if emulator := os.Getenv(emulatorVariable); emulator != "" {
		os.Exit(serveEmulator(emulator, settings))
	}
	shared = cloudlab.Share(cloudlab.Options{Controller: true, ServerSettings: settings})
	defer shared.Close()
	m.Run()
}

// Cloud returns the suite's lab, which reports to t until t ends. What t adds to it goes then too.
func Cloud(t testlab.T) *cloudlab.Lab {
	t.Helper()
	return shared.Get(t)
}

// Step runs a subtest, to which the lab and the helpers report meanwhile. What it adds to the lab goes when it ends.
func Step(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		Cloud(t)
		f(t)
	})
}
