package agentlab

import (
	"os"
	"testing"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

var shared *cloudlab.Shared

// Main is a suite's TestMain.
func Main(m *testing.M) { MainWith(m, "") }

// MainWith is Main with INI text that overrides the server's settings.
func MainWith(m *testing.M, settings string) { Suite{Settings: settings}.Main(m) }

// Suite is what a suite adds to the server and to our agent.
type Suite struct {
	// Settings is INI text that overrides the server's settings.
	Settings string
	Plugins  []cloudlab.Plugin
	// Extensions are built into our agent. A host runs those that its AgentConfig names.
	Extensions []extensions.Definition
}

// Main is the suite's TestMain.
func (s Suite) Main(m *testing.M) {
	BecomeAgent(s.Extensions...)
	opts := cloudlab.Options{Controller: true, ServerSettings: s.Settings, Plugins: s.Plugins}
	if emulator := os.Getenv(emulatorVariable); emulator != "" {
		os.Exit(serveEmulator(emulator, opts))
	}
	shared = cloudlab.Share(opts)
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
