package neutron_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/internal/control"
	"github.com/l2agent/l2agent/internal/cookie"
	"github.com/l2agent/l2agent/internal/lab"
	"github.com/l2agent/l2agent/internal/ovstest"
	"github.com/l2agent/l2agent/test/internal/rig"
)

// bridges are those that an agent manages on a lab's host.
var bridges = []string{"br-int", "br-tun", "br-phys", "br-phys2"}

// host is a compute host that either agent can run.
type host struct {
	*lab.Host
	rig.Control
	ours, python *lab.Process

	t      lab.T
	server *lab.Controller
	config lab.AgentConfig
	args   []string
}

// addHost adds a host on which no agent runs yet.
func addHost(l *lab.Lab, config lab.AgentConfig) *host {
	h := &host{Host: l.AddHost(), t: l.T(), server: l.Controller, config: config}
	ovstest.Need(h.t, lab.PythonAgent)
	h.Control = rig.NewControl(h.t, h.Dir)
	h.configure("")
	h.ours, h.python = h.prepare(rig.AgentName), h.Prepare("python", lab.PythonAgent, h.args...)
	return h
}

// configure adds INI text to the host's own settings for the next start, in place of what the last call added.
func (h *host) configure(extra string) {
	config := h.config
	config.Extra = "[agent]\nreport_interval = 2\n" + config.Extra + "\n" + extra
	h.args = h.Configure(config)
}

// prepare describes our agent under a name, with variables for its environment. All such agents share a log.
func (h *host) prepare(name string, env ...string) *lab.Process {
	agent := h.Prepare("l2agent", "env", slices.Concat(env, []string{rig.Self(h.t, name)}, h.args)...)
	rig.CheckLog(h.t, agent)
	return agent
}

// start starts our agent and waits until it has synced.
func (h *host) start() {
	h.ours.Start()
	h.AwaitSynced()
}

// restart stops our agent, and starts it as configure leaves it.
func (h *host) restart(extra string) {
	h.ours.Stop()
	h.configure(extra)
	h.start()
}

// startPython starts the Python agent, and returns a wait for the end of its first pass.
func (h *host) startPython() (await func()) {
	passes := func() int { return rig.CountLines(h.python.Log(), "rpc_loop - iteration:0 completed") }
	before := passes()
	h.python.Start()
	return func() {
		ovstest.Within(h.t, 6*ovstest.Patience, "the Python agent's first pass", func() bool { return passes() > before })
	}
}

// stopPython lets the Python agent leave its loop, but not spend the next 20 s closing its connections.
func (h *host) stopPython() {
	exits := func() int { return rig.CountLines(h.python.Log(), "quitting daemon loop") }
	before := exits()
	h.python.Signal(syscall.SIGTERM)
	ovstest.Eventually(h.t, "the Python agent to leave its loop", func() bool { return exits() > before || !h.python.Running() })
	h.python.Kill()
}

func (h *host) status() control.Status {
	return h.AwaitStatus("the agent to answer", func(control.Status) bool { return true })
}

// logged counts the lines of our agent's log that have all of the parts.
func (h *host) logged(parts ...string) int { return rig.CountLines(h.ours.Log(), parts...) }

// reported is the part of an agent's configurations, in the agent list, that tests look at.
type reported struct {
	Devices      int               `json:"devices"`
	Mappings     map[string]string `json:"bridge_mappings"`
	TunnelTypes  []string          `json:"tunnel_types"`
	TunnelIP     string            `json:"tunneling_ip"`
	Extensions   []string          `json:"extensions"`
	Capabilities struct {
		InterfaceTypes []string `json:"iface_types"`
	} `json:"ovs_capabilities"`
}

// awaitListed waits until the server lists the host's agent as alive, with a report that ok accepts.
func (h *host) awaitListed(what string, ok func(reported) bool) (r reported) {
	ovstest.Eventually(h.t, "the agent list to show "+what, func() bool {
		r = reported{}
		check(h.t, json.Unmarshal(h.server.AwaitAgent(h.Host).Configurations, &r))
		return ok(r)
	})
	return r
}

