package agentlab

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/l2agent/l2agent/agent"
	"github.com/l2agent/l2agent/agent/ovn"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/bundled"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
	"github.com/l2agent/l2agent/internal/agentctl"
	"github.com/l2agent/l2agent/internal/daemon"
	"github.com/l2agent/l2agent/internal/ovnmonitor"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// AgentName is the name under which a test program is the agent. It may also go by the Python agent's.
const AgentName = "l2agent"

// BecomeAgent makes a program one of those in cmd/ if it was started by such a link from [Self].
// Call it first thing. So a daemon under test has the test's own build flags, the race detector among them,
// and l2agent can carry the test's extensions beside the bundled ones.
func BecomeAgent(extra ...extensions.Definition) {
	switch filepath.Base(os.Args[0]) {
	case AgentName, cloudlab.PythonAgent:
		agent.Main(append(bundled.Definitions(), extra...)...)
	case "ovnagent":
		ovn.Main(metadata.New)
	case "ovnmonitor":
		daemon.Main(ovnmonitor.Program())
	case "agentctl":
		os.Exit(agentctl.Run(os.Args[1:], os.Stdout, os.Stderr))
	}
}

// Self returns the path of a link with this name to the running program.
func Self(t testlab.T, name string) string {
	t.Helper()
	link := filepath.Join(testlab.TempDir(t), name)
	self, err := os.Executable()
	testlab.Check(t, err)
	testlab.Check(t, os.Symlink(self, link))
	return link
}

// Build compiles one of the programs in cmd/ as it is shipped, and returns its path. It is for tests of memory,
// which [Self] would distort.
func Build(t testlab.T, name string) string {
	t.Helper()
	program := filepath.Join(testlab.TempDir(t), name)
	testlab.Run(t, exec.Command("go", "build", "-race=false", "-o", program, "github.com/l2agent/l2agent/cmd/"+name))
	return program
}

// Agentctl runs agentctl in this process, against a daemon's control socket.
func Agentctl(socket string, args ...string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = agentctl.Run(slices.Concat(args, []string{"--socket", socket}), &out, &errs)
	return out.String(), errs.String(), code
}
