package agentlab

import (
	"os"
	"path/filepath"

	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/bundled"
	"github.com/l2agent/l2agent/internal/testlab"
)

// AgentName is the name under which a test program is the agent. It may also go by the Python agent's.
const AgentName = "l2agent"

// BecomeAgent makes a program the agent if it was started by a link from Self. Call it first thing.
// So an agent under test has the test's own build flags, the race detector among them, and can carry the
// test's extensions beside the bundled ones.
func BecomeAgent(extra ...extensions.Definition) {
	if name := filepath.Base(os.Args[0]); name == AgentName || name == "neutron-openvswitch-agent" {
		agent.Main(append(bundled.Definitions(), extra...)...)
	}
}

// Self returns the path of a link with this name to the running program.
func Self(t testlab.T, name string) string {
	t.Helper()
	link := filepath.Join(testlab.TempDir(t), name)
	self, err := os.Executable()
	if err == nil {
		err = os.Symlink(self, link)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return link
}
