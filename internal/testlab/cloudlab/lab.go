// Package cloudlab runs the servers that the agents talk to. [LaunchBroker] starts a lone RabbitMQ and [StartOVN]
// an OVN; neither needs root. [NewOVNHost] adds a compute host of that OVN, with real packets.
//
// [New] builds a small cloud out of network namespaces, for tests that
// send real packets. It needs root, and has no link to the machine's own network.
//
// Each [Host] has its own Open vSwitch on the platform's datapath, and a cable
// to each of four shared segments:
//
//	Management   192.0.2.0/24                      the controller is .1, host N is .(10+N)
//	Underlay     198.51.100.N, 2001:db8:100::N     tunnel addresses, on br-under
//	Physnet1     no addresses                      br-phys
//	Physnet2     no addresses                      br-phys2
//
// A [Guest] is a namespace plugged into a host's switch. The optional
// [Controller] runs MariaDB, RabbitMQ and an unmodified neutron-server:
//
//	l := cloudlab.New(t, cloudlab.Options{Controller: true})
//	h1, h2 := l.AddHost(), l.AddHost()
//	h1.StartAgent(program, cloudlab.AgentConfig{})
//	h2.StartAgent(cloudlab.PythonAgent, lab.AgentConfig{})
//	network := l.Controller.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24")
//	a, b := h1.Boot(network, cloudlab.Port{}), h2.Boot(network, lab.Port{})
//	a.AwaitPing(b.IP)
//
// Methods that return no error fail the test instead, so call them from the
// test's own goroutine. Several labs can run at once. Everything is removed at
// clean-up, even if the test program is killed.
package cloudlab

import (
	"fmt"
	"io"
	"os/exec"
	"sync"
	"syscall"

	"github.com/l2agent/l2agent/internal/testlab"
)

// Options say what a lab starts with.
type Options struct {
	// Hosts is how many to make at once; [Lab.AddHost] makes more.
	Hosts int
	// Controller adds Neutron, which takes far longer to start than all the rest.
	Controller bool
	// ServerSettings is INI text that overrides the controller's settings.
	ServerSettings string
	// Plugins are third parties' service plugins for the controller. Where one is not installed, the test is skipped.
	Plugins []Plugin
}

// Lab is a set of hosts and what joins them.
type Lab struct {
	// Dir holds a folder for each node, with its configuration and logs.
	Dir string
	// Hosts are those that exist now, oldest first.
	Hosts []*Host
	// Fabric holds the segments, as Linux bridges, and the controller's programs.
	Fabric *Node
	// Controller is nil unless Options asked for it.
	Controller *Controller

	t       testlab.T
	cleaner io.Writer
	hosts   int // made so far; numbers are not reused, as Neutron remembers hosts

	mu     sync.Mutex
	guests int
}

// Segment names one of the links that all hosts share.
type Segment string

// The segments. The last two are also Neutron's names for the physical networks.
const (
	Management Segment = "mgmt"
	Underlay   Segment = "under"
	Physnet1   Segment = "physnet1"
	Physnet2   Segment = "physnet2"
)

var segments = []Segment{Management, Underlay, Physnet1, Physnet2}

const (
	controllerIP = "192.0.2.1"
	// emulatedFabricIP is the fabric's address when the controller is outside the emulator.
	emulatedFabricIP = "192.0.2.2"
	// fabricMTU leaves room for any tunnel header around a guest's frame.
	fabricMTU = 1600
	guestMTU  = 1400
)

// New builds a lab for one test. Without root or a program that it needs, it
// skips the test, or fails it when CI=true.
func New(t testlab.T, opts Options) *Lab {
	t.Helper()
	need(t, opts)
	l := newLab(t)
	l.Fabric = l.newNode("fabric")
	var script []string
	for _, segment := range segments {
		script = append(script, fmt.Sprintf("link add %s up type bridge mcast_snooping 0", segment))
	}
	l.Fabric.sysctl("ipv6/conf/default/disable_ipv6", "1")
	fabricIP := controllerIP
	if !testlab.OwnServer.Present {
		fabricIP = emulatedFabricIP
	}
	l.Fabric.ip(append(script, fmt.Sprintf("address add %s/24 dev %s", fabricIP, Management))...)

	switch {
	case opts.Controller && testlab.OwnServer.Present:
		l.Controller = l.startController(opts)
	case opts.Controller:
		l.Controller = l.joinController()
	}
	for range opts.Hosts {
		l.AddHost()
	}
	return l
}

func newLab(t testlab.T) *Lab {
	t.Helper()
	l := &Lab{t: t, Dir: testlab.TempDir(t)}
	l.startCleaner()
	return l
}

// T returns where the lab's failures go. For a shared lab that is whichever test or subtest is using it.
func (l *Lab) T() testlab.T { return l.t }

func need(t testlab.T, opts Options) {
	t.Helper()
	for _, p := range opts.Plugins {
		testlab.NeedPlatform(t, p.Installed())
	}
	testlab.NeedRoot(t)
	testlab.Need(t, "ip", "ethtool", "ovs-vswitchd")
	if opts.Controller {
		testlab.Need(t, "mariadbd", "mariadb", rabbitServer, "neutron-db-manage")
	}
}

// cleanerScript reads namespace names until its input ends, which happens
// however the test program ends, and then removes those that are left.
const cleanerScript = `
for ns in $(cat); do
	[ -e "/run/netns/$ns" ] || continue
	"$1" netns pids "$ns" | xargs -r kill -KILL
	"$1" netns delete "$ns"
done
rm -rf "$2" /dev/shm/"${2##*/}"-*_qmanager`

func (l *Lab) startCleaner() {
	l.t.Helper()
	cmd := exec.Command("sh", "-c", cleanerScript, "cleaner", testlab.Program("ip"), l.Dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	pipe, err := cmd.StdinPipe()
	l.check(err)
	l.check(cmd.Start())
	l.cleaner = pipe
	l.t.Cleanup(func() {
		_ = pipe.Close()
		if err := cmd.Wait(); err != nil {
			l.t.Logf("lab: clean up %s: %v", l.Dir, err)
		}
	})
}

func (l *Lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatalf("lab: %v", err)
	}
}
