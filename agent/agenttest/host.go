// Package agenttest tests an extension in a real agent, on a real Open vSwitch.
//
// [Start] makes a private switch with the dummy datapath, which runs the whole OpenFlow pipeline but needs
// no root and touches no network device. The agent runs standalone, inside the test's process, so coverage,
// the race detector and debuggers see the extension. Everything is removed when the test ends, and the
// logs are shown if it has failed.
//
// Open vSwitch's programs must be installed. Without them a test is skipped, or fails if CI=true.
//
// Callbacks have the agent's own deadline, [agent] extension_timeout. Raise it in Options.Config to use a debugger.
//
// A method returns once the agent and the switch have done all that follows from it, and fails the test if
// that takes 30 seconds. Call them from the test's goroutine. Tests with a Host each can run in parallel.
package agenttest

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/agent/internal/extmgr/external"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
)

// Options adjust a host. The zero value gives one with no tunnels, no uplinks and no firewall_driver,
// which enforces the groups that a port lists.
type Options struct {
	// Config is further lines of the agent's configuration file, starting with a [section].
	Config string
	// Resources is YAML as docs/reference/network-file.md describes it, such as networks, subnets and security groups.
	// The local network "default" is always there.
	Resources string
	// Ports are plugged in before Start returns. Resources may refer to them.
	Ports []Port
	// PhysicalNetworks each get a bridge with an [Host.Uplink].
	PhysicalNetworks []string
	// External names extensions that run out of process, after the others in rank. The test starts their
	// programs on [Host.Socket], and then calls [Host.AwaitReady]. Like them, this is experimental.
	External []string
	// Bus is what extensions get from API.Bus. Without it they get ErrNoBus.
	Bus *Bus
}

// Host is a switch and its agent.
type Host struct {
	t       testing.TB
	sw      *testlab.Switch
	control agentclient.Client
	defs    []extensions.Definition
	agent   *run

	*cloud
	// plugged names the interfaces that are there now.
	plugged []string
	uplinks map[string]Port
	// inbox holds, by interface, the frames that Receive has yet to return.
	inbox map[string][][]byte
}

const logFile = "agent.log"

// Start starts a switch, and an agent with these extensions enabled in this order. A definition is called
// for each start of the agent, so what it makes must share no state with what it made before.
func Start(t testing.TB, opts Options, definitions ...extensions.Definition) *Host {
	t.Helper()
	return startCloud(t, 1, opts, definitions)[0]
}

func startCloud(t testing.TB, size int, opts Options, definitions []extensions.Definition) []*Host {
	t.Helper()
	c := &cloud{bus: opts.Bus, resources: opts.Resources, homes: map[string]*Host{}}
	for range size {
		sw := testlab.StartSwitchWith(t, testlab.SwitchOptions{Tunnels: size > 1})
		c.hosts = append(c.hosts, &Host{
			t: t, sw: sw, control: agentclient.New(t, sw.Dir), defs: definitions,
			cloud: c, uplinks: map[string]Port{}, inbox: map[string][][]byte{},
		})
	}
	first := c.hosts[0]
	for _, p := range opts.Ports {
		first.declare(p)
	}
	for _, h := range c.hosts {
		h.setUp(opts)
	}
	first.Settle()
	for _, p := range c.ports {
		first.Plug(p)
	}
	return c.hosts
}

func (h *Host) setUp(opts Options) {
	t, sw := h.t, h.sw
	t.Helper()
	if h.paired() {
		h.addUnderlay()
	}
	var names, mappings []string
	for _, define := range h.defs {
		names = append(names, define().Name())
	}
	for i, name := range opts.PhysicalNetworks {
		mappings = append(mappings, name+":"+h.addUplink(name, i))
	}
	testlab.ConfigureAgent(sw, fmt.Sprintf("bridge_mappings = %s\nlocal_ip = %s\n[DEFAULT]\nhost = %s\nlog_file = %s\n"+
		"[agent]\nextensions = %s\nexternal_extensions = %s\n%s", strings.Join(mappings, ","), h.tunnelIP(), h.name(), sw.Path(logFile),
		strings.Join(append(names, opts.External...), ","), strings.Join(opts.External, ","), opts.Config))
	h.describe(false)

	t.Cleanup(func() {
		if t.Failed() {
			lines := strings.Split(h.Log(), "\n")
			t.Logf("end of the agent's log on %s:\n%s", h.name(), strings.Join(lines[max(0, len(lines)-50):], "\n"))
		}
	})
	t.Cleanup(h.stop)
	h.start()
	sw.Plug(h.integrationBridge(), marker, marker, "")
}

