package cloudlab

import (
	"context"
	"os/exec"
	"path/filepath"

	"github.com/l2agent/l2agent/internal/testlab"
)

// OVNOptions adjust an OVN. The zero value gives standalone databases and ovn-northd.
type OVNOptions struct {
	// NB and SB adjust the databases.
	NB, SB DatabaseOptions
	// NoNorthd leaves ovn-northd unstarted, for tests that write the rows themselves.
	NoNorthd bool
}

// OVN is the central part of a deployment.
type OVN struct {
	// Dir holds sockets, databases and logs.
	Dir    string
	NB, SB *Database
	Northd *testlab.Process

	t testlab.T
}

// StartOVN starts an OVN with no chassis.
func StartOVN(t testlab.T, opts OVNOptions) *OVN {
	t.Helper()
	testlab.Need(t, "ovsdb-tool", "ovsdb-server", "ovsdb-client", "ovs-appctl", "ovn-nbctl", "ovn-sbctl", "ovn-northd")
	o := &OVN{Dir: testlab.TempDir(t), t: t}
	o.NB = o.startDatabase("nb", "OVN_Northbound", opts.NB)
	o.SB = o.startDatabase("sb", "OVN_Southbound", opts.SB)
	o.Nbctl("init")
	o.Sbctl("init")
	o.Northd = testlab.NewProcess(t, o.path("ovn-northd.log"),
		daemon(o.env(), "ovn-northd", "--ovnnb-db="+o.NB.Remote(), "--ovnsb-db="+o.SB.Remote()), nil)
	if !opts.NoNorthd {
		o.Northd.Start()
	}
	return o
}

func (o *OVN) path(name string) string { return filepath.Join(o.Dir, name) }

func (o *OVN) env() []string { return []string{"OVS_RUNDIR=" + o.Dir, "OVN_RUNDIR=" + o.Dir} }

func daemon(env []string, program string, args ...string) func() *exec.Cmd {
	return func() *exec.Cmd {
		return testlab.Command(context.Background(), env, program, append(args, "-vsyslog:off", "-vconsole:info")...)
	}
}

// Try runs one of OVN's or Open vSwitch's tools, and returns its output without space at the ends.
func (o *OVN) Try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*testlab.Patience)
	defer cancel()
	return testlab.Output(testlab.Command(ctx, o.env(), program, append([]string{"-vsyslog:off"}, args...)...))
}

// Run is Try for a command that must succeed.
func (o *OVN) Run(program string, args ...string) string {
	o.t.Helper()
	out, err := o.Try(program, args...)
	testlab.Check(o.t, err)
	return out
}

// Nbctl runs ovn-nbctl. Pass "--wait=sb" or "--wait=hv" first to wait for the effect, which raises nb_cfg.
func (o *OVN) Nbctl(args ...string) string {
	o.t.Helper()
	return o.Run("ovn-nbctl", append([]string{"--db=" + o.NB.Remote(), "--timeout=60"}, args...)...)
}

// Sbctl runs ovn-sbctl.
func (o *OVN) Sbctl(args ...string) string {
	o.t.Helper()
	return o.Run("ovn-sbctl", append([]string{"--db=" + o.SB.Remote(), "--timeout=60"}, args...)...)
}
