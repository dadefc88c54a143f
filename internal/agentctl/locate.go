package agentctl

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/config"
)

// The daemons. Each has its control socket at state_path/NAME.sock.
const (
	l2agent    = "l2agent"
	ovnagent   = "ovnagent"
	ovnmonitor = "ovnmonitor"

	socketSuffix = ".sock"
)

var daemons = []string{l2agent, ovnagent, ovnmonitor}

// statePaths are where a socket is looked for when nothing says where it is: Neutron's default, kolla's, and
// those of the sample configurations.
var statePaths = []string{"/var/lib/neutron", "/var/lib/neutron/kolla", "/var/lib/l2agent", "/var/lib/ovnmonitor"}

// locate finds the switch's sockets, and settles which of these daemons to ask and where.
func (s *session) locate(able []string) error {
	s.dbGiven = s.db.Endpoint != "" || len(s.configFiles) > 0
	s.db.RunDir = cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch")
	endpoint := "unix:" + filepath.Join(s.db.RunDir, "db.sock")
	dirs := statePaths
	if path := os.Getenv("OS_DEFAULT__STATE_PATH"); path != "" {
		dirs = []string{path}
	}
	if len(s.configFiles) > 0 {
		var args []string
		for _, file := range s.configFiles {
			if _, err := os.Stat(file); err != nil {
				return err
			}
			args = append(args, "--config-file", file)
		}
		// A fault in some other option is no reason to keep an operator from the switch.
		cfg, err := config.Load(args, os.Environ())
		if cfg == nil || cfg.StatePath == "" {
			return err
		}
		dirs, endpoint = []string{cfg.StatePath}, cmp.Or(cfg.OVS.OVSDBConnection, endpoint)
		s.db.TLS, _ = cfg.OVS.TLS() // Without it, connecting fails and says so.
	}
	s.db.Endpoint = cmp.Or(s.db.Endpoint, endpoint)

	if s.daemon != "" {
		able = []string{s.daemon}
	}
	if s.socket == "" {
		s.socket = findSocket(able, dirs)
	}
	s.daemon = daemonOf(s.socket)
	if !slices.Contains(able, s.daemon) {
		s.daemon = able[0]
	}
	return nil
}

func daemonOf(socket string) string { return strings.TrimSuffix(filepath.Base(socket), socketSuffix) }

// findSocket passes over the sockets that dead daemons have left.
func findSocket(names, dirs []string) string {
	var paths []string
	for _, name := range names {
		for _, dir := range dirs {
			paths = append(paths, filepath.Join(dir, name+socketSuffix))
		}
	}
	var closed string
	for _, path := range paths {
		conn, err := net.DialTimeout("unix", path, time.Second)
		if err == nil {
			_ = conn.Close()
			return path
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
			closed = cmp.Or(closed, path)
		}
	}
	return cmp.Or(closed, paths[0])
}