// flows returns a bridge's flows as ovs-ofctl prints them, sorted, without the learned ones, which come and go.
func (h *host) flows(bridge string, match ...string) (flows []string) {
	for line := range strings.Lines(h.Switch.Ofctl(append([]string{"--no-stats", "--no-names", "dump-flows", bridge}, match...)...)) {
		if head, _, _ := strings.Cut(line, "actions="); !strings.Contains(head, "hard_timeout=") {
			flows = append(flows, strings.TrimSpace(line))
		}
	}
	slices.Sort(flows)
	return flows
}

// allFlows is flows for every bridge, each after its bridge's name.
func (h *host) allFlows() (flows []string) {
	for _, bridge := range bridges {
		for _, f := range h.flows(bridge) {
			flows = append(flows, bridge+" "+f)
		}
	}
	return flows
}

// settle empties the datapath's cache, which trails the flows by a moment, for a check that sends only one frame.
func (h *host) settle() { h.Switch.Appctl("revalidator/purge") }

// awaitShut waits until the agent has a guest's port down, and the switch has caught up.
func (h *host) awaitShut(g *lab.Guest) {
	h.AwaitPort(g.PortID, control.PortDown)
	h.Switch.Vsctl("wait-until", "Port", g.Tap, "tag=4095")
	// A write returns when the switch has applied it, and so all before it.
	h.Switch.Vsctl("set", "Interface", g.Tap, "external_ids:seen="+rand.Text())
	h.settle()
}

func (h *host) awaitProblem(text string) {
	h.AwaitStatus("the problem "+text, func(s control.Status) bool {
		return slices.ContainsFunc(s.Problems, func(problem string) bool { return strings.Contains(problem, text) })
	})
}

func cookieOf(line string) flow.Cookie {
	_, rest, _ := strings.Cut(line, "cookie=")
	text, _, _ := strings.Cut(rest, ",")
	n, _ := strconv.ParseUint(text, 0, 64) // ovs-ofctl leaves out a cookie of 0.
	return flow.Cookie(n)
}

// byAuthor splits flows into our agent's and the rest.
func byAuthor(flows []string) (ours, others []string) {
	for _, f := range flows {
		if _, ok := cookie.OwnerOf(cookieOf(f)); ok {
			ours = append(ours, f)
		} else {
			others = append(others, f)
		}
	}
	return ours, others
}

// awaitFlows waits until a bridge has, or no longer has, a flow that matches.
func (h *host) awaitFlows(present bool, bridge, match string) {
	ovstest.Eventually(h.t, fmt.Sprintf("flows %s on %s to be there: %t", match, bridge, present), func() bool {
		return len(h.flows(bridge, match)) > 0 == present
	})
}

// rows describes every port of the switch by what has to outlast an agent: its row, tag, number, type and options.
func (h *host) rows() []string {
	list := func(table, columns string) []string {
		return strings.Split(h.Switch.Vsctl("--format=csv", "--no-headings", "--columns="+columns, "list", table), "\n")
	}
	return slices.Sorted(slices.Values(slices.Concat(list("Port", "name,_uuid,tag"), list("Interface", "name,_uuid,ofport,type,options"))))
}

// tunnelsTo names the host's tunnel ports that lead to an address.
func (h *host) tunnelsTo(endpoint fmt.Stringer) []string {
	return strings.Fields(h.Switch.Vsctl("--bare", "--columns=name", "find", "Interface", "options:remote_ip="+strconv.Quote(endpoint.String())))
}

func (h *host) awaitTunnels(endpoint fmt.Stringer, count int) {
	ovstest.Eventually(h.t, fmt.Sprintf("%d tunnel ports to %s", count, endpoint), func() bool { return len(h.tunnelsTo(endpoint)) == count })
}

func check(t lab.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
