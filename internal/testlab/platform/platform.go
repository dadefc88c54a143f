// Package platform tells tests what they run on, and lets a test say what it needs.
//
// The same tests run on every platform. scripts/on-release chooses the programs, scripts/on-kernel the datapath,
// and these variables the rest:
//
//	LAB_QUEUES=quorum   quorum queues, streams and the queue manager, in place of classic queues
//	LAB_BROKERS=3       a RabbitMQ cluster of that many nodes
//
// "make test-matrix" goes through them all.
package platform

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// T is the part of *testing.T that [Need] uses.
type T interface {
	Helper()
	Skipf(format string, args ...any)
}

// A Feature is something that only some platforms have.
type Feature struct {
	Name    string
	Present bool
}

var (
	// Kernel is Open vSwitch's kernel datapath. Without it, real packets cross the userspace one.
	Kernel = Feature{"the kernel datapath", os.Getenv("LAB_DATAPATH") == "kernel"}
	// Userspace is the opposite of Kernel.
	Userspace = Feature{"the userspace datapath", !Kernel.Present}
	// Systemd is a running systemd in a guest that is thrown away, so that a test may install packages.
	Systemd = Feature{"a systemd of its own", Kernel.Present && exists("/run/systemd/system")}
	// OwnServer is a Neutron server that the test has started, and so may stop. An emulated lab uses one outside.
	OwnServer = Feature{"a Neutron server of its own", ServerTap() == ""}
	// Quorum is a bus with quorum queues and streams.
	Quorum = Feature{"quorum queues", os.Getenv("LAB_QUEUES") == "quorum"}
	// Cluster is a bus that can lose a node.
	Cluster = Feature{"a RabbitMQ cluster", Brokers() >= 3}
	// Current is the programs of a later Debian than 12, whose Neutron is 21.
	Current = Neutron(26)
)

// Neutron is that major version or a later one.
func Neutron(version int) Feature {
	return Feature{"Neutron " + strconv.Itoa(version), neutronVersion() >= version}
}

// Need skips the test on a platform that lacks one of the features. The matrix fails if a test runs on none.
func Need(t T, features ...Feature) {
	t.Helper()
	for _, f := range features {
		if !f.Present {
			t.Skipf("this needs %s; \"make test-matrix\" runs it", f.Name)
		}
	}
}

// Datapath returns the datapath_type that moves real packets.
func Datapath() string {
	if Kernel.Present {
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

// neutronVersion returns 0 if Neutron is not installed.
func neutronVersion() int {
	const prefix = "/usr/lib/python3/dist-packages/neutron-"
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