// Restart stops the agent and starts it again with new extensions, as an upgrade does. The switch stays.
func (h *Host) Restart() {
	h.t.Helper()
	h.stop()
	h.start()
	h.Settle()
}

// RestartSwitch restarts ovs-vswitchd, which loses all flows and gets them back from the agent.
func (h *Host) RestartSwitch() {
	h.t.Helper()
	h.sw.Vswitchd.Kill()
	h.await("the agent to miss the switch", func(s control.Status) bool {
		return !slices.ContainsFunc(s.Bridges, func(b control.Bridge) bool { return b.Connected })
	})
	h.sw.Vswitchd.Start()
	if h.paired() {
		h.routeUnderlay()
	}
	h.await("the flows to be back", func(s control.Status) bool {
		return !slices.ContainsFunc(s.Bridges, func(b control.Bridge) bool { return !b.Connected || b.Missing > 0 })
	})
	h.Settle()
}

// Settle waits until the extensions have worked off their queues, and the switch has their flows. Call it
// after telling an extension something behind the host's back. It does not wait for retries. It settles both hosts of a pair.
func (h *Host) Settle() {
	h.t.Helper()
	for _, host := range h.hosts {
		host.settle()
	}
}

func (h *Host) settle() {
	h.t.Helper()
	h.awaitLoop()
	h.await("the agent to reach its bridges", func(s control.Status) bool {
		return !slices.ContainsFunc(s.Bridges, func(b control.Bridge) bool { return !b.Connected })
	})
	h.awaitBus()
	ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
	defer cancel()
	if err := h.agent.service.AwaitExtensions(ctx); err != nil {
		h.t.Fatalf("%v", err)
	}
}

// AwaitReady waits until every extension has synced, there are no [Host.Problems], and the ports that waited
// for an extension are wired.
func (h *Host) AwaitReady() {
	h.t.Helper()
	h.await("the agent and its extensions to be ready", func(s control.Status) bool { return s.Synced && len(problemsIn(s)) == 0 })
	h.Settle()
	for _, id := range h.plugged {
		h.await("port "+id+" to be wired", func(control.Status) bool { return h.portState(id).State != control.PortBuild })
	}
}

// Problems returns what "agentctl status" would show as wrong, such as an extension's last error.
func (h *Host) Problems() []string {
	h.t.Helper()
	return problemsIn(h.status())
}

// problemsIn leaves out the description's. One that is refused fails the test at once, and resources for
// extensions that are not under test are no fault.
func problemsIn(s control.Status) []string {
	return slices.DeleteFunc(slices.Clone(s.Problems), func(problem string) bool { return strings.HasPrefix(problem, "source: ") })
}

// Flows returns the flows of an extension that are on the switch, sorted, each as
// "BRIDGE: table=N priority=N MATCH actions=ACTIONS".
func (h *Host) Flows(extension string) []string {
	h.t.Helper()
	var lines []string
	h.dump(extension, func(f control.Flow) { lines = append(lines, flowLine(f)) })
	slices.Sort(lines)
	return lines
}

func (h *Host) dump(extension string, each func(control.Flow)) {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testlab.Patience)
	defer cancel()
	if err := h.control.DumpFlows(ctx, control.FlowQuery{Owner: extension}, each); err != nil {
		h.t.Fatalf("%v", err)
	}
}

func flowLine(f control.Flow) string {
	return fmt.Sprintf("%s: table=%d priority=%d %s", f.Bridge, f.Table, f.Priority, strings.TrimSpace(f.Match+" actions="+f.Actions))
}

// Log returns what the agent and its extensions have logged, less the noise of the host's own waiting.
func (h *Host) Log() string {
	text, _ := os.ReadFile(h.sw.Path(logFile)) // It is missing if the configuration was refused.
	return strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(string(text))), func(line string) bool {
		return strings.Contains(line, " port="+marker+" ") || strings.Contains(line, "network description loaded")
	}), "")
}

// Dir returns the folder that is both the agent's state_path and the switch's OVS_RUNDIR, for agentctl,
// ovs-ofctl and the like.
func (h *Host) Dir() string { return h.sw.Dir }

// Socket returns the path on which one of Options.External connects.
func (h *Host) Socket(extension string) string { return external.SocketPath(h.sw.Dir, extension) }

func (h *Host) status() control.Status {
	h.t.Helper()
	return h.await("the agent to answer", func(control.Status) bool { return true })
}

func (h *Host) integrationBridge() string {
	h.t.Helper()
	return h.status().Bridges[0].Name
}

func (h *Host) extensions() []control.Extension {
	h.t.Helper()
	list, err := h.control.Extensions(context.Background())
	if err != nil {
		h.t.Fatalf("%v", err)
	}
	return list
}
