package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentclient"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// fullSyncInterval is longer than the usual wait for a host to converge, so it hides no lost update for long.
const fullSyncInterval = 2 * time.Minute

// sharedSettings shape the flows, and so hold for the fresh agent too.
const sharedSettings = "[agent]\nextensions = qos,faulty\noptional_extensions = faulty\nextension_timeout = 2\n"

// host is a compute host, and what the run knows of it.
type host struct {
	*agentlab.Compute
	// diskHolder keeps the state disk from one agent to the next.
	diskHolder *testlab.Process
	sockets    []*socket
	fresh      fresh
	baseline   usage
	// freed is true while the datapath may have cached flows for an unplugged port.
	freed bool
	// frozen is true while ovs-vswitchd is, and thawed holds what waits for the end of that.
	frozen bool
	thawed []func()
}

func newHost(l *cloudlab.Lab) *host {
	h := &host{Compute: agentlab.AddCompute(l, cloudlab.AgentConfig{L2Population: true, Firewall: "openvswitch", Extensions: []string{"qos"}})}
	h.mountDisk()
	h.Client = agentclient.New(h.T, h.disk())
	ours := h.WriteFile("ours.ini", fmt.Sprintf("%sl2pop_grace_period = 3\nfull_sync_interval = %.0f\n[DEFAULT]\nstate_path = %s\nlog_file = %[3]s/%[4]s\nuse_stderr = true\n",
		sharedSettings, fullSyncInterval.Seconds(), h.path("state"), logFile))
	args := []string{"--mount", "--target", fmt.Sprint(h.diskHolder.PID()), "env", faultVariable + "=" + h.path("failure"), agentlab.Self(h.T, agentlab.AgentName)}
	h.Ours = h.Prepare("l2agent", "nsenter", append(append(args, h.Args...), "--config-file", ours)...)
	agentlab.CheckLog(h.T, h.Ours)
	h.Ours.Launch()
	h.AwaitSynced()
	h.plantForeignFlows()
	h.fresh.Host = agentlab.NewHost(h.T, agentlab.Self(h.T, agentlab.AgentName))
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.Dir, name) }

func (h *host) startVswitchd() {
	h.Switch.Vswitchd.Start()
	h.Run("ip", "link", "set", "br-under", "up")
	h.plantForeignFlows()
}

// steadyLinks makes all of the host's cables now, and sees to it that plugging one in changes no link. Whenever one
// changes, the userspace datapath empties its copy of the routes, and may drop tunnelled frames until it has read them again.
func (h *host) steadyLinks(tr *traffic) {
	h.Switch.Vsctl("set", "Bridge", "br-int", "other_config:hwaddr=02:00:00:00:00:01")
	const standbyAndStray = 2
	for range maxPorts + 1 + standbyAndStray {
		s := tr.newSocket(h)
		h.Run("ip", "link", "set", s.tap, "promisc", "on")
		h.sockets = append(h.sockets, s)
	}
}

// takeSocket sets a cable aside for the whole run.
func (h *host) takeSocket() *socket {
	last := len(h.sockets) - 1
	s := h.sockets[last]
	h.sockets = h.sockets[:last]
	return s
}

// plugStray adds an interface that is no port's, and so must hear nothing.
func (h *host) plugStray() { h.Switch.Vsctl("add-port", "br-int", h.takeSocket().tap) }

// whenClean runs a plug once no cached flow can lead to the new port. The datapath gives it the number of the last one
// unplugged, and with it that one's frames until the cache is revalidated. It does so with no agent, and whatever the port's VLAN.
func (h *host) whenClean(plug func()) {
	if h.freed && h.frozen {
		h.thawed = append(h.thawed, func() { h.whenClean(plug) })
		return
	}
	if h.freed && h.Switch.Vswitchd.Running() {
		// ovs-vsctl waits for the switch only if it has changed something.
		h.Switch.Vsctl("set", "Open_vSwitch", ".", fmt.Sprint("external_ids:soak=", time.Now().UnixNano()))
		h.Switch.Appctl("revalidator/wait")
	}
	h.freed = false
	plug()
}

const foreignCookie = "cookie=0xf0f0"

// plantForeignFlows puts an operator's flow on each bridge. It is called again after a fault that wipes them.
func (h *host) plantForeignFlows() {
	for _, bridge := range agentlab.Bridges {
		h.Switch.Ofctl("add-flow", bridge, foreignCookie+",table=0,priority=777,dl_type=0x88b5,actions=drop")
	}
}

func (h *host) checkForeignFlows() error {
	for _, bridge := range agentlab.Bridges {
		if !strings.Contains(h.Switch.Ofctl("dump-flows", bridge, foreignCookie+"/-1"), "dl_type=0x88b5 actions=drop") {
			return fmt.Errorf("%s: the operator's flow on %s is gone", h.Name, bridge)
		}
	}
	return nil
}
