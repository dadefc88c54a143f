package agentlab

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/flowmgr/cookie"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// Bridges are those that an agent manages on a lab's host.
var Bridges = []string{"br-int", "br-tun", "br-phys", "br-phys2"}

// Compute is a compute host that either agent can run.
type Compute struct {
	*cloudlab.Host
	agentclient.Client
	// Ours and Python are the two agents.
	Ours, Python *testlab.Process

	// Args name the configuration files, which are rewritten in place.
	Args []string
	// T is whichever test or step is running.
	T      testlab.T
	Server *cloudlab.Controller

	config cloudlab.AgentConfig
	// program is what Ours and DryRun run.
	program string
}

// AddCompute adds a host on which no agent runs yet.
func AddCompute(l *cloudlab.Lab, config cloudlab.AgentConfig) *Compute {
	h := &Compute{Host: l.AddHost(), T: l.T(), Server: l.Controller, config: config}
	testlab.Need(h.T, cloudlab.PythonAgent)
	h.Client = agentclient.New(h.T, h.Dir)
	h.Reconfigure("")
	h.UseProgram(Self(h.T, AgentName))
	h.Python = h.Prepare("python", cloudlab.PythonAgent, h.Args...)
	return h
}

// Reconfigure adds INI text to the host's own settings for the next start, in place of what the last call added.
func (h *Compute) Reconfigure(extra string) {
	config := h.config
	config.Extra = "[agent]\nreport_interval = 2\n" + config.Extra + "\n" + extra
	h.Args = h.Configure(config)
}

// UseProgram has our agent started by another program from now on, such as that of [AsInContainer].
func (h *Compute) UseProgram(program string) {
	h.program = program
	h.Ours = h.prepare(program)
}

// PrepareOurs describes our agent under a name, with variables for its environment. All such agents share a log.
func (h *Compute) PrepareOurs(name string, env ...string) *testlab.Process {
	return h.prepare(Self(h.T, name), env...)
}

func (h *Compute) prepare(program string, env ...string) *testlab.Process {
	agent := h.Prepare("l2agent", "env", slices.Concat(env, []string{program}, h.Args)...)
	CheckLog(h.T, agent)
	return agent
}

// StartOurs starts our agent and waits until it has synced.
func (h *Compute) StartOurs() {
	h.Ours.Start()
	h.AwaitSynced()
}

// RestartOurs stops our agent, and starts it as Reconfigure leaves it.
func (h *Compute) RestartOurs(extra string) {
	h.Ours.Stop()
	h.Reconfigure(extra)
	h.StartOurs()
}

// StartPython starts the Python agent, and returns a wait for the end of its first pass.
func (h *Compute) StartPython() (await func()) {
	passes := func() int { return testlab.CountLines(h.Python.Log(), "rpc_loop - iteration:0 completed") }
	before := passes()
	h.Python.Start()
	return func() {
		testlab.Within(h.T, 6*testlab.Patience, "the Python agent's first pass", func() bool { return passes() > before })
	}
}

// AwaitPythonRest waits until the Python agent has had nothing to do in two passes running, the second of them yet to begin.
// It goes on refreshing its firewall for seconds after its ports are ACTIVE, and each time leaves a port without flows for a moment.
func (h *Compute) AwaitPythonRest() {
	passes := func() []string { return passBegins.Split(h.Python.Log(), -1)[1:] }
	idle := func(pass string) bool {
		return strings.Contains(pass, "completed. Processed ports") && !strings.Contains(pass, "starting polling")
	}
	before := max(len(passes()), 1)
	testlab.Within(h.T, 6*testlab.Patience, "the Python agent to come to rest", func() bool {
		all := passes()
		return len(all) > before && idle(all[len(all)-2]) && idle(all[len(all)-1])
	})
}

var passBegins = regexp.MustCompile(`rpc_loop - iteration:\d+ started`)

