package testlab

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Feature is something that only some platforms have.
//
// The same tests run on every platform. scripts/on-release chooses the programs, scripts/on-kernel the datapath,
// and these variables the rest:
//
//	LAB_QUEUES=quorum   quorum queues, streams and the queue manager, in place of classic queues
//	LAB_BROKERS=3       a RabbitMQ cluster of that many nodes
//
// "make test-matrix" goes through them all.
type Feature struct {
	Name    string
	Present bool
}

var (
	// KernelDatapath is Open vSwitch's kernel datapath. Without it, real packets cross the userspace one.
	KernelDatapath = Feature{"the kernel datapath", os.Getenv("LAB_DATAPATH") == "kernel"}
	// UserspaceDatapath is the opposite of KernelDatapath.
	UserspaceDatapath = Feature{"the userspace datapath", !KernelDatapath.Present}
	// Systemd is a running systemd in a guest that is thrown away, so that a test may install packages.
	Systemd = Feature{"a systemd of its own", KernelDatapath.Present && exists("/run/systemd/system")}
	// OwnServer is a Neutron server that the test has started, and so may stop. An emulated lab uses one outside.
	OwnServer = Feature{"a Neutron server of its own", ServerTap() == ""}
	// QuorumQueues is a bus with quorum queues and streams.
	QuorumQueues = Feature{"quorum queues", os.Getenv("LAB_QUEUES") == "quorum"}
	// BrokerCluster is a bus that can lose a node.
	BrokerCluster = Feature{"a RabbitMQ cluster", Brokers() >= 3}
	// CurrentRelease is the programs of a later Debian than 12, whose Neutron is 21.
	CurrentRelease = Neutron(26)
)

// Neutron is that major version or a later one.
func Neutron(version int) Feature {
	return Feature{"Neutron " + strconv.Itoa(version), neutronVersion() >= version}
}

// NeutronPlugin is a third party's Python package for Neutron, by the name under which it is imported.
// Only those of a current release count.
func NeutronPlugin(name string) Feature {
	return Feature{name + " on " + CurrentRelease.Name, CurrentRelease.Present && exists(pythonPackages+name)}
}

// NeedPlatform skips the test on a platform that lacks one of the features. The matrix fails if a test runs on none.
func NeedPlatform(t T, features ...Feature) {
	t.Helper()
	for _, f := range features {
		if !f.Present {
			t.Skipf("this needs %s; \"make test-matrix\" runs it", f.Name)
		}
	}
}

// Datapath returns the datapath_type that moves real packets.
func Datapath() string {
	if KernelDatapath.Present {
		return "system"
	}
	return "netdev"
}

// Brokers returns how many nodes RabbitMQ has.
func Brokers() int {
	n, _ := strconv.Atoi(os.Getenv("LAB_BROKERS")) // unset means one
	return max(n, 1)
}

// ServerTap names the tap device that leads from the emulator to a Neutron server outside it, if there is one.
func ServerTap() string { return os.Getenv("LAB_SERVER_TAP") }

const pythonPackages = "/usr/lib/python3/dist-packages/"

// neutronVersion returns 0 if Neutron is not installed.
func neutronVersion() int {
	const prefix = pythonPackages + "neutron-"
	found, _ := filepath.Glob(prefix + "[0-9]*-info") // the pattern is valid
	if len(found) == 0 {
		return 0
	}
	major, _, _ := strings.Cut(strings.TrimPrefix(found[0], prefix), ".")
	version, _ := strconv.Atoi(major)
	return version
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
