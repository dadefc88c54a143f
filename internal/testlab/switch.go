package testlab

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/l2agent/l2agent/internal/ovs/unixctl"
)

// SwitchOptions adjust a switch. The zero value gives the rootless dummy datapath.
type SwitchOptions struct {
	// Dir holds sockets, database and logs. The default is a new TempDir.
	Dir string
	// Netns names a network namespace for the daemons, and selects the
	// platform's datapath, which moves real packets. It needs root.
	Netns string
	// DBArgs are further arguments for ovsdb-server.
	DBArgs []string
	// Tunnels has the dummy datapath encapsulate. Otherwise its tunnel ports are dummies like all others.
	Tunnels bool
}

// Switch is a private ovsdb-server and ovs-vswitchd. The dummy datapath needs no root and touches no
// network device, yet runs the whole OpenFlow pipeline. The methods are safe for concurrent use.
type Switch struct {
	// Dir is the switch's OVS_RUNDIR.
	Dir string
	// OVSDB and Vswitchd are the daemons, to stop, start, kill, freeze and thaw.
	OVSDB, Vswitchd *Process

	t    T
	opts SwitchOptions

	mu   sync.Mutex
	read map[string]int64 // by port: how much of its capture has been returned
}

// StartSwitch starts a switch on the dummy datapath, with no bridge.
func StartSwitch(t T) *Switch {
	t.Helper()
	return StartSwitchWith(t, SwitchOptions{})
}

// StartSwitchWith is StartSwitch with options.
func StartSwitchWith(t T, opts SwitchOptions) *Switch {
	t.Helper()
	Need(t, "ovsdb-tool", "ovsdb-server", "ovs-vswitchd", "ovs-vsctl", "ovs-ofctl")
	if opts.Dir == "" {
		opts.Dir = TempDir(t)
	}
	s := &Switch{Dir: opts.Dir, t: t, opts: opts, read: map[string]int64{}}
	s.must(s.Run("ovsdb-tool", "create", s.Path("conf.db")))

	dbArgs := append([]string{
		s.Path("conf.db"), "--remote=p" + s.DB(), "--remote=db:Open_vSwitch,Open_vSwitch,manager_options",
	}, opts.DBArgs...)
	s.OVSDB = NewProcess(t, s.Path("ovsdb-server.log"), s.daemon("ovsdb-server", dbArgs...), func() bool {
		return Accepts("unix", s.Path("db.sock"))
	})

	args := []string{s.DB(), "--enable-dummy=override", "--disable-system", "--disable-system-route"}
	switch {
	case opts.Netns != "" && KernelDatapath.Present:
		args = []string{s.DB()}
	case opts.Netns != "":
		args = []string{s.DB(), "--enable-dummy", "--disable-system"}
	case opts.Tunnels:
		args[1] = "--enable-dummy=system"
	}
	s.Vswitchd = NewProcess(t, s.Path("ovs-vswitchd.log"), s.daemon("ovs-vswitchd", args...), s.configured)

	s.OVSDB.Start()
	// Each thread costs start-up time and wakes twice a second.
	s.Vsctl("--no-wait", "init", "--", "set", "Open_vSwitch", ".",
		"other_config:n-handler-threads=1", "other_config:n-revalidator-threads=1")
	s.Vswitchd.Start()
	return s
}

// configured reports whether ovs-vswitchd answers and, if it has a database to
// read, has made its bridges.
func (s *Switch) configured() bool {
	if _, err := s.TryAppctl("version"); err != nil {
		return false
	}
	if !s.OVSDB.Running() {
		return true
	}
	wanted, dbErr := s.TryVsctl("--real", "list-br")
	made, err := s.TryAppctl("ofproto/list") // unknown until the database has been read
	return dbErr == nil && err == nil && len(strings.Fields(made)) >= len(strings.Fields(wanted))
}