// StopPython lets the Python agent leave its loop, but not spend the next 20 s closing its connections.
func (h *Compute) StopPython() {
	exits := func() int { return testlab.CountLines(h.Python.Log(), "quitting daemon loop") }
	before := exits()
	h.Python.Signal(syscall.SIGTERM)
	testlab.Eventually(h.T, "the Python agent to leave its loop", func() bool { return exits() > before || !h.Python.Running() })
	h.Python.Kill()
}

// Logged counts the lines of our agent's log that have all of the parts.
func (h *Compute) Logged(parts ...string) int { return testlab.CountLines(h.Ours.Log(), parts...) }

// Flows returns a bridge's flows as ovs-ofctl prints them, sorted, without the learned ones, which come and go.
func (h *Compute) Flows(bridge string, match ...string) (flows []string) {
	for line := range strings.Lines(h.Switch.Ofctl(append([]string{"--no-stats", "--no-names", "dump-flows", bridge}, match...)...)) {
		if !isLearned(line) {
			flows = append(flows, strings.TrimSpace(line))
		}
	}
	slices.Sort(flows)
	return flows
}

// AllFlows is Flows for every bridge, each after its bridge's name.
func (h *Compute) AllFlows() (flows []string) {
	for _, bridge := range Bridges {
		for _, f := range h.Flows(bridge) {
			flows = append(flows, bridge+" "+f)
		}
	}
	return flows
}

// Settle empties the datapath's cache, which trails the flows by a moment, for a check that sends only one frame.
func (h *Compute) Settle() { h.Switch.Appctl("revalidator/purge") }

// AwaitShut waits until the agent has a guest's port down, and the switch has caught up.
func (h *Compute) AwaitShut(g *cloudlab.Guest) {
	h.AwaitPort(g.PortID, control.PortDown)
	h.Switch.Vsctl("wait-until", "Port", g.Tap, "tag=4095")
	// A write returns when the switch has applied it, and so all before it.
	h.Switch.Vsctl("set", "Interface", g.Tap, "external_ids:seen="+rand.Text())
	h.Settle()
}

// CookieOf returns the cookie of a flow as ovs-ofctl prints it.
func CookieOf(line string) flow.Cookie {
	_, rest, _ := strings.Cut(line, "cookie=")
	text, _, _ := strings.Cut(rest, ",")
	n, _ := strconv.ParseUint(text, 0, 64) // ovs-ofctl leaves out a cookie of 0.
	return flow.Cookie(n)
}

// ByAuthor splits flows into our agent's and the rest.
func ByAuthor(flows []string) (ours, others []string) {
	for _, f := range flows {
		if _, ok := cookie.OwnerOf(CookieOf(f)); ok {
			ours = append(ours, f)
		} else {
			others = append(others, f)
		}
	}
	return ours, others
}

// AwaitFlows waits until a bridge has, or no longer has, a flow that matches.
func (h *Compute) AwaitFlows(present bool, bridge, match string) {
	testlab.Eventually(h.T, fmt.Sprintf("flows %s on %s to be there: %t", match, bridge, present), func() bool {
		return len(h.Flows(bridge, match)) > 0 == present
	})
}

// Rows describes every port of the switch by what has to outlast an agent: its row, tag, number, type and options.
func (h *Compute) Rows() []string {
	list := func(table, columns string) []string {
		return strings.Split(h.Switch.Vsctl("--format=csv", "--no-headings", "--columns="+columns, "list", table), "\n")
	}
	return slices.Sorted(slices.Values(slices.Concat(list("Port", "name,_uuid,tag"), list("Interface", "name,_uuid,ofport,type,options"))))
}

// BootActive adds a guest, and waits until the server has its port as ACTIVE.
func (h *Compute) BootActive(network cloudlab.Network, port cloudlab.Port) *cloudlab.Guest {
	g := h.Boot(network, port)
	h.Server.AwaitStatus(g.PortID, "ACTIVE")
	h.Settle()
	return g
}
