package main

import (
	"fmt"
	"os"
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

// ownDisk gives the agent a small state folder that no other process has mounted, full from the start if asked.
const ownDisk = `mount -t tmpfs -o size=4m,nr_inodes=16 state "$0" || exit
[ ! -e "$0.full" ] || for i in $(seq 16); do cat /dev/zero >"$0/filler$i"; done 2>/dev/null
exec "$@"`

// host is a compute host, and what the run knows of it.
type host struct {
	*agentlab.Compute
	sockets  []*socket
	fresh    fresh
	baseline usage
	// freed is true while the datapath may have cached flows for an unplugged port.
	freed bool
	// frozen is true while ovs-vswitchd is, and thawed holds what waits for the end of that.
	frozen bool
	thawed []func()
}

func newHost(l *cloudlab.Lab) *host {
	h := &host{Compute: agentlab.AddCompute(l, cloudlab.AgentConfig{L2Population: true, Firewall: "openvswitch", Extensions: []string{"qos"}})}
	testlab.Check(h.T, os.Mkdir(h.path("state"), 0o700))
	ours := h.WriteFile("ours.ini", fmt.Sprintf("%sl2pop_grace_period = 3\nfull_sync_interval = %.0f\n[DEFAULT]\nstate_path = %s\nlog_file = %[3]s/agent.log\nuse_stderr = true\n",
		sharedSettings, fullSyncInterval.Seconds(), h.path("state")))
	args := []string{"-c", ownDisk, h.path("state"), "env", faultVariable + "=" + h.path("failure"), agentlab.Self(h.T, agentlab.AgentName)}
	h.Ours = h.Prepare("l2agent", "sh", append(append(args, h.Args...), "--config-file", ours)...)
	agentlab.CheckLog(h.T, h.Ours)
	h.launch()
	h.AwaitSynced()
	h.plantForeignFlows()
	h.fresh.Host = agentlab.NewHost(h.T, agentlab.Self(h.T, agentlab.AgentName))
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.Dir, name) }

// disk returns the state folder as the running agent sees it.
func (h *host) disk() string { return fmt.Sprintf("/proc/%d/root%s", h.Ours.PID(), h.path("state")) }

func (h *host) launch() {
	h.Ours.Launch()
	h.Client = agentclient.New(h.T, h.disk())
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