func (s *Switch) daemon(name string, args ...string) func() *exec.Cmd {
	argv := append([]string{Program(name), "--pidfile", "-vsyslog:off", "-vconsole:info"}, args...)
	if s.opts.Netns != "" {
		argv = append([]string{Program("ip"), "netns", "exec", s.opts.Netns}, argv...)
	}
	return func() *exec.Cmd { return Command(context.Background(), s.Env(), argv[0], argv[1:]...) }
}

// Path returns the place of a file in the switch's folder.
func (s *Switch) Path(name string) string { return filepath.Join(s.Dir, name) }

// Write replaces a file in the switch's folder by an atomic rename.
func (s *Switch) Write(name, content string) {
	s.t.Helper()
	WriteFile(s.t, s.Path(name), content)
}

// Flows returns a bridge's flows as ovs-ofctl prints them, without counters and sorted.
func (s *Switch) Flows(bridge string, match ...string) string {
	s.t.Helper()
	lines := strings.Split(s.Ofctl(append([]string{"--no-stats", "--no-names", "dump-flows", bridge}, match...)...), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// DB returns the database's endpoint, "unix:...".
func (s *Switch) DB() string { return "unix:" + s.Path("db.sock") }

// MgmtSocket returns the path of a bridge's OpenFlow socket.
func (s *Switch) MgmtSocket(bridge string) string { return s.Path(bridge + ".mgmt") }

// Env returns the variables that point a program at this switch. Append them to os.Environ().
func (s *Switch) Env() []string {
	return []string{"OVS_RUNDIR=" + s.Dir, "OVS_LOGDIR=" + s.Dir, "OVS_DBDIR=" + s.Dir, "OVS_SYSCONFDIR=" + s.Dir}
}

// Run returns the [Output] of a program that is pointed at this switch.
func (s *Switch) Run(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	defer cancel()
	return Output(Command(ctx, s.Env(), program, args...))
}

func (s *Switch) must(out string, err error) string {
	s.t.Helper()
	Check(s.t, err)
	return out
}

// Vsctl runs ovs-vsctl, which waits until the switch has applied a change.
// While ovs-vswitchd is down, pass "--no-wait" first.
func (s *Switch) Vsctl(args ...string) string {
	s.t.Helper()
	return s.must(s.TryVsctl(args...))
}

// TryVsctl is Vsctl with an error in place of a failure.
func (s *Switch) TryVsctl(args ...string) (string, error) {
	return s.Run("ovs-vsctl", append([]string{"--db=" + s.DB(), "--timeout=60", "-vsyslog:off"}, args...)...)
}

// Ofctl runs ovs-ofctl -O OpenFlow14.
func (s *Switch) Ofctl(args ...string) string {
	s.t.Helper()
	return s.must(s.TryOfctl(args...))
}

// TryOfctl is Ofctl with an error in place of a failure.
func (s *Switch) TryOfctl(args ...string) (string, error) {
	return s.Run("ovs-ofctl", append([]string{"-O", "OpenFlow14"}, args...)...)
}

// Appctl sends ovs-vswitchd a command, as ovs-appctl does.
func (s *Switch) Appctl(args ...string) string {
	s.t.Helper()
	return s.must(s.TryAppctl(args...))
}

// TryAppctl is Appctl with an error in place of a failure.
func (s *Switch) TryAppctl(args ...string) (string, error) {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return s.Run("ovs-appctl", args...)
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return unixctl.Call(ctx, s.Path(fmt.Sprintf("ovs-vswitchd.%d.ctl", s.Vswitchd.PID())), args[0], args[1:]...)
}

// AddBridge adds a bridge in secure fail mode, so with no flows. Any extra
// arguments continue the ovs-vsctl command "set Bridge NAME".
func (s *Switch) AddBridge(name string, extra ...string) {
	s.t.Helper()
	args := []string{"add-br", name, "--", "set", "Bridge", name, "fail_mode=secure"}
	if s.opts.Netns != "" {
		args = append(args, "datapath_type="+Datapath())
	}
	s.Vsctl(slices.Concat(args, extra)...)
}
