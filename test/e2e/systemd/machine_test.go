// Package systemd_test installs the Debian package on a running systemd, beside Debian's own units of Open vSwitch
// and OVN. It changes the whole machine, so it runs only in the guest that scripts/on-systemd throws away.
package systemd_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const statePath = "/var/lib/l2agent"

// machine is the emulated host, with its own switch running.
type machine struct {
	*testing.T
	// guests is a host that only makes them. Their devices are moved to the machine.
	guests *cloudlab.Host
}

func newMachine(t *testing.T) *machine {
	testlab.NeedPlatform(t, testlab.Systemd)
	if os.Getenv("LAB_PACKAGE") == "" {
		t.Fatal("there is no package; run this with scripts/on-systemd")
	}
	m := &machine{T: t, guests: cloudlab.New(t, cloudlab.Options{}).AddHost()}
	m.guests.Switch.Vswitchd.Stop()
	m.guests.Switch.OVSDB.Stop()
	m.run("systemctl", "start", "openvswitch-switch")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.run("journalctl", "--no-pager", "--lines=80"))
		}
	})
	return m
}

// step runs a part of a story, which ends at the first that fails.
func (m *machine) step(name string, f func()) {
	story := m.T
	passed := story.Run(name, func(t *testing.T) {
		m.T = t
		f()
	})
	m.T = story
	if !passed {
		story.FailNow()
	}
}

func (m *machine) run(program string, args ...string) string {
	m.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*testlab.Patience)
	defer cancel()
	return testlab.Run(m.T, testlab.Command(ctx, nil, program, args...))
}

func (m *machine) write(path, text string) {
	m.Helper()
	testlab.Check(m.T, os.MkdirAll(filepath.Dir(path), 0o755))
	testlab.Check(m.T, os.WriteFile(path+".new", []byte(text), 0o644))
	testlab.Check(m.T, os.Rename(path+".new", path))
}

// dpkg leaves out the triggers of other packages, as indexing the manual takes minutes here.
func (m *machine) dpkg(args ...string) {
	m.Helper()
	m.run("dpkg", append([]string{"--no-triggers"}, args...)...)
	m.run("systemctl", "daemon-reload")
}

// configure gives a daemon a file of its own, in the place of Neutron's.
func (m *machine) configure(daemon, settings string) {
	m.Helper()
	file := "/etc/l2agent/" + daemon + ".conf"
	m.write(file, "[DEFAULT]\nhost = node1\nstate_path = "+statePath+"\n"+settings)
	m.write("/etc/default/"+daemon, `ARGS="--config-file `+file+"\"\n")
}

func (m *machine) property(unit, name string) string {
	m.Helper()
	return m.run("systemctl", "show", "--value", "--property="+name, unit)
}

func (m *machine) journal(unit string) string {
	m.Helper()
	m.run("journalctl", "--sync")
	return m.run("journalctl", "--no-pager", "--output=cat", "--unit="+unit)
}

// plug adds a guest's tap device to the machine's br-int.
func (m *machine) plug(g *cloudlab.Guest) {
	m.Helper()
	m.guests.Run("ip", "link", "set", g.Tap, "netns", "1")
	m.run("ip", "link", "set", g.Tap, "up")
	m.run("ovs-vsctl", "add-port", "br-int", g.Tap, "--", "set", "Interface", g.Tap, "external_ids:iface-id="+g.PortID)
}
